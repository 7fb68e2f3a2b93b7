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
from ._expert_arguments import CALLER, LORA_NAMES, ExpertParameters, ExpertSettings

__all__ = ["ExpertParameters", "ExpertPasses", "ExpertSettings", "Rows", "Wgrad"]

# [T, H] values, or e4m3 data with its float32 scales of [T, ceil(H / 128)].
Rows = Union[Tensor, "tuple[Tensor, Tensor]"]
# Returns a gradient for each of `parameters.tensors()`: None if frozen or added to `main_grad`.
Wgrad = Callable[[], "list[Tensor | None]"]


def _suffixed(name: str, data: Tensor, scales: Tensor | None) -> dict[str, Any]:
    return {name: data, f"{name}_scales": scales}


class ExpertPasses:
    """One call's passes. Make it where gradients are enabled if the call is to train."""

    def __init__(self, parameters: ExpertParameters, settings: ExpertSettings) -> None:
        self._parameters, self._settings = parameters, settings
        self._attributes = arguments.op_attributes(settings)
        self._trained = {n: p for n, p in parameters.named().items() if not p.stop_gradient}
        self._overwrites = {
            n: getattr(p, "overwrite_main_grad", False) for n, p in self._trained.items()
        }
        if settings.fuse_wgrad_accumulation and paddle.is_grad_enabled():
            for name in sorted(self._trained.keys() & {"w1", "w2"}):
                training.main_grad_of(CALLER, name, self._trained[name])
        # The adapters' GEMMs need unquantised rows.
        self._takes_fp8_rows = bool(settings.fp8) and parameters.lora is None

    def forward(
        self,
        rows: Rows,
        ids: Tensor,
        weights: Tensor,
        max_rows: int | None = None,
        dtype: paddle.dtype = paddle.bfloat16,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns y, and the tensors to save for `dgrad`. `dtype` is what FP8 rows stand for."""
        self._dtype = dtype if isinstance(rows, tuple) else rows.dtype
        parameters, settings = self._parameters, self._settings
        with paddle.no_grad():
            x, x_scales = self._operand(rows)
            ids, weights = arguments.routing(ids, weights)
            tensors = arguments.op_tensors(parameters, settings, x)
            fp8 = arguments.fp8_weights(
                parameters.w1, parameters.w2, settings.fp8, settings.quantised
            )
            flags: Any = dict.fromkeys(
                ("x_trains", "w1_trains", "w2_trains", "biases_train"), False
            )
            y, hidden, pair_rows, counts, lora_rows = _ops.moe_experts_ext(
                x,
                x_scales,
                ids,
                weights,
                **tensors,
                **fp8,
                **self._attributes,
                **flags,
                max_rows=max_rows,
            )
        # Kept apart from the saved tensors, since Paddle's recompute cannot rebuild FP8 ones.
        self._fp8 = {name: part for name, part in fp8.items() if not name.endswith("_t")}
        self._fp8_versions = Versions(CALLER, {n: t for n, t in self._fp8.items() if t is not None})
        saved = {**_suffixed("x", x, x_scales), "weights": weights, **tensors}
        saved |= {"hidden": hidden, "pair_rows": pair_rows, "counts": counts}
        saved["lora_rows"] = lora_rows if parameters.lora else None
        if "w1" not in self._trained and not parameters.lora:
            saved["x"] = saved["x_scales"] = None
        return as_dtype(y, self._dtype), {n: t for n, t in saved.items() if t is not None}

    def dgrad(
        self, saved: dict[str, Tensor], y_grad: Rows, x_trains: bool = True
    ) -> tuple[Tensor | None, Tensor, Wgrad]:
        """Returns the gradients of x and of the routing weights, and the step that remains."""
        self._fp8_versions.require_unchanged()
        given: dict[str, Any] = dict.fromkeys(("x", "x_scales", "lora_rows", *LORA_NAMES)) | saved
        x, x_scales = given.pop("x"), given.pop("x_scales")
        trained = self._trained.keys()
        with paddle.no_grad():
            dy, dy_scales = self._operand(y_grad)
            (
                x_grad,
                weights_grad,
                *small,
                hidden_grad,
                hidden_scales,
                activated,
                activated_scales,
            ) = _ops.moe_experts_dgrad(
                x=x if self._parameters.lora else None,
                **given,
                **self._fp8,
                **_suffixed("y_grad", dy, dy_scales),
                **self._attributes,
                x_trains=x_trains,
                w1_trains="w1" in trained,
                w2_trains="w2" in trained,
                biases_train=not trained.isdisjoint(("b1", "b2")),
                lora_trains=not trained.isdisjoint(LORA_NAMES),
            )
        operands = {
            "w1": (x, x_scales, hidden_grad, hidden_scales),
            "w2": (dy, dy_scales, activated, activated_scales),
        }
        routing = saved["pair_rows"], saved["counts"], saved["hidden"].shape[0]
        steps = {
            name: partial(self._wgrad, name, *operands[name], *routing)
            for name in trained & operands.keys()
        }
        for name, grad in zip(("b1", "b2", *LORA_NAMES), small):
            if name in trained:
                steps[name] = partial(self._small_gradient, name, grad)
        read = {"x": x} if "w1" in trained else {}
        versions = Versions(CALLER, read | {"the output's gradient": dy})
        x_grad = as_dtype(x_grad, self._dtype) if x_trains else None
        return x_grad, weights_grad, partial(self._finish, steps, versions)

    def _operand(self, rows: Rows) -> tuple[Tensor, Tensor | None]:
        if isinstance(rows, tuple):
            if self._takes_fp8_rows:
                return rows
            rows = _ops.fused_act_dequant(*rows)
        if not self._settings.fp8:
            return as_dtype(rows, self._dtype), None
        keeps_float16 = self._dtype == paddle.float16 and self._takes_fp8_rows
        return as_dtype(rows, paddle.float16 if keeps_float16 else paddle.bfloat16), None

    def _finish(self, steps: dict[str, Any], versions: Versions) -> list[Tensor | None]:
        versions.require_unchanged()
        with paddle.no_grad():
            # w2 first, so that its operand is freed before w1's gradient is allocated.
            grads = {name: steps.pop(name)() for name in sorted(steps, reverse=True)}
        return [grads.get(name) for name in self._parameters.named()]

    def _small_gradient(self, name: str, grad: Tensor) -> Tensor | None:
        factor = self._settings.lora_scale if name.endswith("lora_b") else 1
        return as_dtype(arguments.scaled(grad, factor), self._trained[name].dtype)

    def _wgrad(
        self,
        name: str,
        tokens: Tensor,
        token_scales: Tensor | None,
        kept: Tensor,
        kept_scales: Tensor,
        pair_rows: Tensor,
        counts: Tensor,
        num_rows: int,
    ) -> Tensor | None:
        weight, fused = self._trained[name], self._settings.fuse_wgrad_accumulation
        main_grad = training.main_grad_of(CALLER, name, weight) if fused else None
        # A 16-bit GEMM writes its own dtype or float32.
        direct = not fused and (self._takes_fp8_rows or weight.dtype == tokens.dtype)
        out = (
            buffers.empty(weight.shape, weight.dtype if direct else paddle.float32, weight)
            if main_grad is None
            else main_grad
        )
        recipe = "block" if self._takes_fp8_rows else "none"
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
