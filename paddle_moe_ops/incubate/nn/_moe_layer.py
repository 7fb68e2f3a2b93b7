"""A whole Mixture-of-Experts layer."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Optional, Union

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.paddle_internals import Registered, autocast_dtype, calls_only_forward
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode, trainable_call
from paddle_moe_ops._runtime.training import as_dtype, is_master
from paddle_moe_ops.distributed._adapt import adapt_to_experts
from paddle_moe_ops.distributed._collectives import Group, checked_group
from paddle_moe_ops.distributed._dispatchers import checked_dispatcher, open_dispatcher
from paddle_moe_ops.distributed._exchange import Exchange, GroupExchange
from paddle_moe_ops.distributed._stages import Microbatch
from paddle_moe_ops.distributed._topology import token_groups

from . import _lora
from . import _routing_controls as controls
from ._direct_call import call_directly
from ._experts import Experts, checked_maths, op_parameters
from ._fp8_weight import Fp8Weight
from ._parameters import as_rows, check_rows, check_suits_paddles_ops, checked_dtype, positive
from ._router import Routing, SharedGate, TopKRouter
from .checkpoints import _read, _write
from .checkpoints._config import Config
from .checkpoints._settings import family_of, layer_settings
from .functional._expert_passes import ExpertParameters, ExpertPasses, SharedExperts
from .functional._experts import run_experts

PathLike = Union[str, "os.PathLike[str]"]

_NAME = "MoELayer"
_UNCHANGED = contextlib.nullcontext()
_SHARED_SIZES = ("num_shared_experts", "shared_width")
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
# x, ids, weights and the auxiliary loss; then the shared expert's ids and weights, if it has either
Routed = tuple[Any, ...]
# A link; the shared experts' output, or their weights if they are still to run; that loss
InFlight = tuple[Tensor, Optional[Tensor], Tensor, Microbatch]


class MoELayer(paddle.nn.Layer):
    """A router, its experts, and shared experts that every token passes through.

    Args:
        hidden_size: H.
        expert_width: I, the width of each expert.
        num_experts: E, over all ranks of the group.
        top_k: K.
        num_shared_experts: They are stored and run as one expert of that many times the width.
        shared_width: Or else that expert's width.
        shared_gate: Whether its output is multiplied by sigmoid(x @ shared_gate.weight).
        activation: As in `fused_moe_experts`, and so are `limit` and `alpha`.
        expert_bias: Whether both GEMMs of each expert add a bias.
        weigh_input: Whether a routing weight multiplies the expert's input, and not its output.
        fp8: None, or 'block' for DeepSeek-V3's FP8 GEMMs.
        frozen_fp8: Whether the experts' weights are held only in FP8, and so do not train.
        fuse_wgrad_accumulation: Whether the experts' gradients go to their float32 `main_grad`.
        delay_wgrad_compute: Whether the experts' gradients wait for `backward_dw`.
        params_dtype: The experts': bfloat16, float16 or float32. None is Paddle's default dtype.
        group: A `paddle.distributed` group, whose ranks each hold an equal run of the experts.
        dispatcher: How tokens travel: 'all_to_all' over `paddle.distributed`, or 'deep_ep'.
        fp8_dispatch: Whether tokens, and the output's gradient, go to other ranks in FP8.
        router_options: The keyword arguments of `TopKRouter`.
    """

    router: Any = Registered()
    experts: Any = Registered()
    shared_experts: Any = Registered()
    shared_gate: Any = Registered()

    def __init__(
        self,
        hidden_size: int,
        expert_width: int,
        num_experts: int,
        top_k: int,
        *,
        num_shared_experts: int = 0,
        shared_width: int | None = None,
        shared_gate: bool = False,
        activation: str = "swiglu",
        limit: float | None = None,
        alpha: float = 1.702,
        expert_bias: bool = False,
        weigh_input: bool = False,
        fp8: str | None = None,
        frozen_fp8: bool = False,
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
        self.shared_width = _shared_width(check, self, shared_width)
        if check.flag("shared_gate", shared_gate) and not self.shared_width:
            check.refuse("shared_gate", "be False with no shared expert", shared_gate, ValueError)
        self.expert_bias = check.flag("expert_bias", expert_bias)
        maths = checked_maths(check, activation, limit, alpha, weigh_input, self.expert_bias)
        self.activation, self.limit, self.alpha, self.weigh_input = maths
        self.family: str | None = None  # the model_type under whose keys the layer is saved
        if fp8 not in (None, "block"):
            check.refuse("fp8", "be None or 'block'", fp8, ValueError)
        if frozen_fp8 := check.flag("frozen_fp8", frozen_fp8):
            fp8 = "block"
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
            "bias": self.expert_bias,
            "fp8": fp8,
            "frozen_fp8": frozen_fp8,
            "fuse_wgrad_accumulation": check.flag(
                "fuse_wgrad_accumulation", fuse_wgrad_accumulation
            ),
            "delay_wgrad_compute": check.flag("delay_wgrad_compute", delay_wgrad_compute),
        }
        if group:
            adapt_to_experts()
        self.router = TopKRouter(hidden_size, num_experts, top_k, **router_options)
        self.experts = Experts(count, self.hidden_size, self.expert_width, maths, group, **settings)
        maths = maths._replace(weigh_input=False)
        self.shared_experts = (
            Experts(1, self.hidden_size, self.shared_width, maths, **settings)
            if self.shared_width
            else None
        )
        self.shared_gate = SharedGate(self.hidden_size) if shared_gate else None
        self.frozen_by_lora: list[str] = []

    @classmethod
    def ernie_4_5(cls, **changes: Any) -> MoELayer:
        """The layer of ERNIE-4.5-21B-A3B. `changes` are any of the constructor's arguments."""
        return cls._of_family("ernie4_5_moe", _ERNIE_4_5, changes)

    @classmethod
    def deepseek_v3(cls, **changes: Any) -> MoELayer:
        """The layer of DeepSeek-V3. `changes` are any of the constructor's arguments."""
        return cls._of_family("deepseek_v3", _DEEPSEEK_V3, changes)

    @classmethod
    def from_config(cls, config: Any, layer_index: int, **changes: Any) -> MoELayer:
        """One layer of a Hugging Face model, with new weights.

        Args:
            config: A dict, a transformers config, or the path of a config.json or of its folder.
            layer_index: The decoder layer, from 0.
            changes: Any of the constructor's arguments.
        """
        config = Config(Checker(f"{_NAME}.from_config"), config)
        return cls._of_family(family_of(config), layer_settings(config, layer_index), changes)

    @classmethod
    def from_pretrained(cls, folder: PathLike, layer_index: int, **changes: Any) -> MoELayer:
        """`from_config` for the folder's config.json, with the weights of its safetensors files."""
        config, settings, tensors = _read.open_pretrained(folder, layer_index)
        layer = cls._of_family(family_of(config), settings, changes)
        _read.load_family(layer, tensors, family_of(config))
        return layer

    @classmethod
    def _of_family(cls, family: str, settings: dict[str, Any], changes: dict[str, Any]) -> MoELayer:
        if sizes := [changes[name] for name in _SHARED_SIZES if name in changes]:
            # Either argument replaces the other, and the gate goes with its expert.
            replaced = _SHARED_SIZES if any(sizes) else (*_SHARED_SIZES, "shared_gate")
            settings = {name: value for name, value in settings.items() if name not in replaced}
        layer = cls(**settings | changes)
        layer.family = family
        return layer

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        expert_ids: Tensor | None = None,
        return_routing: bool = False,
    ) -> Any:
        """Maps [..., H] to the same shape. Also returns the auxiliary loss, to add to yours.

        Args:
            x: [..., H].
            mask: [...] bools or integers. A token whose mask is false is padding: it costs no
                expert work, gives zeros, and counts in no loss, load or capacity.
            expert_ids: [..., K] integers that replace the router's choice, with -1 for none.
                Their weights come from the current scores.
            return_routing: Whether to add a third result, the `Routing`.
        """
        if expert_ids is None and paddle.in_dynamic_mode():
            results = call_directly(self, x, mask, return_routing)
            if results is not None:
                return results
        return trainable_call(self._forward, x, mask, expert_ids, return_routing)

    @never_traced
    def _forward(
        self, x: Tensor, mask: Tensor | None, expert_ids: Tensor | None, return_routing: bool
    ) -> Any:
        experts, autocast = self.experts, autocast_dtype()
        may_wait = paddle.is_grad_enabled() or not paddle.in_dynamic_mode()
        with _without(autocast):
            routed, routing = self._route(x, autocast, mask, expert_ids, return_routing)
            x, ids, weights, aux_loss, *shared = routed
            if experts.expert_shard or (may_wait and experts.late_gradients.expected()):
                y, aux_loss = self.combine(self.run_experts(self.dispatch(routed)))
            else:
                y = self._inside_experts(x, self._run_here, ids, weights, *shared)
        return (y, aux_loss, routing) if return_routing else (y, aux_loss)

    def _inside_experts(self, x: Tensor, *run_and_arguments: Any) -> Tensor:
        shared = self.shared_experts
        nested = run_and_arguments if shared is None else (shared, *run_and_arguments)
        y: Tensor = self.experts(x, *nested)
        return y

    def _op_parameters(
        self, dtype: paddle.dtype, *routing: Tensor | None
    ) -> tuple[ExpertParameters, SharedExperts | None]:
        """`routing` is the shared experts'."""
        experts, shared = self.experts, self.shared_experts
        if shared is None:
            return op_parameters([experts], dtype)[0], None
        routed, dense = op_parameters([experts, shared], dtype)
        return routed, SharedExperts(dense, *routing)

    def _run_here(self, x: Tensor, ids: Tensor, weights: Tensor, *routing: Tensor | None) -> Tensor:
        routed, shared = self._op_parameters(x.dtype, *routing)
        return run_experts(x, None, ids, weights, routed, self.experts.op_settings(), shared, None)

    def route(
        self, x: Tensor, mask: Tensor | None = None, expert_ids: Tensor | None = None
    ) -> Routed:
        """The first of the four stages of `forward`. Each takes what the one before returned.

        Tokens travel between `dispatch` and `run_experts`, and between that and `combine`, in the
        backward pass too. Whatever you run there overlaps the exchange.
        """
        autocast = autocast_dtype()
        with _without(autocast):
            return self._route(x, autocast, mask, expert_ids, False)[0]

    def _route(
        self,
        x: Tensor,
        autocast: paddle.dtype | None,
        mask: Tensor | None,
        expert_ids: Tensor | None,
        return_routing: bool,
    ) -> tuple[Routed, Routing | None]:
        check_rows(_NAME, x, self.hidden_size)
        if x.ndim > 2:
            check_suits_paddles_ops(_NAME, x)
        dtype = self._compute_dtype(x, autocast)
        real = None if mask is None else controls.real_tokens(Checker(_NAME), mask, x)
        router, options = self.router, (mask, expert_ids, return_routing)
        if calls_only_forward(router, TopKRouter):
            ids, weights, aux_loss, *logits, x = router(x, *options, True)
        else:  # a hook, or a router of the user's own, sees the usual call
            is_plain = mask is None and expert_ids is None and not return_routing
            ids, weights, aux_loss, *logits = router(x) if is_plain else router(x, *options)
        gate = None
        if self.shared_gate is not None:
            gate, x = self.shared_gate(x, real)
        routed: Routed = (as_dtype(x, dtype), ids, weights, aux_loss)
        if gate is not None or (real is not None and self.shared_width):
            routed = (*routed, self._shared_ids(gate, real), gate)
        return routed, Routing(ids, weights, *logits) if return_routing else None

    def _shared_ids(self, gate: Any, real: Tensor | None) -> Tensor | None:
        """With ids, the shared experts' rows are gathered and summed as the routed ones' are."""
        if real is not None:
            return real.astype("int32") - 1
        # Only that sum can weigh a bias.
        return paddle.zeros_like(as_rows(gate), "int32") if self.expert_bias else None

    @never_traced
    def dispatch(self, routed: Routed) -> InFlight:
        """Starts the tokens on their way. With a group, the shared experts run meanwhile."""
        require_dynamic_mode(_NAME, "a group, delay_wgrad_compute and the stages")
        x, ids, weights, aux_loss, *rest = _checked_stage("dispatch", routed, "route", Tensor)
        shared_ids, shared = rest or (None, None)
        with _without(autocast_dtype()):
            rows, travels = as_rows(x), bool(self.experts.expert_shard)
            microbatch = Microbatch(self._exchange(rows), x.shape)
            microbatch.shared_ids, shared = shared_ids, None if shared is None else as_rows(shared)
            own = (*self.router.parameters(), *self.experts.parameters())
            all_join = travels and not all(p.stop_gradient for p in own)
            link = microbatch.dispatch(rows, as_rows(ids), as_rows(weights), all_join)
            if travels and (experts := self.shared_experts) is not None:
                local = Microbatch(Exchange(), rows.shape)
                shared_link = local.dispatch(rows, shared_ids, shared, False)
                shared = local.combine(experts(shared_link, _run_stage, experts, local))
        return link, shared, aux_loss, microbatch

    @never_traced
    def run_experts(self, dispatched: InFlight) -> InFlight:
        """Waits for the tokens, runs this rank's experts, and starts the results on their way."""
        link, shared, aux_loss, microbatch = _checked_stage(
            "run_experts", dispatched, "dispatch", Microbatch
        )
        experts = self.experts
        with _without(autocast_dtype()):
            if experts.expert_shard:
                return experts(link, _run_stage, experts, microbatch), shared, aux_loss, microbatch
            link = self._inside_experts(link, self._run_stage_here, microbatch, shared)
            return link, None, aux_loss, microbatch

    def _run_stage_here(self, link: Tensor, microbatch: Microbatch, gate: Tensor | None) -> Tensor:
        parameters = self._op_parameters(microbatch.dtype, microbatch.shared_ids, gate)
        return _run_stage(link, self.experts, microbatch, *parameters)

    @never_traced
    def combine(self, computed: InFlight) -> tuple[Tensor, Tensor]:
        """Waits for the results, and returns what `forward` does."""
        link, shared, aux_loss, microbatch = _checked_stage(
            "combine", computed, "run_experts", Microbatch
        )
        with _without(autocast_dtype()):
            y = microbatch.combine(link)
            if shared is not None:
                # On CPU, `+` has no 16-bit kernel. The order has the shared experts' backward pass
                # run while the output's gradient travels.
                y = paddle.add_n([shared, y])
            return y if y.shape == microbatch.shape else y.reshape(microbatch.shape), aux_loss

    def backward_dw(self) -> None:
        """Computes the oldest weight gradients that `delay_wgrad_compute` has put off."""
        routed, shared = self.experts, self.shared_experts
        if shared is None or routed.expert_shard:
            for experts in filter(None, (routed, shared)):
                experts.late_gradients.run_oldest(experts.parameters())
        else:  # they ran as one stage
            routed.late_gradients.run_oldest(routed.parameters() + shared.parameters())

    def update_bias(self, group: Group | None = None) -> tuple[Tensor, Tensor]:
        """The router's `update_bias`. With no data parallelism, the layer's own group counts."""
        if group is None and self.experts.expert_shard and not token_groups(self.router.weight):
            group = self.experts.expert_shard.group
        statistics: tuple[Tensor, Tensor] = self.router.update_bias(group)
        return statistics

    def load_safetensors(self, path: PathLike, prefix: str) -> None:
        """Loads one layer of a Hugging Face checkpoint, and of its experts only this rank's.

        If anything is missing, misshapen or left over, or a config.json beside the files describes
        another layer, this raises and the layer is left as it was.

        Args:
            path: A .safetensors file, an index of such files, or their folder.
            prefix: What the layer's keys begin with, such as 'model.layers.3.mlp'.
        """
        _read.load_layer(self, path, prefix)

    def save_safetensors(self, path: PathLike, prefix: str) -> None:
        """Writes the layer under its family's keys, with any adapters folded in.

        Every rank of the group must call this. If it raises, no file has changed.

        Args:
            path: A .safetensors file, or a checkpoint's folder or index. Other tensors there stay.
            prefix: What the layer's keys begin with.
        """
        _write.save_layer(self, path, prefix)

    @property
    def frozen_fp8(self) -> bool:
        return isinstance(self.experts.w1, Fp8Weight)

    def freeze_fp8(self) -> None:
        """Replaces the experts' weights by their FP8 data, as with `frozen_fp8`. Adapters stay."""
        Checker(caller := f"{_NAME}.freeze_fp8").require_float8()
        if self.frozen_fp8:
            return
        if hasattr(self.experts.w1, "in_data_parallel"):
            raise RuntimeError(
                f"{caller}: must come before paddle.DataParallel, which would keep the old weights"
            )
        owners = [each for each in (self.experts, self.shared_experts) if each is not None]
        # All are made first, so that running out of memory leaves the layer as it was.
        frozen = [(Fp8Weight.of(experts.w1), Fp8Weight.of(experts.w2)) for experts in owners]
        for experts, weights in zip(owners, frozen):
            experts.freeze_fp8(*weights)

    def add_lora(self, rank: int, alpha: float | None = None) -> None:
        """Freezes the layer, and gives each weight w of each expert a trained a and b.

        The layer then computes with w + alpha / rank * a @ b. None is an alpha equal to the rank.
        """
        _lora.add(Checker(f"{_NAME}.add_lora"), self, rank, alpha)

    def merge_lora(self) -> None:
        """Adds the adapters to the weights, removes them, and undoes the freezing."""
        _lora.merge(self)

    def save_lora(self, path: PathLike, prefix: str = "") -> None:
        """As `save_safetensors`, for the adapters and their alpha alone."""
        _lora.save(self, path, prefix)

    def load_lora(self, path: PathLike, prefix: str = "") -> None:
        """Loads what `save_lora` wrote. A layer that has no adapters gets them first."""
        _lora.load(self, path, prefix)

    def extra_repr(self) -> str:
        names = ("hidden_size", "expert_width", "num_experts", "shared_width", "activation")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _exchange(self, rows: Tensor) -> Exchange:
        if (shard := self.experts.expert_shard) is None:
            return Exchange()
        self.experts.require_own_experts()
        dispatcher = open_dispatcher(Checker(_NAME), self._dispatcher, shard.group, rows)
        return GroupExchange(dispatcher, self.num_experts, self._fp8_dispatch)

    def _compute_dtype(self, x: Tensor, autocast: paddle.dtype | None) -> paddle.dtype:
        w1 = self.experts.w1
        own, given = w1.dtype, x.dtype
        if autocast is not None:
            return autocast if own == paddle.float32 else own
        if given is not own and given != own and not is_master(w1, x):
            Checker(_NAME).refuse("x", f"have the experts' dtype, {own}", str(given))
        return given


