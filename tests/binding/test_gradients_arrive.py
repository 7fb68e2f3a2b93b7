"""One trainable source feeds every float input, so one that holds back the others shows."""

import inspect
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.utils import min_graph_size_guard

from paddle_moe_ops import compat
from paddle_moe_ops._runtime import op_call
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.reference import sum_error
from paddle_moe_ops._testing.reference.arrays import FLOATS, assert_matches
from paddle_moe_ops._testing.reference.gradients import expected_gradients
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.eager import tensors_of
from tests.binding.old_paddle import PADDLE_VERSION
from tests.binding.wrapper_calls import CALLS
from tests.op_test import DIFFERENTIABLE_OPS, FORWARD_OPS, GRAD_OPS, REGISTRY, OpTest, f32
from tools.registry import differentiable_inputs

DEVICE = paddle.get_device()
UNPADDED = {"tokens_per_expert": [], "align_size": 1, "num_out_tokens": 80}
# Float inputs that the samples leave out, and samples without an optional input.
VARIANTS = {
    "cal_aux_loss with a mask": {"tokens_mask": f32(np.arange(37) % 3 > 0)},
    "te_topk with a bias": {"score_function": "sigmoid", "expert_bias": f32(np.arange(8) / 20)},
    "te_aux_loss of floats": {
        "tokens_per_expert": f32(np.arange(16)),
        "total_num_tokens_tensor": f32([37]),
        "total_num_tokens": 0,
    },
    "te_permute_by_mask unpadded": UNPADDED,
    "te_permute_by_mask without probs": UNPADDED | {"probs": None},
    "te_sort_chunks without probs": {"probs": None},
    "moe_gate_dispatch without a bias": {"corr_bias": None},
}
MODES = ["eager", "full graph", "default mode"] if PADDLE_VERSION >= (3, 3) else ["eager"]


def case_of(name):
    op = name.split()[0]
    if op in GRAD_OPS:
        forward = OpTest.sample(op.removesuffix("_grad"))
        return forward.raw_gradient(bridge.run(forward.op, forward.arguments, DEVICE))
    return OpTest.sample(op).given(**VARIANTS.get(name, {}))


def float_inputs(case):
    """Arrays by the input's name and their place in its list, which is None if it is no list."""
    found = {}
    for name, value in case.inputs.items():
        for index, array in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if array is not None and array.dtype.name in FLOATS and array.size:
                found[name, index] = array
    return found


def check(case, call, mode):
    """Returns whether an op went into a graph."""
    step = Step(case, call)

    def loss(source):
        return step.loss(source)

    if mode != "eager":
        OpcodeExecutorCache().clear()  # the default mode gives up on code that it sees too often
        loss = paddle.jit.to_static(loss, full_graph=mode == "full graph")
    spy = mock.patch.object(op_call, "_add_to_graph", wraps=op_call._add_to_graph)
    with spy as traced, min_graph_size_guard(0):
        loss(step.source).backward()
    step.check_gradient()
    return traced.called


