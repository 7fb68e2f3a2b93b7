"""Other libraries' layers.

Each gets its weights beforehand, in the layout that suits it, and has a bfloat16 router.
"""

from __future__ import annotations

import torch

from benchmarks import layer_case
from benchmarks.layer_case import Forward, LayerCase, Tensors
from benchmarks.timing import Work
from benchmarks.workload import Tensor, compiled


class Peer:
    """What the peers have in common: all but the routed experts and the router."""

    def __init__(self, case: LayerCase, main_grads: Tensors) -> None:
        self.case, self._main_grads = case, main_grads
        self.inputs = dict(case.inputs)
        for name in self.inputs.keys() & {"router", "shared_gate"}:
            self.inputs[name] = self.inputs[name].bfloat16()
        self._load = torch.zeros(case.shape.experts, dtype=torch.int64, device="cuda")
        self._finish = compiled(lambda *given: layer_case.finish(case.shape, *given))
        self._accumulate = compiled(lambda total, grad: total.add_(grad))

    def finish(self, inputs: Tensors, y: Tensor, logits: Tensor, counts: Tensor) -> Tensor:
        """Counts the load, and runs the shared experts and the loss under torch.compile."""
        if not self.case.shape.router:
            return (y,)
        self._load += counts
        if not self.case.shape.shared_width:  # y need not pass through
            return y, self._finish({}, None, logits, counts)[1]
        used = {name: t for name, t in inputs.items() if name == "x" or name.startswith("shared_")}
        return self._finish(used, y, logits, counts)

    def step(self, forward: Forward) -> dict[str, Tensor]:
        results = self.case.step(forward, self.inputs)
        for name, main_grad in self._main_grads.items():
            self._accumulate(main_grad, results[name])
            results[name] = main_grad
        return results


def _sonic_layout(w1: Tensor, w2: Tensor) -> dict[str, Tensor]:
    """Views of [E, out, in], with the gate's and the up rows interleaved."""
    experts, width, hidden = w2.shape
    w1 = w1.view(experts, hidden, 2, width).permute(0, 3, 2, 1).reshape(experts, -1, hidden)
    return {name: w.contiguous().permute(1, 2, 0) for name, w in (("w1", w1), ("w2", w2.mT))}


def sonic(case: LayerCase, main_grads: Tensors) -> Work:
    """For plain SwiGLU."""
    shape, totals = case.shape, dict(main_grads)
    peer = Peer(case, totals)
    peer.inputs |= _sonic_layout(case.inputs["w1"], case.inputs["w2"])
    for name in totals.keys() & {"w1", "w2"}:  # the same memory, in this layout
        totals[name] = totals[name].as_strided(peer.inputs[name].shape, peer.inputs[name].stride())
    if shape.router:
        peer.inputs["router"] = peer.inputs["router"].T.contiguous().T
    tokens = torch.arange(shape.tokens, dtype=torch.int32, device="cuda").repeat_interleave(shape.k)

    def forward(inputs: Tensors) -> Tensor:
        import sonicmoe
        from sonicmoe.enums import ActivationType

        x, weights = inputs["x"], (inputs["w1"], None, inputs["w2"], None)
        if shape.router:
            routed = sonicmoe.moe_TC_softmax_topk_layer(x, inputs["router"].T, *weights, shape.k, 0)
            return peer.finish(inputs, *routed)
        routing = inputs["weights"].flatten(), tokens, inputs["expert_ids"].flatten()
        return sonicmoe.moe_general_routing_inputs(
            x, *routing, *weights, shape.experts, 0, ActivationType.SWIGLU
        )[:1]

    def work() -> list[Tensor]:
        results = peer.step(forward)
        results["w1"] = results["w1"].unflatten(0, (shape.width, 2)).permute(3, 2, 1, 0)
        results["w2"] = results["w2"].permute(2, 1, 0)
        return list(results.values())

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


class _AddBias(torch.autograd.Function):
    """out + bias[experts]. Its gradient is a GEMM, where indexing's own would use atomics."""

    @staticmethod
    def forward(ctx: Tensor, out: Tensor, bias: Tensor, experts: Tensor) -> Tensor:
        ctx.save_for_backward(experts)
        ctx.count = len(bias)
        return out + bias[experts]

    @staticmethod
    def backward(ctx: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (experts,) = ctx.saved_tensors
        members = torch.arange(ctx.count, device=grad.device)[:, None] == experts
        return grad, members.to(grad.dtype) @ grad, None


def torch_compile(case: LayerCase, main_grads: Tensors) -> Work:
    shape, peer = case.shape, Peer(case, main_grads)
    experts = torch.arange(shape.experts, dtype=torch.int32, device="cuda")

    @compiled
    def routed(inputs: Tensors) -> tuple[Tensor, ...]:
        ids, weights, logits = layer_case.route(shape, inputs)
        by_expert, pairs = ids.flatten().int().sort(stable=True)
        ends = torch.searchsorted(by_expert, experts, right=True, out_int32=True)
        rows = torch.empty_like(pairs).scatter(0, pairs, torch.arange(len(pairs), device="cuda"))
        maps, probs = (pairs // shape.k, rows.view(ids.shape)), weights.flatten()[pairs, None]

        def linear(rows: Tensor, n: int) -> Tensor:
            out = torch._grouped_mm(rows, inputs[f"w{n}"], ends)
            if shape.lora_rank:
                a, b = inputs[f"w{n}_lora_a"].bfloat16(), inputs[f"w{n}_lora_b"].bfloat16()
                out = out + torch._grouped_mm(torch._grouped_mm(rows, a, ends), b, ends)
            return _AddBias.apply(out, inputs[f"b{n}"], by_expert) if shape.biases else out

        activated = layer_case.activate(shape, linear(_Permute.apply(inputs["x"], *maps), 1))
        if shape.biases:  # b2 is weighted too
            out = (linear(activated, 2) * probs).bfloat16()
        else:
            out = linear((activated * probs).bfloat16(), 2)
        return _Unpermute.apply(out, *maps), logits, ends.diff(prepend=ends.new_zeros(1))

    return lambda: list(peer.step(lambda inputs: peer.finish(inputs, *routed(inputs))).values())
