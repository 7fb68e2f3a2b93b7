"""`compat.deep_gemm`, with the strided scales and row slices that its callers pass."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._runtime import num_sms
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.compat import deep_gemm
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.plain_moe import normal, wide

GROUPS, N, K = 3, 256, 384
needs_float8 = pytest.mark.skipif(not hasattr(paddle, "float8_e4m3fn"), reason="needs float8")


@pytest.fixture(autouse=True)
def uncapped():
    yield
    deep_gemm.set_num_sms(0)


def bf16(seed, *shape):
    """Rows differ in magnitude, so that a scale in the wrong place shows."""
    return (normal(seed, *shape) * 2 ** normal(seed + 1, *shape[:-1], 1)).astype("bfloat16")


def decoded(data, scales, height=1):
    steps = wide(scales).repeat(height, -2).repeat(128, -1)[..., : data.shape[-2], :]
    return bridge.to_numpy(data).astype("float64") * steps


def fp8_rows(count, seed=0):
    data, scales = F.fp8_quant_blockwise(bf16(seed, count, K))
    return (data, scales.T), decoded(data, scales.T)


def fp8_weights():
    data, scales = F.fused_stack_transpose_quant([bf16(10 + g, K, N) for g in range(GROUPS)])
    pair = data.reshape([GROUPS, N, K]), scales.reshape([GROUPS, N // 128, K // 128])
    return pair, decoded(*pair, height=128)


def assert_near(actual, expected):
    row_sizes = np.abs(expected).max(-1, keepdims=True)
    assert (np.abs(wide(actual) - expected) <= 0.006 * row_sizes).all()


@needs_float8
@pytest.mark.parametrize("name", ["fp8_gemm_nt", "gemm_fp8_fp8_bf16_nt"])
def test_each_expert_fills_its_slice_of_the_rows(name):
    ((data, scales), a), (weights, b) = fp8_rows(301), fp8_weights()
    out, expected = paddle.full([310, N], 7, "bfloat16"), np.full((310, N), 7.0)
    for g, rows in enumerate([slice(0, 128), slice(128, 131), slice(200, 301)]):
        own = scales[rows] if g else deep_gemm.get_col_major_tma_aligned_tensor(scales[rows])
        getattr(deep_gemm, name)((data[rows], own), (weights[0][g], weights[1][g]), out[rows])
        expected[rows] = a[rows] @ b[g].T
    assert_near(out, expected)


@needs_float8
def test_a_weight_gradient_adds_to_a_slice_of_columns():
    (lhs, a), (rhs, b) = fp8_rows(130), fp8_rows(70, seed=5)
    whole = normal(9, 130, 100)
    expected, grad = wide(whole), whole[:, 10:80]
    expected[:, 10:80] += a @ b.T
    deep_gemm.fp8_gemm_nt(lhs, rhs, grad, c=grad, recipe=(1, 1, 128))
    assert_near(whole, expected)


@needs_float8
@pytest.mark.parametrize(
    "name", ["m_grouped_fp8_gemm_nt_contiguous", "m_grouped_gemm_fp8_fp8_bf16_nt_contiguous"]
)
def test_labelled_rows(name):
    (lhs, a), (rhs, b) = fp8_rows(512), fp8_weights()
    labels, out = np.int32([2, -1, 0, 2]).repeat(128), paddle.ones([640, N], "bfloat16")
    getattr(deep_gemm, name)(lhs, rhs, out[128:], m_indices=paddle.to_tensor(labels))
    rows = sum((labels == g)[:, None] * a @ b[g].T for g in range(GROUPS))
    assert_near(out, np.vstack([np.ones((128, N)), rows]))


@needs_float8
@pytest.mark.parametrize(
    "name", ["m_grouped_fp8_gemm_nt_masked", "m_grouped_gemm_fp8_fp8_bf16_nt_masked"]
)
@pytest.mark.parametrize("layout", [paddle.clone, deep_gemm.get_col_major_tma_aligned_tensor])
def test_masked_rows(name, layout):
    ((data, scales), a), (rhs, b) = fp8_rows(GROUPS * 40), fp8_weights()
    lhs = data.reshape([GROUPS, 40, K]), layout(scales.contiguous().reshape([GROUPS, 40, -1]))
    counts, out = np.int32([40, 0, 17]), paddle.ones([GROUPS, 40, N], "bfloat16")
    getattr(deep_gemm, name)(lhs, rhs, out, paddle.to_tensor(counts), 40)
    used = (np.arange(40) < counts[:, None])[..., None]
    assert_near(out, used * a.reshape(GROUPS, 40, K) @ b.swapaxes(1, 2))


def test_the_three_bf16_gemms_of_a_layer():
    sizes = [128, 0, 200]
    labels = paddle.to_tensor(np.arange(GROUPS, dtype="int32").repeat(sizes))
    x, weight, y_grad = bf16(0, 328, 40), bf16(2, GROUPS, 40, 24), bf16(4, 328, 24)
    y, x_grad = paddle.empty_like(y_grad), paddle.empty_like(x)
    deep_gemm.m_grouped_bf16_gemm_nn_contiguous(x, weight, y, labels)
    deep_gemm.m_grouped_bf16_gemm_nt_contiguous(y_grad, weight, x_grad, labels)
    assert_near(y, np.einsum("mk,mkn->mn", wide(x), wide(weight)[labels.numpy()]))
    assert_near(x_grad, np.einsum("mn,mkn->mk", wide(y_grad), wide(weight)[labels.numpy()]))

    grad = np.einsum("mg,mk,mn->gkn", np.eye(GROUPS)[labels.numpy()], wide(x), wide(y_grad))
    start, groups = normal(6, GROUPS, 40, 24), (sizes, paddle.to_tensor(sizes, "int32"))
    main_grad, apart, plain = start.clone(), paddle.ones_like(start), paddle.ones_like(start)
    for d, c in [(main_grad, main_grad), (apart, start), (plain, None)]:
        deep_gemm.k_grouped_bf16_gemm_tn_contiguous(x, y_grad, d, *groups, c)
        assert_near(d, grad + (0 if c is None else wide(normal(6, GROUPS, 40, 24))))


@needs_float8
def test_every_way_to_cap_the_multiprocessors_reaches_the_kernels(monkeypatch):
    caps = []
    monkeypatch.setattr(num_sms.library, "pmo_set_num_sms", caps.append)
    deep_gemm.set_num_sms(112)
    (lhs, _), ((data, scales), _) = fp8_rows(4), fp8_weights()
    with pytest.raises(ValueError, match="gemm_fp8_fp8_bf16_nt: out must have shape"):
        deep_gemm.gemm_fp8_fp8_bf16_nt(lhs, (data[0], scales[0]), paddle.ones([1, 1]), num_sms=64)
    assert deep_gemm.get_num_sms() == 112
    deep_gemm.jit_kernels.utils._num_sms = 118
    assert deep_gemm.get_num_sms() == deep_gemm.jit_kernels.utils._num_sms == 118
    deep_gemm.set_num_sms(0)
    assert caps == [112, 64, 112, 118, 2**31 - 1]


@needs_float8
def test_forms_that_have_no_kernel_are_refused_before_any_write():
    (lhs, _), (rhs, _) = fp8_rows(128), fp8_weights()
    out, labels = paddle.ones([128, N], "bfloat16"), paddle.zeros([128], "int32")
    grouped, one = deep_gemm.m_grouped_fp8_gemm_nt_contiguous, (rhs[0][0], rhs[1][0])
    packed = lhs[0], paddle.ones([128, 1], "int32")
    for error, message, call in [
        (TypeError, "not packed ue8m0", lambda: grouped(packed, rhs, out, labels)),
        (TypeError, "recipe must be None or", lambda: grouped(lhs, rhs, out, labels, (1, 1, 32))),
        (ValueError, "c must have d's shape", lambda: deep_gemm.fp8_gemm_nt(lhs, one, out, out[0])),
        (
            ValueError,
            "must have rank 3",
            lambda: deep_gemm.m_grouped_fp8_gemm_nt_masked(lhs, rhs, out, labels[:3], 1),
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (wide(out) == 1).all()
