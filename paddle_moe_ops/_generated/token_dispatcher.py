# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

import functools
from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.checks import DTypeLike, checker_of
from paddle_moe_ops._runtime.dtypes import NO_INTEGER, dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import PreparedOp, run_op
from paddle_moe_ops._runtime.signature import Gradient, Signature, with_length
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
    "tokens_unzip_stable",
    "tokens_unzip",
    "tokens_guided_unzip",
    "probs_topk_guided_unzip",
    "tokens_unzip_gather",
    "regroup_tokens",
    "tokens_zip",
    "tokens_weighted_zip",
    "tokens_zip_prob",
    "merge_subbatch_cast",
    "fused_multihot_prob_backto_topk",
]


_TOKENS_UNZIP_STABLE = Signature(
    inputs=["x", "xscale", "expert_routemap_topk", "expert_prob_topk"],
    attribute_types="iilib",
    new_outputs=4,
    optional=[1],
)


@traceable
@may_replace_paddles
def tokens_unzip_stable(
    x: Tensor,
    xscale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    topk: int,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_multiplex: int,
    fill_output: bool = True,
) -> list[Tensor]:
    """Copy each token to its experts' rows. This is `moe_permute` without autograd.

    Args:
        x: [T, H] token rows. Dtypes: bfloat16, float8_e4m3fn.
        xscale: [T or more, W] float32 or packed int32 for float8 rows, else None. Any W is copied.
        expert_routemap_topk: [T, K] int32 experts, each at most once in a row; -1 for an unused
            slot.
        expert_prob_topk: [T, K] float32 or bfloat16. An unused slot's value is ignored.
        topk: Ignored.
        num_experts: The experts on this rank, E.
        tokens_per_expert: E counts without padding. One above the real count only makes more pads.
        padding_multiplex: Each expert's rows are padded to a multiple of this many.
        fill_output: Whether to copy the rows and their scales.

    Returns:
        rows: [U, H], by expert and then by token; pads are 0. [0, H] without fill_output.
        rowmap: [T, E] int32, the row of each (token, expert), or -1.
        row_probs: [U], each row's probability; 0 on pads.
        row_scales: [U, W], 0 on pads; [0] without xscale or fill_output.
    """
    check = checker_of("tokens_unzip_stable")
    outputs = run_op(
        check,
        _TOKENS_UNZIP_STABLE,
        [x, xscale, expert_routemap_topk, expert_prob_topk],
        [
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            *with_length(check.integers("tokens_per_expert", tokens_per_expert)),
            padding_multiplex if type(padding_multiplex) is int and 0 <= padding_multiplex < 2**30 else check.integer("padding_multiplex", padding_multiplex),
            0 if fill_output is False else 1 if fill_output is True else int(check.flag("fill_output", fill_output)),
        ],
        [],
        ["pmo_tokens_unzip_stable"],
    )
    return [outputs[0], outputs[1], outputs[2], outputs[3]]


_TOKENS_UNZIP = Signature(
    inputs=["x", "expert_routemap_topk", "expert_prob_topk"],
    attribute_types="iii",
    new_outputs=4,
)


