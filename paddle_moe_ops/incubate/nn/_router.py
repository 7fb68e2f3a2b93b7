"""The router as a layer, with both ways to balance the experts' load."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.paddle_internals import (
    KeepsDtype,
    Registered,
    in_recompute_replay,
    members,
)
from paddle_moe_ops._runtime.tracing import never_traced, trainable_call
from paddle_moe_ops.distributed._adapt import adapt_to_main_grads
from paddle_moe_ops.distributed._collectives import Group, checked_group
from paddle_moe_ops.distributed._topology import token_groups

from . import _routing_controls as controls
from . import functional as F
from ._load_counts import counted
from ._parameters import (
    INITIAL_DEVIATION,
    as_rows,
    check_rows,
    check_suits_paddles_ops,
    not_negative,
    positive,
    reshaped,
)
from ._router_op import Settings, route

_NAME = "TopKRouter"
# The settings of a router with one expert, whose weight is its sigmoid.
_GATE = (1, "sigmoid", False, 0.0, 1.0, 1, None, 1, False, 0.0, False)
_settings_of = operator.attrgetter(
    *("top_k", "score_function", "normalize", "norm_min", "scaling_factor", "num_groups"),
    *("group_topk", "group_score_k", "rank_by_logits", "aux_loss_coeff", "sequence_aux_loss"),
)


class Routing(NamedTuple):
    """What a layer's router did. A dropped pair, and each of padding, has id -1 and weight 0."""

    ids: Tensor  # [..., K] int32
    weights: Tensor  # [..., K] float32
    logits: Tensor  # [..., E] float32


