"""Writes a layer's weights as Hugging Face publishes them."""

import json

import numpy as np
from safetensors.numpy import save_file

from tests.binding.plain_moe import wide

PREFIX = "model.layers.1.mlp"
# Of make_layer().
CONFIG = {
    "model_type": "deepseek_v3",
    "hidden_size": 24,
    "moe_intermediate_size": 10,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "first_k_dense_replace": 1,
}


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


def save_model(layer, folder, **changes):
    """The first four experts have a shard, the rest of the layer another, and the model a third."""
    folder.mkdir(exist_ok=True)
    shards = {"rest.safetensors": {"model.norm.weight": np.ones(24, "float32")}}
    for key, value in published(layer).items():
        early = key.startswith(tuple(f"experts.{expert}." for expert in range(4)))
        shard = shards.setdefault(f"{int(not early)}.safetensors", {})
        shard[f"{PREFIX}.{key}"] = np.ascontiguousarray(value)
    for name, tensors in shards.items():
        save_file(tensors, folder / name)
    size = sum(value.nbytes for tensors in shards.values() for value in tensors.values())
    files = {key: name for name, tensors in shards.items() for key in tensors}
    index = {"metadata": {"total_size": size}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps(CONFIG | changes, indent=2))
    return folder
