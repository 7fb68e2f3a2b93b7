"""moe_permute, moe_unpermute and the dispatcher's ops, beyond the checks that every op gets."""

import numpy as np
import pytest

from tests.op_test import (
    FORWARD_OPS,
    REGISTRY,
    OpTest,
    assert_literal,
    assert_same_bits,
    f32,
    i32,
    i64,
)

UNPERMUTES = ["moe_unpermute", "moe_unpermute_weighted"]
DISPATCHER_OPS = ["moe_permute", *UNPERMUTES] + [
    op for op in FORWARD_OPS if "Dispatcher" in REGISTRY[op].namespace.name
]


def bf16(values):
    return np.array(values, "bfloat16")


def rows(*values):
    return bf16(values).reshape(-1, 1)


# Four tokens over three experts, of which the second is empty. A row is one number.
A, B, C, D = 1, 2, 4, 8
X = rows(A, B, C, D)
ROUTE = i32([[2, 0], [-1, -1], [-1, 0], [0, 2]])
PROBS = f32([[0.5, 0.25], [0, 0], [0, 1], [0.75, 0.125]])
ROWMAP = i32([[0, -1, 4], [-1, -1, -1], [1, -1, -1], [2, -1, 5]])
ROWS, ROW_PROBS = rows(A, C, D, 0, A, D), f32([0.25, 1, 0.75, 0, 0.5, 0.125])
PERMUTED = {"rows": ROWS, "rowmap": ROWMAP, "row_probs": ROW_PROBS}
# Every example takes the arguments that its op has.
EXAMPLE = {
    **dict.fromkeys(["x", "hidden_states"], X),
    **dict.fromkeys(["expert_routemap_topk", "dispatched_indices"], ROUTE),
    **dict.fromkeys(["expert_prob_topk", "probs_topk", "expert_probability_topk"], PROBS),
    **dict.fromkeys(["hidden_states_unzipped", "unzipped_tokens"], ROWS),
    **dict.fromkeys(["token_prob_unzipped", "unzipped_token_probs"], ROW_PROBS),
    **dict.fromkeys(["scale", "xscale", "x_scale"]),
    **dict.fromkeys(["topk", "padding_alignment", "padding_multiplex"], 2),
    **dict.fromkeys(["total_zipped_tokens", "seqlen", "zipped_rows"], 4),
    **dict.fromkeys(
        ["total_unzipped_tokens_num", "total_unzipped_token_num", "total_unzipped_rows"], 6
    ),
    **dict.fromkeys(["do_gather", "fill_output", "return_expert_indices"], True),
    "zipped_expertwise_rowmap": ROWMAP,
    "num_experts": 3,
    "tokens_per_expert": [3, 0, 2],
    "using_ue8m0_scale": False,
    "override_buffer_size": -1,
}


def example(op, **changes):
    known = {a.name: EXAMPLE[a.name] for a in REGISTRY[op].arguments if a.name in EXAMPLE}
    return OpTest(op, {}).given(**known | changes)


