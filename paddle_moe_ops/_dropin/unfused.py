"""The experts with one op for each step, for a w1 that `fused_moe_experts` cannot read in place.

Gate and up go through the grouped GEMM as the model holds them, and its output is rearranged. As
with the fused op, the backward pass keeps only that output, and permutes and activates again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._dropin.stacking import CALLER
from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._generated import te as _te
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.group_sizes import GroupSizes
from paddle_moe_ops._runtime.training import as_16_bits, as_dtype
from paddle_moe_ops.incubate.nn import functional as F
from paddle_moe_ops.incubate.nn.functional._expert_arguments import routing


class Linear(NamedTuple):
    """`rows @ (weight + lora_a @ lora_b) + bias`, for each expert. Or a fact about each part."""

    weight: Any  # [E, K, N]
    bias: Any = None
    lora_a: Tensor | None = None
    lora_b: Tensor | None = None


Fp8Parts = Sequence[Tensor]  # as from `fp8_weight_quant`


def gate_first(tensor: Tensor) -> Tensor:
    """From alternating gate and up columns."""
    return _transposed_rows(tensor, tensor.shape[-1] // 2, 2)


def _transposed_rows(tensor: Tensor, height: int, width: int) -> Tensor:
    matrices = tensor.reshape([-1, height, width])
    return matrices.transpose([0, 2, 1]).contiguous().reshape(tensor.shape)


class _Rows:
    """One row for each pair, grouped by expert. GEMMs that share them share their FP8 data."""

    def __init__(self, values: Tensor, counts: GroupSizes) -> None:
        self.values, self.counts = values, counts

    @cached_property
    def fp8(self) -> Any:
        return F.fp8_grouped_quant(self.values, self.counts)

    @cached_property
    def fp8_transposed(self) -> Any:
        return F.fp8_grouped_quant(self.values, self.counts, rowwise=False, columnwise=True)

    def times(self, stack: Any, dgrad: bool = False, add_to: Tensor | None = None) -> Tensor:
        return F.grouped_gemm(self.values, stack, self.counts, None, dgrad, add_to, True)

    def thin(self, stack: Any, dgrad: bool = False) -> _Rows:
        return _Rows(self.times(stack, dgrad), self.counts)

    def wgrad(self, out_grad: _Rows) -> Tensor:
        return F.grouped_gemm_wgrad(self.values, out_grad.values, self.counts)

    def sums(self) -> Tensor:
        """Eight columns of ones make an aligned operand."""
        ones = buffers.empty([self.values.shape[0], 8], self.values.dtype, self.values).fill_(1)
        return F.grouped_gemm_wgrad(ones, self.values, self.counts, paddle.float32)[
            :, 0
        ].contiguous()


class _Gemms(NamedTuple):
    """A projection's three GEMMs, each with its adapters' share."""

    linear: Linear
    fp8: Fp8Parts | None

    def forward(self, rows: _Rows) -> Tensor:
        weight, bias, lora_a, lora_b = self.linear
        if self.fp8:
            (a, a_scale), (b, b_scale) = rows.fp8, self.fp8[2:]
            dtype = rows.values.dtype
            out = F.fp8_grouped_gemm(a, a_scale, b, b_scale, rows.counts, bias, out_dtype=dtype)
        else:
            out = F.grouped_gemm(rows.values, weight, rows.counts, bias)
        return out if lora_a is None else rows.thin(lora_a).times(lora_b, add_to=out)

    def dgrad(self, out_grad: _Rows, add_to: Tensor | None = None) -> Tensor:
        weight, _, lora_a, lora_b = self.linear
        if self.fp8:
            (a, a_scale), (b, b_scale) = out_grad.fp8, self.fp8[:2]
            output: dict[str, Any] = {"out_dtype": out_grad.values.dtype, "out": add_to}
            grad = F.fp8_grouped_gemm(
                a, a_scale, b, b_scale, out_grad.counts, accumulate=True, **output
            )
        else:
            grad = out_grad.times(weight, True, add_to)
        return grad if lora_a is None else out_grad.thin(lora_b, True).times(lora_a, True, grad)

    def wgrads(self, rows: _Rows, out_grad: _Rows, trained: Linear) -> Linear:
        weight, bias, lora_a, lora_b = self.linear

        def of_weight() -> Tensor:
            if not self.fp8:
                return rows.wgrad(out_grad)
            (a, a_scale), (b, b_scale) = rows.fp8_transposed, out_grad.fp8_transposed
            return F.fp8_grouped_gemm_wgrad(a, a_scale, b, b_scale, rows.counts, weight.dtype)

        weight_trains, bias_trains, a_trains, b_trains = trained
        return Linear(
            of_weight() if weight_trains else None,
            as_dtype(out_grad.sums(), bias.dtype) if bias_trains else None,
            rows.wgrad(out_grad.thin(lora_b, True)) if a_trains else None,
            rows.thin(lora_a).wgrad(out_grad) if b_trains else None,
        )


def _by_projection(flat: Sequence[Any]) -> list[Linear]:
    size = len(Linear._fields)
    return [Linear(*flat[start : start + size]) for start in range(0, len(flat), size)]


class _Experts(Function):
    """Takes x, the routing weights, `shares` and b2, and then each `Linear`'s tensors.

    The routing weights are applied with the activation, so b2 is added apart: as `shares @ b2`,
    where the [T, E] shares are those weights by expert.
    """

    def __init__(
        self, ids: Tensor, fp8: Sequence[Fp8Parts | None], activation: dict[str, Any]
    ) -> None:
        super().__init__(CALLER)
        self._ids, self._fp8, self._activation = ids, fp8, activation

    def _gemms(self, tensors: Sequence[Tensor | None]) -> list[_Gemms]:
        return list(map(_Gemms, _by_projection(tensors), self._fp8))

    def _permute(self, tokens: Tensor, counts: Tensor) -> tuple[_Rows, Tensor]:
        """Also returns the pairs' rows, as [K * T]. A pair of id -1 follows the last group."""
        rows, row_map = _te.te_permute_by_index(tokens, self._ids, 0, CALLER)
        return _Rows(rows, counts), row_map

    def _unpermute(self, rows: Tensor, row_map: Tensor) -> Tensor:
        shape = [self._ids.shape[0], rows.shape[1]]
        return _te.te_unpermute(rows, row_map, None, shape, True, CALLER)

    def forward(self, x: Tensor, weights: Tensor, shares: Any, b2: Any, *tensors: Any) -> Tensor:
        self._x_trains = not x.stop_gradient
        self._trained = [tensor is not None and not tensor.stop_gradient for tensor in tensors]
        *ups, down = self._gemms(tensors)
        counts = F.int_bincount(self._ids, 0, down.linear.weight.shape[0], "int64")
        rows, row_map = self._permute(x, counts)
        by_pair = weights.t().flatten()
        probs = paddle.scatter(by_pair, row_map, by_pair)  # which overwrites every element
        parts = [up.forward(rows) for up in ups]
        del rows
        hidden = paddle.concat(parts, 1) if len(parts) > 1 else gate_first(parts[0])
        del parts
        activated = _ops.clamped_swiglu(hidden, probs, **self._activation)
        y = self._unpermute(down.forward(_Rows(activated, counts)), row_map)
        given = {"shares": shares, "b2": b2} | {f"parameter {i}": t for i, t in enumerate(tensors)}
        given = {name: tensor for name, tensor in given.items() if tensor is not None}
        self.save(x=x, counts=counts, probs=probs, hidden=hidden, **given)
        return y if b2 is None else _Rows(shares, [len(y)]).times(b2, add_to=y)

    def backward(self, y_grad: Tensor) -> Sequence[Tensor | None]:
        saved = self.saved()
        *ups, down = self._gemms([saved.get(f"parameter {i}") for i in range(len(self._trained))])
        *ups_trained, down_trained = _by_projection(self._trained)
        counts = saved["counts"]
        x_grad = shares_grad = b2_grad = None

        if "b2" in saved:
            tokens = _Rows(y_grad, [len(y_grad)])
            shares_grad = tokens.times(saved["b2"], dgrad=True)
            b2_grad = _Rows(saved["shares"], tokens.counts).wgrad(tokens)
        out_grad, row_map = self._permute(y_grad, counts)
        hidden_grad, probs_grad, activated = _ops.clamped_swiglu_bwd(
            saved["hidden"],
            saved["probs"],
            down.dgrad(out_grad),
            recompute=any(down_trained),
            **self._activation,
        )
        weights_grad = probs_grad.gather(row_map).reshape(self._ids.shape[::-1]).t().contiguous()
        down_grads = down.wgrads(_Rows(activated, counts), out_grad, down_trained)
        del out_grad, activated

        if len(ups) > 1:
            parts = [_Rows(half.contiguous(), counts) for half in hidden_grad.chunk(2, 1)]
        else:
            parts = [_Rows(_transposed_rows(hidden_grad, 2, hidden_grad.shape[1] // 2), counts)]
        del hidden_grad
        if self._x_trains:
            rows_grad: Any = None
            for up, part in zip(ups, parts):
                rows_grad = up.dgrad(part, rows_grad)
            x_grad = self._unpermute(rows_grad, row_map)
            del rows_grad
        up_grads: list[Tensor | None] = [None] * (len(self._trained) - len(down_grads))
        if any(map(any, ups_trained)):
            rows, _ = self._permute(saved["x"], counts)
            steps = zip(ups, parts, ups_trained)
            up_grads = [g for up, part, trained in steps for g in up.wgrads(rows, part, trained)]
        return x_grad, weights_grad, shares_grad, b2_grad, *up_grads, *down_grads


def unfused_experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    linears: Sequence[Linear],
    quantised: Sequence[Fp8Parts] | None,
    activation: str = "swiglu",
    limit: float | None = None,
    alpha: float = 1.702,
) -> Tensor:
    """What `fused_moe_experts` returns, for a batch that is not empty.

    `linears` are gate, up and down, or gate and up in alternating columns and then down. Without
    FP8 their weights have x's dtype.
    """
    ids, weights = routing(ids, weights)
    rows = as_16_bits(x) if quantised else x

    def cast(tensor: Tensor | None, dtype: paddle.dtype = rows.dtype) -> Tensor | None:
        return None if tensor is None else as_dtype(tensor, dtype)

    *ups, down = linears
    shares = b2 = None
    if down.bias is not None:
        chosen = ids.unsqueeze(2) == paddle.arange(len(down.bias), dtype=ids.dtype)
        shares, b2 = (chosen.astype(weights.dtype) * weights.unsqueeze(2)).sum(1), down.bias[None]
    tensors = [cast(shares), cast(b2)]
    for weight, bias, lora_a, lora_b in (*ups, down._replace(bias=None)):
        bias = cast(bias, paddle.float32 if quantised else rows.dtype)
        tensors += weight, bias, cast(lora_a), cast(lora_b)
    form = {"clamp_value": limit or math.inf, "activation": activation, "alpha": alpha}
    fp8 = [quantised[index] if quantised else None for index in range(len(linears))]
    y = _Experts(ids, fp8, form)(rows, weights, *tensors)
    return as_dtype(y, x.dtype)
