"""`compat.paddlefleet_ops`: the order, shapes and layouts that PaddleFleet's calls expect."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing import reference
from paddle_moe_ops.compat import paddlefleet_ops as ops
from tests.binding.eager import tensors_of
from tests.binding.plain_moe import assert_close, normal, wide
from tests.binding.test_deep_gemm import needs_float8
from tests.op_test import REGISTRY, OpTest


def assert_right(case, *outputs):
    arrays = [bridge.to_numpy(tensor.contiguous()) for tensor in outputs]
    reference.assert_right(case.op, case.arguments, dict(zip(REGISTRY[case.op].outputs, arrays)))


@pytest.mark.parametrize("clamp", [(), (0.8,)])
@pytest.mark.parametrize("shape", [[9], [9, 1]])
def test_the_swiglus_agree_with_paddles_autograd(clamp, shape):
    def through(function):
        x, scale = normal(0, 9, 24, trains=True), normal(1, *shape, trains=True)
        y = function(x, scale, *clamp)
        y.backward(y_grad)
        return {"x": wide(x.grad), "scale": wide(scale.grad), "y": wide(y)}

    def plain(x, scale, limit=1e9):
        gate, up = x.chunk(2, 1)
        gated = paddle.nn.functional.silu(gate.clip(max=limit)) * up.clip(-limit, limit)
        return gated * scale.reshape([9, 1])

    def by_hand(function):
        results = function(normal(0, 9, 24), normal(1, *shape), y_grad, *clamp)
        assert results[1].shape == ([9, 1] if clamp else shape)
        return dict(zip(expected, map(wide, [results[0], results[1].reshape(shape), *results[2:]])))

    y_grad = normal(2, 9, 12)
    expected = through(plain)
    assert_close(
        through(ops.fused_swiglu_scale_clamp if clamp else ops.fused_swiglu_scale), expected
    )
    grads = by_hand(ops.fused_swiglu_scale_clamp_bwd if clamp else ops.fused_swiglu_scale_bwd)
    assert_close(grads | {"y": expected["y"]}, expected)
    if clamp:
        assert_close(by_hand(ops.fused_swiglu_weighted_clamp_bwd), expected)


@needs_float8
@pytest.mark.parametrize("packed", [False, True])
def test_the_swiglu_quantisers(packed):
    case = OpTest.sample("clamped_swiglu_quant", hidden=640)
    case = case.given(using_pow2_scaling=False, use_ue8m0=packed)
    inputs = tensors_of(case)["x"], tensors_of(case)["prob"], False, packed
    for value, (data, scales) in [
        (np.inf, ops.fuse_weighted_swiglu_fp8_quant(*inputs)),
        (0.5, ops.fuse_weighted_swiglu_fp8_quant_clamp(*inputs, 0.5)),
    ]:
        assert scales.shape == ([40, 2] if packed else [37, 5])
        assert_right(case.given(clamp_value=value), data, scales.T if packed else scales)


@needs_float8
@pytest.mark.parametrize("flags", [(True, False, False), (False, True, True), (False, False, True)])
def test_the_weight_quantisers(flags):
    case = OpTest.sample("stack_quant", tokens=400, hidden=640)
    for transpose, function in enumerate(
        [ops.fuse_stack_fp8_quant, ops.fuse_stack_transpose_fp8_quant]
    ):
        attrs = dict(zip(case.attrs, (bool(transpose), *flags)))
        assert_right(case.given(**attrs), *function(tensors_of(case)["x"], *flags))


@needs_float8
def test_the_split_quantiser_fills_its_arguments():
    case = OpTest.sample("transpose_split_quant", "float8_e4m3fn", tokens=500, experts=3)
    x, input_scales, outs, scales, pow2, _ = tensors_of(case).values()
    counts = [out.shape[1] for out in outs]
    with pytest.raises(ValueError, match="tokens_per_expert must equal the widths of outs"):
        ops.fuse_transpose_split_fp8_quant(x, input_scales, outs, scales, [512], pow2, False)
    with pytest.raises(TypeError, match="int32 if use_ue8m0 is True"):
        ops.fuse_transpose_split_fp8_quant(x, input_scales, outs, scales, counts, pow2, True)
    ops.fuse_transpose_split_fp8_quant(x, input_scales, outs, scales, counts, pow2, False)
    for filled, expected in zip((outs, scales), case.reference().values()):
        assert b"".join(bridge.to_numpy(each).tobytes() for each in filled) == expected.tobytes()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_index_tables_by_hand(dtype):
    ids = paddle.to_tensor([[2, -1], [0, 2], [-1, -1], [3, 0]], dtype)
    counts, ends = ops.count_cumsum(ids, 4, True)
    assert (counts.tolist(), ends.tolist(), ends.dtype) == (
        [2, 0, 2, 1],
        [2, 2, 4, 5],
        paddle.int32,
    )
    assert [table.tolist() for table in ops.router_metadata(ids, ends, 2)] == [
        [0, 2, 2, 4, 5],
        [1, 3, 0, 1, 3],
        [1, 4, 0, 2, 3],
        [2, 0, 3, 4, 1],
        [0, 1, 3, 3, 5],
    ]
    scores = ops.filter_scores(paddle.arange(1.0, 9.0, dtype="float32").reshape([4, 2]), ids)
    assert scores.tolist() == [1, 3, 4, 7, 8]
    assert ops.filter_scores_grad(ids, scores).tolist() == [[1, 0], [3, 4], [0, 0], [7, 8]]


@pytest.mark.parametrize("tokens", [0, 2])
def test_the_index_tables_of_no_used_slot(tokens):
    ids = paddle.full([tokens, 3], -1, "int64")
    tables = ops.router_metadata(ids, ops.count_cumsum(ids, 2, True)[1], 3)
    assert [table.tolist() for table in tables] == [[0, 0, 0], [], [], [], [0] * (tokens + 1)]
    scores = ops.filter_scores(paddle.ones([tokens, 3]), ids)
    assert (
        scores.shape == [0] and ops.filter_scores_grad(ids, scores).tolist() == [[0] * 3] * tokens
    )
