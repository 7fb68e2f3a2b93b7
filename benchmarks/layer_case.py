"""The inputs of a layer's training step, and its results in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from benchmarks.workload import MODELS, Model, Tensor, randn, require

_ERNIE = MODELS["ernie"]
# Each shape's sizes, and the experts' width.
_SHAPES = {
    "ernie": (_ERNIE, 1536),
    "skewed": (_ERNIE, 1536),
    "128 tokens": (_ERNIE._replace(tokens=128), 1536),
    "dsv3 rank": (Model(32768, 7168, 8, 1), 2048),
    "10x tokens": (MODELS["10x tokens"], 1536),
}


def matrices(*shape: int) -> Tensor:
    return randn(*shape) * shape[-2] ** -0.5


def _tokens(model: Model, router: Tensor, skewed: bool) -> Tensor:
    """Near ties are left out, so that every side chooses the same experts."""
    x = randn(3 * model.tokens, model.hidden)
    if skewed:  # a shared direction raises some experts' logits for every token
        x += randn(model.hidden)
    best = (x.float() @ router.float()).topk(model.k + 1).values
    return x[best[:, -2] - best[:, -1] > 0.04][: model.tokens].clone()


def require_rows_close(name: str, result: Tensor, wanted: Tensor, error: float) -> None:
    """Compares row by row, so that one bad row shows."""
    errors = (result.reshape(wanted.shape) - wanted).norm(dim=-1)
    sizes = wanted.norm(dim=-1)
    require(errors.norm() <= error * sizes.norm(), f"{name} differs")
    require((errors <= 3 * error * (sizes + sizes.mean())).all(), f"a row of {name} differs")


class LayerCase(NamedTuple):
    """One rank's experts have no router: their `gate` holds the weights of the given `ids`."""

    x: Tensor
    gate: Tensor  # the router's [H, E] matrix
    w1: Tensor
    w2: Tensor
    y_grad: Tensor
    k: int
    ids: Tensor | None

    @classmethod
    def named(cls, shape: str) -> LayerCase:
        model, width = _SHAPES[shape]
        tokens, hidden, experts, k, _ = model
        if shape == "dsv3 rank":
            x, gate = randn(tokens, hidden), torch.rand(tokens, k, device="cuda")
            ids = torch.randint(experts, (tokens, k), dtype=torch.int32, device="cuda")
        else:
            gate, ids = matrices(hidden, experts), None
            x = _tokens(model, gate, shape == "skewed")
        w1, w2 = matrices(experts, hidden, 2 * width), matrices(experts, width, hidden)
        return cls(x, gate, w1, w2, randn(tokens, hidden), k, ids)

    @property
    def flops(self) -> int:
        return 6 * len(self.x) * self.k * int(self.w1[0].numel() + self.w2[0].numel())

    def route(self, x: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the ids and the weights."""
        if self.ids is not None:
            return self.ids.long(), gate
        best, ids = (x @ gate).float().topk(self.k)
        return ids, best.softmax(1)

    def step(self, forward: Callable[..., Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns y = forward(*inputs), and then the inputs' gradients."""
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = forward(*leaves)
        return [y.detach(), *torch.autograd.grad(y, leaves, self.y_grad.to(y.dtype))]

    def _by_expert(self, x: Tensor, gate: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        ids, weights = self.route(x, gate)
        y = torch.zeros_like(x)
        for expert, (up, down) in enumerate(zip(w1.unbind(), w2.unbind())):
            tokens, slots = torch.nonzero(ids == expert, as_tuple=True)
            gates, ups = (x[tokens] @ up).chunk(2, 1)
            out = (functional.silu(gates) * ups) @ down
            y.index_add_(0, tokens, weights[tokens, slots, None] * out)
        return y

    def check(self, error: float) -> Callable[..., None]:
        expected = self.step(self._by_expert, [tensor.float() for tensor in self[:4]])

        def check(*results: Tensor) -> None:
            require(len(results) == len(expected), "the number of results differs")
            for name, result, wanted in zip(("y", *self._fields), results, expected):
                require_rows_close(name, result, wanted, error)

        return check