@pytest.mark.parametrize(
    ("op", "changes", "expected"),
    [
        ("moe_permute", {}, PERMUTED | {"row_experts": [0, 0, 0, -1, 2, 2], "row_scales": []}),
        ("moe_permute", {"do_gather": False}, PERMUTED | {"rows": []}),
        (
            "moe_permute",
            {"override_buffer_size": 7, "tokens_per_expert": []},
            {
                "rows": [A, C, D, 0, A, D, 0],
                "rowmap": ROWMAP,
                "row_experts": [0, 0, 0, -1, 2, 2, -1],
            },
        ),
        ("moe_permute", {"tokens_per_expert": [3, 1, 2]}, {"rows": [A, C, D, 0, 0, 0, A, D]}),
        ("tokens_unzip_stable", {"topk": 99}, PERMUTED),
        (
            "tokens_unzip",
            {},
            {
                "rows": [A, B, C, D, A, D],
                "row_probs": [0.5, 0, 1, 0.75, 0.25, 0.125],
                "row_experts": [2, -1, 0, 0, 0, 2],
                "rowmap": [[4, -1, 0], [-1, -1, -1], [2, -1, -1], [3, -1, 5]],
            },
        ),
        ("tokens_guided_unzip", {}, {"rows": ROWS}),
        ("probs_topk_guided_unzip", {}, {"row_probs": ROW_PROBS}),
        ("tokens_unzip_gather", {"expert_id": 0}, {"rows": [A, C, D, 0], "row_tokens": [0, 2, 3]}),
        ("tokens_unzip_gather", {"expert_id": 1}, {"rows": [], "row_tokens": []}),
        ("tokens_unzip_gather", {"expert_id": 2}, {"rows": [A, D], "row_tokens": [0, 3]}),
        (
            "tokens_unzip_gather",
            {"expert_id": 0, "tokens_per_expert": [4, 0, 2]},
            {"row_tokens": [0, 2, 3, -1]},
        ),
        (
            "regroup_tokens",
            {
                "x": rows(A, B, C),
                "dout": rows(3, 5, 7),
                "expert_idx": i32([1, 0, 1]),
                "expert_num": 2,
                "token_max_per_expert": 2,
            },
            {"x_grouped": [B, 0, A, C], "dout_grouped": [5, 0, 3, 7]},
        ),
        ("moe_unpermute", {}, {"tokens": [2 * A, 0, C, 2 * D], "probs": PROBS}),
        (
            "tokens_zip",
            {"unzipped_token_probs": ROW_PROBS[:, None]},
            {"tokens": [2 * A, 0, C, 2 * D], "probs": PROBS},
        ),
        ("moe_unpermute_weighted", {}, {"tokens": [0.75 * A, 0, C, 0.875 * D], "probs": PROBS}),
        (
            "moe_unpermute_weighted",
            {"token_prob_unzipped": ROW_PROBS / 2},
            {"tokens": [0.375 * A, 0, C / 2, 0.4375 * D]},
        ),
        (
            "tokens_weighted_zip",
            {"unzipped_token_probs": bf16(ROW_PROBS)},
            {"tokens": [0.75 * A, 0, C, 0.875 * D]},
        ),
        (
            "tokens_zip_unique_add",
            {
                "x_zipped": [rows(0, 0, 0), rows(0)],
                "x_unzipped": rows(A, C, D, 0),
                "idx_unzipped": i64([0, 2, 3]),
                "subbatch_rows": 3,
            },
            {"totals": [A, 0, C, D]},
        ),
        ("tokens_zip_prob", {"unzipped_prob": np.split(ROW_PROBS, [4, 4])}, {"probs": PROBS}),
        (
            "tokens_zip_prob_seq_subbatch",
            {"unzipped_prob": np.split(ROW_PROBS[:, None], [5]), "subbatch_rows": 5},
            {"probs": PROBS},
        ),
        ("tokens_unzip_slice", {"start_idx": 0, "end_idx": 7}, {"row_tokens": [0, 2, 3, -1, 0, 3]}),
        (
            "tokens_unzip_slice",
            {"start_idx": 2, "end_idx": 5},
            {"row_tokens": [3, -1, 0, -1, -1, -1]},
        ),
        (
            "fused_topk_to_multihot",
            {},
            {
                "hot": ROWMAP >= 0,
                "hot_probs": [[0.25, 0, 0.5], [0, 0, 0], [1, 0, 0], [0.75, 0, 0.125]],
            },
        ),
        (
            "fused_topk_to_multihot",
            {"expert_routemap_topk": i32([[1, 1], [3, -2], [0, 7], [2, 2]])},
            {"hot_probs": [[0, 0.25, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0.125]]},
        ),
        (
            "fused_multihot_prob_backto_topk",
            {"expert_probability_multihot": f32(np.arange(1, 13).reshape(4, 3))},
            {"probs": [[3, 1], [0, 0], [0, 7], [10, 12]]},
        ),
    ],
)
def test_worked_example(runner, op, changes, expected):
    assert_literal(example(op, **changes).check_output(runner), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("op", DISPATCHER_OPS)
@pytest.mark.parametrize(
    ("experts", "k"), [(1, 1), (60, 4), (384, 8), (1025, 40), (4096, 6), (70, 70)]
)
def test_any_number_of_experts_and_slots(runner, op, experts, k):
    OpTest.sample(op, tokens=90, hidden=16, experts=experts, k=k).check(runner)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "op",
    [
        "moe_permute",
        *UNPERMUTES,
        "tokens_guided_unzip",
        "tokens_unzip",
        "tokens_unzip_gather",
        "tokens_zip_unique_add",
    ],
)
@pytest.mark.parametrize("hidden", [1, 7, 769, 2050, 4224, 7168])
def test_any_width(runner, op, hidden):
    for dtype in REGISTRY[op].dtypes[-2:]:
        OpTest.sample(op, dtype, tokens=21, hidden=hidden, experts=40).check(runner)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("alignment", [1, 5, 128])
