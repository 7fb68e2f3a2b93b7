"""Permute, unpermute and chunk sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import te as _ops
from paddle_moe_ops._runtime.checks import Checker, is_float8, is_tensor
from paddle_moe_ops._runtime.tracing import traceable


class Float8Tensor(NamedTuple):
    """Float8 rows with their scales, in place of Transformer Engine's quantised tensors.

    A function that takes one returns one. Bytes move, and nothing is quantised again. A plain
    float8 tensor is moved in the same way.

    Args:
        data: [T, H] float8_e4m3fn or float8_e5m2.
        scale_inv: For the whole tensor, of shape [] or [1], which is returned unchanged; or for
            1x128 blocks, [ceil(H / 128), T] float32, whose columns follow their rows.
    """

    data: Tensor
    scale_inv: Tensor


def _unpack(caller: str, name: str, inp: Tensor | Float8Tensor) -> tuple[Tensor, Tensor | None]:
    """Returns the rows, and their scales if those are by block."""
    if not isinstance(inp, Float8Tensor):
        return inp, None
    check = Checker(caller)
    check.tensor(f"{name}.data", inp.data)
    check.tensor(f"{name}.scale_inv", inp.scale_inv)
    if not is_float8(inp.data):
        check.refuse(f"{name}.data", "be float8", str(inp.data.dtype))
    if list(inp.scale_inv.shape) in ([], [1]):
        return inp.data, None
    return inp.data, inp.scale_inv


def _repack(inp: Tensor | Float8Tensor, rows: Tensor, row_scales: Tensor | None) -> Any:
    if not isinstance(inp, Float8Tensor):
        return rows
    return Float8Tensor(rows, row_scales if inp.scale_inv.ndim == 2 else inp.scale_inv)


def _is_index_map(caller: str, map_type: str) -> bool:
    if map_type not in ("mask", "index"):
        Checker(caller).refuse("map_type", "be 'mask' or 'index'", map_type, ValueError)
    return map_type == "index"


def _lacks_probs_for_a_graph(data: Tensor, probs: Tensor | None) -> bool:
    """A static graph cannot run an op's gradient if an input that would get one is None.

    Only a `traceable` function can tell: elsewhere, `to_static`'s default mode looks dynamic.
    """
    in_graph = not paddle.in_dynamic_mode() and is_tensor(data)
    return probs is None and in_graph and not data.stop_gradient


@traceable
def _run_permute(
    caller: str, data: Tensor, mask: Tensor, probs: Tensor | None, scales: Tensor | None, rows: int
) -> Sequence[Tensor]:
    if _lacks_probs_for_a_graph(data, probs) and is_tensor(mask):
        probs = mask.astype("float32")
    return _ops.te_permute_by_mask(data, mask, probs, scales, [], 1, rows, caller)


def _permute_by_mask(
    caller: str, inp: Any, probs: Tensor | None, mask: Tensor, num_out_tokens: int
) -> tuple[Any, Tensor, Tensor]:
    data, scales = _unpack(caller, "inp", inp)
    num_out_tokens = Checker(caller).integer("num_out_tokens", num_out_tokens)
    outputs = _run_permute(caller, data, mask, probs, scales, num_out_tokens)
    return _repack(inp, outputs[0], outputs[3]), outputs[1], outputs[2]


def moe_permute(
    inp: Tensor | Float8Tensor,
    routing_map: Tensor,
    num_out_tokens: int,
    max_token_num: int = -1,
    map_type: str = "mask",
) -> tuple[Tensor | Float8Tensor, Tensor]:
    """Copy each token to a row of each of its experts, ordered by expert and then by token.

    Rows from R on are dropped: one cut at the tail, not a capacity for each expert. Spare rows are
    0. With no tokens there are no rows. The gradient of a token is the sum over its rows.

    Args:
        inp: [T, H] float32, float16 or bfloat16; with a mask, float8 too.
        routing_map: As a mask, [T, E] bool, or int32 of 0 and 1. As an index, [T, K] int32 ids,
            which are sorted as unsigned: -1 goes last, and is dropped only if R cuts it off.
        num_out_tokens: R. For a mask, usually its number of ones. For an index, 0 means T * K.
        max_token_num: Ignored.
        map_type: 'mask' or 'index'.

    Returns:
        rows: [R, H].
        row_id_map: int32. For a mask, [T, 2E + 1]: a token's n rows in descending order, their
            experts from column E on, n last, and -1 elsewhere. For an index, [K * T]: entry
            k * T + t is the row of token t's slot k, or -1.
    """
    caller = "moe_permute"
    Checker(caller).integer("max_token_num", max_token_num, optional=True)
    if _is_index_map(caller, map_type):
        data = _unpack(caller, "inp", inp)[0]
        return _ops.te_permute_by_index(data, routing_map, num_out_tokens, caller)
    rows, _, row_id_map = _permute_by_mask(caller, inp, None, routing_map, num_out_tokens)
    return rows, row_id_map


def moe_permute_with_probs(
    inp: Tensor | Float8Tensor, probs: Tensor, routing_map: Tensor, num_out_tokens: int
) -> tuple[Tensor | Float8Tensor, Tensor, Tensor]:
    """`moe_permute` with a mask, also giving each row its probability.

    Rows are not scaled, but one whose probability is exactly 0 is written as zeros. It still passes
    its gradient to `inp`.

    Args:
        inp: As in moe_permute.
        probs: [T, E] float32, float16 or bfloat16.
        routing_map: The [T, E] mask.
        num_out_tokens: R.

    Returns:
        rows: [R, H].
        row_probs: [R], in probs' dtype.
        row_id_map: As in moe_permute.
    """
    caller = "moe_permute_with_probs"
    Checker(caller).tensor("probs", probs)
    return _permute_by_mask(caller, inp, probs, routing_map, num_out_tokens)


def moe_permute_and_pad_with_probs(
    inp: Tensor | Float8Tensor,
    probs: Tensor,
    routing_map: Tensor,
    tokens_per_expert: Tensor | Sequence[int],
    align_size: int,
) -> tuple[Tensor | Float8Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`moe_permute_with_probs`, with each expert's rows padded with zeros.

    Args:
        inp: As in moe_permute.
        probs: [T, E] float32, float16 or bfloat16.
        routing_map: The [T, E] mask.
        tokens_per_expert: E counts. They set the number of rows, so a tensor is read on the host,
            which waits for its device. A list or a CPU tensor needs no wait.
        align_size: Each expert's rows are padded to a multiple of this many.

    Returns:
        rows: [R, H], where R is the sum of padded_counts.
        row_probs: [R], in probs' dtype.
        row_id_map: As in moe_permute, without the padding: a row is its entry plus its expert's
            pad_offsets.
        pad_offsets: [E] int64, the padding of all earlier experts.
        padded_counts: [E] int64.
    """
    caller = "moe_permute_and_pad_with_probs"
    Checker(caller).tensor("probs", probs)
    data, scales = _unpack(caller, "inp", inp)
    if paddle.in_dynamic_mode() and isinstance(tokens_per_expert, Tensor):
        tokens_per_expert = tokens_per_expert.tolist()
    rows, row_probs, row_id_map, row_scales, pad_offsets, padded_counts = _ops.te_permute_by_mask(
        data, routing_map, probs, scales, tokens_per_expert, align_size, None, caller
    )
    return _repack(inp, rows, row_scales), row_probs, row_id_map, pad_offsets, padded_counts


