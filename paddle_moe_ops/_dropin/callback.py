"""A callback for paddleformers' Trainer. Importing this imports paddleformers."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddleformers.trainer import TrainerCallback

from paddle_moe_ops.incubate.nn import MoELayer


class MoELoadCallback(TrainerCallback):
    """Calls `update_bias` of every `MoELayer` after each optimizer step, and logs the load.

    Each log gains, for the steps since the one before and the layers of this rank:

    - `moe_max_load`: the busiest expert's pairs over the mean, in the worst layer. 1 is balanced.
    - `moe_idle_experts`: the share of experts that got no pair.
    - `moe_dropped_pairs`: the share of pairs that `capacity_factor` dropped.

    A frozen router keeps its bias, since a LoRA checkpoint would not hold the change.
    """

    def __init__(self) -> None:
        self._layers: list[MoELayer] = []
        self._counts: dict[int, Tensor] = {}  # each layer's load and dropped pairs, [2, E]

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        layers = kwargs["model"].sublayers(include_self=True)
        self._layers = [layer for layer in layers if isinstance(layer, MoELayer)]
        self._counts = {}
        # A stage of a pipeline may hold dense layers only.
        if not self._layers and args.pipeline_model_parallel_size <= 1:
            raise ValueError(
                "MoELoadCallback: the model must hold a MoELayer, but has none. A model that "
                "accelerate has converted keeps its own routers, and needs no callback."
            )

    def on_optimizer_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for index, layer in enumerate(self._layers):
            router = layer.router
            kept = router.bias.clone() if router.weight.stop_gradient else None
            counts = paddle.stack(layer.update_bias())
            if kept is not None:
                paddle.assign(kept, router.bias)
            self._counts[index] = counts + self._counts.get(index, 0)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **kwargs: Any) -> None:
        if "loss" not in logs:  # an evaluation, or the final summary
            return
        counts = [each.numpy() for each in self._counts.values()]
        self._counts = {}
        if counts := [each for each in counts if each[0].any()]:
            loads = [load for load, _ in counts]
            idle, experts = sum((load == 0).sum() for load in loads), sum(map(len, loads))
            pairs, dropped = np.concatenate(counts, 1).sum(1)
            logs["moe_max_load"] = round(float(max(load.max() / load.mean() for load in loads)), 4)
            logs["moe_idle_experts"] = round(float(idle / experts), 4)
            logs["moe_dropped_pairs"] = round(float(dropped / pairs), 4)
