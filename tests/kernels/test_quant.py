"""The quantiser, beyond the checks that every op gets. All of it is bit-exact."""

import itertools

import numpy as np
import pytest

from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import OpTest, assert_literal, assert_same_bits, f32

E4M3 = "float8_e4m3fn"
NAN, INF = np.nan, np.inf
BLOCKWISE = OpTest.sample("fp8_quant_blockwise").given(
    output_scale_transpose=False, using_pow2_scale=False
)
BOTH = BLOCKWISE.given(input_transpose=True)
ALL_CODES = np.arange(256, dtype=np.uint8).view(E4M3)
ALL_BITS = np.arange(2**16, dtype=np.uint16)
each_rule = pytest.mark.parametrize("pow2", [False, True])


def bf16(values):
    return f32(values).astype("bfloat16")


def varied(rows, columns, dtype="bfloat16"):
    return Sampler(dtype).varied(0, rows, columns)


def bytes_of(codes):
    return codes.tobytes().hex(" ").upper()


def extremes(rows, columns):
    """Runs, columns and tiles that are zero, tiny, huge, infinite or NaN, among ordinary ones."""
    x = varied(rows, columns).astype(np.float32)
    for i, factor in enumerate([0, 1e-39, 1e-37, 1e35, NAN]):
        x[2 * i + 1, :128] *= np.float32(factor)
        x[128:256, 2 * i] *= np.float32(factor)
    x[20, 20], x[150, 140], x[30, 30] = INF, -INF, NAN
    x[256:384, :128], x[256:384, 128:256] = -0.0, 9e-41
    return x.astype("bfloat16")


@pytest.mark.parametrize(
    ("block", "pow2", "codes", "scale"),
    [
        ([3, -1, 0.5, 0], False, "7E F1 69 00", np.uint32(0x3BDB6DB7).view(np.float32)),
        ([3, -1, 0.5, 0], True, "7C F0 68 00", 2**-7),
        ([448, 1], True, "7E 38", 1),
        ([450, 1], True, "76 30", 2),
        ([0, -0.0], False, "00 80", 1),
        ([0, -0.0], True, "00 80", 1),
        ([NAN, 1], True, "7F 78", 2**-8),
        ([INF, -1], False, "7F 80", INF),
        ([INF, -1], True, "7F 80", INF),
        ([NAN, NAN], False, "7F 7F", 1),
        ([2.0**-130], True, "20", 2.0**-127),
        ([2.0**-130], False, "28", np.float32(1 / (255 * 2.0**120))),
    ],
)
def test_worked_block(runner, block, pow2, codes, scale):
    outputs = BLOCKWISE.given(x=bf16([block]), using_pow2_scale=pow2).check_output(runner)
    assert bytes_of(outputs["codes"]) == codes
    assert outputs["scales"].tolist() == [[scale], [0], [0], [0]]


def test_epsilon_is_a_floor(runner):
    outputs = BLOCKWISE.given(x=bf16([[0], [1], [896]]), epsilon=448.0).check_output(runner)
    assert_literal(outputs, {"codes": [0, 1, 448], "scales": [1, 1, 2, 0]})


def test_packed_scales_start_in_the_low_byte(runner):
    x = np.zeros((1, 513), "bfloat16")
    x[0, ::128] = [3, 448, 450, 0, 3]
    outputs = BLOCKWISE.given(x=x, using_ue8m0_scale=True).check_output(runner)
    assert outputs["scales"].tolist() == [[0x7F807F78, 0x78], [0, 0], [0, 0], [0, 0]]
    back = OpTest("fused_act_dequant", {"x": outputs["codes"], "x_scale": outputs["scales"]})
    assert back.check_output(runner)["out"][0, ::128].tolist() == [3, 448, 448, 0, 3]


@each_rule
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_value_as_the_largest_of_its_block(runner, dtype, pow2):
    x = np.zeros((2**16, 8), dtype)
    x[:, 3] = ALL_BITS.view(dtype)
    BLOCKWISE.given(x=x, using_pow2_scale=pow2).check_output(runner)


