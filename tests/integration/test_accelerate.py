"""`accelerate` on paddleformers' models, against the same models without it."""

import copy
import gc
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.meta_parallel import PipelineLayer
from paddle.distributed.fleet.utils import mix_precision_utils, recompute

import paddle_moe_ops
from paddle_moe_ops._dropin import fused_experts
from paddle_moe_ops._dropin.expert_layers import swiglu_experts
from paddle_moe_ops.incubate.nn import _weight_cache
from tests.binding.eager import auto_cast
from tests.binding.plain_moe import assert_close, gradients, normal, wide
from tests.integration.tiny_models import (
    BLOCKS,
    EXPERTS,
    FAMILIES,
    HIDDEN,
    block_of,
    build,
    logits_of,
    pair,
    randomise,
    state_of,
    step,
    tokens,
    with_lora,
)

# Otherwise a block that ran the stock code would pass every comparison.
pytestmark = pytest.mark.filterwarnings("error:paddle_moe_ops")

STACKED = {"fd_fallback": True}
FORMS = [(family, {}) for family in FAMILIES] + [
    (family, STACKED) for family in ("deepseek_v3", "glm4_moe", "qwen2_moe", "qwen3_moe")
]
# For these, the size of the batch decides whether w1 is copied. Here it is read in place otherwise.
COPIED = {"copies_w1": True}
FORMS += [("deepseek_v3", COPIED), ("gpt_oss", COPIED)]
# Gate and up as one weight, apart and interleaved; and a stack.
LAYOUTS = [("qwen3_moe", {}), ("deepseek_v3", {}), ("gpt_oss", {}), ("qwen3_moe", STACKED)]
PATHS = LAYOUTS + FORMS[-2:]
COPY_IS_CHEAPER = fused_experts._copy_is_cheaper


def cases(forms):
    names = ["-".join([family, *changes]) for family, changes in forms]
    return pytest.mark.parametrize(("family", "changes"), forms, ids=names)


@pytest.fixture(autouse=True)
def copy_or_not(request, monkeypatch):
    copies = "changes" in request.fixturenames and request.getfixturevalue("changes") is COPIED
    monkeypatch.setattr(fused_experts, "_copy_is_cheaper", lambda *_: copies)


@pytest.fixture
def calls(monkeypatch):
    """The addresses of the weights in each call of the op, or of its unfused steps."""
    seen, op, steps = [], fused_experts.fused_moe_experts, fused_experts.unfused_experts

    def spy(x, ids, weights, w1, w2, **options):
        seen.append((w1.data_ptr(), w2.data_ptr()))
        return op(x, ids, weights, w1, w2, **options)

    def spy_on_steps(x, ids, weights, linears, *others, **options):
        seen.append(tuple(linear.weight.data_ptr() for linear in linears))
        return steps(x, ids, weights, linears, *others, **options)

    monkeypatch.setattr(fused_experts, "fused_moe_experts", spy)
    monkeypatch.setattr(fused_experts, "unfused_experts", spy_on_steps)
    return seen


def addresses(model):
    first = block_of(model).experts[0]
    return first.up_gate_proj.weight.data_ptr(), first.down_proj.weight.data_ptr()


def block_step(block, call=None, dtype="float32", rows=40):
    x = normal(5, 1, rows, HIDDEN).astype(dtype)
    x.stop_gradient = False
    y = (call or block)(x)
    y = y[0] if isinstance(y, tuple) else y
    assert y.dtype == x.dtype
    (y.astype("float32") * normal(6, *y.shape)).sum().backward()
    return {"y": wide(y), "x": wide(x.grad)} | gradients(block)


def train(model, optimizer, steps=3):
    for seed in range(steps):
        step(model, seed)
        optimizer.step()
        optimizer.clear_grad()
    return state_of(model)


def allocated():
    return paddle.base.core.host_memory_stat_current_value("Allocated", 0)


