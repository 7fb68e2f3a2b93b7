"""A byte-level transformer whose feed-forward layers are mixtures of experts."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor, nn

from paddle_moe_ops.incubate.nn import MoELayer, RMSNorm

VOCABULARY = 256
CONTEXT = 48
HIDDEN = 64
HEADS = 4
LAYERS = 2
# The published layers, shrunk.
_SIZES = {"hidden_size": HIDDEN, "expert_width": 48, "num_experts": 8, "top_k": 2}
PRESETS = {
    "ernie_4_5": _SIZES | {"num_shared_experts": 1},
    "deepseek_v3": _SIZES | {"num_groups": 4, "group_topk": 2},
}

_SMALL = nn.initializer.Normal(std=0.05)


class Attention(nn.Layer):
    """Causal, with a penalty on distance (ALiBi) in place of position embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.project_in = nn.Linear(HIDDEN, 3 * HIDDEN, _SMALL, bias_attr=False)
        self.project_out = nn.Linear(HIDDEN, HIDDEN, _SMALL, bias_attr=False)
        positions = paddle.arange(CONTEXT, dtype="float32")
        distance = positions[:, None] - positions
        slopes = paddle.to_tensor([2.0 ** (1 - head) for head in range(HEADS)])
        self.bias = -slopes[:, None, None] * distance - 1e9 * (distance < 0).astype("float32")

    def forward(self, x: Tensor) -> Tensor:
        size = HIDDEN // HEADS
        heads = self.project_in(x).reshape([-1, CONTEXT, 3 * HEADS, size]).transpose([0, 2, 1, 3])
        query, key, value = paddle.split(heads, 3, axis=1)
        scores = paddle.matmul(query * size**-0.5, key, transpose_y=True) + self.bias
        mixed = nn.functional.softmax(scores) @ value
        return self.project_out(mixed.transpose([0, 2, 1, 3]).reshape(x.shape))


class Block(nn.Layer):
    def __init__(self, moe: MoELayer) -> None:
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(HIDDEN), Attention()
        self.moe_norm, self.moe = RMSNorm(HIDDEN), moe

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.attention(self.attention_norm(x))
        y, aux_loss = self.moe(self.moe_norm(x))
        return x + y, aux_loss


class LanguageModel(nn.Layer):
    def __init__(self, preset: str, **moe_options: Any) -> None:
        super().__init__()
        make_moe = getattr(MoELayer, preset)
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN, weight_attr=_SMALL)
        self.blocks = nn.LayerList(
            Block(make_moe(**PRESETS[preset], **moe_options)) for _ in range(LAYERS)
        )
        self.norm = RMSNorm(HIDDEN)
        self.head = nn.Linear(HIDDEN, VOCABULARY, _SMALL, bias_attr=False)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, CONTEXT] bytes to [batch, CONTEXT, VOCABULARY] logits, and the balancing loss."""
        x, total = self.embedding(tokens), paddle.zeros([])
        for block in self.blocks:
            x, aux_loss = block(x)
            total = total + aux_loss
        return self.head(self.norm(x)), total
