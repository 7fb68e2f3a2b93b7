"""One call of a layer with a group, against the one-rank layer in float64."""

import sys
from types import SimpleNamespace

import ml_dtypes
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.meta_parallel.pp_utils.forward_backward_overlap_utils import (
    ScheduleChunk,
    ScheduleNode,
)
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops.compat import deep_ep
from paddle_moe_ops.distributed import _dispatchers, shard_state_dict
from paddle_moe_ops.incubate.nn.functional._expert_passes import ExpertPasses
from tests.binding.plain_moe import (
    SIZES,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)
from tests.distributed.runs import on_two_ranks
from tests.distributed.stand_ins import late_nccl, own_group

EXPERTS, HIDDEN, TOP_K = 12, SIZES["hidden_size"], SIZES["top_k"]
RANK, RANKS = dist.get_rank(), dist.get_world_size()


def twins(group, preset="deepseek_v3", favoured=(), fp8_dispatch=False, **changes):
    """A one-rank layer, and this rank's part of it. All tokens choose the favoured experts."""
    # The balancing loss is of a rank's own tokens, so it differs from the one-rank layer's.
    changes = {"num_experts": EXPERTS, "aux_loss_coeff": 0} | changes
    whole = make_layer(preset, **changes)
    if favoured:
        whole.router.bias[list(favoured)] += 10
    own = make_layer(preset, group=group, fp8_dispatch=fp8_dispatch, **changes)
    if changes.get("fuse_wgrad_accumulation"):
        for parameter in (*own.experts.parameters(), *own.shared_experts.parameters()):
            parameter.main_grad = None
    assert own.set_state_dict(shard_state_dict(own, whole.state_dict())) == ([], [])
    return whole, own


def summed(array, group):
    parts = []
    dist.all_gather(parts, paddle.to_tensor(array), group)
    return sum(part.numpy() for part in parts)


def exact_in_float8(tensor):
    return paddle.to_tensor(tensor.numpy().astype(ml_dtypes.float8_e4m3fn).astype("float32"))


def compare(group, whole, own, tokens, error=1e-5, reference=plain_step, trains=True, call=None):
    """`tokens` has each rank's count."""
    mine = slice(sum(tokens[: group.rank]), sum(tokens[: group.rank + 1]))
    x, y_grad = (exact_in_float8(normal(seed, sum(tokens), HIDDEN)) for seed in (1, 2))
    x = x.astype(whole.experts.w1.dtype)
    own_x, own_y_grad = (paddle.to_tensor(wide(t)[mine], "float32") for t in (x, y_grad))
    own_x = own_x.astype(x.dtype)
    x.stop_gradient, own_x.stop_gradient = False, not trains
    expected, actual = reference(whole, x, y_grad), step(own, own_x, own_y_grad, call)
    for key in list(expected):
        if key in ("x", "y"):
            expected[key] = expected[key][mine]
        elif key.startswith("experts."):
            expected[key] = expected[key][own.local_experts] / group.nranks
        elif key in actual:
            actual[key] = summed(actual[key], group)
    if not trains:
        del expected["x"]
    for key, parameter in own.named_parameters():
        if parameter.stop_gradient:
            expected.pop(key, None)
    assert_close(actual, expected, error)
    return actual


UNEVEN = [7 + 5 * rank for rank in range(RANKS)]


@pytest.mark.parametrize("preset", ["ernie_4_5", "deepseek_v3"])
def test_outputs_and_gradients_are_the_one_rank_layers(group, preset):
    whole, own = twins(group, preset)
    assert own.experts.w1.shape[0] == EXPERTS // RANKS
    assert compare(group, whole, own, UNEVEN)["experts.w2"].any()


@pytest.mark.parametrize("idle", [0, RANKS - 1])
def test_a_rank_may_have_no_tokens(group, idle):
    compare(group, *twins(group), [0 if rank == idle else 9 for rank in range(RANKS)])


