"""The tiny models that both sides of test_transformers.py know.

Only sizes, and settings whose defaults would hide a mistake, are stated. So the defaults in our
table are checked too.
"""

from typing import NamedTuple

LAYER = 1
_MLA = {
    "q_lora_rank": 8,
    "kv_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
_LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "layer_types": ["linear_attention", "full_attention"],
}
_QWEN = {"num_experts": 12, "shared_expert_intermediate_size": 28}
_V3 = {"n_routed_experts": 24, "first_k_dense_replace": 1, **_MLA}
FAMILIES = {
    "mixtral": {},
    "qwen2_moe": _QWEN,
    "qwen3_moe": {"num_experts": 12, "norm_topk_prob": True, "mlp_only_layers": [0]},
    "qwen3_next": _QWEN | _LINEAR,
    "qwen3_5_moe": _QWEN | _LINEAR,
    "olmoe": {"num_experts": 12, "hidden_act": "gelu_pytorch_tanh"},
    "deepseek_v2": _MLA
    | {
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "topk_method": "group_limited_greedy",
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 16.0,
    },
    "deepseek_v3": _V3,
    "deepseek_v4": {
        "n_routed_experts": 12,
        "mlp_layer_types": ["hash_moe", "moe"],
        "swiglu_limit": 1.0,
        "q_lora_rank": 8,
        "o_lora_rank": 8,
        "o_groups": 2,
        "head_dim": 16,
    },
    "kimi_k2": _V3 | {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827},
    "glm4_moe": {"n_routed_experts": 12},
    "ernie4_5_moe": {"moe_num_experts": 12},
    "minimax_m2": {"num_local_experts": 12, "head_dim": 16},
    "gpt_oss": {"num_local_experts": 12, "swiglu_limit": 1.5, "head_dim": 16},
    "llama4": {"num_local_experts": 6, "intermediate_size_mlp": 16, "head_dim": 16},
    "granitemoe": {},
    "nemotron_h": {
        "layers_block_type": ["mlp", "moe"],
        "moe_shared_expert_intermediate_size": 28,
        "n_group": 2,
        "routed_scaling_factor": 2.5,
    },
}


class Case(NamedTuple):
    family: str
    width: int = 20  # H is 32, so 32 and 16 make one stack square, whichever way it is stored
    form: str = "sharded"
    hidden: int = 32

    @property
    def name(self):
        return f"{self.family}-{self.form}"


PLAIN = [
    case
    for family in FAMILIES
    for case in (Case(family), Case(family, 32, "as_in_memory"), Case(family, 16, "one_file"))
]
# These keep their text model's keys in text_config.
NESTED = [Case(family, form="nested") for family in ("qwen3_5_moe", "llama4", "kimi_k2")]
QUANTISED = [
    Case("qwen3_moe", 128, "fp8", 256),
    Case("deepseek_v4", 64, "fp4", 96),
    Case("gpt_oss", 64, "mxfp4", 96),
    Case("gpt_oss", 32, "square_mxfp4"),
]
