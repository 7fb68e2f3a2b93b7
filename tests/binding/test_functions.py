"""The Python functions as eager Paddle code sees them."""

import inspect

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops._runtime.checks import is_float8
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.numpy_bridge import call
from paddle_moe_ops.incubate.nn import functional as ops
from tests.binding.eager import arrays_of, gradients_of, tensors_of
from tests.binding.old_paddle import PADDLE_VERSION
from tests.op_test import (
    DIFFERENTIABLE_OPS,
    FORWARD_OPS,
    REGISTRY,
    SAMPLES,
    OpTest,
    assert_same_bits,
)
from tools.registry import differentiable_outputs

PERMUTES = ["moe_permute", "moe_unpermute"]
OUR_OWN_OPS = [
    *("moe_route", "moe_sequence_aux_loss", "moe_update_bias", "fused_weighted_swiglu"),
    *("fused_moe_experts", "fp8_weight_quant", "fp8_gemm_nt"),
    *(op for op in ops.__all__ if "grouped" in op),
]
PADDLES_OPS = [op for op in ops.__all__ if op not in OUR_OWN_OPS and not op.endswith("_grad")]

each_op = pytest.mark.parametrize("op", FORWARD_OPS)
each_differentiable_op = pytest.mark.parametrize("op", DIFFERENTIABLE_OPS)


@pytest.mark.skipif(PADDLE_VERSION < (3, 3), reason="the signatures are those of Paddle 3.3")
@pytest.mark.parametrize("op", PADDLES_OPS)
def test_signature_is_paddles(op):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    home = paddle.nn.functional if op in PERMUTES else paddle.incubate.nn.functional
    ours, theirs = parameters(getattr(ops, op)), parameters(getattr(home, op))
    assert ours == theirs


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("moe_combine", "x combine_weights scatter_index y_grad"),
        ("moe_combine_no_weight", "x combine_weight scatter_index y_grad epsilon"),
        ("cal_aux_loss", "gate_prob seqlen_float ce l_aux_loss_grad num_experts use_group moe_k"),
        ("fused_rms_norm_ext", "x scale invvar y_grad epsilon"),
        (
            "moe_gate_dispatch",
            "combine_weights scatter_index expert_id y_grad combine_weights_grad "
            "k capacity use_pad",
        ),
        (
            "moe_gate_dispatch_permute",
            "combine_weights scatter_index expert_id y_grad combine_weights_grad "
            "k capacity world_size",
        ),
        (
            "moe_gate_dispatch_partial_nosoftmaxtopk",
            "combine_weights_out scatter_index scatter_index_rev expert_offset expert_nums_local "
            "y_grad combine_weights_out_grad k capacity use_pad "
            "expert_start_index expert_end_index",
        ),
    ],
)
def test_raw_gradients_take_paddles_positional_arguments(op, arguments):
    parameters = inspect.signature(getattr(ops, f"{op}_grad")).parameters.values()
    assert [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY] == arguments.split()


@each_op
def test_only_differentiable_outputs_join_the_graph(op):
    trainable = bool(REGISTRY[op].backward) or not REGISTRY[op].inplace
    outputs = call(op, tensors_of(OpTest.sample(op), trainable=trainable))
    in_graph = [
        name
        for name, output in outputs.items()
        if not all(piece.stop_gradient for piece in paddle.utils.flatten(output))
    ]
    assert in_graph == differentiable_outputs(REGISTRY[op], REGISTRY)


def test_a_trainable_bias_gets_no_gradient():
    tensors = tensors_of(OpTest.sample("moe_gate_dispatch"), trainable=True)
    ops.moe_gate_dispatch(**tensors)[1].sum().backward()
    assert tensors["corr_bias"].grad is None and tensors["gate_logits"].grad.any()


@pytest.mark.parametrize(("frozen", "trained"), [("scale", "x"), ("x", "scale")])
def test_one_input_may_be_frozen(frozen, trained):
    case = OpTest.sample("fused_rms_norm_ext")
    tensors = tensors_of(case)
    tensors[trained].stop_gradient = False
    ops.fused_rms_norm_ext(**tensors)[0].sum().backward()
    expected = bridge.run_autograd(
        case.op, case.arguments, {"y": np.ones((37, 24), "float32")}, paddle.get_device()
    )
    assert tensors[frozen].grad is None
    np.testing.assert_array_equal(tensors[trained].grad.numpy(), expected[trained])


def test_dispatch_does_not_keep_x_for_its_gradient():
    tensors = tensors_of(OpTest.sample("moe_gate_dispatch"), trainable=True)
    x = tensors["x"] * 2
    y = ops.moe_gate_dispatch(**tensors | {"x": x})[0]
    x._clear_data()
    y.sum().backward()
    assert tensors["x"].grad.max() == 6