@each_rule
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["1x128", "128x128"])
def test_every_value_among_its_neighbours(runner, dtype, method, pow2):
    x = ALL_BITS.view(dtype).reshape(256, 256)
    BOTH.given(x=x, using_pow2_scale=pow2, quant_method=method).check_output(runner)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_value_in_range_rounds_to_the_nearest_code_with_ties_to_even(runner, dtype):
    values = ALL_BITS.view(dtype)[np.array(448, dtype).view(np.uint16) >= (ALL_BITS & 0x7FFF)]
    x = np.stack([values, np.full_like(values, 448)], 1)
    codes = BLOCKWISE.given(x=x).check_output(runner)["codes"][:, 0].view(np.uint8)
    distances = np.abs(
        np.abs(values.astype(np.float64))[:, None] - ALL_CODES[:127].astype(np.float64)
    )
    nearest = (distances + 2.0**-40 * (np.arange(127) % 2)).argmin(1)
    np.testing.assert_array_equal(codes, nearest | values.view(np.uint16) >> 8 & 0x80)
    assert len(set(codes)) == 254


@pytest.mark.parametrize(
    "op", ["fused_act_dequant", "fused_act_dequant_transpose_act_quant", "transpose_split_quant"]
)
def test_every_code_with_any_scale(runner, op):
    scales = f32([1, -3.3, 0, 2.0**-127, 1e-44, 1e36, INF, NAN, *np.geomspace(1e-30, 1e30, 120)])
    case = OpTest.sample(op, E4M3, tokens=128, hidden=256)
    (name,) = [name for name in case.inputs if name.endswith("scale") or name == "input_scales"]
    case.given(
        x=np.tile(ALL_CODES, (128, 1)), **{name: np.stack([scales, scales[::-1]], 1)}
    ).check_output(runner)


