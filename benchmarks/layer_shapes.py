"""The layers that the benchmark times."""

from __future__ import annotations

from typing import NamedTuple

LOSS_COEFF, GPT_OSS_ALPHA = 0.01, 1.702  # MoELayer's defaults


class LayerShape(NamedTuple):
    tokens: int
    hidden: int
    width: int
    experts: int
    k: int
    shared_width: int = 0
    shared_gate: bool = False
    activation: str = "swiglu"
    limit: float = 0
    biases: bool = False  # of the experts, and of the router's logits
    weigh_input: bool = False
    lora_rank: int = 0
    main_grad: bool = False
    router: bool = True  # without one, the ids and weights are given
    received: bool = False  # whether these are a rank's rows, which arrive as FP8 if the GEMMs are
    skewed: bool = False  # whether the tokens favour some experts

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """x and whatever else may get a gradient, under the ops' names."""
        shapes: dict[str, tuple[int, ...]] = {"x": (self.tokens, self.hidden)}
        if not self.router:
            shapes["weights"] = self.tokens, self.k
        else:
            shapes["router"] = self.hidden, self.experts
            shapes |= {"logit_bias": (self.experts,)} if self.biases else {}
        shapes |= self._expert_shapes(self.experts, self.width)
        if self.shared_width:
            own = self._expert_shapes(1, self.shared_width)
            shapes |= {f"shared_{name}": shape for name, shape in own.items()}
        return shapes | ({"shared_gate": (self.hidden, 1)} if self.shared_gate else {})

    def trained(self) -> list[str]:
        """LoRA freezes every other parameter."""
        return [
            name
            for name in self.input_shapes()
            if not self.lora_rank or name in ("x", "weights") or "_lora_" in name
        ]

    @property
    def flops(self) -> int:
        """Of the experts' own GEMMs. Frozen weights have no wgrad."""
        widths = self.k * self.width + self.shared_width
        projections = 2 if self.activation == "relu2" else 3
        return 2 * (2 if self.lora_rank else 3) * self.tokens * self.hidden * widths * projections

    def _expert_shapes(self, count: int, width: int) -> dict[str, tuple[int, ...]]:
        columns = width if self.activation == "relu2" else 2 * width
        shapes: dict[str, tuple[int, ...]] = {}
        for n, (inner, outer) in enumerate([(self.hidden, columns), (width, self.hidden)], 1):
            shapes[f"w{n}"] = count, inner, outer
            if self.biases:
                shapes[f"b{n}"] = count, outer
            if self.lora_rank:
                shapes[f"w{n}_lora_a"] = count, inner, self.lora_rank
                shapes[f"w{n}_lora_b"] = count, self.lora_rank, outer
        return shapes


def is_float32(name: str) -> bool:
    """The other inputs are bfloat16."""
    return name in ("weights", "router", "logit_bias", "shared_gate") or "_lora_" in name


def is_weight(name: str) -> bool:
    """One that has FP8 data, or a `main_grad`."""
    return name.removeprefix("shared_") in ("w1", "w2")


_ERNIE = LayerShape(8192, 2560, 1536, 64, 6, shared_width=2 * 1536)
SHAPES = {
    "ernie": _ERNIE,
    "qwen3": LayerShape(16384, 2048, 768, 128, 8),
    "narrow": LayerShape(24576, 1536, 256, 128, 8),
    "mixtral": LayerShape(8192, 4096, 14336, 8, 2),
    "qwen3-next": LayerShape(16384, 2048, 512, 512, 10, shared_width=512, shared_gate=True),
    "gpt-oss": LayerShape(8192, 2880, 2880, 32, 4, activation="gpt_oss", limit=7, biases=True),
    "dsv3 rank": LayerShape(32768, 7168, 2048, 8, 1, router=False, received=True),
    "ernie main_grad": _ERNIE._replace(main_grad=True),
    "ernie lora": _ERNIE._replace(lora_rank=16),
    "skewed": _ERNIE._replace(skewed=True),
    "128 tokens": _ERNIE._replace(tokens=128),
    "10x tokens": _ERNIE._replace(tokens=10 * _ERNIE.tokens),
}