@pytest.mark.parametrize("busy", [0, RANKS - 1])
@pytest.mark.parametrize("tokens", [UNEVEN, [0, 5, 0, 0][:RANKS]])
@on_two_ranks
def test_one_rank_may_receive_everything(group, busy, tokens):
    first = busy * EXPERTS // RANKS
    results = compare(group, *twins(group, "ernie_4_5", range(first, first + TOP_K)), tokens)
    assert results["experts.w1"].any() == (busy == RANK)


@pytest.mark.parametrize("fp8", [None, "block"])
def test_no_rank_may_have_tokens(group, fp8):
    own = twins(group, fp8=fp8, fp8_dispatch=bool(fp8))[1]
    results = step(own, normal(0, 0, HIDDEN, trains=True), normal(0, 0, HIDDEN))
    assert results["x"].shape == results["y"].shape == (0, HIDDEN)
    assert not results["experts.w1"].any()


@pytest.mark.parametrize(("training_ranks", "all_frozen"), [([], False), ([1], False), ([1], True)])
@on_two_ranks
def test_ranks_whose_inputs_are_frozen_still_join_the_backward_pass(
    group, training_ranks, all_frozen
):
    whole, own = twins(group)
    for parameter in (own if all_frozen else own.router).parameters():
        parameter.stop_gradient = True
    compare(group, whole, own, UNEVEN, trains=RANK in training_ranks)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"params_dtype": "bfloat16"}, 0.03),
        ({"params_dtype": "float16"}, 0.004),
        ({"fuse_wgrad_accumulation": True}, 1e-5),
        ({"fp8_dispatch": True}, 1e-5),
        ({"fp8_dispatch": True, "fp8": "block", "params_dtype": "float16"}, 0.2),
        ({"fp8_dispatch": True, "fp8": "block", "params_dtype": "bfloat16"}, 0.2),
    ],
    ids=str,
)
@on_two_ranks
def test_other_precisions(group, changes, error):
    compare(group, *twins(group, **changes), UNEVEN, error)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: lambda x: recompute(layer, x),
        lambda layer: lambda x: recompute(layer, x, use_reentrant=False, preserve_rng_state=False),
        paddle.jit.to_static,
    ],
    ids=["reentrant", "not reentrant", "static"],
)
@on_two_ranks
@pytest.mark.parametrize("fp8", [None, "block"])
def test_recompute_and_to_static(group, wrap, fp8):
    whole, own = twins(group, fp8=fp8, fp8_dispatch=bool(fp8))
    compare(group, whole, own, UNEVEN, 0.2 if fp8 else 1e-5, call=wrap(own))


@on_two_ranks
def test_a_frozen_layer_with_frozen_inputs_records_nothing(group):
    own = twins(group)[1]
    for parameter in own.parameters():
        parameter.stop_gradient = True
    assert own(normal(0, 5, HIDDEN))[0].stop_gradient


@pytest.mark.parametrize("fp8_dispatch", [False, True])
def test_ranks_whose_dtypes_differ_all_raise(group, fp8_dispatch):
    x = normal(0, 5, HIDDEN).astype("float16" if RANK == 1 else "bfloat16")
    with pytest.raises(ValueError, match=r"same dtypes .* rank 0 has .*bfloat16.* rank 1 has"):
        twins(group, fp8_dispatch=fp8_dispatch)[1](x)


@on_two_ranks
def test_a_second_backward_pass_a_second_derivative_and_a_changed_weight_are_refused(group):
    own, x = twins(group)[1], normal(0, 5, HIDDEN, trains=True)
    loss = own(x)[0].sum()
    loss.backward(retain_graph=True)
    with pytest.raises((RuntimeError, OSError), match=r"MoELayer: .*retain_graph"):
        loss.backward()
    with pytest.raises((RuntimeError, OSError), match="MoELayer: has no second derivative"):
        paddle.grad(own(x)[0].sum(), x, create_graph=True)
    loss = own(x)[0].sum()
    with paddle.no_grad():
        own.experts.w2.scale_(2)
    with pytest.raises((RuntimeError, OSError), match=r"MoELayer: w2 .* inplace operation"):
        loss.backward()


