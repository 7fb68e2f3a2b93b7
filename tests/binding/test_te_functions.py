"""compat.te and our own router, as model code calls them."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops.compat import te
from paddle_moe_ops.incubate.nn import functional as ops
from tests.binding.old_paddle import skip_under_paddle_3_0

IDS = paddle.to_tensor([[2, 0], [1, 2], [0, 2]], "int32")
MASK = paddle.to_tensor([[True, False, True], [False, True, True], [True, False, True]])
MASK_MAP = [[3, 0, -1, 2, 0, -1, 2], [4, 2, -1, 2, 1, -1, 2], [5, 1, -1, 2, 0, -1, 2]]
PROBS = paddle.to_tensor([[0.5, 9, 0.25], [9, 1, 2], [4, 9, 8]])
X = paddle.to_tensor([[1.0], [2.0], [3.0]])
X8 = X.astype("float8_e4m3fn")
LOGITS = paddle.to_tensor([[[0.0, 3, 1, 2]], [[5, 4, 0, 1]]])
TOP_TWO = (2, False, None, None, None, "softmax", None)


def flat(tensor):
    return tensor.astype("float32").flatten().tolist()


def trainable(tensor):
    copy = tensor.clone().detach()
    copy.stop_gradient = False
    return copy


def test_index_maps():
    rows, row_id_map = te.moe_permute(X, IDS, 0, map_type="index")
    assert flat(rows) == [1, 3, 2, 1, 2, 3] and row_id_map.tolist() == [3, 2, 1, 0, 4, 5]
    assert flat(te.moe_unpermute(rows, row_id_map, map_type="index")) == [1, 2, 3, 1, 2, 3]
    assert flat(te.moe_unpermute(rows, row_id_map, None, X.shape, "index")) == [2, 4, 6]
    weights = PROBS[:, :2]
    assert flat(te.moe_unpermute(rows, row_id_map, probs=weights, map_type="index")) == [
        9.5,
        20,
        39,
    ]


def test_mask_maps():
    rows, row_id_map = te.moe_permute(X, MASK, MASK.sum(), max_token_num=99)
    assert flat(rows) == [1, 3, 2, 1, 2, 3] and row_id_map.tolist() == MASK_MAP
    assert flat(te.moe_permute_with_probs(X, PROBS, MASK, 6)[1]) == [0.5, 4, 1, 0.25, 2, 8]
    assert flat(te.moe_unpermute(rows, row_id_map, PROBS)) == [0.75, 6, 36]


def padded_round_trip(x, probs, counts):
    rows, row_probs, row_id_map, offsets, padded = te.moe_permute_and_pad_with_probs(
        x, probs, MASK, counts, 2
    )
    scaled = rows * row_probs.unsqueeze(1)
    return te.moe_unpermute(scaled, row_id_map, pad_offsets=offsets), offsets, padded


@pytest.mark.parametrize("mode", ["tensor of counts", "list", "default", "full graph"])
def test_a_padded_round_trip_trains(mode):
    if mode == "full graph":
        skip_under_paddle_3_0("te.moe_unpermute")
    x, probs, run = trainable(X), trainable(PROBS), padded_round_trip
    if mode in ("default", "full graph"):
        run = paddle.jit.to_static(run, full_graph=mode == "full graph")
    out, offsets, padded = run(x, probs, MASK.sum(0) if mode == "tensor of counts" else [2, 1, 3])
    assert (flat(out), offsets.tolist(), padded.tolist()) == ([0.75, 6, 36], [0, 0, 1], [2, 2, 4])
    out.sum().backward()
    assert flat(x.grad) == [0.75, 3, 12] and flat(probs.grad) == [1, 0, 1, 0, 2, 2, 3, 0, 3]


@pytest.mark.parametrize("full_graph", [True, False])
def test_moves_without_probabilities_train_in_a_graph(full_graph):
    def forward(x, mask, sizes, order):
        return te.moe_sort_chunks_by_index(te.moe_permute(x, mask, 6)[0], sizes, order)

    x, chunks = trainable(X), [paddle.to_tensor(values) for values in ([2, 4], [1, 0])]
    rows = paddle.jit.to_static(forward, full_graph=full_graph)(x, MASK, *chunks)
    (rows.flatten() * paddle.arange(6.0)).sum().backward()
    assert flat(rows) == [2, 1, 2, 3, 1, 3] and flat(x.grad) == [5, 2, 8]


def test_block_scales_follow_their_rows():
    quantised = te.Float8Tensor(X8, paddle.to_tensor([[10.0, 20, 30]]))
    rows, _, row_id_map, offsets, _ = te.moe_permute_and_pad_with_probs(
        quantised, PROBS, MASK, [2, 1, 3], 2
    )
    for result in (rows, te.moe_unpermute_grad(quantised, row_id_map, 8, offsets)):
        assert result.data.dtype == X8.dtype and flat(result.data) == [1, 3, 2, 0, 1, 2, 3, 0]
        assert result.scale_inv.tolist() == [[10, 30, 20, 0, 10, 20, 30, 0]]


def test_one_scale_is_returned_unchanged():
    quantised = te.Float8Tensor(X8, paddle.to_tensor([0.5]))
    permuted = te.moe_permute(quantised, MASK, 6)[0]
    moved = te.moe_sort_chunks_by_index(
        quantised, paddle.to_tensor([2, 1]), paddle.to_tensor([1, 0])
    )
    assert (flat(permuted.data), flat(moved.data)) == ([1, 3, 2, 1, 2, 3], [3, 1, 2])
    assert permuted.scale_inv is quantised.scale_inv and moved.scale_inv is quantised.scale_inv


def test_chunks_with_probabilities_train():
    x, probs = trainable(X), trainable(PROBS[0])
    rows, row_probs = te.moe_sort_chunks_by_index_with_probs(
        x, probs, paddle.to_tensor([2, 1]), paddle.to_tensor([1, 0])
    )
    assert (flat(rows), flat(row_probs)) == ([3, 1, 2], [0.25, 0.5, 9])
    ((rows + row_probs.unsqueeze(1)) * X).sum().backward()
    assert flat(x.grad) == flat(probs.grad) == [2, 3, 1]


def test_the_forms_of_a_routing_map():
    probs, chosen = te.fused_topk_with_score_function(LOGITS, *TOP_TWO)
    high = 1 / (1 + np.exp(-1))
    np.testing.assert_allclose(flat(probs), [0, high, 0, 1 - high, high, 1 - high, 0, 0], rtol=1e-6)
    assert chosen.dtype == paddle.bool and chosen.tolist() == (probs > 0).tolist()
    bits = te.fused_topk_with_score_function(LOGITS, *TOP_TWO, "bitmap_u8")[1]
    assert bits.dtype == paddle.uint8 and bits.tolist() == [[[0b1010]], [[0b0011]]]
    ids = paddle.zeros([2, 2], "int16")
    returned = te.fused_topk_with_score_function(LOGITS, *TOP_TWO, topk_indices=ids)[1]
    assert ids.tolist() == returned.tolist() == [[1, 3], [0, 1]]


@pytest.mark.parametrize("total", [2, paddle.to_tensor(2), paddle.to_tensor([2.0])])
def test_the_balancing_loss(total):
    logits = trainable(LOGITS[:, 0])
    chosen, scores = te.fused_compute_score_for_moe_aux_loss(logits, 2, "softmax")
    loss = te.fused_moe_aux_loss(scores, chosen.sum(0), total, 4, 2, 0.5)
    plain = (paddle.nn.functional.softmax(logits) * paddle.to_tensor([1.0, 2, 0, 1])).sum() / 4
    assert loss.shape == [] and float(loss) == pytest.approx(float(plain))
    ours, expected = (paddle.grad(value, logits)[0].numpy() for value in (loss, plain))
    np.testing.assert_allclose(ours, expected, atol=1e-7)


def test_bias_updates_balance_a_skewed_router():
    logits = paddle.to_tensor(
        np.random.default_rng(0).normal(np.linspace(-1, 1, 16), 1, (512, 16)), "float32"
    )
    bias, loads = paddle.zeros([16]), []
    for _ in range(100):
        loads.append(
            ops.moe_route(
                logits, 4, bias=bias, score_function="sigmoid", num_groups=4, group_topk=2
            )[2]
        )
        bias = ops.moe_update_bias(bias, loads[-1], 0.005)
    assert loads[0].max() > 2 * 128 and loads[-1].max() < 1.2 * 128


def test_the_sequence_loss_of_even_scores_is_its_coefficient():
    loss = ops.moe_sequence_aux_loss(paddle.zeros([2, 5, 8]), 3)
    assert loss.shape == [] and float(loss) == pytest.approx(1e-4)


BLOCKS = te.Float8Tensor(X8, paddle.ones([1, 3]))
ROW_ID_MAP = paddle.to_tensor(MASK_MAP, "int32")


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (te.moe_permute, (X, MASK, 6, -1, "bits"), ValueError, "map_type must be 'mask' or"),
        (te.moe_permute, (X, MASK[:2], 6), ValueError, "routing_map must have shape"),
        (te.moe_permute, (X, MASK, None), TypeError, "num_out_tokens must be an int"),
        (te.moe_permute, (BLOCKS, IDS, 0, -1, "index"), TypeError, "inp must have dtype"),
        (te.moe_permute, (te.Float8Tensor(X, X), MASK, 6), TypeError, "inp.data must be float8"),
        (te.moe_permute_with_probs, (X, None, MASK, 6), TypeError, "probs must be a Tensor"),
        (
            te.moe_permute_and_pad_with_probs,
            (X, PROBS, MASK, [2, 1, 3], 0),
            ValueError,
            "align_size must",
        ),
        (te.moe_unpermute, (BLOCKS, ROW_ID_MAP), TypeError, "inp must have dtype"),
        (te.moe_unpermute, (X, ROW_ID_MAP, X), ValueError, "merging_probs must have shape"),
        (
            te.moe_sort_chunks_by_index,
            (BLOCKS, IDS[0], IDS[0]),
            ValueError,
            "inp.scale_inv must have shape [] or [1]",
        ),
        (
            te.fused_topk_with_score_function,
            (LOGITS, *TOP_TWO, "ids"),
            ValueError,
            "routing_map_format must",
        ),
        (
            te.fused_topk_with_score_function,
            (LOGITS, *TOP_TWO, 0, IDS),
            ValueError,
            "topk_indices must have shape [T, K] = [2, 2]",
        ),
        (
            te.fused_topk_with_score_function,
            (LOGITS, *TOP_TWO, 0, X),
            TypeError,
            "topk_indices must have dtype",
        ),
        (
            te.fused_compute_score_for_moe_aux_loss,
            (LOGITS, 2, None),
            TypeError,
            "score_function must be a str",
        ),
        (ops.moe_sequence_aux_loss, (LOGITS, 5), ValueError, "k must"),
    ],
)
def test_an_error_names_the_function_that_was_called(function, arguments, error, message):
    with pytest.raises(error) as raised:
        function(*arguments)
    assert f"{function.__name__}: {message}" in str(raised.value)