def moe_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor | None = None,
    restore_shape: Sequence[int] | None = None,
    map_type: str = "mask",
    pad_offsets: Tensor | None = None,
    *,
    probs: Tensor | None = None,
) -> Tensor:
    """Sum each token's rows, weighted if probabilities are given.

    The sum runs in the map's order, in float32, and is rounded once. Gradients reach `inp` and
    `merging_probs`.

    Args:
        inp: [R, H] float32, float16 or bfloat16.
        row_id_map: From a permute function.
        merging_probs: [T, E] for a mask map or [T, K] for an index map; float32, float16 or
            bfloat16.
        restore_shape: (T, H). Only an index map without probabilities needs it: that otherwise
            gives its T * K rows unsummed, in the map's order.
        map_type: As in moe_permute.
        pad_offsets: From moe_permute_and_pad_with_probs.
        probs: The older name of merging_probs.

    Returns:
        out: [T, H]; 0 for a token with no row.
    """
    caller = "moe_unpermute"
    if probs is not None:
        if merging_probs is not None:
            Checker(caller).refuse("probs", "be None if merging_probs is given", probs, ValueError)
        merging_probs = probs
    data, by_index = _unpack(caller, "inp", inp)[0], _is_index_map(caller, map_type)
    shape = [] if restore_shape is None else restore_shape
    if merging_probs is None:
        return _ops.te_unpermute(data, row_id_map, pad_offsets, shape, by_index, caller)
    return _ops.te_unpermute_weighted(
        data, row_id_map, merging_probs, pad_offsets, shape, by_index, caller
    )


