"""moe_permute, moe_unpermute and TokenDispatcherUtils, as model code calls them."""

import inspect

import numpy as np
import paddle
import pytest

from paddle_moe_ops.compat import TokenDispatcherUtils as TDU
from paddle_moe_ops.incubate.nn import functional as ops

A, B, C, D, PAD = [1, 2], [3, 4], [5, 6], [7, 8], [0, 0]
ROUTE = [[2, 0], [-1, -1], [-1, 0], [0, 2]]
PROBS = [[0.5, 0.25], [0, 0], [0, 1], [0.75, 0.125]]
ROWMAP = [[0, -1, 4], [-1, -1, -1], [1, -1, -1], [2, -1, 5]]
ROW_PROBS = [0.25, 1, 0.75, 0, 0.5, 0.125]
COUNTS = [3, 0, 2]


def tensor(values, dtype="float32"):
    return paddle.to_tensor(np.array(values, "float32")).astype(dtype)


def values_of(result):
    return result.astype("float32").tolist()


def routed(dtype="bfloat16"):
    return tensor([A, B, C, D], dtype), None, tensor(ROUTE, "int32"), tensor(PROBS)


KEYWORDS = {
    "tokens_unzip_stable": "x xscale expert_routemap_topk expert_prob_topk topk num_experts "
    "tokens_per_expert padding_multiplex fill_output",
    "tokens_unzip": "x expert_routemap_topk expert_prob_topk total_unzipped_tokens_num topk "
    "num_experts",
    "tokens_guided_unzip": "x zipped_expertwise_rowmap total_unzipped_token_num num_experts",
    "probs_topk_guided_unzip": "probs_topk expert_routemap_topk zipped_expertwise_rowmap "
    "total_unzipped_token_num num_experts topk",
    "tokens_unzip_gather": "x x_scale zipped_expertwise_rowmap expert_id tokens_per_expert "
    "padding_multiplex",
    "regroup_tokens": "x dout expert_idx expert_num token_max_per_expert",
    "tokens_zip": "unzipped_tokens zipped_expertwise_rowmap expert_routemap_topk "
    "unzipped_token_probs total_zipped_tokens num_experts",
    "tokens_weighted_zip": "unzipped_tokens unzipped_token_probs zipped_expertwise_rowmap "
    "total_zipped_tokens num_experts",
    "tokens_zip_unique_add": "x_zipped x_unzipped idx_unzipped zipped_rows",
    "tokens_zip_unique_add_subbatch": "x_zipped x_unzipped idx_unzipped zipped_rows subbatch_rows",
    "tokens_zip_prob": "unzipped_prob zipped_expertwise_rowmap dispatched_indices",
    "merge_subbatch_cast": "x dtype",
    "fused_topk_to_multihot": "expert_routemap_topk expert_probability_topk seqlen topk "
    "num_experts",
    "fused_multihot_prob_backto_topk": "expert_routemap_topk expert_probability_multihot seqlen "
    "topk num_experts",
    "tokens_unzip_slice": "x zipped_expertwise_rowmap num_experts total_unzipped_rows start_idx "
    "end_idx",
    "tokens_zip_prob_seq_subbatch": "unzipped_prob zipped_expertwise_rowmap dispatched_indices "
    "subbatch_rows",
}


def test_names_and_keywords_are_upstreams():
    ours = {op: " ".join(inspect.signature(getattr(TDU, op)).parameters) for op in TDU.__all__}
    assert ours == KEYWORDS


def test_old_ops_return_lists_and_paddles_return_tuples():
    old = TDU.tokens_unzip_stable(*routed(), 2, 3, COUNTS, 2)
    new = ops.moe_permute(*routed(), 3, COUNTS, 2)
    assert (type(old), type(new)) == (list, tuple)
    for outputs in (old, new):
        assert list(map(values_of, outputs)) == [[A, C, D, PAD, A, D], ROWMAP, ROW_PROBS, []]


def test_counting_on_the_device_needs_no_list():
    *_, experts = ops.moe_permute(
        *routed(), 3, None, 2, return_expert_indices=True, override_buffer_size=7
    )
    assert experts.tolist() == [0, 0, 0, -1, 2, 2, -1]


