"""Saves a tiny random model, and one MoE block's results, from transformers on torch.

It runs in its own process, since paddleformers switches transformers' torch support off.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

COMMON = {
    "vocab_size": 16,
    "hidden_size": 32,
    "intermediate_size": 16,
    "moe_intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
CONFIGS = {
    "deepseek_v3": transformers.DeepseekV3Config(
        n_routed_experts=32, first_k_dense_replace=1, q_lora_rank=8, kv_lora_rank=8, **COMMON
    ),
    "ernie_4_5": transformers.Ernie4_5_MoeConfig(moe_num_experts=32, **COMMON),
}


def save(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    block = model.model.layers[1].mlp
    for name, tensor in block.state_dict().items():
        tensor.normal_(0, 0.05 if "bias" in name else 0.2)
    model.save_pretrained(folder / "weights", max_shard_size="100KB")

    x, y_grad = torch.randn(3, 21, 32, requires_grad=True), torch.randn(3, 21, 32)
    y = block(x)
    y.backward(y_grad)
    tensors = {"x": x, "y_grad": y_grad, "y": y, "x_grad": x.grad}
    np.savez(folder / "step.npz", **{name: t.detach().numpy() for name, t in tensors.items()})
    # As a checkpoint, the gradients get the published names too.
    for parameter in block.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.grad
    model.save_pretrained(folder / "gradients")


if __name__ == "__main__":
    for preset, config in CONFIGS.items():
        save(config, Path(sys.argv[1]) / preset)