@pytest.mark.parametrize("spare", [0, 77])
def test_counting_on_the_device_gives_the_same_layout(runner, dtype, alignment, spare):
    case = OpTest.sample("moe_permute", dtype, tokens=1100, hidden=130, experts=9)
    counts = np.bincount(case.inputs["expert_routemap_topk"].ravel() + 1)[1:].tolist()
    case = case.given(tokens_per_expert=counts, padding_alignment=alignment)
    declared = case.check_output(runner)
    size = len(declared["row_probs"])
    counted = case.given(tokens_per_expert=[], override_buffer_size=size + spare)
    outputs = counted.check_output(runner)
    assert_same_bits({n: a if n == "rowmap" else a[:size] for n, a in outputs.items()}, declared)
    counted.check_grad(runner)


@pytest.mark.sweep
def test_many_waves_of_long_rows(runner):
    case = OpTest.sample("moe_permute", "float8_e4m3fn", tokens=4500, hidden=4096, k=2)
    case.given(padding_alignment=128).check_output(runner)


@pytest.mark.parametrize("hidden", [128, 300, 7168])
def test_packed_scales_and_scales_with_spare_rows(runner, hidden):
    case = OpTest.sample("moe_permute", "float8_e4m3fn", hidden=hidden)
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (40, -(-hidden // 512)), np.int32)
    outputs = case.given(scale=words, using_ue8m0_scale=True).check_output(runner)
    assert outputs["row_scales"].dtype == np.int32
    case.given(scale=np.concatenate([case.inputs["scale"]] * 2)).check_output(runner)


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("moe_permute", "scale"),
        ("tokens_unzip_stable", "xscale"),
        ("tokens_unzip_gather", "x_scale"),
    ],
)
@pytest.mark.parametrize("tokens", [37, 700])
def test_scale_rows_of_any_width_are_copied(runner, op, name, tokens):
    case = OpTest.sample(op, "float8_e4m3fn", hidden=2048, tokens=tokens)
    for width, dtype in [(64, "float32"), (1, "float32"), (4, "int32"), (35, "int32")]:
        scales = np.arange(1, tokens * width + 1, dtype=dtype).reshape(tokens, width)
        flag = {"using_ue8m0_scale": dtype == "int32"} if op == "moe_permute" else {}
        copied = case.given(**{name: scales}, **flag).check_output(runner)["row_scales"]
        assert (copied.dtype, copied.shape[1]) == (dtype, width) and copied.any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_planning_without_copying(runner, dtype):
    case = OpTest.sample("moe_permute", dtype, hidden=4096).given(do_gather=False)
    assert case.check_output(runner)["rows"].shape == (0, 4096)
    case.check_grad(runner)


@pytest.mark.parametrize("op", ["moe_permute", "tokens_unzip_stable", "tokens_unzip"])
def test_a_probability_under_an_unused_slot_is_ignored(runner, op):
    probs = np.where(ROUTE < 0, np.nan, PROBS).astype(
        "float32" if op == "moe_permute" else "bfloat16"
    )
    assert np.isfinite(example(op, expert_prob_topk=probs).check_output(runner)["row_probs"]).all()


@pytest.mark.parametrize("op", [*UNPERMUTES, "tokens_zip", "tokens_weighted_zip"])
def test_no_rows_at_all(runner, op):
    unused = {
        "zipped_expertwise_rowmap": np.full_like(ROWMAP, -1),
        "expert_routemap_topk": np.full_like(ROUTE, -1),
    }
    case = example(op)
    case = case.given(**{n: unused.get(n, array[:0]) for n, array in case.inputs.items()})
    assert not case.check_output(runner)["tokens"].any()
    case.check(runner)


def test_no_token_is_routed(runner):
    case = example(
        "moe_permute", expert_routemap_topk=np.full_like(ROUTE, -1), tokens_per_expert=[0] * 3
    )
    assert (case.check_output(runner)["rowmap"] == -1).all()
    case.check_grad(runner)


