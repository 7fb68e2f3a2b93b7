"""The GEMMs: the shapes they are specified for, their edges, and bad group sizes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddle_moe_ops._testing.reference.arrays import assert_identical, is_float
from tests.op_test import OpTest, assert_literal, assert_same_bits, f32, i32, i64

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
PLAIN = ["grouped_linear", "grouped_wgrad"]
FLOAT8 = ["fp8_grouped_linear", "fp8_grouped_wgrad"]
GROUPED = PLAIN + FLOAT8
each_narrow_float = pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])


def sample(op, sizes, depth, columns, dtype=None, tail=0, **more):
    """For a weight gradient, `depth` is the output's height."""
    dtype = dtype or (E4M3 if op.startswith("fp8") else "bfloat16")
    shape = {"tokens": sum(sizes) + tail, "hidden": depth, "columns": columns}
    return OpTest.sample(op, dtype, sizes=tuple(sizes), **shape, **more)


def with_layout(case, trans_weight):
    if case.attrs["trans_weight"] == trans_weight:
        return case
    return case.given(weight=case.inputs["weight"].swapaxes(1, 2), trans_weight=trans_weight)


def random_sizes(groups, rows):
    cuts = np.sort(np.random.default_rng(rows).integers(0, rows + 1, groups - 1))
    return np.diff([0, *cuts, rows]).tolist()


