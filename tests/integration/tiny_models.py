"""Small paddleformers models of each family, and one training step of them."""

import functools

import numpy as np
import paddle

import paddle_moe_ops
from examples.paddleformers_setup import model_class
from tests.binding.plain_moe import gradients, normal, wide

EXPERTS, HIDDEN, VOCABULARY = 8, 32, 64

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "_attn_implementation": "eager",
}
_QWEN = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_GROUPED = {
    "n_routed_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 24,
    "n_shared_experts": 1,
    "first_k_dense_replace": 0,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 0,
}
_YARN = {"type": "yarn", "factor": 2, "original_max_position_embeddings": 32, "mscale_all_dim": 1}
_SETTINGS = {
    "deepseek_v3": _GROUPED
    | {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
    | {"v_head_dim": 16, "rope_scaling": _YARN},
    "ernie4_5_moe": {
        "moe_num_experts": EXPERTS,
        "moe_k": 2,
        "moe_intermediate_size": 24,
        "moe_num_shared_experts": 1,
        "moe_layer_start_index": 0,
        "moe_group": "dummy",
        "num_nextn_predict_layers": 0,
    },
    "glm4_moe": _GROUPED | {"head_dim": 16},
    "gpt_oss": {"num_local_experts": EXPERTS, "num_experts_per_tok": 2, "head_dim": 16},
    "qwen2_moe": _QWEN | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": _QWEN | {"norm_topk_prob": True, "head_dim": 16},
}
FAMILIES = list(_SETTINGS)
BLOCKS = ["model.layers.0.mlp", "model.layers.1.mlp"]


def randomise(parameters):
    """Large enough that each expert matters, and that GPT-OSS's clamps act."""
    for seed, (name, value) in enumerate(parameters):
        if value.is_floating_point() and "norm" not in name:
            deviation = 0.8 if name.endswith("gate_up_proj") else 0.2
            value.set_value((deviation * normal(seed, *value.shape)).astype(value.dtype))


def build(family, **changes):
    kind = model_class(family)
    config = kind.config_class(**_COMMON | _SETTINGS[family] | changes)
    for name in filter(lambda name: name.startswith("recompute"), changes):
        setattr(config, name, changes[name])  # ERNIE's constructor drops these
    model = kind(config)
    randomise(model.state_dict().items())
    return model


def pair(family, fp8=None, **changes):
    """The stock model, and an equal one that is accelerated."""
    stock, model = build(family, **changes), build(family, **changes)
    assert paddle_moe_ops.accelerate(model, fp8) == BLOCKS
    return stock, model


@functools.cache
def tokens(seed=0):
    return paddle.to_tensor(np.random.default_rng(seed).integers(3, VOCABULARY, (2, 24)))


def logits_of(model, ids):
    return model(input_ids=ids, use_cache=False, return_dict=True).logits


def step(model, seed=0):
    """The logits and every gradient, with zeros where the stock code skips an idle expert."""
    logits = logits_of(model, tokens(seed))
    (logits * normal(99, *logits.shape)).sum().backward()
    grads = gradients(model)
    trained = [(key, p) for key, p in model.named_parameters() if not p.stop_gradient]
    return {"logits": wide(logits)} | {key: grads.get(key, np.zeros(p.shape)) for key, p in trained}


def with_lora(model, targets, **changes):
    from paddleformers.peft import LoRAConfig, LoRAModel

    model = LoRAModel(model, LoRAConfig(target_modules=targets, r=4, lora_alpha=2, **changes))
    randomise((key, value) for key, value in model.named_parameters() if "lora" in key)
    return model


def block_of(model):
    return model.model.layers[0].mlp


def state_of(model):
    return {key: wide(value) for key, value in model.state_dict().items()}
