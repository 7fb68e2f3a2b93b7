"""`fused_moe_experts` outside autograd, in three steps: forward, dgrad and wgrad.

This is for hand-written backward passes, where gradients travel as FP8, go to `main_grad`, or wait.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Union

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers, training
from paddle_moe_ops._runtime.autograd import Versions
from paddle_moe_ops._runtime.training import as_dtype

from . import _expert_arguments as arguments
from ._expert_arguments import CALLER, LORA_NAMES, ExpertParameters, ExpertSettings, SharedExperts

__all__ = ["ExpertParameters", "ExpertPasses", "ExpertSettings", "Rows", "SharedExperts", "Wgrad"]

# [T, H] values, or e4m3 data with its float32 scales of [T, ceil(H / 128)].
Rows = Union[Tensor, "tuple[Tensor, Tensor]"]
# Returns a gradient for each of the passes' `parameters`: None if frozen or added to `main_grad`.
Wgrad = Callable[[], "list[Tensor | None]"]


_SHARED = "shared_"


def infer(
    x: Tensor,
    x_scales: Tensor | None,
    ids: Tensor | None,
    weights: Tensor | None,
    parameters: ExpertParameters,
    settings: ExpertSettings,
    shared: SharedExperts | None,
    max_rows: int | None,
) -> Tensor:
    """The forward pass of a call that does not train."""
    tensors = (
        *arguments.of_pass(arguments.for_gemms(parameters, settings.fp8, x), True),
        *arguments.shared_of_forward(shared, settings.fp8, x),
    )
    flat: tuple[Any, ...] = *tensors, *settings.attributes(), settings.lora_scale
    flat += max_rows, None, CALLER
    return _ops.moe_experts_infer(x, x_scales, ids, weights, *flat)


class ExpertPasses:
    """One call's passes. Make it where gradients are enabled if the call is to train."""

    def __init__(
        self,
        parameters: ExpertParameters,
        settings: ExpertSettings,
        shared: SharedExperts | None = None,
    ) -> None:
        self._parameters, self._settings, self._shared = parameters, settings, shared
        self.parameters = parameters.tensors() + (shared.parameters.tensors() if shared else [])
        self.shared_weights = shared.weights if shared else None
        self._trains = any(training.trains(t) for t in (*self.parameters, self.shared_weights))
        self._steps = _Steps(parameters, settings)
        self._shared_steps = shared and _Steps(
            shared.parameters, settings._replace(weigh_input=False)
        )

    def forward(
        self,
        rows: Rows,
        ids: Tensor | None,
        weights: Tensor | None,
        max_rows: int | None = None,
        dtype: paddle.dtype = paddle.bfloat16,
        inputs_train: bool = True,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns y, and the tensors to save for `dgrad`. `dtype` is what FP8 rows stand for.

        With no ids, every row visits the only expert. With no weights, all are 1.
        """
        self._dtype = dtype if isinstance(rows, tuple) else rows.dtype
        shared, shared_y, saved = self._shared, None, {}
        with paddle.no_grad():
            x, x_scales = self._operand(rows)
            if ids is not None and weights is not None:
                ids, weights = arguments.routing(ids, weights)
            if not (inputs_train or self._trains):
                y = infer(
                    x, x_scales, ids, weights, self._parameters, self._settings, shared, max_rows
                )
                return as_dtype(y, self._dtype), {}
            if shared and self._shared_steps:
                shared_y, own = self._shared_steps.forward(x, None, shared.ids, shared.weights)
                saved = {_SHARED + name: tensor for name, tensor in own.items()}
            y, own = self._steps.forward(x, x_scales, ids, weights, shared_y, max_rows)
        return as_dtype(y, self._dtype), saved | own

    def dgrad(
        self, saved: dict[str, Tensor], y_grad: Rows, x_trains: bool = True
    ) -> tuple[Tensor | None, Tensor, Tensor | None, Wgrad]:
        """Returns the gradients of x, `weights` and `shared_weights`, and the step that remains."""
        x_grad = shared_weights_grad = None
        shared_wgrad: Wgrad = list
        with paddle.no_grad():
            dy, dy_scales = self._operand(y_grad)
            if self._shared_steps:
                own = {n.removeprefix(_SHARED): t for n, t in saved.items() if _SHARED in n}
                x_grad, shared_weights_grad, shared_wgrad = self._shared_steps.dgrad(
                    own, dy, None, x_trains
                )
            x_grad, weights_grad, wgrad = self._steps.dgrad(saved, dy, dy_scales, x_trains, x_grad)

        def wgrads() -> list[Tensor | None]:
            shared_grads = shared_wgrad()  # first, since they free more than they take
            return wgrad() + shared_grads

        x_grad = None if x_grad is None else as_dtype(x_grad, self._dtype)
        return x_grad, weights_grad, shared_weights_grad, wgrads

    def _operand(self, rows: Rows) -> tuple[Tensor, Tensor | None]:
        takes_fp8_rows = self._steps.takes_fp8_rows
        if isinstance(rows, tuple):
            if takes_fp8_rows:
                return rows
            rows = _ops.fused_act_dequant(*rows)
        if not self._settings.fp8:
            return as_dtype(rows, self._dtype), None
        keeps_float16 = self._dtype == paddle.float16 and takes_fp8_rows
        return as_dtype(rows, paddle.float16 if keeps_float16 else paddle.bfloat16), None


class _Steps:
    """Of the routed experts, or of the shared ones. An `addend` joins the per-token sum."""

    def __init__(self, parameters: ExpertParameters, settings: ExpertSettings) -> None:
        self._parameters, self._settings = parameters, settings
        self._attributes = *settings.attributes(), settings.lora_scale
        self._trained = {n: p for n, p in parameters.named().items() if not p.stop_gradient}
        self._overwrites = {
            n: getattr(p, "overwrite_main_grad", False) for n, p in self._trained.items()
        }
        if settings.fuse_wgrad_accumulation and paddle.is_grad_enabled():
            for name in sorted(self._trained.keys() & {"w1", "w2"}):
                training.main_grad_of(CALLER, name, self._trained[name])
        # The adapters' GEMMs need unquantised rows.
        self.takes_fp8_rows = bool(settings.fp8) and parameters.lora is None

    def forward(
        self,
        x: Tensor,
        x_scales: Tensor | None,
        ids: Tensor | None,
        weights: Tensor | None,
        addend: Tensor | None = None,
        max_rows: int | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        ready = arguments.for_gemms(self._parameters, self._settings.fp8, x)
        flat: tuple[Any, ...] = *arguments.of_pass(ready, True), *self._attributes, max_rows, CALLER
        y, hidden, pair_rows, counts, lora_rows = _ops.moe_experts_fprop(
            x, x_scales, ids, weights, addend, *flat
        )
        # Kept apart from the saved tensors, since Paddle's recompute cannot rebuild FP8 ones.
        self._quantised = ready.quantised
        read = {}
        for n, parts in enumerate(ready.quantised or (), 1):
            read[f"w{n}_data"], read[f"w{n}_scales"] = parts[2:] if ready.is_frozen() else parts[:2]
        self._fp8_versions = Versions(CALLER, read)
        saved = {"weights": weights, "hidden": hidden, **ready.named()}
        if ids is not None:
            saved |= {"pair_rows": pair_rows, "counts": counts}
        if ready.lora:
            saved["lora_rows"] = lora_rows
        if ready.lora or "w1" in self._trained:
            saved |= {"x": x, "x_scales": x_scales}
        return y, {name: tensor for name, tensor in saved.items() if tensor is not None}

    def dgrad(
        self,
        saved: dict[str, Tensor],
        dy: Tensor,
        dy_scales: Tensor | None,
        x_trains: bool,
        addend: Tensor | None = None,
    ) -> tuple[Tensor | None, Tensor, Wgrad]:
        self._fp8_versions.require_unchanged()
        get: Callable[[str], Any] = saved.get
        lora = self._parameters.lora and [saved[name] for name in LORA_NAMES]
        ready = ExpertParameters(get("w1"), get("w2"), get("b1"), get("b2"), lora, self._quantised)
        x, trained = get("x"), self._trained.keys()
        flat: tuple[Any, ...] = (
            x if lora else None,
            get("weights"),
            *arguments.of_pass(ready, False),
            *map(get, ("hidden", "pair_rows", "counts", "lora_rows")),
            *(dy, dy_scales, addend, *self._attributes),
            *(x_trains, "w1" in trained, "w2" in trained),
            *(not trained.isdisjoint(names) for names in (("b1", "b2"), LORA_NAMES)),
            CALLER,
        )
        x_grad, weights_grad, *small, hidden_grad, hidden_scales, activated, activated_scales = (
            _ops.moe_experts_dgrad(*flat)
        )
        operands = {
            "w1": (x, get("x_scales"), hidden_grad, hidden_scales),
            "w2": (dy, dy_scales, activated, activated_scales),
        }
        routing = get("pair_rows"), get("counts"), saved["hidden"].shape[0]
        steps = {
            name: partial(self._wgrad, name, *operands[name], *routing)
            for name in trained & operands.keys()
        }
        for name, grad in zip(("b1", "b2", *LORA_NAMES), small):
            if name in trained:
                steps[name] = partial(as_dtype, grad, self._trained[name].dtype)
        read = {"x": x} if "w1" in trained else {}
        versions = Versions(CALLER, read | {"the output's gradient": dy})
        return x_grad if x_trains else None, weights_grad, partial(self._finish, steps, versions)

    def _finish(self, steps: dict[str, Any], versions: Versions) -> list[Tensor | None]:
        versions.require_unchanged()
        with paddle.no_grad():
            # w2 first, so that its operand is freed before w1's gradient is allocated.
            grads = {name: steps.pop(name)() for name in sorted(steps, reverse=True)}
        return [grads.get(name) for name in self._parameters.named()]

    def _wgrad(
        self,
        name: str,
        tokens: Tensor,
        token_scales: Tensor | None,
        kept: Tensor,
        kept_scales: Tensor,
        pair_rows: Tensor | None,
        counts: Tensor | None,
        num_rows: int,
    ) -> Tensor | None:
        weight, fused = self._trained[name], self._settings.fuse_wgrad_accumulation
        main_grad = training.main_grad_of(CALLER, name, weight) if fused else None
        # A 16-bit GEMM writes its own dtype or float32.
        direct = not fused and (self.takes_fp8_rows or weight.dtype == tokens.dtype)
        out = (
            buffers.empty(weight.shape, weight.dtype if direct else paddle.float32, weight)
            if main_grad is None
            else main_grad
        )
        recipe = "block" if self.takes_fp8_rows else "none"
        accumulate = main_grad is not None and not self._overwrites[name]
        result = _ops.moe_experts_wgrad(
            tokens,
            token_scales,
            kept,
            kept_scales,
            pair_rows,
            counts,
            out,
            recipe,
            num_rows,
            name == "w1",
            accumulate,
            CALLER,
        )
        out = buffers.filled(out, result)
        if fused and main_grad is None:
            weight.main_grad = out
        return None if fused else as_dtype(out, weight.dtype)