def strided(tensor, how):
    """The same values, not contiguous or not at the start of their buffer."""
    if isinstance(tensor, list):
        return [strided(piece, how) for piece in tensor]
    if not isinstance(tensor, paddle.Tensor) or tensor.ndim == 0 or tensor.size == 0:
        return tensor
    if is_float8(tensor):
        return (
            strided(tensor.view("uint8"), how).view(tensor.dtype)
            if how == "shifted"
            else tensor.T.contiguous().T
        )
    if how == "transposed":
        order = list(range(tensor.ndim))[::-1]
        return tensor.transpose(order).contiguous().transpose(order)
    if how == "every other":
        return paddle.stack([tensor, tensor], -1)[..., 1]
    flat = tensor.flatten()
    return paddle.concat([flat[:1], flat])[1:].reshape(tensor.shape)


@pytest.mark.parametrize("op", SAMPLES)
@pytest.mark.parametrize("how", ["transposed", "every other", "shifted"])
def test_strided_inputs(op, how):
    case = OpTest.sample(op, hidden=33)
    views = {name: strided(value, how) for name, value in tensors_of(case).items()}
    assert_same_bits(arrays_of(call(case.op, views)), arrays_of(call(case.op, tensors_of(case))))


@each_differentiable_op
def test_strided_inputs_and_gradients_in_backward(op):
    case = OpTest.sample(op)
    leaves = tensors_of(case, trainable=True)
    outputs = call(op, {name: strided(value, "transposed") for name, value in leaves.items()})
    output_grads = case.output_grads(arrays_of(outputs))
    views = {name: strided(paddle.to_tensor(g), "transposed") for name, g in output_grads.items()}
    expected = bridge.run_autograd(op, case.arguments, output_grads, paddle.get_device())
    assert_same_bits(gradients_of(leaves, outputs, views, expected), expected)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_recompute(use_reentrant):
    def block(x, scores):
        rows, weights, index, _, _ = ops.moe_gate_dispatch(x, scores, None, 3, 9, True)
        return ops.moe_combine(rows * rows, weights, index.T)

    def gradients(run):
        tensors = tensors_of(OpTest.sample("moe_gate_dispatch"), trainable=True)
        run(tensors["x"], tensors["gate_logits"]).square().sum().backward()
        return arrays_of({name: tensors[name].grad for name in ("x", "gate_logits")})

    options = {"use_reentrant": use_reentrant, "preserve_rng_state": False}
    assert_same_bits(
        gradients(lambda *inputs: recompute(block, *inputs, **options)), gradients(block)
    )


@pytest.mark.parametrize(
    "dtype",
    [paddle.int64, "int64", np.int64, np.dtype("int64"), paddle.base.core.VarDesc.VarType.INT64],
)
def test_dtype_spellings(dtype):
    assert ops.int_bincount(paddle.to_tensor([1], "int32"), 0, 2, dtype).dtype == paddle.int64


@pytest.mark.parametrize("high", [np.int32(2), paddle.to_tensor(2), paddle.to_tensor([2])])
def test_integer_spellings(high):
    assert ops.int_bincount(paddle.to_tensor([1]), 0, high).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("op", "name", "value", "error", "message"),
    [
        (
            "moe_combine",
            "x",
            np.zeros((2, 3)),
            TypeError,
            "x must be a Tensor, but received a ndarray of shape [2, 3]",
        ),
        ("moe_combine", "x", paddle.zeros([2, 3], "int8"), TypeError, "but received int8"),
        (
            "moe_combine",
            "x",
            paddle.zeros([113, 24]).to_sparse_coo(2),
            ValueError,
            "x must be a dense tensor",
        ),
        ("moe_combine", "x", paddle.Tensor(), ValueError, "x must "),
        ("moe_gate_dispatch", "corr_bias", [0.0], TypeError, "corr_bias must be a Tensor or None"),
        ("moe_gate_dispatch", "k", 2.0, TypeError, "k must be an int, but received 2.0"),
        ("moe_gate_dispatch", "k", True, TypeError, "k must be an int, but received True"),
        (
            "moe_gate_dispatch",
            "capacity",
            None,
            TypeError,
            "capacity must be an int, but received None",
        ),
        ("moe_gate_dispatch", "capacity", 2**70, ValueError, "capacity must be smaller than 2^63"),
        (
            "moe_gate_dispatch",
            "use_pad",
            "no",
            TypeError,
            "use_pad must be a bool, but received 'no'",
        ),
        ("fused_rms_norm_ext", "epsilon", "1e-5", TypeError, "epsilon must be a float"),
        (
            "int_bincount",
            "dtype",
            "integer!",
            TypeError,
            "dtype must be a dtype that this op has a kernel for",
        ),
        (
            "build_src_rank_and_local_expert_id",
            "expert_num_global",
            3,
            TypeError,
            "must be a list of ints",
        ),
        (
            "build_src_rank_and_local_expert_id",
            "expert_num_global",
            [0.5],
            TypeError,
            "must be an int",
        ),
    ],
)
def test_bad_python_argument(op, name, value, error, message):
    with pytest.raises(error) as raised:
        call(op, tensors_of(OpTest.sample(op)) | {name: value})
    assert f"{op}: " in str(raised.value) and message in str(raised.value)


def test_an_output_too_large_for_memory_raises():
    x, scores = paddle.zeros([1, 2**22]), paddle.zeros([1, 1])
    with pytest.raises((MemoryError, RuntimeError)):
        ops.moe_gate_dispatch(x, scores, None, 1, 2**30, True)
