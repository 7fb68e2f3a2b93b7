"""The inputs of a layer's training step, and the layer in plain torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch.nn import functional

from benchmarks.layer_shapes import GPT_OSS_ALPHA, LOSS_COEFF, LayerShape, is_float32
from benchmarks.workload import Tensor, randn, require

Tensors = Mapping[str, Tensor]
# From the inputs to y, and with a router the loss.
Forward = Callable[[Tensors], "tuple[Tensor, ...]"]


def matrices(*shape: int) -> Tensor:
    return randn(*shape).mul_(shape[-2] ** -0.5)


def _random(name: str, shape: tuple[int, ...]) -> Tensor:
    """Float32 inputs have bfloat16's values, so that every side has the same."""
    if name == "weights":
        return torch.rand(shape, device="cuda")
    is_bias = name.endswith(("b1", "b2", "bias"))
    values = randn(*shape) if is_bias or name == "x" else matrices(*shape)
    values = values / 4 if is_bias or name.endswith("lora_b") else values
    return values.float() if is_float32(name) else values


def _tokens(shape: LayerShape, inputs: Tensors) -> Tensor:
    """Near ties are left out, so that every side chooses the same experts."""
    x = randn(5 * shape.tokens, shape.hidden)
    if shape.skewed:  # a shared direction raises some experts' logits for every token
        x += randn(shape.hidden)
    best = (x.float() @ inputs["router"] + inputs.get("logit_bias", 0)).topk(shape.k + 1).values
    x = x[best[:, -2] - best[:, -1] > 0.04]
    require(len(x) >= shape.tokens, "too many tokens have near ties")
    return x[: shape.tokens].clone()


def require_rows_close(name: str, result: Tensor, wanted: Tensor, error: float) -> None:
    """Compares row by row, so that one bad row shows."""
    wanted = wanted.flatten() if wanted.ndim == 0 or wanted.shape[-1] == 1 else wanted
    errors = (result.reshape(wanted.shape) - wanted).norm(dim=-1)
    sizes = wanted.norm(dim=-1)
    require(errors.norm() <= error * sizes.norm(), f"{name} differs")
    require((errors <= 3 * error * (sizes + sizes.mean())).all(), f"a row of {name} differs")


def activate(shape: LayerShape, hidden: Tensor) -> Tensor:
    if shape.activation == "relu2":
        return hidden.relu().square()
    gate, up = hidden.chunk(2, 1)
    if shape.limit:
        gate, up = gate.clamp(max=shape.limit), up.clamp(-shape.limit, shape.limit)
    if shape.activation == "gpt_oss":
        return gate * (GPT_OSS_ALPHA * gate).sigmoid() * (up + 1)
    if shape.activation == "geglu":
        return functional.gelu(gate, approximate="tanh") * up
    return functional.silu(gate) * up


def one_expert(shape: LayerShape, own: Tensors, rows: Tensor) -> Tensor:
    """`own` holds that expert's part of each parameter."""

    def linear(rows: Tensor, n: int) -> Tensor:
        out = rows @ own[f"w{n}"]
        if shape.biases:
            out = out + own[f"b{n}"]
        if shape.lora_rank:
            a, b = own[f"w{n}_lora_a"], own[f"w{n}_lora_b"]
            out = out + rows @ a.to(rows.dtype) @ b.to(rows.dtype)
        return out

    return linear(activate(shape, linear(rows, 1)), 2)


def route(shape: LayerShape, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the ids, the weights and any logits, whose GEMM is in x's dtype."""
    if not shape.router:
        return inputs["expert_ids"].long(), inputs["weights"], None
    logits = (inputs["x"] @ inputs["router"].to(inputs["x"].dtype)).float()
    if shape.biases:
        logits = logits + inputs["logit_bias"]
    best, ids = logits.topk(shape.k)
    return ids, best.softmax(1), logits


def counts_of(shape: LayerShape, ids: Tensor) -> Tensor:
    return (ids.flatten()[:, None] == torch.arange(shape.experts, device=ids.device)).sum(0)


def finish(
    shape: LayerShape, inputs: Tensors, y: Tensor, logits: Tensor, counts: Tensor
) -> tuple[Tensor, ...]:
    """Adds the shared experts to the routed ones' y, and gives the balancing loss."""
    if shape.shared_width:
        x = inputs["x"]
        own = {n[7:]: t.squeeze(0) for n, t in inputs.items() if n.startswith("shared_")}
        shared = one_expert(shape, own, x)
        if shape.shared_gate:
            shared = shared * (x @ inputs["shared_gate"].to(x.dtype)).sigmoid()
        y = y + shared
    if not shape.router:
        return (y,)
    shares = counts * (shape.experts / (shape.tokens * shape.k))
    return y, LOSS_COEFF * (shares * logits.float().softmax(1).mean(0)).sum()


class LayerCase(NamedTuple):
    shape: LayerShape
    inputs: dict[str, Tensor]  # those of `input_shapes`, y_grad, and without a router expert_ids

    @classmethod
    def random(cls, shape: LayerShape) -> LayerCase:
        inputs = {name: _random(name, sizes) for name, sizes in shape.input_shapes().items()}
        if shape.router:
            inputs["x"] = _tokens(shape, inputs)
        else:
            scores = torch.rand(shape.tokens, shape.experts, device="cuda")
            inputs["expert_ids"] = scores.topk(shape.k).indices.int()
        return cls(shape, inputs | {"y_grad": randn(shape.tokens, shape.hidden)})

    def step(self, forward: Forward, inputs: Tensors) -> dict[str, Tensor]:
        """Returns y, any loss, and the gradients of what trains, in the order of `check`."""
        leaves = {name: inputs[name].detach().requires_grad_() for name in self.shape.trained()}
        outputs = forward({**inputs, **leaves})
        output_grads = [inputs["y_grad"], None][: len(outputs)]
        # Under LoRA's frozen router, the loss still reaches x.
        grads = torch.autograd.grad(outputs, list(leaves.values()), output_grads)
        results = {name: output.detach() for name, output in zip(("y", "loss"), outputs)}
        return results | dict(zip(leaves, grads))

    def _by_expert(self, inputs: Tensors) -> tuple[Tensor, ...]:
        shape, x = self.shape, inputs["x"]
        ids, weights, logits = route(shape, inputs)
        stacks = {n: t.unbind() for n, t in inputs.items() if n[:2] in ("w1", "w2", "b1", "b2")}
        # One gather and one sum, since each would make a whole gradient for each expert.
        pairs, counts = ids.flatten().argsort(stable=True), counts_of(shape, ids)
        tokens, probs = pairs // shape.k, weights.flatten()[pairs, None]
        before, after = (probs, 1) if shape.weigh_input else (1, probs)
        outs = [
            one_expert(shape, {name: parts[expert] for name, parts in stacks.items()}, rows)
            for expert, rows in enumerate((before * x[tokens]).split(counts.tolist()))
        ]
        y = torch.zeros_like(x).index_add(0, tokens, after * torch.cat(outs))
        return finish(shape, inputs, y, logits, counts)

    def check(self, error: float) -> Callable[..., None]:
        """Of `step`'s results, against float32."""
        wide = {n: t.float() if t.is_floating_point() else t for n, t in self.inputs.items()}
        expected = self.step(self._by_expert, wide)

        def check(*results: Tensor) -> None:
            require(len(results) == len(expected), "the number of results differs")
            for (name, wanted), result in zip(expected.items(), results):
                require_rows_close(name, result, wanted, error)

        return check