@pytest.mark.parametrize("op", UNPERMUTES)
def test_pads_and_other_tokens_rows_are_never_read(runner, op):
    y, p = ROWS.copy(), ROW_PROBS.copy()
    y[0], y[3], p[3] = np.inf, np.nan, np.nan
    outputs = example(op, hidden_states_unzipped=y, token_prob_unzipped=p).check_output(runner)
    assert np.isfinite(outputs["tokens"][1:]).all() and np.isfinite(outputs["probs"]).all()


@pytest.mark.parametrize("hidden", [1, 8])
def test_an_only_row_keeps_its_bits_and_a_sum_starts_from_zero(runner, hidden):
    negative_zero, nan = 0x8000, 0xFFC1
    for only in (negative_zero, nan):
        bits = np.array([negative_zero, only, 0, 0, negative_zero, 0], np.uint16)
        y = bits[:, None].repeat(hidden, 1).view("bfloat16")
        tokens = runner.run(
            "moe_unpermute", example("moe_unpermute", hidden_states_unzipped=y).arguments
        )["tokens"]
        assert ([0, 0, only, 0] == tokens.view(np.uint16).T).all()


def test_rows_are_added_in_expert_order_with_fused_multiply_adds(runner):
    case = example(
        "moe_unpermute_weighted",
        zipped_expertwise_rowmap=i32([[2, 0, 1]]),
        expert_routemap_topk=i32([[2, 1, 0]]),
        total_zipped_tokens=1,
        hidden_states_unzipped=f32([[-1], [2.0**-30], [1]]),
        token_prob_unzipped=f32([1, 1, 1]),
    )
    assert runner.run(case.op, case.arguments)["tokens"] == 2.0**-30
    near_one = 1 + 2.0**-13
    case = case.given(
        hidden_states_unzipped=f32([[near_one], [0], [-1 - 2.0**-12]]),
        token_prob_unzipped=f32([near_one, 1, 1]),
    )
    assert runner.run(case.op, case.arguments)["tokens"] == 2.0**-26


@pytest.mark.parametrize("op", DISPATCHER_OPS)
def test_cuda_gives_the_bits_of_the_cpu(cuda_runner, make_runner, op):
    for dtype in REGISTRY[op].dtypes:
        case = OpTest.sample(op, dtype, tokens=300, hidden=136, experts=40, k=8)
        values = case.inputs[REGISTRY[op].data_type]
        if dtype != "int32" and isinstance(values, np.ndarray):
            values.flat[::97], values.flat[::89], values.flat[::7] = np.nan, np.inf, -0.0
        assert_same_bits(
            cuda_runner.run(op, case.arguments), make_runner("c-cpu").run(op, case.arguments)
        )


@pytest.mark.parametrize(
    ("totals", "added"), [("float32", "float32"), ("float32", "bfloat16"), ("bfloat16", "bfloat16")]
)
@pytest.mark.parametrize(("tokens", "each"), [(3, 0), (150, 1), (40, 99)])
def test_every_repeat_of_an_index_is_added_in_order(runner, totals, added, tokens, each):
    generator = np.random.default_rng(0)
    start, size = (
        generator.standard_normal((tokens, 40)).astype(totals),
        min(each or tokens, tokens),
    )
    case = OpTest("tokens_zip_unique_add", {}).given(
        x_zipped=np.split(start, range(size, tokens, size)),
        x_unzipped=generator.standard_normal((400, 40)).astype(added),
        idx_unzipped=generator.integers(-1, tokens, 400),
        zipped_rows=tokens,
        subbatch_rows=each,
    )
    np.testing.assert_array_equal(
        runner.run(case.op, case.arguments)["totals"].astype(float), case.reference()["totals"]
    )


