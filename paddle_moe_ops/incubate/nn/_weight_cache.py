"""FP8 weights that are quantised again only when they change."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.paddle_internals import alias

from . import functional as F


class WeightCache:
    """A weight's FP8 data and scales.

    Paddle's optimizers and loaders change a parameter without raising its version, so only its
    contents can show that they are stale. The device compares digests of them.
    """

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._made_for: tuple[object, ...] = ()
        self._tensors: Sequence[Tensor] = ()

    def __reduce__(self) -> tuple[type[WeightCache], tuple[str]]:
        """A copy starts empty: Paddle cannot unpickle float8."""
        return WeightCache, (self._owner,)

    def quantised(self, weight: Tensor, recipe: str) -> Sequence[Tensor]:
        """What `fp8_weight_quant` would return."""
        groups, rows, columns = weight.shape
        made_for = (recipe, weight.shape, weight.dtype, str(weight.place))
        if made_for != self._made_for:
            tiles = [groups, -(-rows // QUANT_BLOCK), -(-columns // QUANT_BLOCK)]
            digests = buffers.zeros(tiles, paddle.int64, weight)
            self._tensors = (digests, *F.fp8_weight_quant(weight, recipe))
            self._made_for = made_for
        digests, data, scales, data_t, scales_t = self._tensors
        _ops.fp8_weight_refresh(
            weight, digests, data, scales, data_t, scales_t, recipe, self._owner
        )
        # Each refresh raises the originals' versions, which autograd would refuse.
        return [alias(tensor) for tensor in (data, scales, data_t, scales_t)]