def moe_unpermute_grad(
    out_grad: Tensor | Float8Tensor,
    row_id_map: Tensor,
    num_out_tokens: int,
    pad_offsets: Tensor | None = None,
) -> Tensor | Float8Tensor:
    """The gradient of `moe_unpermute` with a mask map and no probabilities, for a `PyLayer`.

    Paddle's autograd cannot carry a float8 gradient to a tensor of another dtype; this can.

    Args:
        out_grad: [T, H] float32, float16, bfloat16 or float8.
        row_id_map: As in moe_unpermute.
        num_out_tokens: R, with any padding.
        pad_offsets: As in moe_unpermute.

    Returns:
        rows_grad: [R, H], a copy of its token's gradient in each row; other rows are 0.
    """
    caller = "moe_unpermute_grad"
    data, scales = _unpack(caller, "out_grad", out_grad)
    outputs = _ops.te_permute_by_map(data, row_id_map, pad_offsets, scales, num_out_tokens, caller)
    return _repack(out_grad, outputs[0], outputs[1])


@traceable
def _run_sort(
    caller: str, data: Tensor, split_sizes: Tensor, sorted_index: Tensor, probs: Tensor | None
) -> Sequence[Tensor]:
    if _lacks_probs_for_a_graph(data, probs) and data.ndim == 2:
        probs = paddle.zeros(paddle.shape(data)[:1], "float32")
    return _ops.te_sort_chunks(data, split_sizes, sorted_index, probs, caller)


def _sort_chunks(
    caller: str, inp: Any, probs: Tensor | None, split_sizes: Tensor, sorted_index: Tensor
) -> tuple[Any, Tensor]:
    data, scales = _unpack(caller, "inp", inp)
    if scales is not None:
        Checker(caller).refuse("inp.scale_inv", "have shape [] or [1]", scales, ValueError)
    rows, row_probs, _ = _run_sort(caller, data, split_sizes, sorted_index, probs)
    return _repack(inp, rows, None), row_probs


def moe_sort_chunks_by_index(
    inp: Tensor | Float8Tensor, split_sizes: Tensor, sorted_index: Tensor
) -> Tensor | Float8Tensor:
    """Cut the rows into chunks, and put the chunks in another order.

    Rows past the last chunk stay where they are. The gradient is the inverse move.

    Args:
        inp: [T, H] float32, float16 or bfloat16, or float8 with one scale.
        split_sizes: [C] int32 or int64, adding up to at most T. A chunk may be empty.
        sorted_index: [C] int32 or int64, a permutation: chunk j of the result is chunk
            sorted_index[j].

    Returns:
        rows: [T, H].
    """
    return _sort_chunks("moe_sort_chunks_by_index", inp, None, split_sizes, sorted_index)[0]


def moe_sort_chunks_by_index_with_probs(
    inp: Tensor | Float8Tensor, probs: Tensor, split_sizes: Tensor, sorted_index: Tensor
) -> tuple[Tensor | Float8Tensor, Tensor]:
    """`moe_sort_chunks_by_index`, also moving a value with each row. No row is zeroed.

    Args:
        inp: As in moe_sort_chunks_by_index.
        probs: [T] float32, float16 or bfloat16.
        split_sizes: As in moe_sort_chunks_by_index.
        sorted_index: As in moe_sort_chunks_by_index.

    Returns:
        rows: [T, H].
        row_probs: [T].
    """
    caller = "moe_sort_chunks_by_index_with_probs"
    Checker(caller).tensor("probs", probs)
    return _sort_chunks(caller, inp, probs, split_sizes, sorted_index)