def round_trip(x, route, probs, weighted):
    rows, rowmap, row_probs, _ = ops.moe_permute(x, None, route, probs, 3, COUNTS, 2)
    return ops.moe_unpermute(
        rows * rows, rowmap, route, row_probs, 4, 3, using_weighted_combine=weighted
    )[0]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", ["eager", "default", "full graph"])
def test_a_round_trip_trains(weighted, mode):
    x, _, route, probs = routed("float32")
    x.stop_gradient = probs.stop_gradient = False
    run = round_trip
    if mode != "eager":
        run = paddle.jit.to_static(round_trip, full_graph=mode == "full graph")
    run(x, route, probs, weighted).sum().backward()
    factors = np.array([0.75, 0, 1, 0.875] if weighted else [2, 0, 1, 2])
    np.testing.assert_array_equal(x.grad.numpy(), 2 * x.numpy() * factors[:, None])
    assert probs.grad.tolist() == (
        [[5, 5], [0, 0], [0, 61], [113, 113]] if weighted else [[0, 0]] * 4
    )


def test_unweighted_gradients_keep_no_rows():
    x, _, route, probs = routed("float32")
    x.stop_gradient = False
    tokens = x * 3
    rows, rowmap, row_probs, _ = ops.moe_permute(tokens, None, route, probs, 3, COUNTS, 2)
    out = ops.moe_unpermute(rows, rowmap, route, row_probs, 4, 3)[0]
    tokens._clear_data()
    rows._clear_data()
    out.sum().backward()
    assert x.grad[:, 0].tolist() == [6, 0, 3, 6]


def test_float8_rows_pass_no_gradient_but_their_probabilities_do():
    x, _, route, probs = routed("float8_e4m3fn")
    probs.stop_gradient = False
    rows, _, row_probs, scales = ops.moe_permute(x, paddle.ones([4, 1]), route, probs, 3, COUNTS, 2)
    assert rows.stop_gradient and scales.stop_gradient
    (row_probs * tensor(range(6))).sum().backward()
    assert probs.grad.tolist() == [[4, 0], [0, 0], [0, 1], [2, 5]]


ADDED = (tensor([A, C, D, B], "bfloat16"), paddle.to_tensor([0, 2, 3]))


def test_unique_add_starts_from_no_rows_and_then_adds_in_place():
    totals = TDU.tokens_zip_unique_add(paddle.zeros([0, 2]), *ADDED, 4)
    assert totals.dtype == paddle.float32 and totals.tolist() == [A, PAD, C, D]
    again = TDU.tokens_zip_unique_add(totals, *ADDED, 4)
    assert again.data_ptr() == totals.data_ptr()
    assert totals.tolist() == [[2, 4], PAD, [10, 12], [14, 16]]


@pytest.mark.parametrize("part", [np.s_[1:5, :], np.s_[1:5, 1:3]], ids=["rows", "rows and columns"])
def test_unique_add_reaches_the_tensor_that_a_view_is_of(part):
    whole = paddle.ones([6, 2 if part[1] == slice(None) else 4])
    expected = whole.numpy()
    expected[part] += [A, PAD, C, D]
    TDU.tokens_zip_unique_add(whole[part], *ADDED, 4)
    np.testing.assert_array_equal(whole.numpy(), expected)


@pytest.mark.parametrize(("each", "sizes"), [(3, [3, 1]), (0, [4]), (9, [4])])
def test_unique_add_subbatch_returns_the_list(each, sizes):
    pieces = [paddle.zeros([size, 2]) for size in sizes]
    result = TDU.tokens_zip_unique_add_subbatch(pieces, *ADDED, 4, each)
    assert type(result) is list
    assert [piece.data_ptr() for piece in result] == [piece.data_ptr() for piece in pieces]
    assert paddle.concat(pieces).tolist() == [A, PAD, C, D]


def test_unique_add_without_tokens_returns_its_input():
    start = paddle.zeros([0, 2])
    assert TDU.tokens_zip_unique_add(start, *ADDED, 0) is start
    assert TDU.tokens_zip_unique_add_subbatch([start], *ADDED, 0, 3)[0] is start
    assert TDU.tokens_zip_unique_add_subbatch([], *ADDED, 0, 3) == []


