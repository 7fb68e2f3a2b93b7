"""A byte-level transformer whose feed-forward layers are mixtures of experts, as in ERNIE 4.5."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn

from paddle_moe_ops.incubate.nn import functional as ops

VOCABULARY = 256
CONTEXT = 48
HIDDEN = 64
HEADS = 4
LAYERS = 2
EXPERTS = 8
EXPERT_WIDTH = 64
TOP_K = 2
CAPACITY_FACTOR = 1.25

_SMALL = nn.initializer.Normal(std=0.05)


class RMSNorm(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.scale = self.create_parameter([HIDDEN], default_initializer=nn.initializer.Constant(1))

    def forward(self, x: Tensor) -> Tensor:
        return ops.fused_rms_norm_ext(x, self.scale)[0]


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
        return self.project_out(mixed.transpose([0, 2, 1, 3]).reshape([-1, HIDDEN]))


class MixtureOfExperts(nn.Layer):
    """After a call, `aux_loss`, `load` and `dropped_share` describe its routing."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(HIDDEN, EXPERTS, _SMALL, bias_attr=False)
        self.up = self.create_parameter([EXPERTS, HIDDEN, 2 * EXPERT_WIDTH], _SMALL)
        self.down = self.create_parameter([EXPERTS, EXPERT_WIDTH, HIDDEN], _SMALL)

    def forward(self, x: Tensor) -> Tensor:
        capacity = int(CAPACITY_FACTOR * TOP_K * x.shape[0] / EXPERTS)
        probs = nn.functional.softmax(self.gate(x))
        rows, weights, index, _, expert_id = ops.moe_gate_dispatch(
            x, probs, None, TOP_K, capacity, True
        )

        self.load = ops.int_bincount(expert_id, 0, EXPERTS, paddle.int64)
        self.aux_loss = ops.cal_aux_loss(probs, self.load, None, None, EXPERTS, True, TOP_K, 1e-6)[
            0
        ]
        self.dropped_share = (weights == 0).astype("float32").mean()

        gate, up = paddle.split(rows.reshape([EXPERTS, capacity, HIDDEN]) @ self.up, 2, axis=-1)
        rows = (nn.functional.silu(gate) * up) @ self.down
        weights = weights / weights.sum(-1, keepdim=True).clip(min=1e-12)
        return ops.moe_combine(rows.reshape([-1, HIDDEN]), weights, index.transpose([1, 0]))


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(), Attention()
        self.moe_norm, self.moe = RMSNorm(), MixtureOfExperts()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.moe(self.moe_norm(x))


class LanguageModel(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN, weight_attr=_SMALL)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = RMSNorm()
        self.head = nn.Linear(HIDDEN, VOCABULARY, _SMALL, bias_attr=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """[batch, CONTEXT] bytes to [batch * CONTEXT, VOCABULARY] logits."""
        return self.head(self.norm(self.blocks(self.embedding(tokens.flatten()))))

    def aux_loss(self) -> Tensor:
        return sum(block.moe.aux_loss for block in self.blocks)
