"""No peer ships a block-scaled layer that runs, so this composes one from DeepGEMM and torch.

Its weight gradients are bf16 GEMMs, which are quicker than any peer's FP8 ones on groups
this small. It is told beforehand how many rows its padded groups take, and that its weights have
not changed. Its shared experts are bf16.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.nn import functional

from benchmarks import layer_case, peers
from benchmarks.layer_case import LayerCase, Tensors
from benchmarks.layer_peers import Peer
from benchmarks.timing import Work
from benchmarks.workload import Tensor, compiled
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

_E4M3_MAX = 448
_Quantised = tuple[Tensor, Tensor]  # FP8 data and scales


def _quantised(values: Tensor, blocks: Tensor, axes: tuple[int, ...]) -> _Quantised:
    scales = blocks.float().abs().amax(axes, keepdim=True).clamp(min=1e-12) / _E4M3_MAX
    return (blocks / scales).to(torch.float8_e4m3fn).view(values.shape), scales.squeeze(axes)


def _quantise_rows(rows: Tensor) -> _Quantised:
    fp8_data, scales = _quantised(rows, rows.view(len(rows), -1, QUANT_BLOCK), (2,))
    return fp8_data, scales.T.contiguous().T


def _quantise_weight(weight: Tensor) -> _Quantised:
    weight = weight.contiguous()
    tiles = weight.unflatten(2, (-1, QUANT_BLOCK)).unflatten(1, (-1, QUANT_BLOCK))
    return _quantised(weight, tiles, (2, 4))


def _padded_counts(ids: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    counts = torch.histc(ids, experts, 0, experts)
    return counts, (counts + QUANT_BLOCK - 1) // QUANT_BLOCK * QUANT_BLOCK


class _Plan(NamedTuple):
    rows: Tensor  # of each pair
    tokens: Tensor  # of each row, as are the next two
    probs: Tensor
    labels: Tensor
    ends: Tensor


def _plan(
    ids: Tensor, rows: Tensor, weights: Tensor, counts: tuple[Tensor, Tensor], total: int
) -> _Plan:
    pads = counts[1] - counts[0]
    rows = rows + (pads.cumsum(0) - pads)[ids]

    def by_row(values: Tensor, pad: int) -> Tensor:
        return values.new_full([total], pad).scatter(0, rows.flatten(), values.flatten())

    tokens = torch.arange(len(ids), device="cuda")[:, None].expand_as(ids)
    ends = counts[1].cumsum(0).int()
    return _Plan(rows, by_row(tokens, 0), by_row(weights, 0), by_row(ids, -1), ends)


def _permute(x: Tensor, tokens: Tensor) -> Tensor:
    return x[tokens]


def _permute_fp8(x: Tensor, tokens: Tensor) -> _Quantised:
    return _quantise_rows(x[tokens])


def _unpermute(out: Tensor, rows: Tensor) -> Tensor:
    total: Tensor = sum(out[column].float() for column in rows.unbind(1))
    return total.to(out.dtype)


def _activate_fp8(hidden: Tensor, probs: Tensor) -> _Quantised:
    gate, up = hidden.float().chunk(2, 1)
    return _quantise_rows(functional.silu(gate) * up * probs[:, None])


def _swiglu_grad(
    hidden: Tensor, probs: Tensor, grad: Tensor
) -> tuple[_Quantised, Tensor, Tensor, Tensor]:
    gate, up = hidden.float().chunk(2, 1)
    sigmoid, weighted = gate.sigmoid(), grad * probs[:, None]
    out, slope = gate * sigmoid * up, sigmoid * (1 + gate * (1 - sigmoid))
    both = torch.cat([weighted * up * slope, weighted * gate * sigmoid], 1).to(hidden.dtype)
    return _quantise_rows(both), both, (out * probs[:, None]).to(hidden.dtype), (grad * out).sum(1)


def _gemm(a: _Quantised, b: _Quantised, plan: _Plan) -> Tensor:
    import deep_gemm

    out = torch.empty(len(a[0]), b[0].shape[1], dtype=torch.bfloat16, device="cuda")
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, out, plan.labels)
    return out


def deep_gemm(case: LayerCase, main_grads: Tensors) -> Work:
    shape, peer = case.shape, Peer(case, main_grads)
    experts, w1, w2 = shape.experts, case.inputs["w1"], case.inputs["w2"]
    up, down, up_back, down_back = map(_quantise_weight, (w1.mT, w2.mT, w1, w2))
    total = int(_padded_counts(layer_case.route(shape, peer.inputs)[0], experts)[1].sum())
    route = compiled(lambda inputs: layer_case.route(shape, inputs))
    make_plan, unpermute = compiled(_plan), compiled(_unpermute)
    permute, permute_fp8 = compiled(_permute), compiled(_permute_fp8)
    activate_fp8, swiglu_grad = compiled(_activate_fp8), compiled(_swiglu_grad)

    class Experts(torch.autograd.Function):
        @staticmethod
        def forward(
            ctx: Tensor, x: Tensor, ids: Tensor, counts: Tensor, weights: Tensor, *_: Tensor
        ) -> Tensor:
            rows = peers.sonic_index(ids, experts)[0]
            plan = make_plan(ids, rows, weights, counts, total)
            hidden = _gemm(permute_fp8(x, plan.tokens), up, plan)
            ctx.save_for_backward(x, hidden, *plan)
            return unpermute(_gemm(activate_fp8(hidden, plan.probs), down, plan), plan.rows)

        @staticmethod
        def backward(ctx: Tensor, y_grad: Tensor) -> tuple[Tensor, ...]:
            x, hidden, *parts = (tensor.detach() for tensor in ctx.saved_tensors)
            plan = _Plan(*parts)
            activated_grad = _gemm(permute_fp8(y_grad, plan.tokens), down_back, plan)
            fp8_data, hidden_grad, out, probs_grad = swiglu_grad(hidden, plan.probs, activated_grad)
            w2_grad = torch._grouped_mm(out.T, permute(y_grad, plan.tokens), plan.ends)
            w1_grad = torch._grouped_mm(permute(x, plan.tokens).T, hidden_grad, plan.ends)
            x_grad = unpermute(_gemm(fp8_data, up_back, plan), plan.rows)
            return x_grad, None, None, probs_grad[plan.rows], w1_grad, w2_grad

    def forward(inputs: Tensors) -> Tensor:
        ids, weights, logits = route(inputs)
        ids = ids.int()
        counts = _padded_counts(ids, experts)
        y = Experts.apply(inputs["x"], ids, counts, weights, inputs["w1"], inputs["w2"])
        return peer.finish(inputs, y, logits, counts[0])

    return lambda: list(peer.step(forward).values())
