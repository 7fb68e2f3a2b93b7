"""The routed experts of a layer, as one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers, training
from paddle_moe_ops._runtime.autograd import Function, Versions
from paddle_moe_ops._runtime.checks import Checker, is_tensor
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode

_NAME = "fused_moe_experts"
_PARTS = ("codes", "scales", "codes_t", "scales_t")
_Fp8Weights = dict[str, Any]


def _quantised(name: str, weight: Tensor) -> Sequence[Tensor]:
    check = Checker(_NAME)
    if weight.ndim != 3:
        check.refuse(name, "have rank 3", list(weight.shape), ValueError)
    if weight.dtype not in (paddle.float32, *training.DTYPES_16_BIT):
        check.refuse(name, "have dtype float32, bfloat16 or float16", str(weight.dtype))
    return _ops.fp8_weight_quant(training.as_16_bits(weight.detach()))


def _fp8_weights(w1: Tensor, w2: Tensor, fp8: str | None, quantised: Any) -> _Fp8Weights:
    check = Checker(_NAME)
    if fp8 not in (None, "block"):
        check.refuse("fp8", "be None or 'block'", fp8, ValueError)
    if fp8:
        check.require_float8()
    if quantised is None:
        quantised = [
            _quantised(name, weight) if fp8 else [None] * len(_PARTS)
            for name, weight in (("w1", w1), ("w2", w2))
        ]
    elif not fp8:
        check.refuse("quantised", "be None unless fp8 is set", quantised, ValueError)
    elif (
        not isinstance(quantised, (list, tuple))
        or [isinstance(parts, (list, tuple)) and len(parts) for parts in quantised]
        != [len(_PARTS)] * 2
    ):
        check.refuse("quantised", "be what fp8_weight_quant returns for w1 and for w2", quantised)
    return {
        f"{name}_{part}": tensor
        for name, tensors in zip(("w1", "w2"), quantised)
        for part, tensor in zip(_PARTS, tensors)
    }


def _operand(weight: Tensor, x: Tensor, fp8_weights: _Fp8Weights) -> Tensor:
    rounds = training.is_master(weight, x) and fp8_weights["w1_codes"] is None
    return weight.astype(x.dtype) if rounds else weight


def _forward(
    x: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    expert_ids: Tensor,
    fp8_weights: _Fp8Weights,
    max_rows: int | None,
) -> Sequence[Tensor]:
    x_trains, w1_trains, w2_trains = (training.may_train(tensor) for tensor in (x, w1, w2))
    return _ops.moe_experts(
        x,
        expert_ids,
        weights,
        w1,
        w2,
        **fp8_weights,
        x_trains=x_trains,
        w1_trains=w1_trains,
        w2_trains=w2_trains,
        max_rows=max_rows,
        caller=_NAME,
    )


def _main_grad_target(name: str, weight: Tensor) -> Tensor:
    """Empty for a frozen weight."""
    if weight.stop_gradient:
        return buffers.empty([0], paddle.float32, weight)
    if training.main_grad_of(_NAME, name, weight) is None:
        weight.main_grad = buffers.zeros(weight.shape, paddle.float32, weight)
    return weight.main_grad


class _IntoMainGrad(Function):
    """The weights get None from autograd, which still runs their hooks."""

    def __init__(self, expert_ids: Tensor, fp8_weights: _Fp8Weights, max_rows: int | None) -> None:
        super().__init__(_NAME)
        self._expert_ids, self._fp8_weights, self._max_rows = expert_ids, fp8_weights, max_rows

    def forward(self, x: Tensor, weights: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        self._trained = {"w1": w1, "w2": w2}
        self._adds = [not getattr(weight, "overwrite_main_grad", False) for weight in (w1, w2)]
        self._x_trains = not x.stop_gradient
        w1, w2 = (_operand(weight, x, self._fp8_weights) for weight in (w1, w2))
        y, hidden, pair_rows, counts = _forward(
            x, weights, w1, w2, self._expert_ids, self._fp8_weights, self._max_rows
        )
        self.save(
            x=x, weights=weights, w1=w1, w2=w2, hidden=hidden, pair_rows=pair_rows, counts=counts
        )
        self._fp8_weights = {k: t for k, t in self._fp8_weights.items() if not k.endswith("_t")}
        given = {name: tensor for name, tensor in self._fp8_weights.items() if tensor is not None}
        self._fp8_versions = Versions(_NAME, given)
        return y

    def backward(self, y_grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = self.saved()
        self._fp8_versions.require_unchanged()
        targets = [_main_grad_target(name, weight) for name, weight in self._trained.items()]
        x_grad, weights_grad, *results = _ops.moe_experts_backward_into(
            **saved,
            **self._fp8_weights,
            y_grad=y_grad,
            w1_main_grad=targets[0],
            w2_main_grad=targets[1],
            x_trains=self._x_trains,
            adds_to_w1=self._adds[0],
            adds_to_w2=self._adds[1],
            caller=_NAME,
        )
        buffers.updated(targets, results)
        return x_grad, weights_grad, None, None


@never_traced
def _into_main_grad(x: Tensor, weights: Tensor, w1: Tensor, w2: Tensor, *routing: Any) -> Tensor:
    require_dynamic_mode(_NAME, "calls with fuse_wgrad_accumulation")
    for name, weight in (("w1", w1), ("w2", w2)):
        if training.trains(weight):
            training.main_grad_of(_NAME, name, weight)
    y: Tensor = _IntoMainGrad(*routing)(x, weights, w1, w2)
    return y


def fused_moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    *,
    fp8: str | None = None,
    quantised: Sequence[Sequence[Tensor]] | None = None,
    max_rows: int | None = None,
    fuse_wgrad_accumulation: bool = False,
) -> Tensor:
    """Run each token through its SwiGLU experts, and sum their weighted outputs.

        gate, up = the halves of x[t] @ w1[e], with e = expert_ids[t, k]
        y[t]     = sum over k of (weights[t, k] * silu(gate) * up) @ w2[e]

    No pair is dropped, and nothing waits for the host. Gradients reach `x`, `weights`, `w1` and
    `w2`. Besides the inputs, autograd keeps only the up-projection's output and the routing.

    Args:
        x: [T, H] bfloat16, float16 or float32.
        expert_ids: [T, K] int32 or int64. A pair of id -1 is skipped; a repeated id counts again.
        weights: [T, K] float32, bfloat16 or float16.
        w1: [E, H, 2I], with the gate's columns first. In x's dtype, or else float32 master weights,
            which are rounded to it.
        w2: [E, I, H], likewise.
        fp8: None, or 'block' for DeepSeek-V3's recipe. float32 then passes through bfloat16.
        quantised: With fp8, `(fp8_weight_quant(w1), fp8_weight_quant(w2))`, which you keep current.
            If None, each call quantises the weights.
        max_rows: A bound on the pairs that have an expert, which saves memory and time if most ids
            are -1. More pairs than that raise.
        fuse_wgrad_accumulation: Whether the gradients of w1 and w2 are added to their float32
            `main_grad`, as in `GroupedLinear`.

    Returns:
        y: [T, H], in x's dtype.
    """
    check = Checker(_NAME)
    tensors = {"x": x, "expert_ids": expert_ids, "weights": weights, "w1": w1, "w2": w2}
    for name, tensor in tensors.items():
        if not is_tensor(tensor) or tensor.is_dist():
            check.tensor(name, tensor)
    if expert_ids.dtype == paddle.int64:
        # Unclipped, a huge id could wrap around to a valid one.
        expert_ids = expert_ids.clip(-(2**30), 2**30).astype(paddle.int32)
    if weights.dtype in training.DTYPES_16_BIT:
        weights = weights.astype(paddle.float32)
    fp8_weights = _fp8_weights(w1, w2, fp8, quantised)
    rows = training.as_16_bits(x) if fp8 else x
    if check.flag("fuse_wgrad_accumulation", fuse_wgrad_accumulation):
        y = _into_main_grad(rows, weights, w1, w2, expert_ids, fp8_weights, max_rows)
    else:
        w1, w2 = _operand(w1, rows, fp8_weights), _operand(w2, rows, fp8_weights)
        y = _forward(rows, weights, w1, w2, expert_ids, fp8_weights, max_rows)[0]
    return training.as_dtype(y, x.dtype)
