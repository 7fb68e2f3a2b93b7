"""Transformer Engine's permutation, beyond the checks that every op gets."""

import numpy as np
import pytest

from tests.op_test import OpTest, assert_literal, f32, i32, i64

# Token t is the row [t + 1].
X = f32([[1], [2], [3]])
IDS = i32([[2, 0], [1, 2], [0, 2]])
MASK = np.array([[1, 0, 1], [0, 1, 1], [1, 0, 1]], bool)
PROBS = f32([[0.5, 9, 0.25], [9, 1, 2], [4, 9, 8]])
MASK_MAP = i32([[3, 0, -1, 2, 0, -1, 2], [4, 2, -1, 2, 1, -1, 2], [5, 1, -1, 2, 0, -1, 2]])
INDEX_MAP = i32([3, 2, 1, 0, 4, 5])
Y = f32([[1], [3], [2], [1], [2], [3]])

BY_INDEX = OpTest("te_permute_by_index", {}).given(inp=X, routing_map=IDS, num_out_tokens=0)
BY_MASK = OpTest("te_permute_by_mask", {}).given(
    inp=X,
    routing_map=MASK,
    probs=None,
    scale_inv=None,
    tokens_per_expert=[],
    align_size=1,
    num_out_tokens=6,
)
PADDED = BY_MASK.given(probs=PROBS, tokens_per_expert=[2, 1, 3], align_size=2, num_out_tokens=None)
SUM = OpTest("te_unpermute", {}).given(
    inp=Y, row_id_map=MASK_MAP, pad_offsets=None, restore_shape=[], by_index=False
)
WEIGHTED = OpTest("te_unpermute_weighted", {}).given(**SUM.arguments, merging_probs=PROBS)
INDEXED = {"row_id_map": INDEX_MAP, "by_index": True}
CHUNKS = OpTest("te_sort_chunks", {}).given(
    inp=f32(np.arange(7)[:, None]),
    split_sizes=i32([2, 1, 3]),
    sorted_index=i64([2, 0, 1]),
    probs=None,
)
PERMUTES = ["te_permute_by_index", "te_permute_by_mask", "te_permute_by_map", "te_sort_chunks"]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (BY_INDEX, {"rows": Y, "row_id_map": INDEX_MAP}),
        (BY_INDEX.given(num_out_tokens=4), {"rows": Y[:4], "row_id_map": [3, 2, 1, 0, -1, -1]}),
        (BY_INDEX.given(num_out_tokens=8), {"rows": [1, 3, 2, 1, 2, 3, 0, 0]}),
        (
            BY_INDEX.given(routing_map=i32([[-1, 2**31 - 1], [-2, 5], [5, 5]])),
            {"row_id_map": [5, 4, 1, 3, 0, 2]},
        ),
        (BY_MASK, {"rows": Y, "row_id_map": MASK_MAP}),
        (
            BY_MASK.given(routing_map=i32(MASK), num_out_tokens=8),
            {"rows": [1, 3, 2, 1, 2, 3, 0, 0], "row_id_map": MASK_MAP},
        ),
        (
            BY_MASK.given(num_out_tokens=4, probs=PROBS),
            {
                "rows": Y[:4],
                "row_probs": [0.5, 4, 1, 0.25],
                "row_id_map": [MASK_MAP[0], [2, -1, -1, 1, -1, -1, 1], [1, -1, -1, 0, -1, -1, 1]],
            },
        ),
        (BY_MASK.given(routing_map=MASK & False, num_out_tokens=0, probs=PROBS), {"rows": []}),
        (
            PADDED,
            {
                "rows": [1, 3, 2, 0, 1, 2, 3, 0],
                "row_probs": [0.5, 4, 1, 0, 0.25, 2, 8, 0],
                "row_id_map": MASK_MAP,
                "pad_offsets": [0, 0, 1],
                "padded_counts": [2, 2, 4],
            },
        ),
        (PADDED.given(align_size=1), {"pad_offsets": [0, 0, 0], "padded_counts": [2, 1, 3]}),
        (SUM, {"out": [2, 4, 6]}),
        (
            SUM.given(
                inp=f32([1, 3, 2, np.nan, 1, 2, 3, np.nan])[:, None], pad_offsets=i64([0, 0, 1])
            ),
            {"out": [2, 4, 6]},
        ),
        (WEIGHTED, {"out": [0.75, 6, 36]}),
        (SUM.given(**INDEXED), {"out": [1, 2, 3, 1, 2, 3]}),
        (SUM.given(**INDEXED, restore_shape=[3, 1]), {"out": [2, 4, 6]}),
        (
            WEIGHTED.given(**INDEXED, merging_probs=f32([[1, 2], [4, 8], [0, 16]])),
            {"out": [3, 24, 48]},
        ),
        (
            WEIGHTED.given(
                inp=Y[:4],
                row_id_map=i32([3, 2, 1, 0, -1, -1]),
                by_index=True,
                merging_probs=PROBS[:, :2],
            ),
            {"out": [9.5, 18, 12]},
        ),
        (CHUNKS, {"rows": [3, 4, 5, 0, 1, 2, 6]}),
        (
            CHUNKS.given(split_sizes=i64([0, 7, 0]), probs=f32(np.arange(7))),
            {"rows": range(7), "row_probs": range(7)},
        ),
        (CHUNKS.given(split_sizes=i64([]), sorted_index=i64([])), {"rows": range(7)}),
    ],
)
def test_worked_example(runner, case, expected):
    assert_literal(case.check_output(runner), expected)
    if np.isfinite(case.inputs["inp"]).all():
        case.check_grad(runner)


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("hidden", [1, 2048])
def test_a_row_of_probability_zero_is_blank_but_passes_its_gradient(runner, zero, hidden):
    probs = np.where(PROBS == 4, zero, PROBS).astype("bfloat16")
    case = BY_MASK.given(inp=X.repeat(hidden, 1), probs=probs)
    assert (case.check_output(runner)["rows"].T == [1, 0, 2, 1, 2, 3]).all()
    grads = {"rows": np.ones((6, hidden), "float32"), "row_probs": np.ones(6, "bfloat16")}
    assert (case.check_grad(runner, grads, slope_factor=None)["inp"] == 2).all()


