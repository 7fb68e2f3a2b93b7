"""Lets paddleformers 1.2.0's MoE models run in one process, on any device, without PaddleFleet.

The stock models need all this too. `accelerate` itself needs none of it.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any, ClassVar, NoReturn

import paddle

import paddle_moe_ops

# By model_type. The classes without "Deprecated" build PaddleFleet's models.
CLASSES = {
    "deepseek_v3": "DeepseekV3ForCausalLM",
    "ernie4_5_moe": "Ernie4_5_MoeForCausalLM",
    "glm4_moe": "Glm4MoeForCausalLMDeprecated",
    "gpt_oss": "GptOssForCausalLM",
    "qwen2_moe": "Qwen2MoeForCausalLMDeprecated",
    "qwen3_moe": "Qwen3MoeForCausalLMDeprecated",
}


def _module(name: str) -> Any:
    return importlib.import_module(f"paddleformers.{name}")


class _Provider:
    """Qwen's and GLM's files subclass PaddleFleet's provider, for the PaddleFleet models alone."""

    transform_rules: ClassVar[dict[str, str]] = {}

    @classmethod
    def from_config(cls, config: Any) -> NoReturn:
        raise ImportError(
            f"This class builds a PaddleFleet model, and PaddleFleet is not installed. Load the "
            f"folder with paddleformers.transformers.{CLASSES[config.model_type]}."
        )


def _stand_in_for_provider() -> None:
    if not _module("utils.import_utils").is_paddlefleet_available():
        provider: Any = types.ModuleType("paddleformers.transformers.gpt_provider")
        provider.GPTModelProvider = _Provider
        sys.modules.setdefault(provider.__name__, provider)


def _mend_ernie() -> None:
    """It reads a global that it never defines, and offloads with a call that only GPUs have."""
    on_gpu = paddle.is_compiled_with_cuda()
    vars(_module("nn.moe.utils")).setdefault("async_loader", None if on_gpu else object())
    if not on_gpu:
        done = types.SimpleNamespace(cpu_wait=lambda: None)
        _module("nn.moe.moe_allgather_layer").async_offload = lambda tensor, _: (tensor, done)


def model_class(model_type: str) -> Any:
    paddle_moe_ops.install()
    _stand_in_for_provider()
    if model_type == "ernie4_5_moe":
        _mend_ernie()
    return getattr(_module(f"transformers.{model_type}.modeling"), CLASSES[model_type])
