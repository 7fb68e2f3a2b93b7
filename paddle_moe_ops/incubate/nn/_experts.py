"""The weights of a layer's routed or shared experts."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.tracing import never_traced
from paddle_moe_ops._runtime.training import as_16_bits
from paddle_moe_ops.distributed._collectives import Group
from paddle_moe_ops.distributed._late_gradients import LateGradients
from paddle_moe_ops.distributed._shards import ShardedLayer
from paddle_moe_ops.distributed._stages import Microbatch

from . import functional as F
from ._parameters import INITIAL_DEVIATION, KeepsMainGrads
from ._weight_cache import WeightCache
from .functional._expert_passes import ExpertParameters, ExpertPasses, ExpertSettings


class Experts(KeepsMainGrads, ShardedLayer):
    """With a group, every parameter that is added holds this rank's experts along axis 0."""

    def __init__(
        self,
        count: int,
        hidden_size: int,
        width: int,
        group: Group | None = None,
        *,
        dtype: str,
        fp8: str | None,
        fuse_wgrad_accumulation: bool,
        delay_wgrad_compute: bool,
    ) -> None:
        super().__init__(group)
        self._fp8, self._fuse_wgrad_accumulation = fp8, fuse_wgrad_accumulation
        self._caches = (WeightCache("MoELayer"), WeightCache("MoELayer"))
        self.late_gradients = LateGradients("MoELayer", delay_wgrad_compute)

        def weight(*shape: int) -> Tensor:
            initializer = paddle.nn.initializer.Normal(0, INITIAL_DEVIATION)
            return self.create_parameter(
                [count, *shape], dtype=dtype, default_initializer=initializer
            )

        self.w1, self.w2 = weight(hidden_size, 2 * width), weight(width, hidden_size)

    def forward(self, x: Tensor, routing: tuple[Tensor, Tensor] | Microbatch) -> Tensor:
        """Rows with their ids and weights, as one op; or a microbatch's link, as its next stage.

        Both come through here, since sharding waits for its parameters in a forward hook.
        """
        if isinstance(routing, Microbatch):
            return self._run_stage(x, routing)
        return self._run_with_cache(x, *routing) if self._fp8 else self._run(x, *routing)

    def _run_stage(self, link: Tensor, microbatch: Microbatch) -> Tensor:
        parameters = ExpertParameters(self.w1, self.w2)
        settings = ExpertSettings(self._fp8, self._quantised(), self._fuse_wgrad_accumulation)
        passes = ExpertPasses(parameters, settings)
        return microbatch.run_experts(link, passes, parameters.tensors(), self.late_gradients)

    def _run(
        self,
        x: Tensor,
        expert_ids: Tensor,
        weights: Tensor,
        quantised: Sequence[Sequence[Tensor]] | None = None,
    ) -> Tensor:
        return F.fused_moe_experts(
            x,
            expert_ids,
            weights,
            self.w1,
            self.w2,
            fp8=self._fp8,
            quantised=quantised,
            fuse_wgrad_accumulation=self._fuse_wgrad_accumulation,
        )

    @never_traced
    def _run_with_cache(self, x: Tensor, expert_ids: Tensor, weights: Tensor) -> Tensor:
        return self._run(x, expert_ids, weights, self._quantised())

    def _quantised(self) -> Sequence[Sequence[Tensor]] | None:
        if not self._fp8 or not paddle.in_dynamic_mode():  # a graph has no place for the cache
            return None
        return [
            cache.quantised(as_16_bits(weight.detach()), "block")
            for cache, weight in zip(self._caches, (self.w1, self.w2))
        ]
