"""A whole Mixture-of-Experts layer."""

from __future__ import annotations

import os
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.paddle_internals import autocast_dtype
from paddle_moe_ops._runtime.tracing import trainable_call
from paddle_moe_ops._runtime.training import as_dtype, is_master
from paddle_moe_ops.distributed import _expert_parallel
from paddle_moe_ops.distributed._collectives import Group, checked_group
from paddle_moe_ops.distributed._shards import mark_as_shard

from ._experts import Experts
from ._parameters import as_rows, check_rows, checked_dtype, positive, reshaped
from ._router import TopKRouter
from .checkpoints._read import read_layer

_NAME = "MoELayer"
_ERNIE_4_5: dict[str, Any] = {
    "hidden_size": 2560,
    "expert_width": 1536,
    "num_experts": 64,
    "top_k": 6,
    "num_shared_experts": 2,
    "norm_min": 1e-12,
    "aux_loss_coeff": 0.01,
    "bias_update_rate": 0.001,
}
_DEEPSEEK_V3: dict[str, Any] = {
    "hidden_size": 7168,
    "expert_width": 2048,
    "num_experts": 256,
    "top_k": 8,
    "num_shared_experts": 1,
    "score_function": "sigmoid",
    "norm_min": 1e-20,
    "scaling_factor": 2.5,
    "num_groups": 8,
    "group_topk": 4,
    "aux_loss_coeff": 1e-4,
    "sequence_aux_loss": True,
    "bias_update_rate": 0.001,
}


class MoELayer(paddle.nn.Layer):
    """A router, its SwiGLU experts, and shared experts that every token passes through.

    Args:
        hidden_size: H.
        expert_width: I, the width of each expert.
        num_experts: E, over all ranks of the group.
        top_k: K.
        num_shared_experts: They are stored and run as one expert of that many times the width.
        fp8: None, or 'block' for DeepSeek-V3's FP8 GEMMs.
        fuse_wgrad_accumulation: Whether the experts' gradients go to their float32 `main_grad`.
        params_dtype: The experts': bfloat16, float16 or float32. None is Paddle's default dtype.
        group: A `paddle.distributed` group, whose ranks each hold an equal run of the experts.
        fp8_dispatch: Whether tokens, and the output's gradient, go to other ranks in FP8.
        router_options: The keyword arguments of `TopKRouter`.
    """

    def __init__(
        self,
        hidden_size: int,
        expert_width: int,
        num_experts: int,
        top_k: int,
        *,
        num_shared_experts: int = 0,
        fp8: str | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: DTypeLike | None = None,
        group: Group | None = None,
        fp8_dispatch: bool = False,
        **router_options: Any,
    ) -> None:
        super().__init__()
        check = Checker(_NAME)
        self.hidden_size = positive(check, "hidden_size", hidden_size)
        self.expert_width = positive(check, "expert_width", expert_width)
        self.num_experts = positive(check, "num_experts", num_experts)
        self.num_shared_experts = positive(check, "num_shared_experts", num_shared_experts, least=0)
        if fp8 not in (None, "block"):
            check.refuse("fp8", "be None or 'block'", fp8, ValueError)
        self._fp8_dispatch = check.flag("fp8_dispatch", fp8_dispatch)
        if fp8 or fp8_dispatch:
            check.require_float8()
        self._group = checked_group(check, group)
        ranks, rank = (self._group.nranks, self._group.rank) if self._group else (1, 0)
        if self.num_experts % ranks:
            rule = f"be a multiple of the group's {ranks} ranks"
            check.refuse("num_experts", rule, num_experts, ValueError)
        count = self.num_experts // ranks
        self.local_experts = range(rank * count, (rank + 1) * count)

        settings = (
            checked_dtype(check, params_dtype),
            fp8,
            check.flag("fuse_wgrad_accumulation", fuse_wgrad_accumulation),
        )
        self.router = TopKRouter(hidden_size, num_experts, top_k, **router_options)
        self.experts = Experts(
            count, self.hidden_size, self.expert_width, *settings, rank if self._group else None
        )
        shared_width = self.num_shared_experts * self.expert_width
        self.shared_experts = (
            Experts(1, self.hidden_size, shared_width, *settings) if shared_width else None
        )
        if self._group:
            mark_as_shard(self.experts, self._group)

    @classmethod
    def ernie_4_5(cls, **changes: Any) -> MoELayer:
        """The layer of ERNIE-4.5-21B-A3B. `changes` are any of the constructor's arguments."""
        return cls(**_ERNIE_4_5 | changes)

    @classmethod
    def deepseek_v3(cls, **changes: Any) -> MoELayer:
        """The layer of DeepSeek-V3. `changes` are any of the constructor's arguments."""
        return cls(**_DEEPSEEK_V3 | changes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Maps [..., H] to the same shape. Also returns the balancing loss, to add to yours."""
        return trainable_call(self._forward, x)

    def _forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        check_rows(_NAME, x, self.hidden_size)
        dtype = self._compute_dtype(x)
        with paddle.amp.auto_cast(enable=False):
            ids, weights, aux_loss = self.router(x)
            rows, ids, weights = as_dtype(as_rows(x), dtype), as_rows(ids), as_rows(weights)
            if self._group:
                y = _expert_parallel.run_on_owners(
                    self.experts, rows, ids, weights, self._group, self._fp8_dispatch
                )
            else:
                y = self.experts(rows, ids, weights)
            if self.shared_experts is not None:
                ones = paddle.ones_like(ids[:, :1], "float32")
                shared = self.shared_experts(rows, paddle.zeros_like(ones, "int32"), ones)
                y = paddle.add_n([y, shared])  # on CPU, `+` has no 16-bit kernel
            return reshaped(y, x), aux_loss

    def update_bias(self, group: Group | None = None) -> tuple[Tensor, Tensor]:
        """The router's `update_bias`, by default with the load of the layer's own group."""
        return self.router.update_bias(self._group if group is None else group)

    def load_safetensors(self, path: str | os.PathLike[str], prefix: str) -> None:
        """Loads one layer of a Hugging Face checkpoint of DeepSeek-V3 or ERNIE 4.5.

        If anything is missing or misshapen, this raises and the layer is left as it was.

        Args:
            path: A .safetensors file, or a folder of them.
            prefix: What the layer's keys begin with, such as 'model.layers.3.mlp'.
        """
        state = self.state_dict()
        for key, value in read_layer(self, path, prefix).items():
            state[key].set_value(value)

    def extra_repr(self) -> str:
        names = ("hidden_size", "expert_width", "num_experts", "num_shared_experts")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _compute_dtype(self, x: Tensor) -> paddle.dtype:
        own, autocast = self.experts.w1.dtype, autocast_dtype()
        if autocast is not None:
            return autocast if own == paddle.float32 else own
        if x.dtype != own and not is_master(self.experts.w1, x):
            Checker(_NAME).refuse("x", f"have the experts' dtype, {own}", str(x.dtype))
        return x.dtype
