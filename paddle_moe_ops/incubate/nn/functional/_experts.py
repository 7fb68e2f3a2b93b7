"""The routed experts of a layer, as one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import training
from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode

from . import _expert_arguments as arguments
from ._expert_arguments import CALLER, ExpertParameters, ExpertSettings
from ._expert_passes import ExpertPasses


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
        x_grad, weights_grad, wgrad = self._passes.dgrad(self.saved(), y_grad, self._x_trains)
        return x_grad, weights_grad, *wgrad()


@never_traced
def _in_steps(
    parameters: ExpertParameters, settings: ExpertSettings, x: Tensor, weights: Tensor, *others: Any
) -> Tensor:
    require_dynamic_mode(CALLER, "calls with fuse_wgrad_accumulation or lora")
    y: Tensor = _InSteps(ExpertPasses(parameters, settings), *others)(
        x, weights, *parameters.tensors()
    )
    return y


def _as_one_op(
    parameters: ExpertParameters,
    settings: ExpertSettings,
    x: Tensor,
    weights: Tensor,
    x_scales: Tensor | None,
    expert_ids: Tensor,
    max_rows: int | None,
) -> Tensor:
    w1, w2, b1, b2, _ = parameters
    fp8 = arguments.fp8_weights(w1, w2, settings.fp8, settings.quantised)
    trains = [
        x_scales is None and training.may_train(x),
        training.may_train(w1),
        training.may_train(w2),
    ]
    plain = (
        settings.activation == "swiglu" and settings.limit is None and settings.weigh_input is False
    )
    if plain and b1 is None and b2 is None and x_scales is None:
        # The op with fewer arguments is quicker to call.
        if not settings.fp8:
            w1, w2 = arguments.rounded(w1, x), arguments.rounded(w2, x)
        flat: list[Any] = [*fp8.values(), *trains, max_rows, CALLER]
        return _ops.moe_experts(x, expert_ids, weights, w1, w2, *flat)[0]
    return _ops.moe_experts_ext(
        x,
        x_scales,
        expert_ids,
        weights,
        **arguments.op_tensors(parameters, settings, x),
        **fp8,
        **arguments.op_attributes(settings),
        x_trains=trains[0],
        w1_trains=trains[1],
        w2_trains=trains[2],
        biases_train=training.may_train(b1) or training.may_train(b2),
        max_rows=max_rows,
    )[0]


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
    fuses = check.flag("fuse_wgrad_accumulation", fuse_wgrad_accumulation)
    parameters = ExpertParameters(w1, w2, b1, b2, lora)
    settings = ExpertSettings(
        fp8, quantised, fuses, activation, limit, alpha, weigh_input, lora_scale
    )
    if b1 is not None or b2 is not None or lora is not None:
        arguments.check_parameters(parameters)
    expert_ids, weights = arguments.routing(expert_ids, weights)
    if fuses or lora is not None:
        return _in_steps(parameters, settings, x, weights, x_scales, expert_ids, max_rows)
    if x_scales is not None and fp8:
        return _as_one_op(parameters, settings, x, weights, x_scales, expert_ids, max_rows)
    if x_scales is not None:
        x = _ops.fused_act_dequant(x, x_scales)
    rows = training.as_16_bits(x) if fp8 else x
    return training.as_dtype(
        _as_one_op(parameters, settings, rows, weights, None, expert_ids, max_rows), x.dtype
    )