@pytest.mark.parametrize("columns", [1, 129, 640, 1024])
def test_every_packed_scale(runner, columns):
    words = -(-columns // 512)
    scales = (np.arange(256)[:, None] + 37 * np.arange(4 * words)).astype(np.uint8).view(np.int32)
    x = Sampler(E4M3).normal(0, 256, columns)
    OpTest("fused_act_dequant", {"x": x, "x_scale": scales}).check_output(runner)


@pytest.mark.parametrize("method", ["1x128", "128x128"])
@pytest.mark.parametrize(("transpose", "only"), [(False, False), (True, False), (True, True)])
def test_every_mode(runner, method, transpose, only):
    case = BLOCKWISE.given(
        x=extremes(384, 640),
        quant_method=method,
        input_transpose=transpose,
        return_transpose_only=only,
    )
    names = ["output_scale_transpose", "using_pow2_scale", "using_ue8m0_scale"]
    for flags in itertools.product([False, True], repeat=3):
        case.given(**dict(zip(names, flags))).check_output(runner)
    case.given(epsilon=0.75).check_output(runner)


@pytest.mark.parametrize("shape", [(130, 640), (1, 1), (7, 127), (33, 1160), (5, 0), (0, 130)])
@pytest.mark.parametrize("block_major", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_partial_blocks_and_padded_scales(runner, shape, block_major, packed):
    case = BLOCKWISE.given(
        x=varied(*shape), output_scale_transpose=block_major, using_ue8m0_scale=packed
    )
    scales = case.check_output(runner)["scales"]
    if shape == (130, 640) and not packed:
        assert scales.shape == ((5, 132) if block_major else (132, 5))


def test_only_tiles_give_the_transposed_codes(runner):
    x = varied(256, 128)
    tiles, runs = (
        BOTH.given(x=x, quant_method=m).check_output(runner) for m in ("128x128", "1x128")
    )
    assert tiles["codes"].T.tobytes() == tiles["codes_t"].tobytes()
    assert runs["codes"].T.tobytes() != runs["codes_t"].tobytes()


@each_rule
@pytest.mark.parametrize("shape", [(389, 259), (392, 264), (2, 197, 264)])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("pads", [False, True])
def test_old_ops_take_any_shape(runner, shape, transpose, pads, pow2):
    x = extremes(int(np.prod(shape[:-1])), shape[-1]).reshape(shape)
    flags = {"padding_last_dim_to_8x": pads, "using_pow2_scaling": pow2}
    codes, scales = (
        OpTest("fused_act_quant", {"x": x}, flags | {"transpose_output": transpose})
        .check_output(runner)
        .values()
    )
    again = OpTest("fused_act_dequant_transpose_act_quant", {"x": codes, "xscale": scales}, flags)
    again.check_output(runner)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("count", "shape"), [(1, (384, 256)), (35, (128, 256)), (2, (0, 128)), (2, (128, 0))]
)
def test_stacks(runner, transpose, count, shape):
    weights = (
        [extremes(*shape)]
        if count == 1
        else [Sampler("bfloat16", seed=i).varied(0, *shape) for i in range(count)]
    )
    OpTest("fused_stack_transpose_quant", {"x": weights}, {"transpose": transpose}).check_output(
        runner
    )


def split(x, counts, input_scales=None):
    return OpTest.sample("transpose_split_quant").given(
        x=x,
        input_scales=input_scales,
        outs=[np.full((x.shape[-1], count), NAN, E4M3) for count in counts],
        scales=[np.full((count // 128, x.shape[-1]), NAN, np.float32) for count in counts],
        wlch=x.ndim == 4,
    )


def test_a_value_lands_in_its_experts_tensor(runner):
    x = np.zeros((384, 200), "bfloat16")
    x[300, 7] = 3
    codes, scales = split(x, [128, 0, 256]).given(pow_2_scales=True).check_output(runner).values()
    assert codes[200 * 128 :].reshape(200, 256)[7, 172] == 384 == codes.astype(np.float32).sum()
    assert scales[1:][1, 7] == 2**-7 and (scales != 1).sum() == 1


@each_rule
@pytest.mark.parametrize("counts", [[0, 384, 0, 0], [128, 0, 256] * 20, [0, 0]], ids=len)
@pytest.mark.parametrize("width", [259, 264])
def test_splits_with_empty_experts(runner, counts, width, pow2):
    x = extremes(sum(counts), width) if sum(counts) else varied(0, width)
    split(x, counts).given(pow_2_scales=pow2).check_output(runner)


@pytest.mark.parametrize(
    "shape", [(4, 3, 32, 40), (2, 64, 3, 7), (1, 3, 128, 8), (3, 1, 128, 8), (2, 0, 5, 8)]
)
def test_wlch_swaps_the_first_two_axes(runner, shape):
    x = varied(int(np.prod(shape[:3])), shape[3]).reshape(shape)
    counts = [128, 256] if x.size else [0]
    flat = x.swapaxes(0, 1).reshape(-1, shape[3])
    assert_same_bits(
        split(x, counts).check_output(runner), split(flat, counts).check_output(runner)
    )


@pytest.mark.parametrize(
    ("pow2", "codes", "scale"), [(True, "7C F0 68", 1 / 128), (False, "7E F1 69", 0.00669643)]
)
def test_worked_dispatch(runner, pow2, codes, scale):
    x = np.zeros((1, 128), "bfloat16")
    x[0, :3] = [3, -1, 0.5]
    case = OpTest.sample("moe_gate_dispatch_and_quant").given(
        x=x, gate_logits=f32([[1]]), corr_bias=None, k=1, capacity=2, use_pow2_scale=pow2
    )
    outputs = case.check_output(runner)
    assert bytes_of(outputs["out_fp8"]) == codes + " 00" * 253
    assert_literal(outputs, {"scale": [scale, 1]})


@pytest.mark.parametrize("use_pad", [False, True])
@pytest.mark.parametrize(
    ("tokens", "hidden", "experts", "k"),
    [(390, 384, 8, 3), (45, 7168, 8, 3), (9, 16512, 4, 2), (20, 256, 70, 40), (0, 4096, 4, 2)],
)
def test_dispatch_of_any_size(runner, tokens, hidden, experts, k, use_pad):
    case = OpTest.sample(
        "moe_gate_dispatch_and_quant", tokens=tokens, hidden=hidden, experts=experts, k=k
    )
    if tokens == 390:
        case = case.given(x=extremes(tokens, hidden))
    case.given(use_pad=use_pad, capacity=case.attrs["capacity"] + 1).check_output(runner)


def test_dispatch_of_no_columns(runner):
    OpTest.sample("moe_gate_dispatch_and_quant", hidden=0).check_output(runner)


SPLIT = split(varied(256, 8), [128, 128])
DEQUANT = OpTest.sample("fused_act_dequant")


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (
            BLOCKWISE.given(quant_method="1x64"),
            ValueError,
            "quant_method must be '1x128' or '128x128', but received '1x64'",
        ),
        (
            BLOCKWISE.given(output_type="e5m2"),
            ValueError,
            "output_type must be 'e4m3', but received 'e5m2'",
        ),
        (
            BLOCKWISE.given(return_transpose_only=True),
            ValueError,
            "return_transpose_only must be False without input_transpose",
        ),
        (BLOCKWISE.given(epsilon=NAN), ValueError, "epsilon must be at least 0, but received nan"),
        (
            BOTH,
            ValueError,
            "multiples of 128 for input_transpose, but received shape [37, 24]",
        ),
        (BLOCKWISE.given(quant_method="128x128"), ValueError, "multiples of 128 for '128x128'"),
        (
            BLOCKWISE.given(x=np.zeros((2**30, 0), "bfloat16")),
            ValueError,
            "x must have fewer than 2^30 rows and columns",
        ),
        (
            OpTest.sample("fused_act_quant").given(x=bf16(1)),
            ValueError,
            "x must have rank 1 or more",
        ),
        (
            DEQUANT.given(x_scale=np.ones((36, 1), "float32")),
            ValueError,
            "= [37, 1], but received [36, 1]",
        ),
        (
            DEQUANT.given(x_scale=np.ones((37, 2), "int32")),
            ValueError,
            "ceil(H / 512)] = [37, 1], but received [37, 2]",
        ),
        (
            OpTest("fused_stack_quant", {"x": [varied(128, 128), varied(128, 256)]}),
            ValueError,
            "as the first = [128, 128], but received [128, 256]",
        ),
        (
            OpTest("fused_stack_quant", {"x": [varied(128, 64)]}),
            ValueError,
            "multiples of 128, but received shape [128, 64]",
        ),
        (
            split(varied(256, 8), [128]),
            ValueError,
            "add up to the 256 rows of x, but they add up to 128",
        ),
        (split(varied(256, 8), [128, 64, 64]), ValueError, "multiples of 128, but item 1 has 64"),
        (
            SPLIT.given(scales=SPLIT.inputs["scales"][:1]),
            ValueError,
            "scales must have a tensor for each of the 2 in outs, but has 1",
        ),
        (
            SPLIT.given(scales=[s.T for s in SPLIT.inputs["scales"]]),
            ValueError,
            "[tokens / 128, K] = [1, 8], but received [8, 1]",
        ),
        (
            SPLIT.given(x=varied(256, 8, E4M3)),
            TypeError,
            "x must have dtype bfloat16 unless it comes with scales",
        ),
        (
            SPLIT.given(input_scales=np.ones((256, 1), "float32")),
            TypeError,
            "input_scales must be None unless x is float8",
        ),
        (
            OpTest.sample("moe_gate_dispatch_and_quant").given(x=varied(37, 64)),
            ValueError,
            "a multiple of 128, but received shape [37, 64]",
        ),
    ],
)
def test_bad_argument(runner, case, error, message):
    case.check_raises(runner, error, message)