@pytest.fixture
def log(monkeypatch):
    """The starts of transfers with their bytes for a row, the waits, and the experts' passes."""
    events, forward, dgrad = [], ExpertPasses.forward, ExpertPasses.dgrad

    def note(passes, name):
        shared = passes._parameters.w1.shape[0] == 1
        events.append((f"shared {name}" if shared else name, None))

    def logged_forward(passes, *given):
        note(passes, "forward")
        return forward(passes, *given)

    def logged_dgrad(passes, *given):
        note(passes, "dgrad")
        *grads, wgrad = dgrad(passes, *given)
        return *grads, lambda: note(passes, "wgrad") or wgrad()

    late_nccl(monkeypatch, events)
    monkeypatch.setattr(ExpertPasses, "forward", logged_forward)
    monkeypatch.setattr(ExpertPasses, "dgrad", logged_dgrad)
    return events


def order(log):
    names = [name for name, _ in log]
    log.clear()
    return ", ".join(name for name, last in zip(names, [None, *names]) if name != last)


@pytest.mark.parametrize("tokens", [[60] * RANKS, [0, *UNEVEN[1:]]], ids=["even", "one idle"])
def test_shared_experts_and_weight_gradients_run_while_rows_travel(group, log, tokens):
    compare(group, *twins(group), tokens)
    assert order(log) == (
        "start, shared forward, wait, forward, start, wait, "
        "start, shared dgrad, shared wgrad, wait, dgrad, start, wgrad, wait"
    )


def chunk_of(layer):
    stages = layer.route, layer.dispatch, layer.run_experts, layer.combine
    return ScheduleChunk([ScheduleNode(stage) for stage in stages])


@on_two_ranks
def test_one_microbatchs_forward_pass_hides_anothers_backward_pass(group, log):
    """The order of DualPipe's overlapped step, through Paddle's ScheduleNode."""
    plain, staged = twins(group)[1], twins(group, delay_wgrad_compute=True)[1]
    xs = [normal(RANK + seed, 2, 30, HIDDEN, trains=True) for seed in (0, 10)]
    y_grad = normal(20 + RANK, 2, 30, HIDDEN)
    expected = [step(plain, x, y_grad) for x in xs]
    old, new = chunk_of(staged), chunk_of(staged)
    first_y, _ = old.forward(xs[0])
    log.clear()

    (route, dispatch, experts, combine), back = new.nodes, old.nodes[::-1]
    behind = back[0].backward(y_grad)
    ahead = dispatch.forward(route.forward(xs[1]))
    behind = back[1].backward(behind)
    staged.experts.late_gradients.run_oldest([])
    ahead = experts.forward(ahead)
    behind = back[3].backward(back[2].backward(behind))
    staged.shared_experts.late_gradients.run_oldest([])
    ahead = combine.forward(ahead)
    assert order(log) == (
        "start, shared forward, wait, dgrad, start, wgrad, wait, forward, start, "
        "wait, shared dgrad, shared wgrad, wait"
    )
    last_x_grad = new.backward((y_grad,))
    staged.backward_dw()
    for x_grad, y, wanted in zip((behind, last_x_grad), (first_y, ahead[0]), expected):
        actual = {"y": wide(y), "x": wide(x_grad[0])}
        assert_close(actual, {key: wanted[key] for key in actual})
    assert_close(gradients(staged), gradients(plain))