@pytest.mark.parametrize("source", ["float32", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_merging_uneven_pieces(runner, source, dtype):
    values = np.random.default_rng(0).standard_normal((1500, 3, 3)).astype(source)
    merged = runner.run(
        "merge_subbatch_cast", {"x": np.split(values, [8, 1208, 1208, 1209]), "dtype": dtype}
    )
    assert_same_bits(merged, {"out": values.astype(dtype)})


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


BAD_VALUES = [
    *(
        (
            op,
            {"expert_routemap_topk": changed(ROUTE, (2, 0), bad)},
            "expert_routemap_topk must hold -1 or an expert in [0, 3), "
            f"but holds {bad} for token 2",
        )
        for op in ("moe_permute", "tokens_unzip", "moe_unpermute", "probs_topk_guided_unzip")
        for bad in (3, -2, 2**31 - 1)
    ),
    *(
        (op, {"expert_routemap_topk": changed(ROUTE, (0, 1), 2)}, "but repeats 2 for token 0")
        for op in ("moe_permute", "tokens_unzip_stable", "tokens_unzip", "tokens_zip")
    ),
    *(
        (
            op,
            {"zipped_expertwise_rowmap": changed(ROWMAP, (3, 2), bad)} | more,
            f"but holds {bad} for token 3",
        )
        for op, more in [
            ("moe_unpermute", {}),
            ("moe_unpermute_weighted", {}),
            ("tokens_weighted_zip", {}),
            ("tokens_guided_unzip", {}),
            ("probs_topk_guided_unzip", {}),
            ("tokens_unzip_gather", {"expert_id": 2}),
            ("tokens_unzip_slice", {"start_idx": 0, "end_idx": 99}),
            ("tokens_zip_prob", {"unzipped_prob": np.split(ROW_PROBS, [4, 4])}),
        ]
        for bad in (6, -2, 2**31 - 1, -(2**31))
    ),
    (
        "moe_permute",
        {"tokens_per_expert": [2, 0, 2]},
        "tokens_per_expert must cover the 3 tokens of expert 0, but gives it 2",
    ),
    ("moe_permute", {"tokens_per_expert": [0, 0, 0]}, "but gives it 0"),
    (
        "moe_permute",
        {"override_buffer_size": 5},
        "override_buffer_size must be at least the 6 rows",
    ),
    ("moe_permute", {"override_buffer_size": 2}, "but received 2"),
    (
        "tokens_unzip",
        {"total_unzipped_tokens_num": 5},
        "must be at least the 6 rows that the tokens need, but received 5",
    ),
    (
        "regroup_tokens",
        {"dout": X, "expert_idx": i32([1, 1, 1, 0]), "expert_num": 2, "token_max_per_expert": 2},
        "must cover the 3 rows of expert 1",
    ),
    (
        "regroup_tokens",
        {"dout": X, "expert_idx": i32([1, 2, -1, 0]), "expert_num": 2, "token_max_per_expert": 2},
        "but holds 2",
    ),
    (
        "tokens_zip_unique_add",
        {"x_zipped": [X], "x_unzipped": X, "idx_unzipped": i64([0, 2**32]), "subbatch_rows": 0},
        "must be below zipped_rows = 4",
    ),
]


@pytest.mark.parametrize(("op", "changes", "message"), BAD_VALUES)
def test_a_bad_value_raises(runner, op, changes, message):
    case = example(op, **changes)
    case.check_raises(runner, ValueError, message)


def test_a_row_that_two_tokens_name_raises(runner):
    case = example("tokens_guided_unzip", zipped_expertwise_rowmap=changed(ROWMAP, (1, 1), 0))
    case.check_raises(runner, ValueError, "must name a row at most once, but repeats 0 for token ")


@pytest.mark.parametrize(
    ("op", "changes", "error", "message"),
    [
        (
            "moe_permute",
            {"tokens_per_expert": [3, 0]},
            ValueError,
            "must have a count for each of the 3 experts, but has 2",
        ),
        (
            "moe_permute",
            {"tokens_per_expert": [3, -1, 2]},
            ValueError,
            "tokens_per_expert must be at least 0, but received -1",
        ),
        (
            "moe_permute",
            {"tokens_per_expert": [2**30] * 3},
            ValueError,
            "with its padding must be below 2^31",
        ),
        (
            "moe_permute",
            {"padding_alignment": 0},
            ValueError,
            "padding_alignment must be at least 1, but received 0",
        ),
        ("moe_permute", {"num_experts": 0}, ValueError, "num_experts must be at least 1"),
        (
            "moe_permute",
            {"override_buffer_size": -2},
            ValueError,
            "override_buffer_size must be at least -1",
        ),
        (
            "moe_permute",
            {"override_buffer_size": 6, "padding_alignment": 2**30},
            ValueError,
            "with this padding_alignment must be below 2^31",
        ),
        (
            "moe_permute",
            {"expert_routemap_topk": ROUTE[:, :0]},
            ValueError,
            "must have at least one slot",
        ),
        (
            "moe_permute",
            {"expert_prob_topk": bf16(PROBS)},
            TypeError,
            "expert_prob_topk must have dtype float32",
        ),
        (
            "moe_permute",
            {"scale": f32(X)},
            TypeError,
            "scale must be None unless hidden_states is float8",
        ),
        (
            "moe_permute",
            {"hidden_states": X.astype("float8_e4m3fn")},
            TypeError,
            "scale must be a Tensor when hidden_states is float8_e4m3fn",
        ),
        (
            "moe_permute",
            {"hidden_states": X.astype("float8_e4m3fn"), "scale": f32(X[:3])},
            ValueError,
            "[T or more, W] = [4, 1], but received [3, 1]",
        ),
        (
            "tokens_unzip",
            {"total_unzipped_tokens_num": 3},
            ValueError,
            "must be at least 4, but received 3",
        ),
        (
            "tokens_unzip_gather",
            {"expert_id": 3},
            ValueError,
            "expert_id must lie in [0, 3), but received 3",
        ),
        (
            "probs_topk_guided_unzip",
            {"topk": 3},
            ValueError,
            "topk must equal the number of slots K = 2, but received 3",
        ),
        (
            "moe_unpermute",
            {"total_zipped_tokens": 5},
            ValueError,
            "number of tokens T = 4, but received 5",
        ),
        (
            "moe_unpermute",
            {"num_experts": 4},
            ValueError,
            "zipped_expertwise_rowmap must have shape [T, E]",
        ),
        (
            "moe_unpermute",
            {"token_prob_unzipped": ROW_PROBS[:5]},
            ValueError,
            "[U] or [U, 1] = [6], but received [5]",
        ),
        (
            "tokens_zip_prob",
            {"unzipped_prob": [ROW_PROBS]},
            ValueError,
            "a tensor for each of the 3 experts, but has 1",
        ),
        (
            "tokens_zip_prob",
            {"unzipped_prob": []},
            ValueError,
            "unzipped_prob must hold at least one tensor",
        ),
        (
            "tokens_zip_prob",
            {"unzipped_prob": [ROW_PROBS, bf16([]), f32([])]},
            TypeError,
            "must have one dtype, but holds float32 and bfloat16",
        ),
        (
            "tokens_zip_prob_seq_subbatch",
            {"unzipped_prob": np.split(ROW_PROBS, [2]), "subbatch_rows": 4},
            ValueError,
            "but piece 0 has 2",
        ),
        (
            "tokens_unzip_slice",
            {"start_idx": 3, "end_idx": 2},
            ValueError,
            "end_idx must be at least 3",
        ),
        (
            "merge_subbatch_cast",
            {"x": [X, bf16([[1, 2]])], "dtype": "float32"},
            ValueError,
            "like its first piece",
        ),
        (
            "merge_subbatch_cast",
            {"x": [X], "dtype": "float16"},
            TypeError,
            "dtype must be float32 or bfloat16, but received float16",
        ),
        (
            "fused_topk_to_multihot",
            {"seqlen": 3},
            ValueError,
            "seqlen must equal the number of tokens T = 4",
        ),
        *(
            (
                "tokens_zip_unique_add",
                {"x_zipped": [X], "x_unzipped": X, "idx_unzipped": i64([0]), "subbatch_rows": 0}
                | changes,
                error,
                message,
            )
            for changes, error, message in [
                (
                    {"subbatch_rows": 3},
                    ValueError,
                    "x_zipped must have ceil(4 / 3) = 2 pieces, but has 1",
                ),
                ({"x_zipped": [X[:0]]}, ValueError, "= [4, 1], but received [0, 1]"),
                (
                    {"idx_unzipped": i64([0] * 5)},
                    ValueError,
                    "a row for each of the 5 indices, but has 4",
                ),
                ({"x_unzipped": f32(X)}, TypeError, "x_unzipped must have the dtype of x_zipped"),
            ]
        ),
    ],
)
def test_bad_argument(runner, op, changes, error, message):
    example(op, **changes).check_raises(runner, error, message)