def test_unique_add_in_a_graph():
    def twice(rows, index):
        totals = TDU.tokens_zip_unique_add(paddle.zeros([0, 2]), rows, index, 4)
        return TDU.tokens_zip_unique_add(totals, rows, index, 4)

    static = paddle.jit.to_static(twice, full_graph=True)
    for _ in range(2):
        assert static(*ADDED).tolist() == [[2, 4], PAD, [10, 12], [14, 16]]


def test_a_graph_keeps_equal_starts_apart():
    def forward(rows, index):
        pieces = [paddle.zeros([2, 2]), paddle.zeros([2, 2])]
        pieces = TDU.tokens_zip_unique_add_subbatch(pieces, rows, index, 4, 2)
        others = [TDU.tokens_zip_unique_add(paddle.zeros([0, 2]), rows, index, 4) for _ in range(2)]
        return paddle.concat(pieces), *others

    for totals in paddle.jit.to_static(forward, full_graph=True)(*ADDED):
        assert totals.tolist() == [A, PAD, C, D]


@pytest.mark.parametrize(("number", "dtype"), [(16, paddle.bfloat16), (10, paddle.float32)])
def test_merge_takes_a_dtype_or_its_number(number, dtype):
    for spelling in (number, dtype):
        merged = TDU.merge_subbatch_cast([tensor([A]), tensor([B, C])], spelling)
        assert merged.dtype == dtype and values_of(merged) == [A, B, C]


def test_multihot_without_probabilities():
    hot, hot_probs = TDU.fused_topk_to_multihot(tensor(ROUTE, "int32"), None, 4, 2, 3)
    assert hot.tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 0], [1, 0, 1]] and hot_probs is None


def test_unzip_slice_takes_tokens_of_any_dtype():
    x = paddle.zeros([4, 2], "int8")
    assert TDU.tokens_unzip_slice(x, tensor(ROWMAP, "int32"), 3, 6, 0, 7).tolist() == [
        0,
        2,
        3,
        -1,
        0,
        3,
    ]


def test_sub_batched_probabilities_of_no_rows():
    nothing = paddle.full([2, 3], -1, "int32")
    assert TDU.tokens_zip_prob_seq_subbatch([], nothing, nothing, 8).tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ops.moe_permute, (*routed(), 3, None, 2), ValueError, "tokens_per_expert must"),
        (ops.moe_permute, (*routed(), 3, COUNTS, 2, "yes"), TypeError, "do_gather must be a bool"),
        (
            ops.moe_unpermute,
            (
                tensor([A]),
                tensor(ROWMAP, "int32"),
                tensor(ROUTE, "int32"),
                tensor([1, 1]),
                4,
                3,
                True,
                True,
            ),
            ValueError,
            "token_prob_unzipped must",
        ),
        (TDU.tokens_zip_unique_add, (None, *ADDED, 4), TypeError, "x_zipped must be a Tensor"),
        (TDU.tokens_zip_unique_add, (tensor([A]), *ADDED, 4), ValueError, "x_zipped"),
        (
            TDU.tokens_zip_unique_add_subbatch,
            ([paddle.zeros([0, 2])], *ADDED, 4, 0),
            ValueError,
            "x_zipped",
        ),
        (
            TDU.tokens_zip_unique_add_subbatch,
            (tensor([A]), *ADDED, 1, 1),
            TypeError,
            "x_zipped must be a list",
        ),
        (TDU.merge_subbatch_cast, ([], 16), ValueError, "x must hold at least one tensor"),
        (TDU.merge_subbatch_cast, ([tensor([A]), None], 16), TypeError, "each element of x must"),
        (TDU.merge_subbatch_cast, ([tensor([A])], 99), TypeError, "dtype must be a dtype"),
    ],
)
def test_an_error_names_the_function_that_was_called(function, arguments, error, message):
    with pytest.raises(error) as raised:
        function(*arguments)
    assert f"{function.__name__}: {message}" in str(raised.value)
