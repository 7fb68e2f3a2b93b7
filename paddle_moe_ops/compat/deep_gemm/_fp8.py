"""The FP8 GEMMs. An operand is a pair of FP8 data and float32 scales, in any strides.

`expected_m`, `compiled_dims` and `disable_ue8m0_cast` are ignored: scales are used as they are.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.num_sms import get_cap, set_cap
from paddle_moe_ops.incubate.nn.functional._fp8_gemm import check_pairs, unpack_pairs

from ._addend import start_from

_Pair = Sequence[Tensor]
# The rows of a, the rows of b and the length along K that share a scale.
_TILES, _ROWS = (1, QUANT_BLOCK, QUANT_BLOCK), (1, 1, QUANT_BLOCK)


@contextlib.contextmanager
def _capped(num_sms: int | None) -> Iterator[None]:
    if num_sms is None:
        yield
        return
    before = get_cap()
    set_cap(num_sms)
    try:
        yield
    finally:
        set_cap(before)


def _recipe(check: Checker, recipe: Sequence[int] | None, *known: Sequence[int]) -> Sequence[int]:
    given = _TILES if recipe is None else tuple(check.integers("recipe", recipe))
    if given not in known:
        check.refuse("recipe", f"be None or {' or '.join(map(str, known))}", recipe)
    return given


def _dense(
    caller: str, a: _Pair, b: _Pair, out: Tensor, c: Tensor | None, recipe: Sequence[int] | None
) -> None:
    check = Checker(caller)
    by_rows = _recipe(check, recipe, _TILES, _ROWS) == _ROWS
    a_data, a_scales, b_data, b_scales = unpack_pairs(caller, a, b)
    operands = a_data, a_scales, b_data, b_scales.T if by_rows else b_scales
    accumulate = start_from(check, c, out)
    buffers.filled(out, _ops.fp8_gemm_into(*operands, out, True, by_rows, accumulate, caller))


def _contiguous(caller: str, a: _Pair, b: _Pair, out: Tensor, m_indices: Tensor) -> None:
    buffers.filled(out, _ops.fp8_labelled_gemm(*unpack_pairs(caller, a, b), m_indices, out, caller))


def _masked(caller: str, a: _Pair, b: _Pair, out: Tensor, masked_m: Tensor) -> None:
    check = Checker(caller)
    check_pairs(check, a, b)
    for name, tensor in (("the FP8 data of a", a[0]), ("the scales of a", a[1])):
        if tensor.ndim != 3:
            check.refuse(name, "have rank 3, as [G, M, ...]", tensor, ValueError)
    # The op gets a copy, which is a 32nd of the FP8 data's bytes.
    scales = paddle.transpose(a[1], [2, 0, 1])
    buffers.filled(out, _ops.fp8_masked_gemm(a[0], scales, b[0], b[1], masked_m, out, caller))


def fp8_gemm_nt(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    c: Tensor | None = None,
    recipe: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`d = c + a @ b.T`, for a [M, K] with scales [M or more, K / 128], and b [N, K]. c may be d.

    b has a scale for each 128x128 tile or, with the recipe (1, 1, 128), scales like a's.
    """
    _dense("fp8_gemm_nt", a, b, d, c, recipe)


def m_grouped_fp8_gemm_nt_contiguous(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    m_indices: Tensor,
    recipe: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`d[m] = a[m] @ b[m_indices[m]].T`, for b [G, N, K] with a scale for each 128x128 tile.

    In each block of 128 rows, a row has the label of the block's first row, or -1 for zeros.
    """
    caller = "m_grouped_fp8_gemm_nt_contiguous"
    _recipe(Checker(caller), recipe, _TILES)
    _contiguous(caller, a, b, d, m_indices)


def m_grouped_fp8_gemm_nt_masked(
    a: _Pair,
    b: _Pair,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`d[g] = a[g] @ b[g].T` in the first `masked_m[g]` rows, and 0 in the others.

    a is [G, M, K] with scales [G, M, ceil(K / 128)], for any M. `masked_m` is [G] int32.
    """
    caller = "m_grouped_fp8_gemm_nt_masked"
    _recipe(Checker(caller), recipe, _TILES)
    _masked(caller, a, b, d, masked_m)


def gemm_fp8_fp8_bf16_nt(lhs: _Pair, rhs: _Pair, out: Tensor, num_sms: int | None = None) -> None:
    """Paddle's spelling of `fp8_gemm_nt`. `num_sms` is a cap for this call alone."""
    with _capped(num_sms):
        _dense("gemm_fp8_fp8_bf16_nt", lhs, rhs, out, None, None)


def m_grouped_gemm_fp8_fp8_bf16_nt_contiguous(
    lhs: _Pair, rhs: _Pair, out: Tensor, m_indices: Tensor, num_sms: int | None = None
) -> None:
    """Paddle's spelling of `m_grouped_fp8_gemm_nt_contiguous`."""
    with _capped(num_sms):
        _contiguous("m_grouped_gemm_fp8_fp8_bf16_nt_contiguous", lhs, rhs, out, m_indices)


def m_grouped_gemm_fp8_fp8_bf16_nt_masked(
    lhs: _Pair,
    rhs: _Pair,
    out: Tensor,
    masked_m: Tensor,
    expected_m: int,
    num_sms: int | None = None,
) -> None:
    """Paddle's spelling of `m_grouped_fp8_gemm_nt_masked`."""
    with _capped(num_sms):
        _masked("m_grouped_gemm_fp8_fp8_bf16_nt_masked", lhs, rhs, out, masked_m)
