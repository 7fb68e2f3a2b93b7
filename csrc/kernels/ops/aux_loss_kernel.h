#pragma once

#include "kernels/funcs/aux_loss.h"

namespace pmo {

template <typename T>
Acc<T> AuxLossGain(int64_t num_experts, bool use_group, int64_t moe_k) {
  return static_cast<double>(num_experts) / (use_group ? moe_k : 1);
}

template <typename T, typename Context>
void CalAuxLossKernel(const Context& ctx, const Tensor& gate_prob, const Tensor& dispatch_mask,
                      const Tensor& tokens_mask, const Tensor& dispatch_tokens_mask,
                      int64_t num_experts, bool use_group, int64_t moe_k, float clip_min,
                      Tensor* l_aux_loss, Tensor* seqlen_float, Tensor* ce) {
  AuxLoss<T> aux{};
  aux.probs = gate_prob.data<T>();
  aux.tokens = gate_prob.dim(0);
  aux.experts = static_cast<int32_t>(gate_prob.dim(1));
  aux.counts = dispatch_mask.data<int64_t>();
  aux.count_rows = dispatch_mask.rank() == 2 ? dispatch_mask.dim(0) : 1;
  aux.has_tokens_mask = tokens_mask.present;
  aux.tokens_mask = tokens_mask.data<T>();
  aux.has_dispatch_tokens_mask = dispatch_tokens_mask.present;
  aux.dispatch_tokens_mask = dispatch_tokens_mask.data<bool>();
  aux.dispatch_tokens = dispatch_tokens_mask.present ? dispatch_tokens_mask.numel() : 0;
  aux.unmasked_length = static_cast<double>(gate_prob.numel()) / num_experts;
  aux.gain = AuxLossGain<T>(num_experts, use_group, moe_k);
  aux.clip_min = clip_min;
  aux.loss = l_aux_loss->data<T>();
  aux.length = seqlen_float->data<T>();
  aux.ce = ce->data<T>();
  ComputeAuxLoss(ctx, aux);
}

template <typename T, typename Context>
void CalAuxLossGradKernel(const Context& ctx, const Tensor& seqlen_float, const Tensor& ce,
                          const Tensor& l_aux_loss_grad, int64_t num_experts, bool use_group,
                          int64_t moe_k, Tensor* gate_prob_grad) {
  ComputeAuxLossGrad(
      ctx, AuxLossGrad<T>{seqlen_float.data<T>(), TypedPtrOf(ce), l_aux_loss_grad.data<T>(),
                          AuxLossGain<T>(num_experts, use_group, moe_k), gate_prob_grad->dim(0),
                          static_cast<int32_t>(gate_prob_grad->dim(1)), gate_prob_grad->data<T>()});
}

}  // namespace pmo
