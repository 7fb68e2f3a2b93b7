"""Each hand-written function, called so that it does what a registered op does on its sample."""

from paddle_moe_ops.compat import FusedQuantOps as FQO
from paddle_moe_ops.compat import TokenDispatcherUtils as TDU
from paddle_moe_ops.compat import te
from paddle_moe_ops.incubate.nn import functional as F


def passing(function, op, names, *more, **keywords):
    """Passes the sample's arguments of those names, and then `more`."""
    listed = names.split()
    return function, op, lambda a: function(*[a[n] for n in listed], *more, **keywords)


def into(function, op, names):
    listed = names.split()

    def call(a):
        return function(*[a.get(n) for n in listed], out=a["out"], accumulate=True)

    return function, op, call


def scaled(a):
    return a["a"], a["a_scale"].T


FP8_OPERANDS = "a a_scale b b_scale group_sizes"
UNPERMUTED = (
    "hidden_states_unzipped zipped_expertwise_rowmap expert_routemap_topk token_prob_unzipped "
    "total_zipped_tokens num_experts"
)
# The function, the op, and the call. Its results that pass gradient are in the op's order.
CALLS = [
    passing(F.fused_moe_experts, "moe_experts", "x expert_ids weights w1 w2"),
    passing(F.fp8_gemm_blockwise, "fp8_gemm", "a a_decode_scale b b_decode_scale out_dtype"),
    into(F.fp8_gemm_blockwise, "fp8_gemm_into", "a a_decode_scale b b_decode_scale out_dtype"),
    (
        F.fp8_gemm_nt,
        "fp8_gemm_into",
        lambda a: F.fp8_gemm_nt(
            (a["a"], a["a_decode_scale"].T), (a["b"], a["b_decode_scale"][:, :1]), a["out"]
        ),
    ),
    (
        F.m_grouped_fp8_gemm_nt_contiguous,
        "fp8_labelled_gemm",
        lambda a: F.m_grouped_fp8_gemm_nt_contiguous(
            scaled(a), (a["b"], a["b_scale"]), a["out"], a["m_indices"]
        ),
    ),
    passing(F.fp8_grouped_gemm, "fp8_grouped_linear", f"{FP8_OPERANDS} bias"),
    into(F.fp8_grouped_gemm, "fp8_grouped_linear_into", f"{FP8_OPERANDS} bias"),
    passing(F.fp8_grouped_gemm_wgrad, "fp8_grouped_wgrad", FP8_OPERANDS),
    into(F.fp8_grouped_gemm_wgrad, "fp8_grouped_wgrad_into", FP8_OPERANDS),
    passing(F.fp8_grouped_quant, "fp8_grouped_quant", "x group_sizes"),
    passing(F.grouped_gemm, "grouped_matmul", "x weight group_sizes"),
    passing(F.grouped_gemm, "grouped_linear", "x weight group_sizes bias"),
    passing(F.grouped_gemm_wgrad, "grouped_wgrad", "a b group_sizes"),
    into(F.grouped_gemm_wgrad, "grouped_wgrad_into", "a b group_sizes"),
    passing(
        F.moe_permute,
        "moe_permute",
        "hidden_states scale expert_routemap_topk expert_prob_topk num_experts tokens_per_expert "
        "padding_alignment",
    ),
    passing(F.moe_unpermute, "moe_unpermute", UNPERMUTED),
    passing(F.moe_unpermute, "moe_unpermute_weighted", UNPERMUTED, using_weighted_combine=True),
    passing(F.fp8_quant_blockwise, "fp8_quant_blockwise", "x"),
    passing(F.fused_transpose_split_quant, "transpose_split_quant", "x input_scales", [128]),
    (
        F.fused_transpose_wlch_split_quant,
        "transpose_split_quant",
        lambda a: F.fused_transpose_wlch_split_quant(a["x"].reshape([2, 2, 32, 24]), [128]),
    ),
    passing(F.moe_sequence_aux_loss, "moe_sequence_aux_loss", "logits k", coeff=64.0),
    passing(F.fused_weighted_swiglu, "swiglu", "x"),
    passing(F.fused_weighted_swiglu, "weighted_swiglu", "x prob"),
    passing(FQO.fused_act_dequant, "act_dequant", "x xscale"),
    passing(FQO.fused_swiglu_probs_bwd, "swiglu_probs_bwd", "o1 do2_s unzipped_probs"),
    passing(
        FQO.fused_swiglu_probs_bwd, "swiglu_probs_bwd_in_place", "o1 do2_s unzipped_probs", True
    ),
    passing(FQO.fused_stack_transpose_quant, "fused_stack_transpose_quant", "x"),
    passing(FQO.fused_transpose_split_quant, "transpose_split_quant", "x outs scales", True),
    (
        TDU.tokens_zip_unique_add,
        "tokens_zip_unique_add",
        lambda a: TDU.tokens_zip_unique_add(
            a["x_zipped"][0], a["x_unzipped"], a["idx_unzipped"] % 14, 14
        ),
    ),
    passing(
        TDU.tokens_zip_unique_add_subbatch,
        "tokens_zip_unique_add",
        "x_zipped x_unzipped idx_unzipped zipped_rows subbatch_rows",
    ),
    passing(
        TDU.tokens_zip_prob_seq_subbatch,
        "tokens_zip_prob_seq_subbatch",
        "unzipped_prob zipped_expertwise_rowmap dispatched_indices subbatch_rows",
    ),
    passing(
        TDU.tokens_unzip_slice, "tokens_unzip_gather", "x zipped_expertwise_rowmap", 8, 999, 0, 9
    ),
    passing(
        TDU.fused_topk_to_multihot,
        "fused_topk_to_multihot",
        "expert_routemap_topk expert_probability_topk seqlen topk num_experts",
    ),
    passing(te.moe_permute, "te_permute_by_index", "inp routing_map num_out_tokens", -1, "index"),
    passing(
        te.moe_permute_and_pad_with_probs,
        "te_permute_by_mask",
        "inp probs routing_map tokens_per_expert align_size",
    ),
    passing(te.moe_permute_with_probs, "te_permute_by_mask unpadded", "inp probs routing_map", 80),
    passing(te.moe_permute, "te_permute_by_mask without probs", "inp routing_map", 80),
    (
        te.moe_unpermute,
        "te_unpermute",
        lambda a: te.moe_unpermute(a["inp"], a["row_id_map"], pad_offsets=a["pad_offsets"]),
    ),
    (
        te.moe_unpermute,
        "te_unpermute_weighted",
        lambda a: te.moe_unpermute(
            a["inp"], a["row_id_map"], a["merging_probs"], pad_offsets=a["pad_offsets"]
        ),
    ),
    passing(
        te.moe_unpermute_grad, "te_permute_by_map", "out_grad row_id_map num_out_tokens pad_offsets"
    ),
    passing(
        te.moe_sort_chunks_by_index, "te_sort_chunks without probs", "inp split_sizes sorted_index"
    ),
    passing(
        te.moe_sort_chunks_by_index_with_probs,
        "te_sort_chunks",
        "inp probs split_sizes sorted_index",
    ),
    passing(
        te.fused_topk_with_score_function,
        "te_topk with a bias",
        "logits topk use_pre_softmax num_groups group_topk scaling_factor score_function "
        "expert_bias",
    ),
    passing(te.fused_compute_score_for_moe_aux_loss, "te_aux_scores", "logits topk score_function"),
    passing(
        te.fused_moe_aux_loss,
        "te_aux_loss of floats",
        "probs tokens_per_expert total_num_tokens_tensor num_experts topk coeff",
    ),
]