@pytest.mark.parametrize("fp8", [None, "block"])
@on_two_ranks
def test_the_traffic_is_one_copy_of_a_token_for_each_rank(group, log, monkeypatch, fp8):
    packed, pack = [], _ops.exchange_pack
    monkeypatch.setattr(_ops, "exchange_pack", lambda *a: packed.append(a[5]) or pack(*a))
    monkeypatch.delattr(_ops, "fused_act_dequant")  # FP8 rows go into the GEMMs as they are
    own = twins(group, params_dtype="bfloat16", fp8=fp8, fp8_dispatch=bool(fp8))[1]
    x = normal(RANK, 60, HIDDEN, trains=True).astype("bfloat16")
    step(own, x, normal(9, 60, HIDDEN))
    owners = own.router(x)[0].numpy() // (EXPERTS // RANKS)
    copies = [int((owners == rank).any(1).sum()) for rank in range(RANKS)]
    assert sum(copies) < owners.size and packed == [copies] * 2
    token = [HIDDEN, 4] if fp8 else [2 * HIDDEN]
    forward, backward = [*token, 4 * TOP_K, 4 * TOP_K, 2 * HIDDEN], [*token, 2 * HIDDEN, 4 * TOP_K]
    assert [size for name, size in log if name == "start"] == forward + backward


class StrictBuffer(deep_ep.Buffer):
    """Takes no more than DeepEP's does."""

    made = []

    def __init__(self, group, num_nvl_bytes, num_rdma_bytes):
        super().__init__(group, num_nvl_bytes, num_rdma_bytes)
        self.made.append((num_nvl_bytes, num_rdma_bytes))

    @staticmethod
    def get_combine_config(ranks):
        return SimpleNamespace(
            get_nvl_buffer_size_hint=lambda row, _: row, get_rdma_buffer_size_hint=lambda _, n: n
        )

    def dispatch(self, x, *, topk_idx=None, **named):
        assert "combine_dtype" not in named
        assert len(x[0]) == len(x[1]) if isinstance(x, tuple) else x.dtype == paddle.bfloat16
        assert topk_idx is None or topk_idx.dtype == paddle.int64
        return super().dispatch(x, topk_idx=topk_idx, **named)


@on_two_ranks
def test_the_layer_uses_deep_ep_where_it_is_installed(group, monkeypatch):
    options = {"dispatcher": "deep_ep", "params_dtype": "bfloat16"}
    with pytest.raises(RuntimeError, match="needs a Paddle or paddlefleet_ops that has DeepEP"):
        twins(group, **options)
    monkeypatch.setitem(
        sys.modules, "paddlefleet_ops.deep_ep", SimpleNamespace(Buffer=StrictBuffer)
    )
    monkeypatch.setattr(_dispatchers, "_deep_ep_buffers", {})
    for _ in range(2):
        compare(group, *twins(group, **options), UNEVEN, 0.03)
    wider = make_layer(group=group, hidden_size=128, fp8_dispatch=True, **options)
    x = normal(0, 3, 128, trains=True).astype("bfloat16")
    assert step(wider, x, normal(1, 3, 128))["x"].any()
    assert StrictBuffer.made == [(2 * HIDDEN, RANKS), (256, RANKS)]
    with pytest.raises(TypeError, match="x must be bfloat16 for dispatcher='deep_ep'"):
        twins(group, dispatcher="deep_ep")[1](normal(0, 3, HIDDEN))
    with pytest.raises(ValueError, match="hidden_size must be a multiple of 128"):
        twins(group, fp8_dispatch=True, **options)


def test_the_bias_follows_the_load_of_all_ranks(group):
    whole, own = twins(group, bias_update_rate=0.25)
    compare(group, whole, own, UNEVEN, reference=step)
    before = wide(own.router.bias)
    assert own.update_bias()[0].tolist() == whole.update_bias()[0].tolist()
    assert own.router.bias.tolist() == whole.router.bias.tolist()
    assert (wide(own.router.bias) != before).any()


def test_an_expert_count_that_the_group_does_not_divide_is_refused(group):
    message = f"MoELayer: num_experts must be a multiple of the group's {RANKS} ranks, .* 13"
    with pytest.raises(ValueError, match=message):
        make_layer("ernie_4_5", num_experts=13, group=group)


if RANKS == 4:

    def test_two_groups_of_two_ranks():
        pair = own_group(2)
        compare(pair, *twins(pair), [5, 11 + RANK // 2])
        with pytest.raises(ValueError, match=f"group must hold this rank, {RANK}"):
            make_layer(group=[dist.new_group(ranks) for ranks in ([2, 3], [0, 1])][RANK // 2])