def check_exactly(runner, case, **options):
    """With small integers and scales that are powers of two, only the last rounding is inexact."""
    rng = np.random.default_rng(5)
    exact = {}
    for name, array in case.inputs.items():
        if (array is not None and is_float(array)) or name in ("a", "b"):
            values = rng.integers(-2, 3, array.shape, np.int8).astype(np.float32)
            exact[name] = (np.exp2(values // 2) if "scale" in name else values).astype(array.dtype)
    case = case.given(**exact)
    outputs = runner.run(case.op, case.arguments, **options)
    for name, expected in case.reference().items():
        np.testing.assert_array_equal(
            outputs[name].astype(np.float32),
            expected.astype(outputs[name].dtype).astype(np.float32),
        )


def test_worked_example(runner):
    x, sizes = f32([[1, 2], [3, 4], [5, 6], [7, 8]]), i32([2, 0, 1])
    weight = f32([[[1, 0], [0, 2]], [[9, 9], [9, 9]], [[0, 1], [-1, 0]]])
    case = OpTest.sample("grouped_linear").given(
        x=x, weight=weight, bias=f32([[10, 20], [9, 9], [0, 1]]), group_sizes=sizes
    )
    case = case.given(trans_weight=False)
    assert_literal(runner.run(case.op, case.arguments), {"out": [11, 24, 13, 28, -6, 6, 0, 0]})
    grads = runner.run_autograd(
        case.op, case.arguments, {"out": f32([[1, 0], [0, 1], [1, 1], [5, 5]])}
    )
    assert_literal(
        grads,
        {
            "x": [1, 0, 0, 2, 1, -1, 0, 0],
            "weight": [1, 3, 2, 4, 0, 0, 0, 0, 5, 5, 6, 6],
            "bias": [1, 1, 0, 0, 1, 1],
        },
    )


@each_narrow_float
@pytest.mark.parametrize(("groups", "rows"), [(1, 127), (8, 15), (8, 1027), (16, 10027)])
def test_transformer_engine_shapes(c_runner, dtype, groups, rows):
    case = sample("grouped_linear", random_sizes(groups, rows), 128, 512, dtype)
    with_layout(case, trans_weight=True).check_grad(c_runner, slope_factor=None)


@pytest.mark.parametrize("op", ["grouped_linear", *FLOAT8])
@pytest.mark.parametrize(("groups", "rows"), [(3, 2048), (6, 4096)])
def test_transformer_engine_layer_shapes(cuda_runner, op, groups, rows):
    case = sample(op, [0, *random_sizes(groups - 1, rows)], 768, 3072)
    case.check(cuda_runner, **{"slope_factor": None} if op in PLAIN else {})


@pytest.mark.parametrize("op", [*FLOAT8, "fp8_gemm"])
@pytest.mark.parametrize(("out_dtype", "limit"), [("float32", 2e-3), ("bfloat16", 5e-3)])
@pytest.mark.parametrize(("groups", "rows"), [(1, 128), (8, 1024), (16, 4096)])
def test_float8_error_in_the_frobenius_norm(c_runner, op, out_dtype, limit, groups, rows):
    case = sample(op, [rows // groups] * groups, 128, 512).given(out_dtype=out_dtype)
    out, expected = case.check_output(c_runner)["out"], case.reference()["out"]
    assert np.linalg.norm(out.astype(np.float64) - expected) < limit * np.linalg.norm(expected)


@pytest.mark.parametrize("op", ["grouped_linear", "fp8_grouped_linear"])
def test_a_long_sum_keeps_its_accuracy(c_runner, op):
    sample(op, [70, 3], 7168, 136).check_output(c_runner)


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize(
    ("sizes", "tail"),
    [([0, 37, 0, 5, 0], 0), ([20, 30], 14), ([0, 0], 300), ([0], 0), ([513, 1, 255, 256, 257], 3)],
)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (77, 131), (320, 400)])
def test_empty_groups_tails_and_odd_sizes(runner, op, sizes, tail, depth, columns):
    check_exactly(runner, sample(op, sizes, depth, columns, tail=tail))


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize(("depth", "columns"), [(0, 16), (16, 0)])
def test_no_depth_or_no_columns(runner, op, depth, columns):
    check_exactly(runner, sample(op, [5, 0, 7], depth, columns, tail=2))


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize("trans_weight", [False, True])
def test_every_height_of_a_tile(c_runner, op, trans_weight):
    case = sample(op, [*range(1, 290, 8), 528, 2300], 136, 72)
    if op == "grouped_linear":
        case = with_layout(case, trans_weight)
    elif trans_weight:
        case = case.given(out_dtype="float32")
    check_exactly(c_runner, case)


@pytest.mark.parametrize("op", GROUPED)
def test_many_groups(c_runner, op):
    sizes = np.random.default_rng(0).integers(0, 4, 1056) * (np.arange(1056) // 64 != 2)
    check_exactly(c_runner, sample(op, sizes.tolist(), 16, 24, tail=1))


@pytest.mark.parametrize("op", GROUPED)
def test_more_tiles_than_the_gpu_holds_at_once(cuda_runner, op):
    check_exactly(cuda_runner, sample(op, [700, 0, 2500, 90, 1100], 1160, 3080, tail=600))


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize("out_dtype", ["float16", "float32"])
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(("columns", "shift"), [(264, 0), (264, 1), (133, 0)])
def test_writing_and_adding_to_out(c_runner, op, out_dtype, accumulate, columns, shift):
    dtype = "float16" if op in PLAIN else E5M2
    case = sample(f"{op}_into", [150, 0, 300, 9], 200, columns, dtype, tail=5)
    case = case.given(out=case.inputs["out"].astype(out_dtype), accumulate=accumulate)
    check_exactly(c_runner, case, shift=shift)


@pytest.mark.parametrize("op", GROUPED)
def test_out_is_not_read_unless_accumulating(runner, op):
    case = sample(f"{op}_into", [9, 0, 4], 24, 40, tail=3)
    case = case.given(out=np.full_like(case.inputs["out"], np.nan), accumulate=False)
    assert np.isfinite(runner.run(case.op, case.arguments)["result"]).all()


@pytest.mark.parametrize("op", FLOAT8)
@pytest.mark.parametrize(
    "by_group", [["a_scale"], ["b_scale"], ["a_scale", "b_scale"]], ids="+".join
)
def test_one_scale_for_each_group(runner, op, by_group):
    case = sample(op, [130, 0, 300, 9], 300, 200, tail=5)
    check_exactly(runner, case.given(**dict.fromkeys(by_group, f32([1] * 4))))


def test_row_major_scales(runner):
    case = sample("fp8_grouped_linear", [130, 0, 300], 300, 200, tail=5)
    check_exactly(runner, case.given(a_scale=case.inputs["a_scale"].T, a_scale_transposed=False))


@pytest.mark.parametrize("op", ["fp8_gemm", "fp8_gemm_into", "fp8_labelled_gemm"])
@pytest.mark.parametrize("seed", range(3))
def test_dense_and_labelled_float8_forms(runner, op, seed):
    check_exactly(runner, sample(op, [300, 401, 0], 384, 270, seed=seed))


@each_narrow_float
def test_a_group_never_sees_the_nan_of_another_or_of_the_tail(c_runner, dtype):
    case = sample("grouped_linear", [70, 3, 130], 40, 48, dtype, tail=9)
    grad = case.output_grads(case.reference())["out"].astype(dtype)

    def results():
        out = c_runner.run(case.op, case.arguments)
        return out | c_runner.run_autograd(case.op, case.arguments, {"out": grad})

    clean = results()
    for rows in (case.inputs["x"], grad):
        rows[70:73] = rows[203:] = np.nan
    case.inputs["weight"][1] = np.nan
    dirty = results()
    for name, middle in {"out": slice(70, 73), "x": slice(70, 73), "weight": 1, "bias": 1}.items():
        clean[name][middle] = np.nan
        assert_identical(dirty[name], clean[name], name)


@pytest.mark.parametrize("op", [*GROUPED, "fp8_grouped_quant"])
def test_a_list_of_sizes_gives_the_same_bits(runner, op):
    sizes = [5, 0, 131, 2]
    case = (
        sample(op, sizes, 40, 24, tail=3)
        if op in GROUPED
        else sample(op, sizes, 40, 24, "float16", tail=3)
    )
    listed = case.given(group_sizes=None, listed_sizes=sizes)
    assert_same_bits(runner.run(op, listed.arguments), case.check_output(runner))


BAD_SIZES = [
    ([5, -1, 3], "group_sizes must hold sizes in [0, 2^30), but group_sizes[1] is -1"),
    ([2**62, 0, 0], "must hold sizes in [0, 2^30), but group_sizes[0] is 4611686018427387904"),
    ([256, 256, 128], "rows that they cut, but add up to 640"),
]


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize(("sizes", "message"), BAD_SIZES)
def test_bad_sizes_raise(runner, op, sizes, message):
    case = sample(op, [5, 0, 3], 16, 16)
    case.given(group_sizes=None, listed_sizes=sizes).check_raises(runner, ValueError, message)
    case.given(group_sizes=i64(sizes)).check_raises(runner, ValueError, message)


@pytest.mark.parametrize("op", [*GROUPED, "fp8_grouped_quant"])
@pytest.mark.parametrize(
    "sizes",
    [i32([128, -7, 128]), i32([128, 2**31 - 1, 2**31 - 1]), i64([-(2**63), 2**32 + 1, 2**63 - 1])],
)
def test_wild_sizes_raise_and_the_next_call_works(c_runner, op, sizes):
    case = sample(op, [128] * 3, 136, 72, None if op in GROUPED else "bfloat16", tail=128)
    case.given(group_sizes=sizes).check_raises(c_runner, ValueError, "group_sizes must hold sizes")
    case.check_output(c_runner)


@pytest.mark.parametrize(
    ("row", "label", "message"),
    [
        (0, 99, "m_indices must hold -1 or an expert below"),
        (1, -2, "but row 1 has -2"),
        (5, 1, "only at a multiple of 128 rows, but row 5 has 1 in a block that begins with 0"),
    ],
)
def test_bad_labels_raise(runner, row, label, message):
    case = OpTest.sample("fp8_labelled_gemm", tokens=200)
    labels = np.full_like(case.inputs["m_indices"], -1)
    labels[0], labels[row] = 0, label
    case.given(m_indices=labels).check_raises(runner, ValueError, message)


@pytest.mark.parametrize("op", [*GROUPED, "fp8_grouped_quant"])
def test_graph_replay_follows_new_sizes(cuda_runner, op):
    torch = cuda_runner.memory.torch
    case = sample(op, [300, 5, 0, 400], 136, 264, None if op in GROUPED else "bfloat16")
    tensors = cuda_runner.upload(case.inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = cuda_runner.library.call(op, **tensors, **case.attrs)
    for sizes in ([300, 5, 0, 400], [0, 600, 70, 1], [0, 0, 0, 0]):
        tensors["group_sizes"].copy_(torch.tensor(sizes))
        graph.replay()
        expected = case.given(group_sizes=i64(sizes)).check_output(cuda_runner)
        assert_same_bits(cuda_runner.download(outputs), expected)


@pytest.mark.parametrize("op", GROUPED)
def test_operands_may_follow_unmapped_memory(cuda_runner, op):
    """The columns end inside a tile, so that some of its boxes lie wholly outside the tensors."""
    torch = cuda_runner.memory.torch
    case = sample(f"{op}_into", [20, 30], 48, 32, tail=3).given(accumulate=False)
    expected = case.check_output(cuda_runner)
    for name in ("x" if "x" in case.inputs else "a", "out"):
        tensors = cuda_runner.upload(case.inputs)
        torch.cuda.empty_cache()
        # New allocations go below the old ones, so nothing lies before this one.
        first = torch.empty(2**28, dtype=torch.uint8, device="cuda")[: tensors[name].nbytes]
        tensors[name] = first.view(tensors[name].dtype).view_as(tensors[name]).copy_(tensors[name])
        outputs = cuda_runner.library.call(case.op, **tensors, **case.attrs)
        assert_same_bits(cuda_runner.download(outputs), expected)


def test_a_gpu_without_fp8_hardware_runs_fp8_too(cuda_runner, make_runner):
    for op in ("grouped_linear", "fp8_grouped_linear"):
        sample(op, [9, 4], 24, 40).check(make_runner("c-cuda-sm80"))


@pytest.mark.parametrize(
    ("op", "dtype", "trans_weight"),
    [
        ("grouped_linear", "bfloat16", True),
        ("grouped_linear", "float16", False),
        ("grouped_wgrad", "bfloat16", None),
    ],
)
def test_wide_tiles(cuda_runner, make_runner, op, dtype, trans_weight):
    """The portable kernel's have two stages on an sm_89, and three on an sm_80."""
    case = sample(op, [1500, 0, 2500, 90, 1290], 1160, 3080, dtype, tail=600)
    case = with_layout(case, trans_weight) if op == "grouped_linear" else case
    for runner in (cuda_runner, make_runner("c-cuda-sm80")):
        check_exactly(runner, case)


def test_gemms_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    groups, rows, width = 4100, 128, 4096
    small = torch.randint(-2, 3, (rows, width), device="cuda").bfloat16()
    x, narrow = small.repeat(groups, 1), small[:, :128].repeat(groups, 1)
    assert x.numel() > 2**31
    sizes = {"group_sizes": torch.full((groups,), rows, device="cuda"), "listed_sizes": []}
    flags = {"x_trains": True, "weight_trains": True}

    def assert_each_group_is(out, left, right):
        expected = (left.float() @ right.float()).bfloat16()
        assert (out.view(groups, *expected.shape) == expected).all()

    stack = x.view(groups, rows, width)
    out = call("grouped_matmul", x=x, weight=stack, trans_weight=True, **sizes, **flags)["out"]
    assert_each_group_is(out, small, small.T)
    out = call("grouped_matmul", x=narrow, weight=stack, trans_weight=False, **sizes, **flags)[
        "out"
    ]
    assert_each_group_is(out, small[:, :128], small)
    out = call("grouped_wgrad", a=x, b=narrow, out_dtype=None, **sizes)["out"]
    assert_each_group_is(out, small.T, small[:, :128])

    block = {"recipe": "block", "output_type": "e4m3", "rowwise": True, "columnwise": True}
    a, a_scale, a_t, a_scale_t = call("fp8_grouped_quant", x=x, **block, **sizes).values()
    b, b_scale, *_ = call("fp8_weight_quant", weight=stack, recipe="block").values()
    others = {"bias": None, "a_scale_transposed": True, "out_dtype": None, **sizes}
    out = call("fp8_grouped_linear", a=a, a_scale=a_scale, b=b, b_scale=b_scale, **others)["out"]
    assert_each_group_is(out, small, small.T)
    _, _, b, b_scale = call("fp8_grouped_quant", x=narrow, **block, **sizes).values()
    out = call("fp8_grouped_wgrad", a=a_t, a_scale=a_scale_t, b=b, b_scale=b_scale, **others)["out"]
    assert_each_group_is(out, small.T, small[:, :128])


@pytest.mark.parametrize("op", GROUPED)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 16, 17, 127, 128, 129, 300]), min_size=1, max_size=5),
    depth=st.integers(1, 300),
    columns=st.integers(1, 300),
    tail=st.integers(0, 140),
    seed=st.integers(0, 99),
)
def test_any_shape_is_exact_on_small_integers(c_runner, op, sizes, depth, columns, tail, seed):
    check_exactly(c_runner, sample(op, sizes, depth, columns, tail=tail, seed=seed))


