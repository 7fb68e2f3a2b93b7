"""The experts of a layer, as one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import training
from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode

from . import _expert_arguments as arguments
from ._expert_arguments import CALLER, ExpertParameters, ExpertSettings, SharedExperts
from ._expert_passes import ExpertPasses, infer


class _InSteps(Function):
    """A weight with a `main_grad` gets None from autograd, which still runs its hooks."""

    def __init__(
        self,
        passes: ExpertPasses,
        x_scales: Tensor | None,
        expert_ids: Tensor,
        max_rows: int | None,
    ) -> None:
        super().__init__(CALLER)
        self._passes, self._others = passes, (x_scales, expert_ids, max_rows)

    def forward(self, x: Tensor, weights: Tensor, *_: Tensor) -> Tensor:
        x_scales, expert_ids, max_rows = self._others
        self._x_trains = not x.stop_gradient
        y, saved = self._passes.forward(
            x if x_scales is None else (x, x_scales), expert_ids, weights, max_rows
        )
        self.save(**saved)
        return y

    def backward(self, y_grad: Tensor) -> tuple[Tensor | None, ...]:
        *grads, wgrad = self._passes.dgrad(self.saved(), y_grad, self._x_trains)
        return *grads, *wgrad()


def _in_steps(passes: ExpertPasses, x: Tensor, weights: Tensor, *others: Any) -> Tensor:
    y: Tensor = _InSteps(passes, *others)(x, weights, passes.shared_weights, *passes.parameters)
    return y


def _as_one_op(
    x: Tensor,
    x_scales: Tensor | None,
    ids: Tensor,
    weights: Tensor,
    parameters: ExpertParameters,
    settings: ExpertSettings,
    shared: SharedExperts | None,
    max_rows: int | None,
) -> Tensor:
    none, may_train = arguments.stand_in(), training.may_train
    own, shared_ids, shared_weights = shared or (None, None, None)
    routed = arguments.of_both_passes(arguments.for_gemms(parameters, settings.fp8, x), none)
    dense = arguments.of_both_passes(own and arguments.for_gemms(own, settings.fp8, x), none)
    flat: tuple[Any, ...] = (
        *(x, x_scales, ids, weights, *routed),
        *(shared_ids, none if shared_weights is None else shared_weights, *dense),
        *settings.attributes(),
        x_scales is None and may_train(x),
        *map(may_train, routed[:2] + dense[:2]),
        any(map(may_train, routed[2:4] + dense[2:4])),
        max_rows,
        CALLER,
    )
    return _ops.moe_experts_ext(*flat)[0]


def _trains(
    x: Tensor, weights: Tensor, own: ExpertParameters, shared: SharedExperts | None
) -> bool:
    if not paddle.is_grad_enabled():
        return False
    if not (x.stop_gradient and weights.stop_gradient):
        return True
    others = [shared.weights, *shared.parameters.tensors()] if shared else []
    return any(map(training.trains, [*own.tensors(), *others]))


@never_traced
def run_experts(
    x: Tensor,
    x_scales: Tensor | None,
    ids: Tensor,
    weights: Tensor,
    parameters: ExpertParameters,
    settings: ExpertSettings,
    shared: SharedExperts | None,
    max_rows: int | None,
) -> Tensor:
    """`fused_moe_experts` on checked arguments, for x of [..., H], and with any shared experts."""
    infers = paddle.in_dynamic_mode() and not _trains(x, weights, parameters, shared)
    if frozen := parameters.is_frozen():
        infers = infers or not paddle.is_grad_enabled()
    if not infers and (frozen or settings.fuse_wgrad_accumulation or parameters.lora is not None):
        calls = (
            "frozen FP8 weights outside no_grad" if frozen else "fuse_wgrad_accumulation or lora"
        )
        require_dynamic_mode(CALLER, f"calls with {calls}")
        if shared and shared.weights is not None and shared.weights.ndim != 2:
            shared = shared._replace(weights=shared.weights.reshape([-1, 1]))
        passes = ExpertPasses(parameters, settings, shared)
        if x.ndim == 2:
            return _in_steps(passes, x, weights, x_scales, ids, max_rows)
        rows, weights, ids = (t.reshape([-1, t.shape[-1]]) for t in (x, weights, ids))
        return _in_steps(passes, rows, weights, x_scales, ids, max_rows).reshape(x.shape)
    run, fp8, rows = infer if infers else _as_one_op, settings.fp8, x
    if x_scales is not None:
        if fp8 and parameters.lora is None:
            return run(x, x_scales, ids, weights, parameters, settings, shared, max_rows)
        rows = x = _ops.fused_act_dequant(x, x_scales)
    if fp8:  # the adapters' GEMMs run in bfloat16 beside FP8 ones
        rows = training.as_dtype(x, paddle.bfloat16) if parameters.lora else training.as_16_bits(x)
    y = run(rows, None, ids, weights, parameters, settings, shared, max_rows)
    return y if rows is x else y.astype(x.dtype)


def fused_moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    *,
    b1: Tensor | None = None,
    b2: Tensor | None = None,
    activation: str = "swiglu",
    limit: float | None = None,
    alpha: float = 1.702,
    weigh_input: bool = False,
    lora: Sequence[Tensor] | None = None,
    lora_scale: float = 1.0,
    x_scales: Tensor | None = None,
    fp8: str | None = None,
    quantised: Sequence[Sequence[Tensor]] | None = None,
    max_rows: int | None = None,
    fuse_wgrad_accumulation: bool = False,
) -> Tensor:
    """Run each token through its experts, and sum their weighted outputs.

        g, u = the gate and up halves of x[t] @ w1[e] + b1[e], with e = expert_ids[t, k]
        y[t] = sum over k of weights[t, k] * (activation(g, u) @ w2[e] + b2[e])

        'swiglu'   silu(g) * u
        'gpt_oss'  g * sigmoid(alpha * g) * (u + 1)
        'geglu'    gelu(g) * u, in GELU's tanh form
        'relu2'    relu(u)^2. There is no gate, so w1 is [E, H, I] and b1 is [E, I].

    No pair is dropped, and nothing waits for the host. Gradients reach `x`, `weights` and every
    parameter. Besides the inputs, autograd keeps only the up-projection's output and the routing.

    Args:
        x: [T, H] bfloat16, float16 or float32; or float8_e4m3fn, which gets no gradient.
        expert_ids: [T, K] int32 or int64. A pair of id -1 is skipped; a repeated id counts again.
        weights: [T, K] float32, bfloat16 or float16.
        w1: [E, H, 2I], with the gate's columns first. In x's dtype, or else float32 master weights,
            which are rounded to it.
        w2: [E, I, H], likewise.
        b1: [E, 2I], in a dtype that w1 may have. With fp8, its gradient is a sum of FP8 values.
        b2: [E, H], likewise.
        activation: One of the four above.
        limit: If set, g becomes min(g, limit), and u is clipped to [-limit, limit].
        alpha: For 'gpt_oss'.
        weigh_input: Whether the weight multiplies x[t] instead, as in Llama-4. Not with a bias.
        lora: a and b for w1, then for w2: [E, H, r], [E, r, 2I], [E, I, r] and [E, r, H]. A
            weight then acts as `w + lora_scale * a @ b`, which is never formed. For speed, keep
            r a multiple of 8.
        lora_scale: LoRA's alpha over its rank.
        x_scales: For an FP8 x: [T, ceil(H / 128)] float32, as from `fp8_quant_blockwise` without
            `output_scale_transpose`. With `fp8` and no `lora`, the first GEMM takes x as it is.
        fp8: None, or 'block' for DeepSeek-V3's recipe. float32 then passes through bfloat16.
        quantised: With fp8, `(fp8_weight_quant(w1), fp8_weight_quant(w2))`, which you keep current.
            If None, each call quantises the weights.
        max_rows: A bound on the pairs that have an expert, which saves memory and time if most ids
            are -1. More pairs than that raise.
        fuse_wgrad_accumulation: Whether the gradients of w1 and w2 are added to their float32
            `main_grad`, as in `GroupedLinear`. This and `lora` need dynamic mode.

    Returns:
        y: [T, H], in x's dtype, or bfloat16 for an FP8 x.
    """
    check = Checker(CALLER)
    arguments.check_tensors(
        {"x": x, "expert_ids": expert_ids, "weights": weights, "w1": w1, "w2": w2}
    )
    if is_float8(x) != (x_scales is not None):
        check.refuse("x_scales", f"be given if and only if x is FP8, and x is {x.dtype}", x_scales)
    if x_scales is not None:
        x = x.detach()
    if x.ndim != 2:
        check.refuse("x", "have rank 2, [T, H]", list(x.shape), ValueError)
    parameters = ExpertParameters(w1, w2, b1, b2, lora, quantised)
    settings = ExpertSettings(
        fp8, fuse_wgrad_accumulation, activation, limit, alpha, weigh_input, lora_scale
    )
    arguments.check_settings(settings)
    if b1 is not None or b2 is not None or lora is not None:
        arguments.check_parameters(parameters)
    if quantised is not None:
        arguments.check_quantised(parameters, fp8)
    expert_ids, weights = arguments.routing(expert_ids, weights)
    return run_experts(x, x_scales, expert_ids, weights, parameters, settings, None, max_rows)