@pytest.mark.sweep
@pytest.mark.parametrize("op", [*PERMUTES, "te_unpermute", "te_unpermute_weighted"])
@pytest.mark.parametrize(
    ("experts", "k", "hidden"),
    [(1, 1, 7), (7, 5, 2050), (64, 6, 4096), (1025, 200, 8), (70, 70, 16)],
)
def test_any_size(runner, op, experts, k, hidden):
    OpTest.sample(op, "bfloat16", tokens=45, hidden=hidden, experts=experts, k=k).check(runner)


@pytest.mark.parametrize("op", PERMUTES[1:])
@pytest.mark.parametrize("hidden", [1, 129, 7168])
def test_float8_bytes_and_scales_move_unchanged(runner, op, hidden):
    case = OpTest.sample(op, "float8_e5m2", hidden=hidden)
    name = "out_grad" if "out_grad" in case.inputs else "inp"
    codes = np.arange(37 * hidden).astype(np.uint8).reshape(37, hidden)
    case.given(**{name: codes.view("float8_e5m2")}).check_output(runner)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("probs_dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("size", [0, 2039])
def test_index_round_trip(runner, dtype, probs_dtype, size):
    permute = OpTest.sample("te_permute_by_index", dtype, tokens=700, experts=16, k=5).given(
        num_out_tokens=size
    )
    outputs = permute.check_output(runner)
    probs = np.random.default_rng(0).random((700, 5)).astype(probs_dtype)
    WEIGHTED.given(
        inp=outputs["rows"], row_id_map=outputs["row_id_map"], merging_probs=probs, by_index=True
    ).check(runner)


@pytest.mark.parametrize("size", [1, 500, 3000])
def test_a_cut_or_spare_rows_with_a_mask(runner, size):
    case = OpTest.sample("te_permute_by_mask", tokens=600, experts=16)
    case.given(num_out_tokens=size).check(runner)


def with_entry(table, index, value):
    table = table.copy()
    table[index] = value
    return table


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            BY_MASK.given(routing_map=with_entry(i32(MASK), (0, 1), 2)),
            "must hold only 0 and 1 as a mask, but holds 2 for token 0",
        ),
        (BY_MASK.given(num_out_tokens=0), "num_out_tokens must be above 0"),
        (
            PADDED.given(tokens_per_expert=[2, 1, 2]),
            "must cover the 3 tokens of expert 2, but gives it 2",
        ),
        *(
            (
                case.given(row_id_map=with_entry(MASK_MAP, index, value)),
                f"but holds {value} for token 1",
            )
            for case in (SUM, WEIGHTED)
            for index, value in [
                ((1, 0), 6),
                ((1, 0), -2),
                ((1, 3), 3),
                ((1, 4), -1),
                ((1, 6), 99),
                ((1, 6), -5),
            ]
        ),
        (SUM.given(pad_offsets=i64([0, 0, 2**40])), "once pad_offsets is added"),
        (
            SUM.given(row_id_map=with_entry(INDEX_MAP, 2, 6), by_index=True),
            "must hold -1 or a row in [0, 6), but holds 6",
        ),
    ],
)
def test_a_bad_value_raises(runner, case, message):
    case.check_raises(runner, ValueError, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split_sizes": i32([2, -1, 3])}, "split_sizes must be at least 0"),
        ({"split_sizes": i32([2, 3, 3])}, "add up to at most T = 7, but holds 3 for chunk 2"),
        ({"split_sizes": i64([2, 2**62, 2**62])}, "add up to at most T = 7"),
        (
            {"sorted_index": i32([2, 0, 2])},
            "must name each chunk in [0, 3) once, but holds 2 at place ",
        ),
        ({"sorted_index": i64([2, 0, 2**32 + 1])}, "must name each chunk"),
        ({"sorted_index": i32([-1, 0, 1])}, "must name each chunk"),
    ],
)
def test_bad_chunks_raise(runner, changes, message):
    case = CHUNKS.given(**changes)
    case.check_raises(runner, ValueError, message)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (
            BY_INDEX.given(num_out_tokens=-1),
            ValueError,
            "num_out_tokens must be at least 0, but received -1",
        ),
        (
            BY_MASK.given(num_out_tokens=-1),
            ValueError,
            "num_out_tokens must be at least 0, but received -1",
        ),
        (BY_INDEX.given(inp=X.astype("float8_e4m3fn")), TypeError, "but received float8_e4m3fn"),
        (SUM.given(inp=Y.astype("float8_e5m2")), TypeError, "but received float8_e5m2"),
        (
            BY_MASK.given(probs=PROBS[:, :2]),
            ValueError,
            "probs must have shape [T, E] = [3, 3], but received [3, 2]",
        ),
        (
            BY_MASK.given(inp=X.astype("float8_e5m2"), scale_inv=X),
            ValueError,
            "[ceil(H / 128), T] = [1, 3], but received [3, 1]",
        ),
        (PADDED.given(align_size=0), ValueError, "align_size must be at least 1, but received 0"),
        (
            PADDED.given(tokens_per_expert=[2]),
            ValueError,
            "a count for each of the 3 experts, but has 1",
        ),
        (SUM.given(row_id_map=INDEX_MAP), ValueError, "pass map_type='index'"),
        (SUM.given(by_index=True), ValueError, "pass map_type='mask'"),
        (
            SUM.given(row_id_map=MASK_MAP[:, :6]),
            ValueError,
            "must have shape [T, 2E + 1], but received [3, 6]",
        ),
        (
            SUM.given(restore_shape=[6, 1]),
            ValueError,
            "restore_shape must have shape [T, H] = [3, 1], but received [6, 1]",
        ),
        (
            SUM.given(**INDEXED, restore_shape=[4, 1]),
            ValueError,
            "must divide the 6 entries of row_id_map, but received 4",
        ),
        (
            SUM.given(**INDEXED, pad_offsets=i64([0])),
            ValueError,
            "pad_offsets must be None for an index map",
        ),
        (
            WEIGHTED.given(**INDEXED),
            ValueError,
            "row_id_map must have shape [K * T] = [9], but received [6]",
        ),
        (CHUNKS.given(sorted_index=i32([0])), ValueError, "sorted_index must have shape [C] = [3]"),
    ],
)
def test_bad_argument(runner, case, error, message):
    case.check_raises(runner, error, message)