class Step:
    def __init__(self, case, call):
        self.case, self.call, self.fed = case, call, float_inputs(case)
        self.constants = tensors_of(case)
        flat = np.concatenate([array.ravel().astype("float32") for array in self.fed.values()])
        self.source = paddle.to_tensor(flat, stop_gradient=False)
        outputs = bridge.run(case.op, case.arguments, DEVICE)
        grads = {k: g for k, g in case.output_grads(outputs).items() if g.size}
        self.output_grads = [paddle.to_tensor(grad.astype("float32")) for grad in grads.values()]
        forward = case.arguments | outputs | {f"{name}_grad": g for name, g in grads.items()}
        self.expected = expected_gradients(case.op, forward) if grads else {}
        self.pieces = [(*key, list(a.shape), a.dtype.name, a.size) for key, a in self.fed.items()]

    def loss(self, source):
        """Also has a path of slope 1 around the op, through what feeds it."""
        trunk, start = source * 1, 0
        arguments = {k: list(v) if isinstance(v, list) else v for k, v in self.constants.items()}
        for name, index, shape, dtype, size in self.pieces:
            piece = (trunk[start : start + size].reshape(shape) * 1).astype(dtype)
            if index is None:
                arguments[name] = piece
            else:
                arguments[name][index] = piece
            start += size
        loss, grads = trunk.sum(), list(self.output_grads)
        for output in paddle.utils.flatten(self.call(arguments)):
            if output is not None and output.dtype in (paddle.float32, paddle.bfloat16):
                weight = grads.pop(0) if grads and not output.stop_gradient else 1
                loss = loss + (output.astype("float32") * weight).sum()
        return loss

    def check_gradient(self):
        op = self.case.op
        assert self.source.grad is not None, op
        ends = np.cumsum([array.size for array in self.fed.values()])
        for (name, _), piece in zip(self.fed, np.split(self.source.grad.numpy(), ends)):
            if name not in self.expected:
                np.testing.assert_array_equal(piece, 1, f"{op}: {name}")
                continue
            expected = self.expected[name].ravel() + 1
            assert_matches(
                piece, expected, f"{op}: {name}", sum_error=sum_error(op, self.case.arguments)
            )


def calling(op):
    function = bridge.function_of(op)
    return lambda arguments: function(**arguments)


WITH_FLOATS = [
    name
    for name in (*FORWARD_OPS, *GRAD_OPS, *VARIANTS)
    if float_inputs(case_of(name)) and "without probs" not in name
]


@pytest.mark.parametrize("mode", MODES)
def test_every_op(mode):
    for case in map(case_of, WITH_FLOATS):
        # Both modes put a generated function into the graph as it is, and this one is slow.
        gradients = differentiable_inputs(REGISTRY[case.op], REGISTRY)
        mixed = gradients and any(name not in gradients for name, _ in float_inputs(case))
        if mode != "default mode" or mixed:
            assert check(case, calling(case.op), mode) == (mode != "eager")


# The default mode is slow to trace, and differs only in that it tells a function that it is eager.
ASK_FOR_THE_MODE = [
    "grouped_wgrad_into",
    "swiglu_probs_bwd_in_place",
    "te_permute_by_mask without probs",
    "te_sort_chunks without probs",
    "tokens_zip_unique_add",
]


@pytest.mark.parametrize("mode", MODES)
def test_every_hand_written_function(mode):
    for _, name, call in CALLS:
        if mode != "default mode":
            assert check(case_of(name), call, mode) == (mode != "eager")
        elif name in ASK_FOR_THE_MODE:
            # `out is None` breaks the graph, and whether Paddle then traces on depends on its past.
            assert check(case_of(name), call, mode) or name == "grouped_wgrad_into"


def test_no_hand_written_function_is_left_out():
    modules = [F, compat.te, compat.FusedQuantOps, compat.TokenDispatcherUtils]
    public = {getattr(module, name) for module in modules for name in module.__all__}
    hand_written = {f for f in public if inspect.isfunction(f) and "_generated" not in f.__module__}
    assert hand_written == {function for function, _, _ in CALLS}


@pytest.mark.parametrize("op", DIFFERENTIABLE_OPS)
def test_second_derivatives_and_second_passes_are_refused(op):
    case = OpTest.sample(op)
    leaves = tensors_of(case, trainable=True)
    trained = leaves[REGISTRY[REGISTRY[op].backward].outputs[0].removesuffix("_grad")]
    # The last, so that the op's other outputs get no gradient.
    output = [y for y in bridge.call(op, leaves).values() if not y.stop_gradient][-1]
    grad = paddle.ones_like(output)
    with pytest.raises(OSError, match=f"{op}: has no second derivative"):
        paddle.grad(output, trained, grad, create_graph=True)
    paddle.grad(output, trained, grad)
    output.backward(grad, retain_graph=True)
    output.backward(grad)
    with pytest.raises(OSError, match=f"{op}: an earlier backward pass .* retain_graph=True"):
        output.backward(grad)