@pytest.mark.parametrize("op", ["fp8_grouped_quant", "fp8_weight_quant", "fp8_weight_refresh"])
@pytest.mark.parametrize("recipe", ["block", "tensor"])
@pytest.mark.parametrize(("depth", "columns"), [(256, 384), (131, 77)])
def test_quantisers_of_groups(runner, op, recipe, depth, columns):
    case = sample(
        op, [130, 0, 256, 1], depth, columns, "bfloat16", 140, seed=int(recipe == "tensor")
    )
    assert case.attrs["recipe"] == recipe
    case.check_output(runner)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_value_as_the_largest_of_a_groups_row_and_column(runner, dtype):
    values = np.arange(1 << 15, dtype=np.uint16).view(dtype)
    x = np.zeros((len(values), 128), dtype)
    x[np.arange(len(x)), np.arange(len(x)) % 128] = values
    sample("fp8_grouped_quant", [len(x)], 128, 1, dtype).given(x=x).check_output(runner)


@pytest.mark.parametrize("recipe", ["block", "tensor"])
@pytest.mark.parametrize("layout", ["rowwise", "columnwise"])
def test_quantising_to_e5m2_in_one_layout(runner, recipe, layout):
    case = sample("fp8_grouped_quant", [130, 0, 7], 136, 1, "float16", tail=3)
    case.given(recipe=recipe, output_type="e5m2", **{layout: False}).check_output(runner)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("grouped_linear", {"group_sizes": i32([1, 2])}, "weight must have shape [E, "),
        ("grouped_linear", {"bias": f32([[0]])}, "bias must have shape [E, N] = [3, 16]"),
        ("grouped_linear_into", {"out": f32([[0]])}, "out must have shape [M, N] = [8, 16]"),
        (
            "grouped_wgrad_into",
            {"out": f32([[[0]]])},
            "out must have shape [E, P, Q] = [3, 16, 16]",
        ),
        (
            "batched_gemm",
            {"batch_sizes": [1, 2, 3]},
            "add up to the 8 rows of lhs, but add up to 6",
        ),
        ("batched_gemm", {"batch_sizes": [9, -1, 0]}, "but batch_sizes[1] is -1"),
        ("batched_gemm", {"trans_lhs": True, "trans_rhs": True}, "must not both be set"),
        (
            "fp8_grouped_linear",
            {"a_scale": f32([[1] * 7])},
            "M or more] = [1, 8], but received [1, 7]",
        ),
        ("fp8_grouped_linear", {"b_scale": f32([1, 1])}, "b_scale must have shape [E] = [3]"),
        ("fp8_gemm", {"is_a_1d_scaled": False, "is_b_1d_scaled": False}, "but neither is"),
        ("fp8_gemm", {"b_decode_scale": f32([[1]] * 2)}, "b_decode_scale must have shape"),
    ],
)
def test_bad_arguments(runner, op, change, message):
    sample(op, [5, 0, 3], 16, 16).given(**change).check_raises(runner, ValueError, message)
