"""DeepGEMM's settings and layout helpers."""

from __future__ import annotations

import sys
from types import ModuleType

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import num_sms as _sms
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

__all__ = [
    "ceil_div",
    "get_col_major_tma_aligned_tensor",
    "get_m_alignment_for_contiguous_layout",
    "get_mk_alignment_for_contiguous_layout",
    "get_num_sms",
    "set_num_sms",
]


def set_num_sms(num_sms: int | None) -> None:
    """`paddle_moe_ops.set_num_sms`, where 0 too lifts the cap."""
    _sms.set_cap(num_sms or None)


def get_num_sms() -> int:
    """The cap or, without one, the GPU's multiprocessors; 0 on a CPU."""
    if (cap := _sms.get_cap()) or not paddle.get_device().startswith("gpu"):
        return cap or 0
    return int(paddle.device.cuda.get_device_properties().multi_processor_count)


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def get_m_alignment_for_contiguous_layout() -> int:
    return QUANT_BLOCK


get_mk_alignment_for_contiguous_layout = get_m_alignment_for_contiguous_layout


def get_col_major_tma_aligned_tensor(x: Tensor) -> Tensor:
    """The same scales [..., M, blocks], column-major. The GEMMs here need no padding."""
    check = Checker("get_col_major_tma_aligned_tensor")
    if check.tensor("x", x).ndim not in (2, 3):
        check.refuse("x", "have rank 2 or 3", x, ValueError)
    swapped = [1, 0] if x.ndim == 2 else [0, 2, 1]
    return x.transpose(swapped).contiguous().transpose(swapped)


class _Settings(ModuleType):
    """paddleformers sets the cap by assigning to this module's `_num_sms`."""

    _num_sms = property(lambda _: _sms.get_cap(), lambda _, count: set_num_sms(count))


sys.modules[__name__].__class__ = _Settings
