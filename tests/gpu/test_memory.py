"""Host inputs beside GPU ones, and running out of GPU memory."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import functional as F
from tests.gpu.cases import arrays_of, captured, each_op, sample, tensors_on
from tests.op_test import REGISTRY, assert_same_bits

each_host_place = pytest.mark.parametrize("place", [paddle.CPUPlace, paddle.CUDAPinnedPlace])


@each_op
@each_host_place
def test_each_input_may_be_on_the_host(op, place):
    case = sample(op)
    expected = bridge.run(op, case.arguments, "gpu:0")
    given = [
        n
        for n, value in case.inputs.items()
        if value is not None and np.size(value[:1] if isinstance(value, list) else value)
    ]
    updated = [argument.name for argument in REGISTRY[op].inplace]
    # Alone, a CPU input asks for the CPU.
    for name in given if len(given) > 1 or place is paddle.CUDAPinnedPlace else []:
        tensors = tensors_on("gpu:0", case) | {name: bridge.to_paddle(case.inputs[name], place())}
        if name in updated:
            with pytest.raises(ValueError, match=f"{name} must be on .* updated in place"):
                bridge.call(op, tensors)
            continue
        outputs = bridge.call(op, tensors)
        assert all(t.place.is_gpu_place() for t in paddle.utils.flatten(outputs) if t.size), name
        assert_same_bits(arrays_of(outputs), expected)


@each_host_place
def test_gradients_pass_a_host_input(place):
    case = sample("fused_rms_norm_ext")
    grads = case.output_grads(case.reference() | bridge.run(case.op, case.arguments, "gpu:0"))
    tensors = tensors_on("gpu:0", case) | {"x": bridge.to_paddle(case.inputs["x"], place())}
    tensors["x"].stop_gradient = tensors["scale"].stop_gradient = False
    outputs = bridge.call(case.op, tensors)
    paddle.autograd.backward(
        [outputs[n] for n in grads], bridge.to_paddle([*grads.values()], "gpu:0")
    )
    expected = bridge.run_autograd(case.op, case.arguments, grads, "gpu:0")
    assert_same_bits(arrays_of({name: tensors[name].grad for name in expected}), expected)


def test_a_graph_refuses_a_host_input_that_it_could_not_follow():
    case = sample("fused_rms_norm_ext")
    tensors = tensors_on("gpu:0", case) | {"x": bridge.to_paddle(case.inputs["x"], "cpu")}
    with captured(), pytest.raises(ValueError, match="x must be on the GPU while a CUDA graph"):
        bridge.call(case.op, tensors)


def test_out_of_memory_is_a_memory_error_and_the_next_call_works():
    x, scores = (paddle.to_tensor(np.ones(s, np.float32)) for s in ([1, 2**14], [1, 2]))
    with pytest.raises(MemoryError, match="moe_gate_dispatch"):
        F.moe_gate_dispatch(x, scores, None, 1, 2**29, True)
    assert F.moe_gate_dispatch(x, scores, None, 1, 1, True)[0].numpy().sum() == 2**14
