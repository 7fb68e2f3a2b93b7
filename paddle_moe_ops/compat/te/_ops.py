# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF100
# fmt: off

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._op_call import DTypeLike, OpCall, traceable


@traceable
def te_permute_by_index(
    inp: Tensor,
    routing_map: Tensor,
    num_out_tokens: int,
    caller: str = "te_permute_by_index",
) -> tuple[Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("inp", inp)
    call.tensor("routing_map", routing_map)
    call.integer("num_out_tokens", num_out_tokens)
    call.text("caller", caller)
    outputs = call.run("pmo_te_permute_by_index", differentiable=[0])
    return outputs[0], outputs[1]


@traceable
def te_permute_by_mask(
    inp: Tensor,
    routing_map: Tensor,
    probs: Tensor | None,
    scale_inv: Tensor | None,
    tokens_per_expert: Sequence[int],
    align_size: int,
    num_out_tokens: int | None = None,
    caller: str = "te_permute_by_mask",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("inp", inp)
    call.tensor("routing_map", routing_map)
    call.tensor("probs", probs, optional=True)
    call.tensor("scale_inv", scale_inv, optional=True)
    call.integers("tokens_per_expert", tokens_per_expert)
    call.integer("align_size", align_size)
    call.integer("num_out_tokens", num_out_tokens, optional=True)
    call.text("caller", caller)
    outputs = call.run("pmo_te_permute_by_mask", differentiable=[0, 1])
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


@traceable
def te_permute_by_map(
    out_grad: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    scale_inv: Tensor | None,
    num_out_tokens: int,
    caller: str = "te_permute_by_map",
) -> tuple[Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("out_grad", out_grad)
    call.tensor("row_id_map", row_id_map)
    call.tensor("pad_offsets", pad_offsets, optional=True)
    call.tensor("scale_inv", scale_inv, optional=True)
    call.integer("num_out_tokens", num_out_tokens)
    call.text("caller", caller)
    outputs = call.run("pmo_te_permute_by_map", differentiable=[])
    return outputs[0], outputs[1]


@traceable
def te_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    restore_shape: Sequence[int],
    by_index: bool,
    caller: str = "te_unpermute",
) -> Tensor:
    call = OpCall(caller)
    call.tensor("inp", inp)
    call.tensor("row_id_map", row_id_map)
    call.tensor("pad_offsets", pad_offsets, optional=True)
    call.integers("restore_shape", restore_shape)
    call.boolean("by_index", by_index)
    call.text("caller", caller)
    outputs = call.run("pmo_te_unpermute", differentiable=[0])
    return outputs[0]


@traceable
def te_unpermute_weighted(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor,
    pad_offsets: Tensor | None,
    restore_shape: Sequence[int],
    by_index: bool,
    caller: str = "te_unpermute_weighted",
) -> Tensor:
    call = OpCall(caller)
    call.tensor("inp", inp)
    call.tensor("row_id_map", row_id_map)
    call.tensor("merging_probs", merging_probs)
    call.tensor("pad_offsets", pad_offsets, optional=True)
    call.integers("restore_shape", restore_shape)
    call.boolean("by_index", by_index)
    call.text("caller", caller)
    outputs = call.run("pmo_te_unpermute_weighted", differentiable=[0])
    return outputs[0]


@traceable
def te_sort_chunks(
    inp: Tensor,
    split_sizes: Tensor,
    sorted_index: Tensor,
    probs: Tensor | None,
    caller: str = "te_sort_chunks",
) -> tuple[Tensor, Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("inp", inp)
    call.tensor("split_sizes", split_sizes)
    call.tensor("sorted_index", sorted_index)
    call.tensor("probs", probs, optional=True)
    call.text("caller", caller)
    outputs = call.run("pmo_te_sort_chunks", differentiable=[0, 1])
    return outputs[0], outputs[1], outputs[2]


@traceable
def te_topk(
    logits: Tensor,
    expert_bias: Tensor | None,
    topk: int,
    use_pre_softmax: bool,
    scaling_factor: float,
    score_function: str,
    bitmap: bool,
    num_groups: int | None = None,
    group_topk: int | None = None,
    caller: str = "te_topk",
) -> tuple[Tensor, Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("logits", logits)
    call.tensor("expert_bias", expert_bias, optional=True)
    call.integer("topk", topk)
    call.boolean("use_pre_softmax", use_pre_softmax)
    call.real("scaling_factor", scaling_factor)
    call.text("score_function", score_function)
    call.boolean("bitmap", bitmap)
    call.integer("num_groups", num_groups, optional=True)
    call.integer("group_topk", group_topk, optional=True)
    call.text("caller", caller)
    outputs = call.run("pmo_te_topk", differentiable=[0])
    return outputs[0], outputs[1], outputs[2]


@traceable
def te_aux_scores(
    logits: Tensor,
    topk: int,
    score_function: str,
    bitmap: bool,
    caller: str = "te_aux_scores",
) -> tuple[Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("logits", logits)
    call.integer("topk", topk)
    call.text("score_function", score_function)
    call.boolean("bitmap", bitmap)
    call.text("caller", caller)
    outputs = call.run("pmo_te_aux_scores", differentiable=[1])
    return outputs[0], outputs[1]


@traceable
def te_aux_loss(
    probs: Tensor,
    tokens_per_expert: Tensor,
    total_num_tokens_tensor: Tensor | None,
    total_num_tokens: int,
    num_experts: int,
    topk: int,
    coeff: float,
    caller: str = "te_aux_loss",
) -> tuple[Tensor, Tensor]:
    call = OpCall(caller)
    call.tensor("probs", probs)
    call.tensor("tokens_per_expert", tokens_per_expert)
    call.tensor("total_num_tokens_tensor", total_num_tokens_tensor, optional=True)
    call.integer("total_num_tokens", total_num_tokens)
    call.integer("num_experts", num_experts)
    call.integer("topk", topk)
    call.real("coeff", coeff)
    call.text("caller", caller)
    outputs = call.run("pmo_te_aux_loss", differentiable=[0])
    return outputs[0], outputs[1]
