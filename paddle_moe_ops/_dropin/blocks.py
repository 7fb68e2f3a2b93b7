"""The MoE blocks of paddleformers: for each, its experts, and its forward pass around them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import paddle
from paddle import Tensor
from paddle.distributed.fleet.meta_parallel import PipelineLayer
from paddle.distributed.fleet.utils import recompute
from paddle.nn import Layer

from paddle_moe_ops._dropin.expert_layers import (
    Experts,
    Unsupported,
    gpt_oss_experts,
    swiglu_experts,
)
from paddle_moe_ops._runtime.paddle_internals import fleet_topology
from paddle_moe_ops._runtime.training import as_dtype
from paddle_moe_ops.incubate.nn.functional import moe_gate_dispatch_partial_nosoftmaxtopk

# Takes rows [T, H], and ids and weights [T, K].
RunExperts = Callable[[Tensor, Tensor, Tensor], Tensor]


class Family(NamedTuple):
    experts: Callable[[Layer], Experts]
    forward: Callable[..., Any]  # takes the stock class, the block, a RunExperts, and its arguments


class _With:
    """The block with other values for some attributes, as the `self` of its own `forward`."""

    def __init__(self, block: Layer, **attributes: Any) -> None:
        vars(self).update(attributes, _block=block)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._block, name)


def _stacked_forward(
    stock: Any, block: Layer, run: RunExperts, *arguments: Any, **named: Any
) -> Any:
    """With `fd_fallback`, the block hands its routing to `experts` in one call."""
    return stock.forward(_With(block, fd_fallback=True, experts=run), *arguments, **named)


def _gpt_oss_forward(
    stock: Any, block: Layer, run: RunExperts, *arguments: Any, **named: Any
) -> Any:
    def experts(x: Tensor, router_indices: Tensor, routing_weights: Tensor) -> Tensor:
        weights = paddle.take_along_axis(routing_weights, router_indices, 1, broadcast=False)
        y = run(x.reshape([-1, x.shape[-1]]), router_indices, weights)
        return y if block.experts.sequence_parallel else y.reshape([x.shape[0], -1, x.shape[-1]])

    return stock.forward(_With(block, experts=experts), *arguments, **named)


def _ernie_experts(block: Layer) -> Experts:
    if block.world_size > 1:
        raise Unsupported("its experts are spread over ranks")
    for setting in ("multimodal_experts", "enable_reverse_token_drop", "output_postprocess", "rng"):
        if getattr(block, setting, None):
            raise Unsupported(f"it has {setting} set")
    return swiglu_experts(block.experts)


def _ernie_forward(
    stock: Any,
    block: Layer,
    run: RunExperts,
    input: Tensor,
    token_type_ids: Tensor | None = None,
    use_dense_expert: bool = False,
) -> Any:
    """The block has no call between its routing and its experts, so this makes its other calls."""
    if token_type_ids is not None:
        raise Unsupported("it was given token_type_ids")
    rows = input.reshape([-1, input.shape[-1]])
    logits, capacity, router_loss = block.gate(rows, transform_weight=False)
    choices, scores, _ = block.fused_gate_logits_process_fused(logits)
    weights, ids = choices.chunk(2, axis=-1)
    ids, count = ids.detach().astype("int32"), len(block.experts)
    with paddle.amp.auto_cast(enable=False):
        # The block's own dispatch, on rows of one element, says which pairs exceed the capacity.
        narrow, weights = (
            paddle.zeros([rows.shape[0], 1], "float32"),
            as_dtype(weights, paddle.float32),
        )
        _, weights, _, _, load, _ = moe_gate_dispatch_partial_nosoftmaxtopk(
            narrow, weights, ids, block.k, capacity, count, True, 0, count, False
        )
        ids = paddle.where(weights == 0, paddle.full_like(ids, -1), ids)
    if block.use_correction_bias:
        block.moe_statics.expert_usage[0] += load if block.use_padding else load.clip(max=capacity)
    # The decoder layer's PyLayer needs an output that trains, even under LoRA.
    weights.stop_gradient = False
    if block.gate.norm_gate_logits:
        weights = weights / weights.sum(-1, keepdim=True).clip(min=1e-12)
    weights = as_dtype(weights, rows.dtype)
    replayed = block.recompute and block.training and paddle.is_grad_enabled()
    y = recompute(run, rows, ids, weights) if replayed else run(rows, ids, weights)
    router_loss = block.calc_router_loss_and_logging(
        router_loss, logits, scores, None, None, weights, load, None, None
    )
    if block.shared_experts is not None:
        y = y + block.shared_experts(rows)
    return y.reshape(input.shape), weights, router_loss, logits


_SWIGLU = Family(lambda block: swiglu_experts(block.experts), _stacked_forward)
_GPT_OSS = Family(lambda block: gpt_oss_experts(block.experts), _gpt_oss_forward)
_FAMILIES = {
    f"paddleformers.transformers.{model}.modeling.{block}": family
    for model, block, family in (
        ("deepseek_v3", "DeepseekV3MoE", _SWIGLU),
        ("ernie4_5_moe", "Ernie4_5_MoeSparseMoeBlock", Family(_ernie_experts, _ernie_forward)),
        ("glm4_moe", "Glm4MoeMoE", _SWIGLU),
        ("gpt_oss", "GptOssMLP", _GPT_OSS),
        ("qwen2_moe", "Qwen2MoeSparseMoeBlock", _SWIGLU),
        ("qwen3_moe", "Qwen3MoeSparseMoeBlock", _SWIGLU),
    )
}
_SKIPPED_METHODS = (
    "forward",
    "moe",
    "fused_gate_and_dispatch",
    "forward_experts",
    "combine_expert_output",
)


def is_block(layer: Layer) -> bool:
    """PaddleFleet uses the second name."""
    return any(name in ("experts", "grouped_gemm_experts") for name, _ in layer.named_children())


def is_pipeline_stage(model: Layer) -> bool:
    """One stage may hold dense layers alone."""
    if (fleet := fleet_topology()) is None or fleet.get_pipe_parallel_world_size() == 1:
        return False
    return any(isinstance(layer, PipelineLayer) for layer in model.sublayers(include_self=True))


def family_of(block: Layer, kind: type) -> Family:
    """A subclass, or a method that was replaced, may compute anything."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    if name.startswith("paddlefleet."):
        raise Unsupported(
            "it is PaddleFleet's, which AutoModelForCausalLM builds for Qwen and GLM. Load the "
            "folder with Qwen2MoeForCausalLMDeprecated, Qwen3MoeForCausalLMDeprecated or "
            "Glm4MoeForCausalLMDeprecated from paddleformers.transformers"
        )
    if name not in _FAMILIES:
        raise Unsupported(f"its class is {name}")
    for method in _SKIPPED_METHODS:
        function = getattr(block if method != "forward" else kind, method, None)
        if function and not getattr(function, "__module__", "").startswith("paddleformers."):
            raise Unsupported(f"its {method} has been replaced")
    return _FAMILIES[name]