@cases(FORMS)
def test_outputs_gradients_and_state_are_the_stock_models(family, changes, calls):
    stock, model = build(family, **changes), build(family, **changes)
    parameters = model.parameters()
    assert paddle_moe_ops.accelerate(model) == BLOCKS
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    for seed in (0, 1):  # the second adds to the first one's gradients
        assert_close(step(model, seed), step(stock, seed), 1e-4)
    assert len(calls) == 4
    assert_close(state_of(model), state_of(stock), 0)
    # GptOssExperts scrambles the routing weights in evaluation mode. Its training mode is right.
    if family != "gpt_oss":
        stock.eval()
    model.eval()
    with paddle.no_grad():
        for ids in (tokens(), tokens()[:1, :2]):
            assert_close(*({"y": wide(logits_of(each, ids))} for each in (model, stock)), 1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"moe_multimodal_dispatch_use_allgather": "v2-alltoall-unpad"},
        {"scoring_func": "sigmoid", "moe_norm_gate_logits": False},
        {"moe_group_experts": True, "moe_use_aux_free": False},
        {"recompute_granularity": "selective", "recompute_modules": ["moe"]},
    ],
    ids=str,
)
def test_ernie_drops_the_same_pairs_and_has_the_same_router_loss(changes):
    stock, model = pair("ernie4_5_moe", moe_capacity=[1.5] * 3, **changes)
    assert_close(step(model), step(stock), 1e-4)
    assert_close(state_of(model), state_of(stock), 0)  # which holds each expert's usage
    x = normal(5, 2, 24, HIDDEN)
    actual, expected = (dict(enumerate(map(wide, block_of(each)(x)))) for each in (model, stock))
    assert 0 < np.count_nonzero(expected[1]) < expected[1].size and expected[2] > 0
    assert_close(actual, expected)


@cases(PATHS)
def test_no_second_copy_is_held_between_passes(family, changes):
    widths = {"moe_intermediate_size": 1024, "intermediate_size": 1024, "num_hidden_layers": 1}
    model = build(family, **changes | widths)
    block, x = block_of(model), normal(5, 1, 2, HIDDEN)
    w2_bytes = EXPERTS * HIDDEN * 1024 * 4
    gc.collect()
    before = allocated()
    paddle_moe_ops.accelerate(model)
    assert allocated() - before < w2_bytes / 4
    y = block(x)
    y = y[0] if isinstance(y, tuple) else y
    assert allocated() - before < w2_bytes / 4
    y.sum().backward()
    assert allocated() - before > 3 * w2_bytes
    model.clear_gradients(set_to_zero=False)
    assert allocated() - before < w2_bytes / 4


@cases(LAYOUTS[1:3])
def test_w1_is_copied_only_for_a_batch_that_outweighs_it(family, changes, calls, monkeypatch):
    monkeypatch.setattr(fused_experts, "_copy_is_cheaper", COPY_IS_CHEAPER)
    block = block_of(pair(family)[1])
    own = {parameter.data_ptr() for parameter in block.experts.parameters()}
    # 8 * 12 * 32 * 24 elements against 2 * 8 * (32 + 24) for each token
    for rows, in_place in ((1, True), (82, True), (83, False)):
        block(normal(5, 1, rows, HIDDEN))
        assert own.issuperset(calls[-1]) == in_place


@pytest.mark.parametrize("fp8", [None, "block"])
def test_dropped_pairs_and_an_empty_batch_with_gate_and_up_apart(fp8):
    stock, model = map(block_of, pair("deepseek_v3", fp8))
    experts, ids = swiglu_experts(model.experts), paddle.to_tensor([[3, -1], [-1, -1], [0, 3]])
    x, weights = normal(1, 3, HIDDEN, trains=True), normal(2, 3, 2, trains=True)
    results = []
    for y in (
        model.accelerated.fused(experts, x, ids, weights),
        stock.moe(x, ids.clip(min=0), weights * (ids >= 0).astype("float32")),
    ):
        y.backward(normal(3, 3, HIDDEN))
        results.append({"y": wide(y), "x": wide(x.grad), "weights": wide(weights.grad)})
        x.clear_gradient()
        weights.clear_gradient()
    assert_close(*results, 0.3 if fp8 else 1e-5)
    assert not any(array[1].any() for array in results[0].values())
    assert model.accelerated.fused(experts, x[:0], ids[:0], weights[:0]).shape == [0, HIDDEN]


