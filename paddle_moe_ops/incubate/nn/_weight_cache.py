"""Float8 weights that are quantised again only when they change."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops import _buffers

from . import functional as F
from .functional import _ops

_TILE = 128


def _alias(tensor: Tensor) -> Tensor:
    """Has its own version. Each refresh raises the original's, which autograd would refuse."""
    alias = paddle.Tensor()
    alias.get_tensor()._share_data_with(tensor.get_tensor())
    return alias


class WeightCache:
    """A weight's float8 codes.

    Paddle's optimizers and loaders change a parameter without raising its version, so only its
    contents can show that the codes are stale. The device compares digests of them.
    """

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._made_for: tuple[object, ...] = ()
        self._tensors: Sequence[Tensor] = ()

    def quantised(self, weight: Tensor, recipe: str) -> Sequence[Tensor]:
        """What `fp8_weight_quant` would return."""
        groups, rows, columns = weight.shape
        made_for = (recipe, weight.shape, weight.dtype, str(weight.place))
        if made_for != self._made_for:
            tiles = [groups, -(-rows // _TILE), -(-columns // _TILE)]
            digests = _buffers.zeros(tiles, paddle.int64, weight)
            self._tensors = (digests, *F.fp8_weight_quant(weight, recipe))
            self._made_for = made_for
        digests, codes, scales, codes_t, scales_t = self._tensors
        _ops.fp8_weight_refresh(
            weight, digests, codes, scales, codes_t, scales_t, recipe, self._owner
        )
        return [_alias(tensor) for tensor in (codes, scales, codes_t, scales_t)]