def _shared_width(check: Checker, layer: MoELayer, given: int | None) -> int:
    counted = layer.num_shared_experts * layer.expert_width
    width = counted if given is None else positive(check, "shared_width", given, least=0)
    if counted not in (0, width):
        rule = f"be None or num_shared_experts * expert_width = {counted}"
        check.refuse("shared_width", rule, width, ValueError)
    return width


def _without(autocast: paddle.dtype | None) -> contextlib.AbstractContextManager[Any]:
    """Paddle's context takes as long as a small op even where it has nothing to turn off."""
    if autocast is None and paddle.in_dynamic_mode():
        return _UNCHANGED
    context: contextlib.AbstractContextManager[Any] = paddle.amp.auto_cast(enable=False)
    return context


def _run_stage(
    link: Tensor,
    experts: Experts,
    microbatch: Microbatch,
    parameters: ExpertParameters | None = None,
    shared: SharedExperts | None = None,
) -> Tensor:
    parameters = parameters or op_parameters([experts], microbatch.dtype)[0]
    passes = ExpertPasses(parameters, experts.op_settings(), shared)
    return microbatch.run_experts(link, passes, experts.late_gradients)


def _checked_stage(stage: str, given: Any, earlier: str, last: type) -> Any:
    if not (isinstance(given, (tuple, list)) and len(given) >= 4 and isinstance(given[3], last)):
        Checker(f"{_NAME}.{stage}").refuse("its argument", f"be what {earlier} returned", given)
    return given