class TopKRouter(KeepsDtype):
    """Chooses and weights each token's experts, as `moe_route` does, from `x @ weight`.

    It computes in float32, and its state stays float32 when the model is cast: in 16 bits the
    bias's steps would be lost.

    Args:
        hidden_size: H. `weight` is [H, E], and starts as normal(0, 0.02).
        num_experts: E. `bias` is [E], starts as zeros, and only steers the choice.
        top_k: K.
        score_function: As in `moe_route`, and so are the next six.
        logit_bias: Whether a trained `logit_bias` of [E] is added to the logits, as in GPT-OSS.
        rank_by_logits: Whether the choice is by `logits + bias`, as in Llama-4, and not by scores.
        aux_loss_coeff: Multiplies the balancing loss of `moe_sequence_aux_loss`. 0 skips it.
        sequence_aux_loss: Whether that loss balances each sequence, or all the call's tokens.
        z_loss_coeff: Multiplies the tokens' mean of logsumexp(logits)^2, which joins that loss.
        bias_update_rate: The step of `update_bias`.
        capacity_factor: If set, an expert keeps at most ceil(capacity_factor * T * K / E) pairs
            in training mode.
    """

    weight: Any = Registered()
    logit_bias: Any = Registered()
    bias: Any = Registered()
    load: Any = Registered()

    def __init__(
        self,
        hidden_size: int,
        num_experts: int,
        top_k: int,
        *,
        score_function: str = "softmax",
        normalize: bool | None = None,
        norm_min: float = 2.0**-23,
        scaling_factor: float = 1.0,
        num_groups: int = 1,
        group_topk: int | None = None,
        group_score_k: int = 2,
        logit_bias: bool = False,
        rank_by_logits: bool = False,
        aux_loss_coeff: float = 0.01,
        sequence_aux_loss: bool = False,
        z_loss_coeff: float = 0.0,
        bias_update_rate: float = 0.0,
        capacity_factor: float | None = None,
    ) -> None:
        super().__init__()
        adapt_to_main_grads()
        check = Checker(_NAME)
        self.hidden_size = positive(check, "hidden_size", hidden_size)
        self.num_experts = positive(check, "num_experts", num_experts)
        self.top_k = positive(check, "top_k", top_k)
        if self.top_k > self.num_experts:
            check.refuse("top_k", f"be at most num_experts = {num_experts}", top_k, ValueError)
        self.score_function, self.norm_min = score_function, norm_min
        self.normalize = self.top_k > 1 if normalize is None else normalize
        self.scaling_factor = scaling_factor
        self.num_groups, self.group_topk = num_groups, group_topk
        self.group_score_k = group_score_k
        self.rank_by_logits = check.flag("rank_by_logits", rank_by_logits)
        if rank_by_logits and num_groups != 1:
            check.refuse("num_groups", "be 1 with rank_by_logits", num_groups, ValueError)
        self.z_loss_coeff = not_negative(check, "z_loss_coeff", z_loss_coeff)
        self.aux_loss_coeff = not_negative(check, "aux_loss_coeff", aux_loss_coeff)
        self.sequence_aux_loss = check.flag("sequence_aux_loss", sequence_aux_loss)
        self.bias_update_rate = not_negative(check, "bias_update_rate", bias_update_rate)
        self.capacity_factor = capacity_factor
        if capacity_factor is not None:
            self.capacity_factor = not_negative(check, "capacity_factor", capacity_factor)

        self.weight = self.create_parameter(
            [self.hidden_size, self.num_experts],
            dtype="float32",
            default_initializer=paddle.nn.initializer.Normal(0, INITIAL_DEVIATION),
        )
        self.logit_bias = (
            self.create_parameter([self.num_experts], dtype="float32", is_bias=True)
            if check.flag("logit_bias", logit_bias)
            else None
        )
        self.register_buffer("bias", paddle.zeros([self.num_experts], "float32"))
        for name in ("load", "dropped"):
            self.register_buffer(name, paddle.zeros([self.num_experts], "int64"), persistable=False)
        # Not the weight, which LazyGuard leaves without memory.
        x, weight = (paddle.zeros([1, size], "float32") for size in (1, self.num_experts))
        _ops.moe_router_infer(x, weight, None, None, *self._settings(), _NAME)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        expert_ids: Tensor | None = None,
        return_logits: bool = False,
        return_x: bool = False,
    ) -> Any:
        """Maps [..., H] to int32 ids and float32 weights of [..., K], and the 0-D auxiliary loss.

        A dropped pair has id -1 and weight 0. `mask` and `expert_ids` are as in `MoELayer`.
        `return_logits` adds the float32 logits of [..., E]. `return_x` then adds x, not copied.
        Give that to the experts, and their gradient joins the router's with no separate addition.
        """
        results = trainable_call(self._forward, x, mask, expert_ids, return_logits)
        return results if return_x else results[:-1]

    @never_traced
    def _forward(
        self, x: Tensor, mask: Tensor | None, expert_ids: Tensor | None, return_logits: bool
    ) -> tuple[Tensor, ...]:
        if (
            mask is not None
            or expert_ids is not None
            or return_logits
            or self._has_controls()
            or not paddle.in_dynamic_mode()
        ):
            check_rows(_NAME, x, self.hidden_size)
            with paddle.amp.auto_cast(enable=False):
                results = self._with_controls(x, mask, expert_ids)
            return results if return_logits else (*results[:3], results[4])
        return self._without_controls(x, paddle.is_grad_enabled())

    def _has_controls(self) -> bool:
        """Whether the settings ask for more than the op does."""
        return bool(self.z_loss_coeff) or self._drops()

    def _drops(self) -> bool:
        return self.training and self.capacity_factor is not None

    def _without_controls(self, x: Tensor, records: bool) -> tuple[Tensor, ...]:
        """The ids, weights, loss and x of an eager call. `records` is whether gradients are on."""
        weight, logit_bias, bias, load = members(self, ("weight", "logit_bias", "bias", "load"))
        settings: Settings = _settings_of(self)
        # Reentrant recompute runs first without gradients, and so counts once.
        if not records:
            op = _ops.prepare_moe_router_infer(*settings, _NAME)
            return *op.run([x, weight, logit_bias, bias]), x
        if not self.training or in_recompute_replay():
            load = None
        ids, weights, aux_loss, _, _, x = route(_NAME, x, weight, logit_bias, bias, load, settings)
        return ids, weights, aux_loss, x

    def _in_inference(
        self, x: Tensor, mask: Tensor | None, gate_weight: Tensor | None, keep_logits: bool
    ) -> tuple[Tensor, ...]:
        """The ids, weights, loss and logits, and a shared expert's ids and weights, by one op."""
        inputs = x, self.weight, self.logit_bias, self.bias, gate_weight, mask
        return _ops.moe_router_infer_ext(
            *inputs + self._settings(), self.z_loss_coeff, keep_logits, _NAME
        )

    def _with_controls(
        self, x: Tensor, mask: Tensor | None, given: Tensor | None
    ) -> tuple[Tensor, ...]:
        """The ids, weights, loss, logits and x, with Paddle's ops for what ours leaves out."""
        check = Checker(_NAME)
        if x.ndim > 2 or mask is not None or given is not None or self._has_controls():
            check_suits_paddles_ops(_NAME, x)
        real = None if mask is None else controls.real_tokens(check, mask, x)
        if given is not None:
            given = controls.given_ids(check, given, x, real, self.top_k, self.num_experts)
        inputs = controls.without_padding(x, real), self.weight, self.logit_bias, self.bias, None
        ids, weights, aux_loss, logits, load, linked = route(
            _NAME, *inputs, self._settings(with_loss=real is None)
        )
        logits = controls.kept(as_rows(logits), real)
        if given is None:
            ids = controls.kept(as_rows(ids), real, -1)
            weights = controls.kept(as_rows(weights), real)
        else:
            ids, weights = given, controls.weights_of(self, logits, given)
        if given is not None or real is not None:
            load = controls.load_of(ids, self.num_experts)
        drops = self._drops()
        if drops:
            ids, weights = self._drop(ids, weights, real)
        if real is not None and self.aux_loss_coeff:
            sequences = reshaped(logits, x) if self.sequence_aux_loss and x.ndim > 2 else logits
            aux_loss = controls.balancing_loss(self, logits, real, sequences)
        if self.z_loss_coeff:
            aux_loss = aux_loss + self.z_loss_coeff * controls.z_loss(logits, real)
        if self.training and paddle.is_grad_enabled():
            dropped = load - controls.load_of(ids, self.num_experts) if drops else None
            weights, aux_loss = counted(self, load, dropped, weights, aux_loss)
        shaped = reshaped(ids, x), reshaped(weights, x), aux_loss, reshaped(logits, x)
        return *shaped, linked if real is None else x

    def update_bias(self, group: Group | None = None) -> tuple[Tensor, Tensor]:
        """Steps the bias towards balance, and starts `load` and `dropped` again from 0.

        Every rank calls it once for each optimizer step. Returns both statistics, summed over
        `group`, or by default over the ranks on which `DataParallel` or Fleet trains the router.
        """
        totals = paddle.stack([self.load, self.dropped])
        given = checked_group(Checker(_NAME), group)
        for ranks in token_groups(self.weight) if group is None else filter(None, [given]):
            paddle.distributed.all_reduce(totals, group=ranks)
        load, dropped = totals.unbind()
        paddle.assign(F.moe_update_bias(self.bias, load, self.bias_update_rate), self.bias)
        self.load.zero_()
        self.dropped.zero_()
        return load, dropped

    def extra_repr(self) -> str:
        names = ("hidden_size", "num_experts", "top_k", "score_function")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _settings(self, with_loss: bool = True) -> Settings:
        settings: Settings = _settings_of(self)
        return settings if with_loss else (*settings[:9], 0.0, self.sequence_aux_loss)

    def _drop(self, ids: Tensor, weights: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self.capacity_factor is not None
        settings = self.num_experts, self.capacity_factor, _NAME
        if real is None:
            ids = _ops.moe_limit_capacity(ids, *settings)
        else:
            ids = _ops.moe_limit_masked_capacity(ids, controls.count_of(real), *settings)
        weights = weights * (ids >= 0).astype("float32")
        if self.normalize:  # over the kept pairs, as ERNIE does
            total = weights.sum(-1, keepdim=True)
            weights = self.scaling_factor * weights / (total + (total == 0).astype("float32"))
        return ids, weights


class SharedGate(KeepsDtype):
    """Qwen's weight for the shared expert, sigmoid(x @ weight), in float32 as the router's are."""

    weight: Any = Registered()

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.weight = self.create_parameter(
            [hidden_size, 1],
            dtype="float32",
            default_initializer=paddle.nn.initializer.Normal(0, INITIAL_DEVIATION),
        )
        # The op counts its choices, which nobody reads.
        self.register_buffer("load", paddle.zeros([1], "int64"), persistable=False)

    @never_traced
    def forward(self, x: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
        """The weights of [..., 1], and x as `TopKRouter` returns it."""
        eager, rows = paddle.in_dynamic_mode(), controls.without_padding(x, real)
        inputs = rows, self.weight, None, None
        if eager and not paddle.is_grad_enabled():
            gate, linked = _ops.moe_router_infer(*inputs + _GATE, "MoELayer")[1], x
        else:
            _, gate, *_, linked = route("MoELayer", *inputs, self.load if eager else None, _GATE)
        return (gate, linked) if real is None else (reshaped(controls.kept(gate, real), x), x)