@traceable
@may_replace_paddles
def tokens_unzip(
    x: Tensor,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    total_unzipped_tokens_num: int,
    topk: int,
    num_experts: int,
) -> list[Tensor]:
    """Copy each token once for each of its experts, without grouping the rows by expert.

    Row t is token t, for its first used slot. Further slots take the rows from T on, by token and
    then by slot. A token with no used slot keeps row t, with probability 0 and expert -1.

    Args:
        x: [T, H] token rows. Dtypes: bfloat16, float8_e4m3fn.
        expert_routemap_topk: [T, K] int32 experts, each at most once in a row; -1 for an unused
            slot.
        expert_prob_topk: [T, K] float32 or bfloat16. An unused slot's value is ignored.
        total_unzipped_tokens_num: The number of rows, U.
        topk: K.
        num_experts: The experts on this rank, E.

    Returns:
        rows: [U, H]; spare rows are 0.
        rowmap: [T, E] int32, the row of each (token, expert), or -1.
        row_probs: [U], each row's probability; 0 on pads.
        row_experts: [U] int32, each row's expert, or -1.
    """
    check = checker_of("tokens_unzip")
    outputs = run_op(
        check,
        _TOKENS_UNZIP,
        [x, expert_routemap_topk, expert_prob_topk],
        [
            total_unzipped_tokens_num if type(total_unzipped_tokens_num) is int and 0 <= total_unzipped_tokens_num < 2**30 else check.integer("total_unzipped_tokens_num", total_unzipped_tokens_num),
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        ["pmo_tokens_unzip"],
    )
    return [outputs[0], outputs[1], outputs[2], outputs[3]]


_TOKENS_GUIDED_UNZIP = Signature(
    inputs=["x", "zipped_expertwise_rowmap"],
    attribute_types="ii",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def tokens_guided_unzip(
    x: Tensor,
    zipped_expertwise_rowmap: Tensor,
    total_unzipped_token_num: int,
    num_experts: int,
) -> Tensor:
    """Copy each token to the rows that a rowmap gives it.

    Args:
        x: [T, H] token rows. Dtypes: bfloat16, float32, float8_e4m3fn.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        total_unzipped_token_num: The number of rows, U.
        num_experts: The experts on this rank, E.

    Returns:
        rows: [U, H]; other rows are 0.
    """
    check = checker_of("tokens_guided_unzip")
    outputs = run_op(
        check,
        _TOKENS_GUIDED_UNZIP,
        [x, zipped_expertwise_rowmap],
        [
            total_unzipped_token_num if type(total_unzipped_token_num) is int and 0 <= total_unzipped_token_num < 2**30 else check.integer("total_unzipped_token_num", total_unzipped_token_num),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        ["pmo_tokens_guided_unzip"],
    )
    return outputs[0]


_PROBS_TOPK_GUIDED_UNZIP = Signature(
    inputs=["probs_topk", "expert_routemap_topk", "zipped_expertwise_rowmap"],
    attribute_types="iii",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def probs_topk_guided_unzip(
    probs_topk: Tensor,
    expert_routemap_topk: Tensor,
    zipped_expertwise_rowmap: Tensor,
    total_unzipped_token_num: int,
    num_experts: int,
    topk: int,
) -> Tensor:
    """Copy each used slot's probability to the row that a rowmap gives it.

    Args:
        probs_topk: [T, K]. Dtypes: bfloat16, float32.
        expert_routemap_topk: [T, K] int32 experts, each at most once in a row; -1 for an unused
            slot.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        total_unzipped_token_num: The number of rows, U.
        num_experts: The experts on this rank, E.
        topk: K.

    Returns:
        row_probs: [U], each row's probability; 0 on pads.
    """
    check = checker_of("probs_topk_guided_unzip")
    outputs = run_op(
        check,
        _PROBS_TOPK_GUIDED_UNZIP,
        [probs_topk, expert_routemap_topk, zipped_expertwise_rowmap],
        [
            total_unzipped_token_num if type(total_unzipped_token_num) is int and 0 <= total_unzipped_token_num < 2**30 else check.integer("total_unzipped_token_num", total_unzipped_token_num),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
        ],
        [],
        ["pmo_probs_topk_guided_unzip"],
    )
    return outputs[0]


_TOKENS_UNZIP_GATHER = Signature(
    inputs=["x", "x_scale", "zipped_expertwise_rowmap"],
    attribute_types="ili",
    new_outputs=3,
    optional=[1],
)


@traceable
@may_replace_paddles
def tokens_unzip_gather(
    x: Tensor,
    x_scale: Tensor | None,
    zipped_expertwise_rowmap: Tensor,
    expert_id: int,
    tokens_per_expert: Sequence[int],
    padding_multiplex: int,
) -> list[Tensor]:
    """Build one expert's rows alone, to save memory.

    It follows `tokens_unzip_stable(fill_output=False)`, with the same counts and padding.

    Args:
        x: [T, H] token rows. Dtypes: bfloat16, float8_e4m3fn.
        x_scale: [T or more, W] float32 or packed int32 for float8 rows, else None. Any W is copied.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        expert_id: The expert.
        tokens_per_expert: E counts without padding. One above the real count only makes more pads.
        padding_multiplex: Each expert's rows are padded to a multiple of this many.

    Returns:
        rows: [P, H], where P is the expert's padded count; pads are 0.
        row_scales: [P, W] in x_scale's dtype; [0, ceil(H / 128)] float32 if that is None.
        row_tokens: [count] int64, not padded: each row's token, or -1.
    """
    check = checker_of("tokens_unzip_gather")
    outputs = run_op(
        check,
        _TOKENS_UNZIP_GATHER,
        [x, x_scale, zipped_expertwise_rowmap],
        [
            expert_id if type(expert_id) is int and 0 <= expert_id < 2**30 else check.integer("expert_id", expert_id),
            *with_length(check.integers("tokens_per_expert", tokens_per_expert)),
            padding_multiplex if type(padding_multiplex) is int and 0 <= padding_multiplex < 2**30 else check.integer("padding_multiplex", padding_multiplex),
        ],
        [],
        ["pmo_tokens_unzip_gather"],
    )
    return [outputs[0], outputs[1], outputs[2]]


_REGROUP_TOKENS = Signature(
    inputs=["x", "dout", "expert_idx"],
    attribute_types="ii",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def regroup_tokens(
    x: Tensor,
    dout: Tensor,
    expert_idx: Tensor,
    expert_num: int,
    token_max_per_expert: int,
) -> list[Tensor]:
    """Group the rows of two tensors by expert, keeping their order, with m rows for every expert.

    Args:
        x: [R, H1]. Dtypes: bfloat16.
        dout: [R, H2], in x's dtype.
        expert_idx: [R] int32, each row's expert; -1 leaves the row out.
        expert_num: The experts on this rank, E.
        token_max_per_expert: m, which is not rounded.

    Returns:
        x_grouped: [E * m, H1]; other rows are 0.
        dout_grouped: [E * m, H2]; other rows are 0.
    """
    check = checker_of("regroup_tokens")
    outputs = run_op(
        check,
        _REGROUP_TOKENS,
        [x, dout, expert_idx],
        [
            expert_num if type(expert_num) is int and 0 <= expert_num < 2**30 else check.integer("expert_num", expert_num),
            token_max_per_expert if type(token_max_per_expert) is int and 0 <= token_max_per_expert < 2**30 else check.integer("token_max_per_expert", token_max_per_expert),
        ],
        [],
        ["pmo_regroup_tokens"],
    )
    return [outputs[0], outputs[1]]


_TOKENS_ZIP = Signature(
    inputs=["unzipped_tokens", "zipped_expertwise_rowmap", "expert_routemap_topk", "unzipped_token_probs"],
    attribute_types="ii",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def tokens_zip(
    unzipped_tokens: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    unzipped_token_probs: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
) -> list[Tensor]:
    """Sum each token's rows, unweighted. This is `moe_unpermute` without autograd.

    Args:
        unzipped_tokens: [U, H]. Pads are never read. Dtypes: bfloat16, float32.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        expert_routemap_topk: [T, K] int32 experts, each at most once in a row; -1 for an unused
            slot.
        unzipped_token_probs: [U] or [U, 1], float32 or bfloat16.
        total_zipped_tokens: The number of tokens, T.
        num_experts: The experts on this rank, E.

    Returns:
        tokens: [T, H]; 0 for a token with no row.
        probs: [T, K], the value of each slot's row, or 0.
    """
    check = checker_of("tokens_zip")
    outputs = run_op(
        check,
        _TOKENS_ZIP,
        [unzipped_tokens, zipped_expertwise_rowmap, expert_routemap_topk, unzipped_token_probs],
        [
            total_zipped_tokens if type(total_zipped_tokens) is int and 0 <= total_zipped_tokens < 2**30 else check.integer("total_zipped_tokens", total_zipped_tokens),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        ["pmo_tokens_zip"],
    )
    return [outputs[0], outputs[1]]


_TOKENS_WEIGHTED_ZIP = Signature(
    inputs=["unzipped_tokens", "unzipped_token_probs", "zipped_expertwise_rowmap"],
    attribute_types="ii",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def tokens_weighted_zip(
    unzipped_tokens: Tensor,
    unzipped_token_probs: Tensor,
    zipped_expertwise_rowmap: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
) -> Tensor:
    """Sum each token's rows, each times its probability.

    Args:
        unzipped_tokens: [U, H]. Pads are never read. Dtypes: bfloat16.
        unzipped_token_probs: [U] or [U, 1], float32 or bfloat16.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        total_zipped_tokens: The number of tokens, T.
        num_experts: The experts on this rank, E.

    Returns:
        tokens: [T, H]; 0 for a token with no row.
    """
    check = checker_of("tokens_weighted_zip")
    outputs = run_op(
        check,
        _TOKENS_WEIGHTED_ZIP,
        [unzipped_tokens, unzipped_token_probs, zipped_expertwise_rowmap],
        [
            total_zipped_tokens if type(total_zipped_tokens) is int and 0 <= total_zipped_tokens < 2**30 else check.integer("total_zipped_tokens", total_zipped_tokens),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        ["pmo_tokens_weighted_zip"],
    )
    return outputs[0]


_TOKENS_ZIP_UNIQUE_ADD = Signature(
    inputs=["x_zipped", "x_unzipped", "idx_unzipped"],
    attribute_types="iis",
    new_outputs=0,
    lists=[0],
    updated=[0],
)


@traceable
def tokens_zip_unique_add(
    x_zipped: Sequence[Tensor],
    x_unzipped: Tensor,
    idx_unzipped: Tensor,
    zipped_rows: int,
    subbatch_rows: int,
    caller: str = "tokens_zip_unique_add",
) -> list[Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TOKENS_ZIP_UNIQUE_ADD,
        [x_zipped, x_unzipped, idx_unzipped],
        [
            zipped_rows if type(zipped_rows) is int and 0 <= zipped_rows < 2**30 else check.integer("zipped_rows", zipped_rows),
            subbatch_rows if type(subbatch_rows) is int and 0 <= subbatch_rows < 2**30 else check.integer("subbatch_rows", subbatch_rows),
        ],
        [],
        [
            "pmo_tokens_zip_unique_add",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return list(outputs[0 : 0 + len(x_zipped)])


_TOKENS_ZIP_PROB = Signature(
    inputs=["unzipped_prob", "zipped_expertwise_rowmap", "dispatched_indices"],
    attribute_types="",
    new_outputs=1,
    lists=[0],
)


@traceable
@may_replace_paddles
def tokens_zip_prob(
    unzipped_prob: Sequence[Tensor],
    zipped_expertwise_rowmap: Tensor,
    dispatched_indices: Tensor,
) -> Tensor:
    """Give each slot the value of its row, from one tensor of values for each expert.

    Args:
        unzipped_prob: E tensors, each of its expert's padded length. Dtypes: bfloat16, float32.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        dispatched_indices: [T, K] int32 experts, each at most once in a row; -1 for an unused slot.

    Returns:
        probs: [T, K], the value of each slot's row, or 0.
    """
    check = checker_of("tokens_zip_prob")
    outputs = run_op(
        check,
        _TOKENS_ZIP_PROB,
        [unzipped_prob, zipped_expertwise_rowmap, dispatched_indices],
        [],
        [],
        ["pmo_tokens_zip_prob"],
    )
    return outputs[0]


_TOKENS_ZIP_PROB_SEQ_SUBBATCH = Signature(
    inputs=["unzipped_prob", "zipped_expertwise_rowmap", "dispatched_indices"],
    attribute_types="is",
    new_outputs=1,
    lists=[0],
)


@traceable
def tokens_zip_prob_seq_subbatch(
    unzipped_prob: Sequence[Tensor],
    zipped_expertwise_rowmap: Tensor,
    dispatched_indices: Tensor,
    subbatch_rows: int,
    caller: str = "tokens_zip_prob_seq_subbatch",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TOKENS_ZIP_PROB_SEQ_SUBBATCH,
        [unzipped_prob, zipped_expertwise_rowmap, dispatched_indices],
        [subbatch_rows if type(subbatch_rows) is int and 0 <= subbatch_rows < 2**30 else check.integer("subbatch_rows", subbatch_rows)],
        [],
        [
            "pmo_tokens_zip_prob_seq_subbatch",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_TOKENS_UNZIP_SLICE = Signature(
    inputs=["zipped_expertwise_rowmap"],
    attribute_types="iiiiis",
    new_outputs=1,
)


@traceable
def tokens_unzip_slice(
    zipped_expertwise_rowmap: Tensor,
    num_experts: int,
    total_unzipped_rows: int,
    start_idx: int,
    end_idx: int,
    num_tokens: int | None = None,
    caller: str = "tokens_unzip_slice",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TOKENS_UNZIP_SLICE,
        [zipped_expertwise_rowmap],
        [
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            total_unzipped_rows if type(total_unzipped_rows) is int and 0 <= total_unzipped_rows < 2**30 else check.integer("total_unzipped_rows", total_unzipped_rows),
            start_idx if type(start_idx) is int and 0 <= start_idx < 2**30 else check.integer("start_idx", start_idx),
            end_idx if type(end_idx) is int and 0 <= end_idx < 2**30 else check.integer("end_idx", end_idx),
            num_tokens if type(num_tokens) is int and 0 <= num_tokens < 2**30 else NO_INTEGER if num_tokens is None else check.integer("num_tokens", num_tokens, optional=True),
        ],
        [],
        [
            "pmo_tokens_unzip_slice",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_MERGE_SUBBATCH_CAST = Signature(
    inputs=["x"],
    attribute_types="i",
    new_outputs=1,
    lists=[0],
)


@traceable
@may_replace_paddles
def merge_subbatch_cast(
    x: Sequence[Tensor],
    dtype: DTypeLike,
) -> Tensor:
    """Concatenate tensors along axis 0 into a new one, and cast it.

    Args:
        x: One or more tensors of one dtype and trailing shape. Dtypes: bfloat16, float32.
        dtype: float32 or bfloat16, as a dtype or as its number in Paddle, 10 or 16.

    Returns:
        out: The pieces in order.
    """
    check = checker_of("merge_subbatch_cast")
    outputs = run_op(
        check,
        _MERGE_SUBBATCH_CAST,
        [x],
        [dtype_code(check.dtype("dtype", dtype))],
        [],
        ["pmo_merge_subbatch_cast"],
    )
    return outputs[0]


_FUSED_TOPK_TO_MULTIHOT = Signature(
    inputs=["expert_routemap_topk", "expert_probability_topk"],
    attribute_types="iiis",
    new_outputs=2,
    optional=[1],
)


@traceable
def fused_topk_to_multihot(
    expert_routemap_topk: Tensor,
    expert_probability_topk: Tensor | None,
    seqlen: int,
    topk: int,
    num_experts: int,
    caller: str = "fused_topk_to_multihot",
) -> list[Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _FUSED_TOPK_TO_MULTIHOT,
        [expert_routemap_topk, expert_probability_topk],
        [
            seqlen if type(seqlen) is int and 0 <= seqlen < 2**30 else check.integer("seqlen", seqlen),
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        [
            "pmo_fused_topk_to_multihot",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return [outputs[0], outputs[1]]


_FUSED_MULTIHOT_PROB_BACKTO_TOPK = Signature(
    inputs=["expert_routemap_topk", "expert_probability_multihot"],
    attribute_types="iii",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def fused_multihot_prob_backto_topk(
    expert_routemap_topk: Tensor,
    expert_probability_multihot: Tensor,
    seqlen: int,
    topk: int,
    num_experts: int,
) -> Tensor:
    """Give each slot its expert's value. This is the gradient of `fused_topk_to_multihot`.

    Args:
        expert_routemap_topk: [T, K] int32. An id outside [0, E) is unused, and so is one that a
            later slot repeats.
        expert_probability_multihot: [T, E]. Dtypes: float32.
        seqlen: The number of tokens, T.
        topk: K.
        num_experts: The experts on this rank, E.

    Returns:
        probs: [T, K]; 0 for an unused slot.
    """
    check = checker_of("fused_multihot_prob_backto_topk")
    outputs = run_op(
        check,
        _FUSED_MULTIHOT_PROB_BACKTO_TOPK,
        [expert_routemap_topk, expert_probability_multihot],
        [
            seqlen if type(seqlen) is int and 0 <= seqlen < 2**30 else check.integer("seqlen", seqlen),
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        ["pmo_fused_multihot_prob_backto_topk"],
    )
    return outputs[0]
