"""Writes a layer's weights as Hugging Face publishes them."""

import numpy as np
from safetensors.numpy import save_file

from tests.binding.plain_moe import wide

PREFIX = "model.layers.1.mlp"


def published(layer):
    state = {key: wide(value).astype("float32") for key, value in layer.state_dict().items()}
    tensors = {
        "gate.weight": state["router.weight"].T,
        "gate.e_score_correction_bias": state["router.bias"],
    }
    for kind in ("experts", "shared_experts"):
        for index, w1 in enumerate(state.get(f"{kind}.w1", [])):
            name = f"experts.{index}" if kind == "experts" else kind
            parts = (*np.split(w1, 2, axis=1), state[f"{kind}.w2"][index])
            for part, weight in zip(("gate", "up", "down"), parts):
                tensors[f"{name}.{part}_proj.weight"] = weight.T
    return tensors


def save(tensors, path, prefix=PREFIX):
    save_file({f"{prefix}.{k}": np.ascontiguousarray(t) for k, t in tensors.items()}, path)
    return path


def save_published(layer, path):
    return save(published(layer), path)