def reinitialise(model):
    paddle.seed(0)
    paddle.nn.initializer.Normal(0, 0.2)(block_of(model).experts[3].down_proj.weight)


def round_trip(model):
    model.to(dtype="bfloat16")
    model.to(dtype="float32")


def cast_in_place(model):
    weights = block_of(model).experts.parameters()
    block_of(model).experts.to(dtype="bfloat16")
    if hasattr(block_of(model), "accelerated"):
        paddle_moe_ops.accelerate(model)
    with paddle.no_grad():
        for weight in weights:
            weight.cast_("float32")


def load_others(model):
    model.set_state_dict({key: -value for key, value in model.state_dict().items()})


def replace_an_expert(model):
    experts = block_of(model).experts
    experts[2] = copy.deepcopy(experts[5])


@pytest.mark.parametrize(
    "change", [reinitialise, round_trip, cast_in_place, load_others, replace_an_expert]
)
def test_a_list_is_read_in_place_after_its_weights_change_or_move(change, calls):
    stock, model = pair("qwen3_moe")
    for each in (stock, model):
        logits_of(each, tokens())
        change(each)
    assert_close(step(model), step(stock), 1e-4)
    assert calls[-2] == addresses(model)


def test_weights_that_have_overwritten_each_other_are_refused():
    model = build("qwen3_moe").to(dtype="bfloat16")
    paddle_moe_ops.accelerate(model)
    block_of(model).gate.to(dtype="float32")
    with paddle.no_grad():
        for weight in block_of(model).experts.parameters():
            paddle.assign(weight.astype("float32"), weight)
    with pytest.raises(RuntimeError, match="have overwritten each other"):
        block_of(model)(normal(5, 1, 4, HIDDEN))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_a_copy_runs_on_its_own_weights(clone, calls):
    stock, model = pair("qwen3_moe")
    block = clone(block_of(model))
    load_others(model)
    assert_close(block_step(block), block_step(block_of(stock)), 1e-4)
    assert len(calls) == 1


OPTIMIZERS = {
    "adamw": lambda parameters: paddle.optimizer.AdamW(
        1e-3, epsilon=1e-3, parameters=parameters, grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0)
    ),
    "multi_tensor": lambda parameters: paddle.optimizer.Momentum(
        1e-4, parameters=parameters, use_multi_tensor=True
    ),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_that_was_made_earlier_trains_the_same(kind, calls):
    stock, model = build("qwen3_moe"), build("qwen3_moe")
    optimizer = OPTIMIZERS[kind](model.parameters())
    paddle_moe_ops.accelerate(model)
    assert_close(train(model, optimizer), train(stock, OPTIMIZERS[kind](stock.parameters())), 1e-4)
    assert set(calls[::2]) == {addresses(model)}


def flatten(parameters):
    """As sharding does, which then updates the buffer and not the parameters."""
    flat = paddle.concat([parameter.detach().flatten() for parameter in parameters])
    ends = np.cumsum([parameter.size for parameter in parameters]).tolist()
    for parameter, start, end in zip(parameters, [0, *ends], ends):
        flat._slice(start, end)._share_buffer_to(parameter)
    return flat


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3"])
@pytest.mark.parametrize("flatten_first", [False, True])
def test_parameters_stay_in_an_optimizers_flat_buffer(family, flatten_first):
    stock, model = build(family), build(family)
    if not flatten_first:
        paddle_moe_ops.accelerate(model)
    flat = flatten(model.parameters())
    paddle_moe_ops.accelerate(model)
    logits_of(model, tokens())
    flat.scale_(-1)
    for parameter in stock.parameters():
        parameter.set_value(-parameter)
    assert_close(step(model), step(stock), 1e-4)


