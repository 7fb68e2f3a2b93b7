// The three dispatch ops and their gradients.
#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {
namespace {

void CheckSizes(int64_t tokens, int64_t experts, int64_t k, int64_t capacity) {
  RequireInt32Count("the number of experts E", experts);
  RequireInRange("k", k, 1);
  RequireInRange("k", k, 1, experts, "the number of experts E");
  RequireInRange("capacity", capacity, 0);
  RequireInt32Count("the number of pairs S * k", MultiplyDims(tokens, k));
  RequireInt32Count("E * capacity", MultiplyDims(experts, capacity));
}

// Checks what the two gate ops share, and describes every output but y.
void InferRouting(const MetaTensor& x, const MetaTensor& gate_logits, const MetaTensor& corr_bias,
                  int64_t k, int64_t capacity, MetaTensor* combine_weights,
                  MetaTensor* scatter_index, MetaTensor* expert_offset, MetaTensor* expert_id) {
  RequireRank(x, 2, "[S, H]");
  RequireRank(gate_logits, 2, "[S, E]");
  const int64_t tokens = x.dim(0), experts = gate_logits.dim(1);
  RequireShape(gate_logits, {tokens, experts}, "[S, E]");
  RequireDType(gate_logits, {DType::kFloat32});
  RequireShape(corr_bias, {experts}, "[E]");
  RequireDType(corr_bias, {DType::kFloat32});
  CheckSizes(tokens, experts, k, capacity);
  combine_weights->Set({tokens, k}, DType::kFloat32);
  scatter_index->Set({k, tokens}, DType::kInt32);
  expert_offset->Set({experts}, DType::kInt64);
  expert_id->Set({tokens, k}, DType::kInt32);
}

void CheckExpertRange(int64_t start, int64_t end, int64_t experts) {
  RequireInRange("expert_end_index", end, 1);
  RequireInRange("expert_end_index", end, 1, experts, "the number of experts E");
  RequireInRange("expert_start_index", start, 0, end - 1, "expert_end_index - 1");
}

// Checks the saved routing that a raw gradient receives, and returns the number of tokens.
int64_t CheckSavedPairs(const MetaTensor& weights, const MetaTensor& scatter_index,
                        const MetaTensor& weights_grad, int64_t k, int64_t capacity) {
  RequireInRange("k", k, 1);
  RequireInRange("capacity", capacity, 0);
  RequireRank(weights, 2, "[S, k]");
  const int64_t tokens = weights.dim(0);
  RequireShape(weights, {tokens, k}, "[S, k]");
  RequireDType(weights, {DType::kFloat32});
  RequireShape(scatter_index, {k, tokens}, "[k, S]");
  RequireDType(scatter_index, {DType::kInt32});
  RequireShape(weights_grad, {tokens, k}, "[S, k]");
  RequireDType(weights_grad, {DType::kFloat32});
  RequireInt32Count("the number of pairs S * k", MultiplyDims(tokens, k));
  return tokens;
}

void InferGateGrads(const MetaTensor& expert_id, const MetaTensor& y_grad, int64_t tokens,
                    int64_t experts, int64_t k, int64_t capacity, MetaTensor* x_grad,
                    MetaTensor* gate_logits_grad) {
  RequireShape(expert_id, {tokens, k}, "[S, k]");
  RequireDType(expert_id, {DType::kInt32});
  CheckSizes(tokens, experts, k, capacity);
  x_grad->Set({tokens, y_grad.dim(-1)}, y_grad.dtype);
  gate_logits_grad->Set({tokens, experts}, DType::kFloat32);
}

}  // namespace

void MoeGateDispatchInferMeta(const MetaTensor& x, const MetaTensor& gate_logits,
                              const MetaTensor& corr_bias, int64_t k, int64_t capacity,
                              bool use_pad, MetaTensor* y, MetaTensor* combine_weights,
                              MetaTensor* scatter_index, MetaTensor* expert_offset,
                              MetaTensor* expert_id) {
  InferRouting(x, gate_logits, corr_bias, k, capacity, combine_weights, scatter_index,
               expert_offset, expert_id);
  const int64_t rows =
      use_pad ? MultiplyDims(gate_logits.dim(1), capacity) : MultiplyDims(x.dim(0), k);
  y->Set({rows, x.dim(1)}, x.dtype);
}

void MoeGateDispatchPermuteInferMeta(const MetaTensor& x, const MetaTensor& gate_logits,
                                     const MetaTensor& corr_bias, int64_t k, int64_t capacity,
                                     int64_t world_size, MetaTensor* y, MetaTensor* combine_weights,
                                     MetaTensor* scatter_index, MetaTensor* expert_offset,
                                     MetaTensor* expert_id) {
  InferRouting(x, gate_logits, corr_bias, k, capacity, combine_weights, scatter_index,
               expert_offset, expert_id);
  const int64_t experts = gate_logits.dim(1);
  RequireInRange("world_size", world_size, 1);
  Require(experts == kDynamic || experts % world_size == 0,
          "world_size must divide the number of experts E = ", experts, ", but received ",
          world_size);
  const int64_t per_rank = experts == kDynamic ? kDynamic : experts / world_size;
  y->Set({per_rank, world_size, capacity, x.dim(1)}, x.dtype);
}