@pytest.mark.skipif(len(MODES) == 1, reason="needs Paddle 3.3's static graphs")
def test_a_second_derivative_inside_a_graph_is_refused_and_a_first_one_is_right():
    x, scale = (paddle.to_tensor(v, stop_gradient=False) for v in ([[3.0, 4.0]], [1.0, 2.0]))

    def slope(x, scale):
        y = F.fused_rms_norm_ext(x, scale)[0]
        return paddle.grad((y * y).sum(), x, create_graph=True)[0]

    def penalty(x, scale):
        return slope(x, scale).square().sum() + (x * scale).sum()

    def detached(x, scale):
        return (slope(x, scale).detach() * x).sum()

    with pytest.raises(RuntimeError, match="fused_rms_norm_ext: has no second derivative"):
        paddle.jit.to_static(penalty, full_graph=True)(x, scale).backward()
    paddle.jit.to_static(detached, full_graph=True)(x, scale).backward()
    expected = paddle.grad(F.fused_rms_norm_ext(x, scale)[0].square().sum(), x)[0]
    np.testing.assert_allclose(x.grad.numpy(), expected.numpy(), 1e-5)


def test_a_second_derivative_through_a_users_pylayer_is_refused():
    class Norm(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, scale):
            y, invvar = F.fused_rms_norm_ext(x, scale)
            ctx.save_for_backward(x, scale, invvar)
            return y

        @staticmethod
        def backward(ctx, y_grad):
            return F.fused_rms_norm_ext_grad(*ctx.saved_tensor(), y_grad, 1e-5)

    x, scale = (paddle.to_tensor(v, stop_gradient=False) for v in ([[3.0, 4.0]], [1.0, 2.0]))
    with pytest.raises(OSError, match="fused_rms_norm_ext_grad: has no second derivative"):
        paddle.grad(Norm.apply(x, scale).sum(), x, create_graph=True)


def test_a_second_derivative_that_ends_at_an_ops_output_is_right():
    x, scale = paddle.to_tensor([[3.0, -3.0]]), paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    y = F.fused_rms_norm_ext(x, scale, 0.0)[0]
    paddle.grad((y * y * y).sum(), y, create_graph=True)[0].sum().backward()
    np.testing.assert_allclose(scale.grad.numpy(), 6 * scale.numpy(), 1e-6)


def test_only_the_old_value_of_an_overwritten_tensor_passes_gradient():
    source, a = paddle.to_tensor([[[1.0]]], stop_gradient=False), paddle.ones([3, 1])
    out = source * 2
    before = out * 5
    (before + F.grouped_gemm_wgrad(a, a, [3], out=out)).backward()
    assert source.grad.item() == 10


def test_a_parameter_that_is_written_under_no_grad_still_trains():
    out, a = paddle.create_parameter([1, 2, 2], "float32"), paddle.ones([3, 2])
    with paddle.no_grad():
        F.grouped_gemm_wgrad(a, a, [3], out=out)
    assert out.tolist() == [[[3, 3], [3, 3]]] and not out.stop_gradient


@pytest.mark.parametrize("rows", [slice(0, 2), slice(1, 3), slice(2, 4)], ids=str)
def test_an_output_must_not_overlap_an_input(rows):
    memory, weight = paddle.ones([4, 2]), paddle.ones([1, 2, 2])
    if rows.start == 2:
        assert F.grouped_gemm(memory[:2], weight, [2], out=memory[rows]).tolist() == [[2, 2]] * 2
        return
    with pytest.raises(ValueError, match="grouped_gemm: out must not overlap another argument"):
        F.grouped_gemm(memory[:2], weight, [2], out=memory[rows])
    assert (memory == 1).all()
