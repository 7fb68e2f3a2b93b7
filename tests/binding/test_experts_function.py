"""What fused_moe_experts adds to its op."""

import paddle
import pytest

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.plain_moe import assert_close, normal, wide
from tests.op_test import OpTest

TRAINED = ("x", "weights", "w1", "w2")


def arguments(dtype="bfloat16", **changes):
    inputs = OpTest.sample("moe_experts", dtype).inputs
    tensors = {
        n: bridge.to_paddle(inputs[n], paddle.get_device()) for n in (*TRAINED, "expert_ids")
    }
    for name, change in changes.items():
        tensors[name] = change(tensors[name])
    for name in TRAINED:
        tensors[name].stop_gradient = False
    return tensors


def step(tensors, **options):
    y = F.fused_moe_experts(**tensors, **options)
    y.backward(normal(9, *y.shape).astype(y.dtype))
    grads = {name: tensors[name].grad for name in TRAINED if tensors[name].grad is not None}
    assert all(grad.dtype == tensors[name].dtype for name, grad in grads.items())
    return {"y": wide(y)} | {name: wide(grad) for name, grad in grads.items()}


def strided(tensor):
    order = [1, 0, 2][: tensor.ndim]
    return tensor.transpose(order).contiguous().transpose(order)


def cast(dtype):
    return lambda tensor: tensor.astype(dtype)


@pytest.mark.parametrize("fp8", [None, "block"])
@pytest.mark.parametrize(
    "changes",
    [
        {"expert_ids": cast("int64")},
        {"weights": cast("float16")},
        {"w1": cast("float32"), "w2": cast("float32")},
        {"x": strided, "w1": strided},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_other_dtypes_and_layouts(changes, fp8):
    assert_close(step(arguments(**changes), fp8=fp8), step(arguments(), fp8=fp8), 0.03)


def test_a_huge_int64_id_does_not_wrap_around():
    tensors = arguments(expert_ids=lambda ids: ids.astype("int64") + 2**32)
    with pytest.raises(ValueError, match="fused_moe_experts: expert_ids must hold -1 or an expert"):
        F.fused_moe_experts(**{name: tensor.cpu() for name, tensor in tensors.items()})


def test_weights_quantised_beforehand():
    tensors = arguments()
    quantised = [F.fp8_weight_quant(tensors[name]) for name in ("w1", "w2")]
    assert_close(step(tensors, fp8="block", quantised=quantised), step(arguments(), fp8="block"), 0)


@pytest.mark.parametrize("fp8", [None, "block"])
def test_main_grad_is_made_added_to_and_overwritten(fp8):
    expected, tensors, hooks = step(arguments(), fp8=fp8), arguments(), []
    w1, w2 = tensors["w1"], tensors["w2"]
    w1.main_grad, w2.main_grad = None, paddle.ones(w2.shape)
    w1.register_hook(hooks.append)
    options = {"fp8": fp8, "fuse_wgrad_accumulation": True}
    assert_close(step(tensors, **options), {n: expected[n] for n in ("y", "x", "weights")}, 0)
    assert len(hooks) == 1

    def main_grads():
        return {"w1": wide(w1.main_grad), "w2": wide(w2.main_grad)}

    assert_close(main_grads(), {"w1": expected["w1"], "w2": expected["w2"] + 1}, 2**-8)
    w2.overwrite_main_grad = True
    step(tensors, **options)
    assert_close(main_grads(), {"w1": 2 * expected["w1"], "w2": expected["w2"]}, 2**-8)


@pytest.mark.parametrize("frozen", [["w1"], ["x", "weights"]], ids=str)
def test_main_grad_beside_frozen_inputs(frozen):
    expected, tensors = step(arguments("float32")), arguments("float32")
    for name in TRAINED:
        tensors[name].stop_gradient = name in frozen
        if name in ("w1", "w2") and name not in frozen:
            tensors[name].main_grad = None
    actual = step(tensors, fuse_wgrad_accumulation=True)
    actual |= {n: wide(t.main_grad) for n, t in tensors.items() if hasattr(t, "main_grad")}
    assert_close(actual, {name: expected[name] for name in expected if name not in frozen}, 0)


@pytest.mark.parametrize("fp8", [None, "block"])
def test_autograd_keeps_only_the_up_projection_and_the_routing(fp8):
    tensors, kept = arguments(), []

    def keep(tensor):
        kept.append(tensor)
        return tensor

    with paddle.autograd.saved_tensors_hooks(keep, lambda tensor: tensor):
        F.fused_moe_experts(**tensors, fp8=fp8)
    shapes = sorted(
        list(t.shape) for t in kept if t is not None and t.ndim in (1, 2) and t.size > 1
    )
    assert shapes == [[8], [37, 3], [37, 3], [37, 24], [111, 64]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"w2": None}, TypeError, "w2 must be a Tensor, but received None"),
        ({"fp8": "tensor"}, ValueError, "fp8 must be None or 'block', but received 'tensor'"),
        ({"quantised": [[], []]}, ValueError, "quantised must be None unless fp8 is set"),
        ({"fp8": "block", "quantised": [1, 2]}, TypeError, "quantised must be what fp8_weight"),
        ({"fp8": "block", "w1": paddle.zeros([4, 4])}, ValueError, "w1 must have rank 3"),
        (
            {"fp8": "block", "w2": paddle.zeros([8, 32, 24], "int32")},
            TypeError,
            "w2 must have dtype",
        ),
        ({"fuse_wgrad_accumulation": True}, ValueError, "w1.main_grad must be None or a float32"),
        ({"max_rows": 1.5}, TypeError, "max_rows must be an int"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=f"fused_moe_experts: {message}"):
        F.fused_moe_experts(**arguments() | changes)
