"""Other libraries' layers. Each gets its weights beforehand, in the layout that suits it."""

from __future__ import annotations

import torch
from torch.nn import functional

from benchmarks.layer_case import LayerCase
from benchmarks.timing import Work
from benchmarks.workload import Tensor, compiled


def sonic(case: LayerCase) -> Work:
    """Its weights are views of [E, out, in], with the gate's and the up rows interleaved."""
    experts, width, hidden = case.w2.shape
    w1 = case.w1.view(experts, hidden, 2, width).permute(0, 3, 2, 1).reshape(experts, -1, hidden)
    weights = [w.contiguous().permute(1, 2, 0) for w in (w1, case.w2.mT)]
    gate = case.gate if case.ids is not None else case.gate.T.contiguous().T
    tokens = torch.arange(len(case.x), dtype=torch.int32, device="cuda").repeat_interleave(case.k)

    def forward(x: Tensor, gate: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        import sonicmoe
        from sonicmoe.enums import ActivationType

        if case.ids is None:
            return sonicmoe.moe_TC_softmax_topk_layer(x, gate.T, w1, None, w2, None, case.k, 0)[0]
        routing = (gate.flatten(), tokens, case.ids.flatten())
        return sonicmoe.moe_general_routing_inputs(
            x, *routing, w1, None, w2, None, experts, 0, ActivationType.SWIGLU
        )[0]

    def work() -> list[Tensor]:
        *others, w1_grad, w2_grad = case.step(forward, [case.x, gate, *weights])
        w1_grad = w1_grad.unflatten(0, (width, 2)).permute(3, 2, 1, 0)
        return [*others, w1_grad, w2_grad.permute(2, 1, 0)]

    return work


class _Permute(torch.autograd.Function):
    """x[tokens]. Its gradient gathers, where indexing's own would scatter with atomics."""

    @staticmethod
    def forward(ctx: Tensor, x: Tensor, tokens: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return x[tokens]

    @staticmethod
    def backward(ctx: Tensor, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad[ctx.saved_tensors[0]].sum(1), None, None


class _Unpermute(torch.autograd.Function):
    """The transpose of _Permute."""

    @staticmethod
    def forward(ctx: Tensor, out: Tensor, tokens: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(tokens)
        return out[rows].sum(1)

    @staticmethod
    def backward(ctx: Tensor, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad[ctx.saved_tensors[0]], None, None


def torch_compile(case: LayerCase) -> Work:
    experts = torch.arange(len(case.w1), device="cuda")

    @compiled
    def forward(x: Tensor, gate: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        ids, weights = case.route(x, gate)
        by_expert, pairs = ids.flatten().int().sort(stable=True)
        ends = torch.searchsorted(by_expert, experts.int(), right=True, out_int32=True)
        rows = torch.empty_like(pairs).scatter(0, pairs, torch.arange(len(pairs), device="cuda"))
        maps = (pairs // case.k, rows.view(ids.shape))
        gates, ups = torch._grouped_mm(_Permute.apply(x, *maps), w1, ends).chunk(2, 1)
        activated = functional.silu(gates) * ups * weights.flatten()[pairs, None]
        return _Unpermute.apply(torch._grouped_mm(activated.to(x.dtype), w2, ends), *maps)

    return lambda: case.step(forward, case[:4])
