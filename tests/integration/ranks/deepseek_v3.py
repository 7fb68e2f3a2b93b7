"""paddleformers' `deepseek_v3_pretrain`, unedited, on our `deep_ep` and `deep_gemm`."""

import contextlib
import functools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.meta_parallel.zero_bubble_utils import WeightGradStore
from paddlefleet_ops import deep_ep
from paddleformers.cli.train.deepseek_v3_pretrain import configuration, modeling, moe_layer

from tests.integration.ranks import float64

HIDDEN, WIDTH, EXPERTS, TOP_K, GROUPS, SCALING = 256, 128, 8, 3, 4, 2.5
# The ranks' batches differ, and neither is a multiple of 4 tokens.
SHAPES = [(2, 151, HIDDEN), (1, 203, HIDDEN)]
SHAPE = SHAPES[dist.get_rank()]
WEIGHTS = float64.seeded_weights(HIDDEN, WIDTH, EXPERTS)
# Expert 1 gets no token, and expert 4 more than 256. With the second, rank 0 gets none at all.
SKEWED, ONE_SIDED = (0, -1, 0, 0.1, 0.3, 0, 0, 0), (-1, -1, -1, -1, 0, 0, 0, 0)


def make_layer(bias=SKEWED, **changes):
    config = configuration.DeepseekV2FastConfig(
        hidden_size=HIDDEN,
        moe_intermediate_size=WIDTH,
        n_routed_experts=EXPERTS,
        n_shared_experts=1,
        num_experts_per_tok=TOP_K,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
        n_group=GROUPS,
        topk_group=2,
        norm_topk_prob=True,
        routed_scaling_factor=SCALING,
        router_aux_loss_coef=0.0,
        using_flex_token=True,
        token_drop_steps=0,
        dsv3_use_fp8_gemm=True,
        dsv3_use_fp8_dispatch=True,
        **changes,
    )
    layer = modeling.DeepseekV2MoE(config)
    layer.gate.e_score_correction_bias.set_value(paddle.to_tensor(bias, "float32"))
    parameters = {"gate": layer.gate.weight}
    for name, mlp in {"shared": layer.shared_experts, **dict(enumerate(layer.experts))}.items():
        if mlp is not None:
            parameters |= {f"{name}.w1": mlp.w1, f"{name}.w2": mlp.w2}
            mlp.w1.main_grad = mlp.w2.main_grad = None
    float64.load(parameters, WEIGHTS)
    return layer, parameters


def route(bias, logits):
    scores = paddle.nn.functional.sigmoid(logits)
    keys = (scores.numpy() + bias).reshape(len(scores), GROUPS, -1)
    keys[keys.sum(2) < np.sort(keys.sum(2))[:, -2:-1]] = -np.inf
    keys = keys.reshape(-1, EXPERTS)
    chosen = scores * paddle.to_tensor(keys >= np.sort(keys)[:, -TOP_K, None]).astype("float64")
    return SCALING * chosen / chosen.sum(1, keepdim=True)


@functools.cache
def expected(bias, names):
    return float64.expected(functools.partial(route, bias), WEIGHTS, SHAPES, names)


def check(parameters, y, x_grad, bias=SKEWED):
    actual = {"y": y, "x": x_grad} | {n: float64.gradient(p) for n, p in parameters.items()}
    float64.assert_within(float64.FP8_ERROR, actual, expected(bias, tuple(parameters)))


@contextlib.contextmanager
def deferring():
    WeightGradStore.enabled = True
    try:
        yield
    finally:
        WeightGradStore.enabled = False
        WeightGradStore.flush()


@pytest.mark.parametrize(
    ("bias", "changes"),
    [
        (SKEWED, {}),
        (SKEWED, {"is_split_group_gemm": True}),
        (SKEWED, {"recompute_fwd_gate_up": True}),
        (ONE_SIDED, {}),
    ],
)
def test_the_layer_with_deferred_weight_gradients(bias, changes):
    layer, parameters = make_layer(bias, **changes)
    x = float64.leaf(float64.batch("x", SHAPE), "bfloat16")
    y = layer(x)
    with deferring():
        y.backward(float64.batch("dy", SHAPE))
    assert all(p.main_grad is None for name, p in parameters.items() if name != "gate")
    WeightGradStore.pop()
    check(parameters, y, x.grad, bias)
    load = layer.gate.expert_usage
    dist.all_reduce(load)
    assert load[1] == 0 and load[4] > 256 and load[:4].any() == (bias is SKEWED)


@pytest.mark.parametrize("quant_transpose", [None, False, True])
def test_the_layer_with_weights_quantised_ahead(quant_transpose):
    """With only one orientation kept, it transposes the FP8 data itself."""
    layer, parameters = make_layer()
    layer.fp8_quant_weight(batch_mode=True, quant_transpose=quant_transpose)
    x = float64.leaf(float64.batch("x", SHAPE), "bfloat16")
    y = layer(x)
    y.backward(float64.batch("dy", SHAPE))
    check(parameters, y, x.grad)


@pytest.mark.parametrize(
    "options",
    [
        {"is_split_group_gemm": False},
        {
            "is_split_group_gemm": False,
            "recompute_fwd_gate_up": True,
            "mlp_fwd_subbatch_rows": 128,
            "mlp_bwd_subbatch_rows": 128,
            "output_subbatch_rows": 100,
        },
    ],
    ids=["whole", "subbatches"],
)
def test_the_stages_in_the_pipelines_order(options):
    """As `FusionFp8DecoderLayerNode` calls them, whose attention needs a GPU."""
    layer, parameters = make_layer()
    layer.update_flex_token()
    node, group = moe_layer.FusionMoeNode(layer, **options), layer.moe_group.id
    x, y_grad = float64.leaf(float64.batch("x", SHAPE), "bfloat16"), float64.batch("dy", SHAPE)

    def exchange(stage, *rows, after=None):
        after = after or deep_ep.get_event_from_calc_stream(group)
        result = stage(*rows, previous_event=after, async_finish=True, allocate_on_comm_stream=True)
        deep_ep.get_event_from_comm_stream(group).calc_stream_wait(group)
        return result

    probs, routing_map, *_ = layer.router(x)
    sent = node.dispatch_quant_node.forward(x.detach(), probs.detach(), routing_map)
    rows = node.mlp_node.forward(*exchange(node.dispatch_node.forward, *sent))
    routed = node.combine_quant_node.forward(exchange(node.combine_node.forward, rows))
    shared = layer.shared_experts(x)

    ready = deep_ep.get_event_from_calc_stream(group)
    fp8_grad, quantised = node.combine_quant_node.backward(y_grad, ready)
    with deferring():
        rows_grad = exchange(node.combine_node.backward, fp8_grad, after=quantised)
        grads = node.mlp_node.backward(rows_grad)
    grads = exchange(node.dispatch_node.backward, *grads)
    WeightGradStore.pop()
    x_grad, probs_grad, _ = node.dispatch_quant_node.backward(*grads)
    paddle.autograd.backward([probs, shared], [probs_grad, y_grad])
    check(parameters, routed + shared, x.grad + x_grad)


def test_it_trains():
    layer, parameters = make_layer(bias=(0,) * EXPERTS)
    x = float64.leaf(float64.batch("x", SHAPE), "bfloat16")
    # The shared expert is frozen, so only what crosses the ranks can learn.
    learning = {name: p for name, p in parameters.items() if "shared" not in name}

    def step():
        loss = (layer(x).astype("float32") - x.detach().astype("float32")).square().mean()
        with deferring():
            loss.backward()
        WeightGradStore.pop()
        return loss.item()

    losses = float64.train(learning, step)
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 2
