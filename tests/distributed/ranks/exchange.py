"""`compat.deep_ep` against what DeepEP's `Buffer` promises, worked out in NumPy."""

import ml_dtypes
import numpy as np
import paddle
import paddle.distributed as dist
import pytest

from paddle_moe_ops._runtime.arrays import to_array, to_tensor
from paddle_moe_ops.compat import deep_ep
from tests.distributed.runs import on_two_ranks
from tests.distributed.stand_ins import late_nccl

RANK, RANKS = dist.get_rank(), dist.get_world_size()
EACH, HIDDEN, TOP_K = 3, 130, 4


def tensor(array):
    return to_tensor(array, paddle.CPUPlace())


def batch(rank, tokens):
    """Small integers, whose sums are exact."""
    rng = np.random.default_rng(rank)
    return {
        "x": rng.integers(-8, 9, (tokens[rank], HIDDEN)).astype(ml_dtypes.bfloat16),
        "scales": rng.random((tokens[rank], 2), np.float32),
        "ids": rng.integers(-1, EACH * RANKS, (tokens[rank], TOP_K)),
        "weights": rng.random((tokens[rank], TOP_K), np.float32),
    }


def first_dispatch(buffer, x, ids, weights, **options):
    per_rank, per_node, per_expert, in_rank, event = buffer.get_dispatch_layout(ids, EACH * RANKS)
    return buffer.dispatch(
        x,
        topk_idx=ids,
        topk_weights=weights,
        num_tokens_per_rank=per_rank,
        num_tokens_per_rdma_rank=per_node,
        is_token_in_rank=in_rank,
        num_tokens_per_expert=per_expert,
        previous_event=event,
        **options,
    )


def assert_equal(actual, expected):
    np.testing.assert_array_equal(to_array(actual), expected, strict=True)


@pytest.mark.parametrize("tokens", [[30, 21, 25, 28], [0, 1, 9, 0], [0] * 4], ids=str)
@pytest.mark.parametrize("backend", ["gloo", "nccl", "async nccl"])
def test_there_and_back(group, monkeypatch, tokens, backend):
    if backend != "gloo":
        late_nccl(monkeypatch, [])
    options = {"async_finish": backend == "async nccl"}
    own, batches = batch(RANK, tokens), [batch(rank, tokens) for rank in range(RANKS)]
    everyone = {key: np.concatenate([each[key] for each in batches]) for key in own}
    local = everyone["ids"] // EACH == RANK
    arriving = {key: array[local.any(1)] for key, array in everyone.items()}
    local = local[local.any(1)]
    buffer = deep_ep.Buffer(group)

    given = (tensor(own[key]) for key in ("x", "ids", "weights"))
    rows, ids, weights, counts, handle, event = first_dispatch(
        buffer, *given, expert_alignment=4, **options
    )
    with event:
        pairs = np.bincount(arriving["ids"][local] % EACH, minlength=EACH)
        assert counts == (-(-pairs // 4) * 4).tolist()
    assert_equal(rows, arriving["x"])
    assert_equal(ids, np.where(local, arriving["ids"] % EACH, -1))
    assert_equal(weights, arriving["weights"] * local)

    fp8 = (tensor(own["x"].astype(ml_dtypes.float8_e4m3fn)), tensor(own["scales"]))
    (data, scales), *nothing, _ = buffer.dispatch(fp8, handle=handle, **options)
    y, weight_sums, _ = buffer.combine(rows, handle, topk_weights=weights, **options)
    if options["async_finish"] and tokens[RANK]:
        assert np.isnan(to_array(y).astype("float32")).all()
    deep_ep.get_event_from_comm_stream(group.id).calc_stream_wait(group.id)
    assert nothing == [None] * 4
    assert_equal(data.astype("float32"), arriving["x"].astype("float32"))
    assert_equal(scales, arriving["scales"])
    copies = sum((own["ids"] // EACH == rank).any(1, keepdims=True) for rank in range(RANKS))
    assert_equal(y, (own["x"].astype("float32") * copies).astype(ml_dtypes.bfloat16))
    assert_equal(weight_sums, own["weights"] * (own["ids"] >= 0))


@on_two_ranks
def test_the_layout(group):
    ids = paddle.to_tensor([[0, 1, -1], [EACH, 0, 0], [-1, -1, -1]])
    per_rank, per_node, per_expert, in_rank, _ = deep_ep.Buffer(group).get_dispatch_layout(
        ids, EACH * RANKS
    )
    assert per_rank.tolist() == [2, 1] + [0] * (RANKS - 2) and per_node is None
    assert per_expert.tolist()[:4] == [3, 1, 0, 1] and int(per_expert.sum()) == 5
    assert in_rank.numpy()[:, :2].tolist() == [[True, False], [True, True], [False, False]]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda x, ids: (x.astype("float16"), ids), "rank 1 has x of float16"),
        (lambda x, ids: (x[:, :7], ids), r"rank 1 has x of float32 \[T, 7\]"),
        (lambda x, ids: (x, ids[:, :1]), r"rank 1 has .* topk_idx of int64 \[T, 1\]"),
    ],
)
def test_ranks_that_disagree_all_raise(group, odd, message):
    given = paddle.ones([3, 8]), paddle.zeros([3, 2], "int64")
    with pytest.raises(ValueError, match=message):
        first_dispatch(deep_ep.Buffer(group), *odd(*given) if RANK == 1 else given, None)


@on_two_ranks
def test_bad_arguments_are_refused(group):
    buffer, x, ids = deep_ep.Buffer(group), paddle.ones([3, 8]), paddle.zeros([3, 2], "int64")
    rows, *_, handle, _ = first_dispatch(buffer, x, ids, None)
    for call, message in [
        (lambda: deep_ep.Buffer(group, low_latency_mode=True), "low_latency_mode must be False"),
        (lambda: buffer.set_num_sms(3), "new_num_sms must be even"),
        (lambda: buffer.get_dispatch_layout(ids + 99, EACH * RANKS), "topk_idx must .* holds 99"),
        (lambda: buffer.get_dispatch_layout(ids, RANKS + 1), "num_experts must be a multiple"),
        (lambda: buffer.dispatch(x), "num_tokens_per_rank must be a Tensor"),
        (lambda: buffer.dispatch(x, handle=handle, topk_idx=ids), "must be None with a handle"),
        (lambda: buffer.dispatch(x[:2], handle=handle), r"is_token_in_rank must have shape"),
        (lambda: buffer.combine(rows, ()), "handle must be what the first dispatch returned"),
        (lambda: buffer.combine(paddle.ones([50, 8]), handle), "rows that were received"),
        (lambda: buffer.combine(rows.astype("float16"), handle), "the first dispatch's dtype"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