void MoeGateDispatchPartialInferMeta(const MetaTensor& x, const MetaTensor& combine_weights,
                                     const MetaTensor& expert_id, int64_t k, int64_t capacity,
                                     int64_t num_experts, bool use_pad, int64_t expert_start_index,
                                     int64_t expert_end_index, bool reverse_token_drop,
                                     MetaTensor* y, MetaTensor* combine_weights_out,
                                     MetaTensor* scatter_index, MetaTensor* scatter_index_rev,
                                     MetaTensor* expert_offset, MetaTensor* expert_nums_local) {
  RequireRank(x, 2, "[S, H]");
  const int64_t tokens = x.dim(0);
  RequireInRange("num_experts", num_experts, 1);
  CheckSizes(tokens, num_experts, k, capacity);
  RequireShape(combine_weights, {tokens, k}, "[S, k]");
  RequireDType(combine_weights, {DType::kFloat32});
  RequireShape(expert_id, {tokens, k}, "[S, k]");
  RequireDType(expert_id, {DType::kInt32});
  CheckExpertRange(expert_start_index, expert_end_index, num_experts);
  Require(!(use_pad && reverse_token_drop),
          "reverse_token_drop must be False when use_pad is True, but received True");

  const int64_t rows = use_pad ? (expert_end_index - expert_start_index) * capacity : kDynamic;
  y->Set({rows, x.dim(1)}, x.dtype);
  combine_weights_out->Set({tokens, k}, DType::kFloat32);
  scatter_index->Set({k, tokens}, DType::kInt32);
  scatter_index_rev->Set({rows}, DType::kInt32);
  expert_offset->Set({num_experts}, DType::kInt64);
  expert_nums_local->Set({num_experts}, DType::kInt64);
}

void MoeGateDispatchGradInferMeta(const MetaTensor& combine_weights,
                                  const MetaTensor& scatter_index, const MetaTensor& expert_id,
                                  const MetaTensor& y_grad, const MetaTensor& combine_weights_grad,
                                  int64_t k, int64_t capacity, bool use_pad,
                                  std::optional<int64_t> num_experts, MetaTensor* x_grad,
                                  MetaTensor* gate_logits_grad) {
  const int64_t tokens =
      CheckSavedPairs(combine_weights, scatter_index, combine_weights_grad, k, capacity);
  RequireRank(y_grad, 2, "[rows, H]");
  int64_t experts = kDynamic;
  if (num_experts) {
    RequireInRange("num_experts", *num_experts, 1);
    experts = *num_experts;
  } else {
    Require(use_pad && capacity > 0,
            "num_experts must be given when use_pad is False or capacity is 0, because y_grad's "
            "shape does not tell it, but received None");
    if (y_grad.dim(0) != kDynamic) {
      Require(y_grad.dim(0) % capacity == 0,
              "y_grad's rows must be a multiple of capacity = ", capacity, ", but received shape ",
              y_grad.shape);
      experts = y_grad.dim(0) / capacity;
    }
  }
  if (use_pad) {
    RequireShape(y_grad, {MultiplyDims(experts, capacity), y_grad.dim(1)}, "[E * capacity, H]");
  } else {
    RequireShape(y_grad, {MultiplyDims(tokens, k), y_grad.dim(1)}, "[S * k, H]");
  }
  InferGateGrads(expert_id, y_grad, tokens, experts, k, capacity, x_grad, gate_logits_grad);
}

void MoeGateDispatchPermuteGradInferMeta(const MetaTensor& combine_weights,
                                         const MetaTensor& scatter_index,
                                         const MetaTensor& expert_id, const MetaTensor& y_grad,
                                         const MetaTensor& combine_weights_grad, int64_t k,
                                         int64_t capacity, int64_t world_size, MetaTensor* x_grad,
                                         MetaTensor* gate_logits_grad) {
  const int64_t tokens =
      CheckSavedPairs(combine_weights, scatter_index, combine_weights_grad, k, capacity);
  RequireInRange("world_size", world_size, 1);
  const char* layout = "[E / world_size, world_size, capacity, H]";
  RequireRank(y_grad, 4, layout);
  RequireShape(y_grad, {y_grad.dim(0), world_size, capacity, y_grad.dim(3)}, layout);
  InferGateGrads(expert_id, y_grad, tokens, MultiplyDims(y_grad.dim(0), world_size), k, capacity,
                 x_grad, gate_logits_grad);
}

void MoeGateDispatchPartialGradInferMeta(const MetaTensor& combine_weights_out,
                                         const MetaTensor& scatter_index, const MetaTensor& y_grad,
                                         const MetaTensor& combine_weights_out_grad, int64_t k,
                                         int64_t capacity, bool use_pad, int64_t expert_start_index,
                                         int64_t expert_end_index, MetaTensor* x_grad,
                                         MetaTensor* combine_weights_grad) {
  const int64_t tokens =
      CheckSavedPairs(combine_weights_out, scatter_index, combine_weights_out_grad, k, capacity);
  CheckExpertRange(expert_start_index, expert_end_index, kDynamic);
  RequireRank(y_grad, 2, "[rows, H]");
  if (use_pad) {
    RequireShape(y_grad, {(expert_end_index - expert_start_index) * capacity, y_grad.dim(1)},
                 "[local experts * capacity, H]");
  }
  x_grad->Set({tokens, y_grad.dim(1)}, y_grad.dtype);
  combine_weights_grad->Set({tokens, k}, DType::kFloat32);
}

// Under autograd the forward op has checked everything but the dtypes of the incoming gradients,
// which a hook may change.
void DispatchBackwardInferMeta(const MetaTensor& x, const MetaTensor& weights,
                               const MetaTensor& y_grad, const MetaTensor& weights_out_grad,
                               MetaTensor* x_grad, MetaTensor* weights_grad) {
  RequireSameDType(y_grad, x);
  RequireSameDType(weights_out_grad, weights);
  x_grad->Set(x.shape, x.dtype);
  weights_grad->Set(weights.shape, weights.dtype);
}

}  // namespace pmo
