"""`fused_moe_experts` with other activations, biases, LoRA and FP8 rows, against Paddle ops."""

import numpy as np
import paddle
import pytest

import paddle_moe_ops
from paddle_moe_ops.incubate.nn import functional as F
from paddle_moe_ops.incubate.nn.functional._expert_passes import (
    ExpertParameters,
    ExpertPasses,
    ExpertSettings,
)

T, H, I, E, K, RANK = 40, 136, 24, 3, 2, 4  # noqa: E741
IDS = np.random.default_rng(0).integers(-1, E, (T, K))
LORA = ("a1", "l1", "a2", "l2")
FORMS = {
    "gpt_oss": ({"activation": "gpt_oss", "limit": 1.0}, ("b1", "b2")),
    "clamped": ({"limit": 0.5}, ()),
    "geglu": ({"activation": "geglu"}, ("b2",)),
    "relu2": ({"activation": "relu2"}, ("b1",)),
    "llama4": ({"weigh_input": True}, ()),
    "lora": ({"lora_scale": 0.3}, LORA),
}


def inputs(form, dtype="float32"):
    settings, extras = FORMS[form]
    both = I if settings.get("activation") == "relu2" else 2 * I
    shapes = {"x": [T, H], "weights": [T, K], "w1": [E, H, both], "w2": [E, I, H]}
    shapes |= {"b1": [E, both], "b2": [E, H], "a1": [E, H, RANK], "l1": [E, RANK, both]}
    shapes |= {"a2": [E, I, RANK], "l2": [E, RANK, H]}
    random, tensors = np.random.default_rng(1), {}
    for name in ("x", "weights", "w1", "w2", *extras):
        values = random.standard_normal(shapes[name]) / (
            shapes[name][1] ** 0.5 if len(shapes[name]) == 3 else 1
        )
        tensors[name] = paddle.to_tensor(values.astype(dtype), stop_gradient=False)
        tensors[name].main_grad = None
    return tensors


def ours(form, t, **changes):
    named = {name: t[name] for name in ("b1", "b2") if name in t}
    lora = [t[name] for name in LORA] if "a1" in t else None
    return F.fused_moe_experts(
        t["x"],
        paddle.to_tensor(IDS),
        t["weights"],
        t["w1"],
        t["w2"],
        lora=lora,
        **named,
        **FORMS[form][0] | changes,
    )


def plain(form, t):
    settings, y = FORMS[form][0], 0
    w1, w2, limit = t["w1"], t["w2"], settings.get("limit", 1e30)
    if "a1" in t:
        w1, w2 = w1 + 0.3 * t["a1"] @ t["l1"], w2 + 0.3 * t["a2"] @ t["l2"]
    for e, k in np.ndindex(E, K):
        weight = t["weights"][:, k : k + 1]
        before, after = (weight, 1) if settings.get("weigh_input") else (1, weight)
        h = (before * t["x"]) @ w1[e] + (t["b1"][e] if "b1" in t else 0)
        g, u = h[:, :I].clip(max=limit), h[:, -I:].clip(-limit, limit)
        activated = {
            "swiglu": paddle.nn.functional.silu(g) * u,
            "gpt_oss": g * (1.702 * g).sigmoid() * (u + 1),
            "geglu": paddle.nn.functional.gelu(g, approximate=True) * u,
            "relu2": paddle.nn.functional.relu(u) ** 2,
        }[settings.get("activation", "swiglu")]
        out = activated @ w2[e] + (t["b2"][e] if "b2" in t else 0)
        y += after * out * paddle.to_tensor((IDS[:, k : k + 1] == e).astype("float64"))
    return y


def results(y, tensors):
    y.backward(paddle.to_tensor(np.random.default_rng(2).standard_normal([T, H])).astype(y.dtype))
    grads = {name: t.grad if t.main_grad is None else t.main_grad for name, t in tensors.items()}
    return {
        name: t.astype("float64").numpy() for name, t in (grads | {"y": y}).items() if t is not None
    }