@cases(LAYOUTS[:3])
def test_gradients_reach_main_grad(family, changes):
    stock, model = pair(family, **changes)
    mix_precision_utils.MixPrecisionLayer(model, "bfloat16")
    for seed in (0, 1):
        assert_close(step(model, seed), step(stock, seed), 1e-4)
    assert all(p.grad is None for p in block_of(model).experts.parameters())


def test_frozen_experts_get_no_gradient():
    stock, model = pair("deepseek_v3")
    for each in (stock, model):
        for weight in [*block_of(each).experts[1].parameters(), *each.model.layers[1].parameters()]:
            weight.stop_gradient = True
    assert_close(step(model), step(stock), 1e-4)
    assert block_of(model).experts[1].down_proj.weight.grad is None


@cases(PATHS)
@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute(family, changes, reentrant):
    stock, model = map(block_of, pair(family, **changes))
    actual = block_step(model, lambda x: recompute(model, x, use_reentrant=reentrant))
    assert_close(actual, block_step(stock), 1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_models_own_recompute(family, calls):
    full = {"recompute_granularity": "full", "recompute_method": "uniform"}
    stock, model = pair(family, **full, recompute_num_layers=1)
    assert_close(step(model), step(stock), 1e-4)
    assert len(calls) == 4


def under_amp(block, level, monkeypatch):
    """A CPU has no 16-bit matmul, so AMP is on for the experts alone."""
    run = fused_experts.FusedExperts.__call__

    def with_amp(*arguments):
        with auto_cast(level, "bfloat16"):
            return run(*arguments)

    monkeypatch.setattr(fused_experts.FusedExperts, "__call__", with_amp)
    return block_step(block)


def assert_near(actual, expected, least, most):
    assert list(actual) == list(expected)
    errors = [np.linalg.norm(actual[key] - a) / np.linalg.norm(a) for key, a in expected.items()]
    assert least < max(errors) < most, dict(zip(expected, errors))


@cases(PATHS)
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp(family, changes, level, monkeypatch):
    stock, model = map(block_of, pair(family, **changes))
    if level == "O2":  # what amp.decorate does, except on a CPU
        paddle.amp.auto_cast.__globals__["amp_initialize"]([model.experts], "bfloat16", None)
        stock.experts.to(dtype="bfloat16")
        stock.experts.to(dtype="float32")
    actual = under_amp(model, level, monkeypatch)
    dtype = paddle.float32 if level == "O1" else paddle.bfloat16
    assert all(p.dtype == p.grad.dtype == dtype for p in model.experts.parameters())
    assert_near(actual, block_step(stock), 1e-3, 0.06)


def test_amp_that_keeps_matmul_in_float32_runs_the_stock_code(calls):
    stock, model = map(block_of, pair("gpt_oss"))
    tracer, x = paddle.base.framework._dygraph_tracer(), normal(5, 1, 40, HIDDEN)
    lists = tracer._get_amp_op_list()
    tracer._set_amp_op_list(set(), {"matmul_v2"})
    try:
        with auto_cast("O1", "bfloat16"), pytest.warns(RuntimeWarning, match="black list"):
            y = model(x)[0]
    finally:
        tracer._set_amp_op_list(*lists)
    assert y.equal_all(stock(x)[0]) and not calls


@cases([*LAYOUTS, ("ernie4_5_moe", {})])
def test_fp8_follows_the_weights(family, changes):
    stock, model = map(block_of, pair(family, "block", **changes))
    for _ in range(2):
        assert_near(block_step(model), block_step(stock), 0.01, 0.3)
        for block in (model, stock):
            weights = block.experts.parameters()
            paddle.optimizer.AdamW(1.0, parameters=weights, weight_decay=2.0, epsilon=1e9).step()
            block.clear_gradients()


@cases(LAYOUTS[:2])
def test_fp8_of_a_list_in_a_flat_buffer(family, changes):
    stock, model = map(block_of, pair(family, "block"))
    flatten(model.parameters())
    assert_near(block_step(model), block_step(stock), 0.01, 0.3)


def test_fp8_with_adapters_on_gate_and_up_apart():
    models = pair("deepseek_v3", "block")
    stock, model = (block_of(with_lora(each, [".*experts.*_proj"]).model) for each in models)
    assert_near(block_step(model), block_step(stock), 0.01, 0.15)


@cases(LAYOUTS)
def test_fp8_weights_are_kept_until_a_write_and_go_with_the_weights(family, changes, monkeypatch):
    widths = {"moe_intermediate_size": 512, "intermediate_size": 512}
    block, stacks = block_of(pair(family, "block", **widths | changes)[1]), 2 + ("deep" in family)
    made, new_copy = [], _weight_cache._new_copy
    monkeypatch.setattr(_weight_cache, "_new_copy", lambda *a: made.append(1) or new_copy(*a))
    x, weight = normal(5, 1, 40, HIDDEN), block.experts.parameters()[0]
    gc.collect()
    start = allocated()
    with paddle.no_grad():
        before = [wide(block(x)[0]) for _ in range(2)]
        assert len(made) == stacks
        weight.set_value(-weight.numpy())
        assert np.abs(wide(block(x)[0]) - before[1]).max() > 0.1 and len(made) == stacks + 1
    block.to(dtype="bfloat16")
    assert start - allocated() > 0.9 * 3 * EXPERTS * HIDDEN * 512 * 2


LORA = [
    ("qwen3_moe", {}, [".*_proj"]),
    ("qwen3_moe", STACKED, [".*experts"]),
    ("glm4_moe", {}, [".*down_proj"]),
    ("deepseek_v3", {}, [".*_proj"]),
    ("deepseek_v3", {}, [".*up_proj"]),
    ("deepseek_v3", COPIED, [".*_proj"]),
    ("deepseek_v3", COPIED, [".*up_proj"]),
    ("ernie4_5_moe", {}, [".*up_gate_proj"]),
    ("ernie4_5_moe", {}, [r".*layers\.1.*o_proj"]),
    ("gpt_oss", {}, [".*o_proj"]),
]


@pytest.mark.parametrize(("family", "changes", "targets"), LORA, ids=str)
@pytest.mark.parametrize("lora_first", [False, True])
def test_lora(family, changes, targets, lora_first, calls):
    stock, model = with_lora(build(family, **changes), targets), build(family, **changes)
    if not lora_first:
        paddle_moe_ops.accelerate(model)
    model = with_lora(model, targets)
    if lora_first:
        assert paddle_moe_ops.accelerate(model) == [f"model.{name}" for name in BLOCKS]
    expected = step(stock)
    assert all("lora" in key for key in list(expected)[1:]) and len(expected) > 2
    assert_close(step(model), expected, 1e-4)
    for switch in ("disable_lora", "enable_lora", "merge"):
        for each in (stock, model):
            getattr(each, switch)()
        assert_close(*({"y": wide(logits_of(each, tokens()))} for each in (model, stock)), 1e-4)
    assert len(calls) == 8


def add_hook(block):
    block.experts[1].register_forward_post_hook(lambda layer, inputs, output: 2 * output)


def change_activation(block):
    block.experts[1].act_fn = paddle.nn.GELU()


def add_bias(block):
    linear = block.experts[1].down_proj
    linear.bias = linear.create_parameter([HIDDEN])
    randomise([("bias", linear.bias)])


def wrap_a_linear(block):
    block.experts[1].down_proj = paddle.nn.Sequential(block.experts[1].down_proj)


def replace_moe(block):
    block.moe = lambda x, ids, weights: x


OBSTACLES = {
    add_hook: "a hook on its experts' MLP would be skipped",
    change_activation: "activation is GELU",
    add_bias: "layers with biases",
    wrap_a_linear: "use a Sequential",
    replace_moe: "its moe has been replaced",
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
@pytest.mark.parametrize("later", [False, True])
def test_a_block_that_cannot_be_matched_is_named_and_left(obstacle, later, calls):
    stock, model = pair("glm4_moe") if later else (build("glm4_moe"), build("glm4_moe"))
    for each in (stock, model):
        obstacle(block_of(each))
    with pytest.warns(RuntimeWarning, match=rf"(?s)layers\.0\.mlp.*{OBSTACLES[obstacle]}"):
        if not later:
            assert paddle_moe_ops.accelerate(model) == BLOCKS[1:]
            assert type(block_of(model)) is type(block_of(stock))
        actual = step(model)
    assert_close(actual, step(stock), 1e-4)
    assert len(calls) == 1


def test_lora_dropout_runs_the_stock_code_while_it_acts(calls):
    model = with_lora(pair("qwen3_moe")[1], [".*_proj"], lora_dropout=0.1)
    with pytest.warns(RuntimeWarning, match="adapters have dropout"):
        step(model)
    assert not calls
    model.eval()
    logits_of(model, tokens())
    assert len(calls) == 2


@pytest.mark.parametrize("full_graph", [False, True])
def test_to_static(full_graph, calls):
    """Of these families, only GPT-OSS's own code can be traced."""
    stock, model = map(block_of, pair("gpt_oss"))
    x = normal(5, 1, 40, HIDDEN)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = paddle.jit.to_static(model, full_graph=full_graph)(x)[0]
    assert_close({"y": wide(y)}, {"y": wide(stock(x)[0])}, 1e-4)
    assert any("a static graph is being built" in str(w.message) for w in caught) == full_graph
    assert len(calls) == (not full_graph)


def spread(model):
    for layer in model.model.layers:
        layer.mlp.world_size = 2
    return model


def subclassed(model):
    for layer in model.model.layers:
        layer.mlp.__class__ = type("Mine", (type(layer.mlp),), {})
    return model


def of_paddlefleet():
    where = {"__module__": "paddlefleet.transformer.moe.moe_layer"}
    block = type("MoELayer", (paddle.nn.Layer,), where)()
    block.grouped_gemm_experts = paddle.nn.Linear(2, 2)
    return paddle.nn.Sequential(block)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: paddle.nn.Linear(2, 2), "this Linear has no MoE block"),
        (lambda: build("ernie4_5_moe", moe_dropout_prob=0.1), "1.mlp: its experts have dropout"),
        (lambda: spread(build("ernie4_5_moe")), "spread over ranks"),
        (lambda: subclassed(build("qwen2_moe")), r"its class is \S+Mine"),
        (of_paddlefleet, "0: it is PaddleFleet's.* Qwen3MoeForCausalLMDeprecated"),
        (lambda: build("qwen2_moe", hidden_act="relu", **STACKED), "activation is ReLU"),
        (lambda: build("qwen3_moe").to(dtype="float64"), "dtype is paddle.float64"),
        (lambda: with_lora(build("gpt_oss"), [".*experts"]), "use a LoRAMoeExperts"),
    ],
)
def test_finding_no_block_raises(make, reason):
    with pytest.raises(ValueError, match=reason):
        paddle_moe_ops.accelerate(make())


def test_a_pipeline_stage_may_be_dense(monkeypatch):
    stage = PipelineLayer.__new__(PipelineLayer)  # whose constructor needs a GPU
    paddle.nn.Layer.__init__(stage)
    with pytest.raises(ValueError, match="no MoE block"):
        paddle_moe_ops.accelerate(stage)
    fleet = SimpleNamespace(get_pipe_parallel_world_size=lambda: 2)
    monkeypatch.setattr(paddle.distributed.fleet.base.topology, "_HYBRID_PARALLEL_GROUP", fleet)
    assert paddle_moe_ops.accelerate(stage) == []


def test_another_paddleformers_is_refused(monkeypatch):
    model = build("gpt_oss")
    monkeypatch.setattr("paddleformers.__version__", "1.3.0")
    with pytest.raises(ValueError, match=r"from paddleformers 1\.3\.0, not 1\.2\.x"):
        paddle_moe_ops.accelerate(model)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"model must be a paddle\.nn\.Layer, but received 'a/b'"):
        paddle_moe_ops.accelerate("a/b")
    with pytest.raises(ValueError, match="fp8 must be None or 'block', but received True"):
        paddle_moe_ops.accelerate(build("gpt_oss"), fp8=True)
