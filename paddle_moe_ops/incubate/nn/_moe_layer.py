"""A whole Mixture-of-Experts layer."""

from __future__ import annotations

import os
from typing import Any, Optional

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.paddle_internals import autocast_dtype
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode, trainable_call
from paddle_moe_ops._runtime.training import as_dtype, is_master
from paddle_moe_ops.distributed._adapt import adapt_to_experts
from paddle_moe_ops.distributed._collectives import Group, checked_group
from paddle_moe_ops.distributed._dispatchers import checked_dispatcher, open_dispatcher
from paddle_moe_ops.distributed._exchange import Exchange, GroupExchange
from paddle_moe_ops.distributed._stages import Microbatch
from paddle_moe_ops.distributed._topology import token_groups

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

# What passes between the stages. They are plain tuples, since Paddle's ScheduleNode rebuilds them.
Routed = tuple[Tensor, Tensor, Tensor, Tensor]  # x, ids, weights, the balancing loss
InFlight = tuple[Tensor, Optional[Tensor], Tensor, Microbatch]  # link, shared output, that loss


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
        delay_wgrad_compute: Whether the experts' gradients wait for `backward_dw`.
        params_dtype: The experts': bfloat16, float16 or float32. None is Paddle's default dtype.
        group: A `paddle.distributed` group, whose ranks each hold an equal run of the experts.
        dispatcher: How tokens travel: 'all_to_all' over `paddle.distributed`, or 'deep_ep'.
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
        delay_wgrad_compute: bool = False,
        params_dtype: DTypeLike | None = None,
        group: Group | None = None,
        dispatcher: str = "all_to_all",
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
        group = checked_group(check, group)
        fp8_width = self.hidden_size if fp8_dispatch else 0
        self._dispatcher = checked_dispatcher(check, dispatcher, group, fp8_width)
        ranks, rank = (group.nranks, group.rank) if group else (1, 0)
        if self.num_experts % ranks:
            rule = f"be a multiple of the group's {ranks} ranks"
            check.refuse("num_experts", rule, num_experts, ValueError)
        count = self.num_experts // ranks
        self.local_experts = range(rank * count, (rank + 1) * count)

        settings: dict[str, Any] = {
            "dtype": checked_dtype(check, params_dtype),
            "fp8": fp8,
            "fuse_wgrad_accumulation": check.flag(
                "fuse_wgrad_accumulation", fuse_wgrad_accumulation
            ),
            "delay_wgrad_compute": check.flag("delay_wgrad_compute", delay_wgrad_compute),
        }
        if group:
            adapt_to_experts()
        self.router = TopKRouter(hidden_size, num_experts, top_k, **router_options)
        self.experts = Experts(count, self.hidden_size, self.expert_width, group, **settings)
        shared_width = self.num_shared_experts * self.expert_width
        self.shared_experts = (
            Experts(1, self.hidden_size, shared_width, **settings) if shared_width else None
        )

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
        routed = self.route(x)
        if self.experts.expert_shard or self.experts.late_gradients.expected():
            return self.combine(self.run_experts(self.dispatch(routed)))
        x, ids, weights, aux_loss = routed
        with paddle.amp.auto_cast(enable=False):
            rows = as_rows(x)
            y, shared = self.experts(rows, (ids, weights)), None
            if self.shared_experts is not None:
                shared = self.shared_experts(rows, _to_the_one_expert(ids))
            return reshaped(_total(y, shared), x), aux_loss

    def route(self, x: Tensor) -> Routed:
        """The first of the four stages of `forward`. Each takes what the one before returned.

        Tokens travel between `dispatch` and `run_experts`, and between that and `combine`, in the
        backward pass too. Whatever you run there overlaps the exchange.
        """
        check_rows(_NAME, x, self.hidden_size)
        dtype = self._compute_dtype(x)
        with paddle.amp.auto_cast(enable=False):
            ids, weights, aux_loss = self.router(x)
            return as_dtype(x, dtype), as_rows(ids), as_rows(weights), aux_loss

    @never_traced
    def dispatch(self, routed: Routed) -> InFlight:
        """Starts the tokens on their way, and meanwhile runs the shared experts."""
        require_dynamic_mode(_NAME, "a group, delay_wgrad_compute and the stages")
        x, ids, weights, aux_loss = _checked_stage("dispatch", routed, "route", Tensor)
        with paddle.amp.auto_cast(enable=False):
            rows, shared = as_rows(x), None
            microbatch = Microbatch(self._exchange(rows), x.shape)
            own = (*self.router.parameters(), *self.experts.parameters())
            all_join = bool(self.experts.expert_shard) and not all(p.stop_gradient for p in own)
            link = microbatch.dispatch(rows, ids, weights, all_join)
            if self.shared_experts is not None:
                local = Microbatch(Exchange(), rows.shape)
                shared_link = local.dispatch(rows, *_to_the_one_expert(ids), False)
                shared = local.combine(self.shared_experts(shared_link, local))
        return link, shared, aux_loss, microbatch

    @never_traced
    def run_experts(self, dispatched: InFlight) -> InFlight:
        """Waits for the tokens, runs this rank's experts, and starts the results on their way."""
        link, *rest, microbatch = _checked_stage("run_experts", dispatched, "dispatch", Microbatch)
        with paddle.amp.auto_cast(enable=False):
            return self.experts(link, microbatch), rest[0], rest[1], microbatch

    @never_traced
    def combine(self, computed: InFlight) -> tuple[Tensor, Tensor]:
        """Waits for the results, and returns what `forward` does."""
        link, shared, aux_loss, microbatch = _checked_stage(
            "combine", computed, "run_experts", Microbatch
        )
        with paddle.amp.auto_cast(enable=False):
            y = _total(microbatch.combine(link), shared)
            return y if y.shape == microbatch.shape else y.reshape(microbatch.shape), aux_loss

    def backward_dw(self) -> None:
        """Computes the oldest weight gradients that `delay_wgrad_compute` has put off."""
        for experts in filter(None, (self.experts, self.shared_experts)):
            experts.late_gradients.run_oldest(experts.parameters())

    def update_bias(self, group: Group | None = None) -> tuple[Tensor, Tensor]:
        """The router's `update_bias`. With no data parallelism, the layer's own group counts."""
        if group is None and self.experts.expert_shard and not token_groups(self.router.weight):
            group = self.experts.expert_shard.group
        return self.router.update_bias(group)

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

    def _exchange(self, rows: Tensor) -> Exchange:
        if (shard := self.experts.expert_shard) is None:
            return Exchange()
        self.experts.require_own_experts()
        dispatcher = open_dispatcher(Checker(_NAME), self._dispatcher, shard.group, rows)
        return GroupExchange(dispatcher, self.num_experts, self._fp8_dispatch)

    def _compute_dtype(self, x: Tensor) -> paddle.dtype:
        own, autocast = self.experts.w1.dtype, autocast_dtype()
        if autocast is not None:
            return autocast if own == paddle.float32 else own
        if x.dtype != own and not is_master(self.experts.w1, x):
            Checker(_NAME).refuse("x", f"have the experts' dtype, {own}", str(x.dtype))
        return x.dtype


def _to_the_one_expert(ids: Tensor) -> tuple[Tensor, Tensor]:
    ones = paddle.ones_like(ids[:, :1], "float32")
    return paddle.zeros_like(ones, "int32"), ones


def _total(y: Tensor, shared: Tensor | None) -> Tensor:
    # On CPU, `+` has no 16-bit kernel. The order has the shared experts' backward pass run while
    # the output's gradient travels.
    return y if shared is None else paddle.add_n([shared, y])


def _checked_stage(stage: str, given: Any, earlier: str, last: type) -> Any:
    if not (isinstance(given, (tuple, list)) and len(given) == 4 and isinstance(given[3], last)):
        Checker(f"{_NAME}.{stage}").refuse("its argument", f"be what {earlier} returned", given)
    return given