def assert_near(actual, expected, error):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert np.linalg.norm(actual[name] - wanted) <= error * np.linalg.norm(wanted), name


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "mode", ["plain", "main_grad", "fp8", "fp8 and main_grad", "to_static", "full graph"]
)
def test_outputs_and_gradients(form, mode):
    tensors, wide = inputs(form), inputs(form, "float64")
    changes = {
        "fp8": "block" if "fp8" in mode else None,
        "fuse_wgrad_accumulation": "main_grad" in mode,
    }

    def run(tensors):
        return ours(form, tensors, **changes)

    if mode in ("to_static", "full graph"):
        run = paddle.jit.to_static(run, full_graph=mode == "full graph")
    if (form, mode) == ("lora", "full graph"):
        with pytest.raises(RuntimeError, match="lora need dynamic mode"):
            run(tensors)
        return
    # FP8's error moves some values across a clamp, where the gradient jumps.
    error = 1e-5 if "fp8" not in mode else 0.25 if "limit" in FORMS[form][0] else 0.08
    assert_near(results(run(tensors), tensors), results(plain(form, wide), wide), error)
    assert (tensors["w1"].grad is None) == ("main_grad" in mode)


def test_a_frozen_base_gets_no_gradient_and_changes_no_other():
    tensors, frozen = inputs("lora"), inputs("lora")
    frozen["w1"].stop_gradient = frozen["w2"].stop_gradient = True
    expected = results(ours("lora", tensors), tensors)
    del expected["w1"], expected["w2"]
    assert_near(results(ours("lora", frozen), frozen), expected, 0)


def on_the_wire(rows):
    return tuple(
        F.fp8_quant_blockwise(rows.detach().astype("bfloat16"), output_scale_transpose=False)
    )


@pytest.mark.parametrize("form", ["gpt_oss", "lora"])
@pytest.mark.parametrize("fp8", [None, "block"])
@pytest.mark.parametrize("fuse", [False, True])
def test_fp8_rows_stand_for_their_values(form, fp8, fuse):
    tensors, dequantised = inputs(form), inputs(form)
    tensors["x"], scales = on_the_wire(tensors["x"])
    dequantised["x"] = F.fused_act_dequant(tensors["x"], scales)
    tensors["x"].main_grad = dequantised["x"].main_grad = None
    changes = {"fp8": fp8, "fuse_wgrad_accumulation": fuse}
    expected = results(ours(form, dequantised, **changes), dequantised)
    assert_near(results(ours(form, tensors, x_scales=scales, **changes), tensors), expected, 0)


@pytest.mark.parametrize("fp8", [None, "block"])
def test_the_passes_take_fp8_gradients_and_the_wgrad_can_wait(fp8):
    t, ids = inputs("gpt_oss"), paddle.to_tensor(IDS)
    parameters = ExpertParameters(t["w1"], t["w2"], t["b1"], t["b2"])
    passes = ExpertPasses(parameters, ExpertSettings(fp8, activation="gpt_oss", limit=1.0))
    x, dy = on_the_wire(t["x"]), on_the_wire(t["x"].flip(0))
    y, saved = passes.forward(x, ids, t["weights"], dtype=paddle.float32)
    x_grad, weights_grad, _, wgrad = passes.dgrad(saved, dy)
    t["x"] = F.fused_act_dequant(*x).astype("float32")
    t["x"].stop_gradient = False
    expected = ours("gpt_oss", t, fp8=fp8)
    expected.backward(F.fused_act_dequant(*dy).astype("float32"))
    for actual, wanted in zip(
        (y, x_grad, weights_grad, *wgrad()), (expected, *(v.grad for v in t.values()))
    ):
        np.testing.assert_array_equal(actual.numpy(), wanted.numpy())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"limit": 0}, ValueError, "limit must be None, or finite and above 0, but received 0"),
        ({"activation": None}, TypeError, "activation must be a str"),
        ({"b1": 1.0}, TypeError, "b1 must be a Tensor"),
        ({"b2": paddle.zeros([0])}, ValueError, "b2 must have rank 2"),
        ({"lora": [paddle.zeros([E, H, 1])]}, ValueError, "lora must hold four Tensors"),
        ({"x_scales": paddle.ones([T, 2])}, TypeError, "x_scales must be given if and only if"),
    ],
)
def test_bad_arguments(changes, error, message):
    t = inputs("clamped")
    with pytest.raises(error, match=f"fused_moe_experts: {message}"):
        F.fused_moe_experts(
            t["x"], paddle.to_tensor(IDS), t["weights"], t["w1"], t["w2"], **changes
        )


def test_the_cap_on_multiprocessors_needs_room_for_a_cluster():
    with pytest.raises(
        ValueError, match="set_num_sms: count must be None or at least 2, but received 1"
    ):
        paddle_moe_ops.set_num_sms(1)
    paddle_moe_ops.set_num_sms(None)
