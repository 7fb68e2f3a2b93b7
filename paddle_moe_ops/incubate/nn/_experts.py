"""The weights of a layer's routed or shared experts."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor
from paddle.nn.initializer.normal import NormalInitializer

from paddle_moe_ops._runtime.tracing import never_traced
from paddle_moe_ops._runtime.training import as_16_bits

from . import functional as F
from ._parameters import INITIAL_DEVIATION, KeepsMainGrads
from ._weight_cache import WeightCache


class Experts(KeepsMainGrads):
    """`shard` is this rank's place in its group, if the other ranks hold other experts."""

    def __init__(
        self,
        count: int,
        hidden_size: int,
        width: int,
        dtype: str,
        fp8: str | None,
        fuse_wgrad_accumulation: bool,
        shard: int | None = None,
    ) -> None:
        super().__init__()
        self._fp8, self._fuse_wgrad_accumulation = fp8, fuse_wgrad_accumulation
        self._caches = (WeightCache("MoELayer"), WeightCache("MoELayer"))

        def weight(*shape: int) -> Tensor:
            # Ranks usually share a seed, and must not start with the same experts. 0 means none.
            seed = 0 if shard is None else paddle.randint(1, 2**30, [1]).item() + shard
            initializer = NormalInitializer(0, INITIAL_DEVIATION, seed)
            return self.create_parameter(
                [count, *shape], dtype=dtype, default_initializer=initializer
            )

        self.w1, self.w2 = weight(hidden_size, 2 * width), weight(width, hidden_size)

    def forward(
        self, x: Tensor, expert_ids: Tensor, weights: Tensor, max_rows: int | None = None
    ) -> Tensor:
        run = self._run_with_cache if self._fp8 else self._run
        return run(x, expert_ids, weights, max_rows)

    def _run(
        self,
        x: Tensor,
        expert_ids: Tensor,
        weights: Tensor,
        max_rows: int | None,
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
            max_rows=max_rows,
            fuse_wgrad_accumulation=self._fuse_wgrad_accumulation,
        )

    @never_traced
    def _run_with_cache(
        self, x: Tensor, expert_ids: Tensor, weights: Tensor, max_rows: int | None
    ) -> Tensor:
        if not paddle.in_dynamic_mode():  # a whole graph has no place for the cache
            return self._run(x, expert_ids, weights, max_rows)
        quantised = [
            cache.quantised(as_16_bits(weight.detach()), "block")
            for cache, weight in zip(self._caches, (self.w1, self.w2))
        ]
        return self._run(x, expert_ids, weights, max_rows, quantised)
