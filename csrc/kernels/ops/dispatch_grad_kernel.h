// Gradients of the dispatch ops: an unweighted per-token sum, and the weights' way back.
#pragma once

#include "kernels/funcs/unpermute.h"
#include "kernels/funcs/weight_grad.h"
#include "kernels/ops/dispatch_kernel.h"

namespace pmo {

// An absent output gradient counts as zeros. `terms` carries only what differs between the ops.
template <typename T, typename Context>
void DispatchGrad(const Context& ctx, RowTerms terms, const Tensor& weights,
                  const Tensor& scatter_index, const int32_t* expert_id, const Tensor& y_grad,
                  const Tensor& weights_out_grad, Tensor* x_grad, Tensor* weights_grad) {
  if (weights_out_grad.present) {
    ScatterWeightGrad(ctx, {PairsOf(weights), weights.data<float>(), weights_out_grad.data<float>(),
                            expert_id, static_cast<int32_t>(weights_grad->dim(1)),
                            weights_grad->data<float>(), ctx.Faults("expert_id")});
  } else {
    FillZero(ctx, weights_grad);
  }
  if (y_grad.present) {
    const RankInterleave interleave = terms.map.interleave;
    terms.map = RowMap::ByChoice(PairsOf(weights), scatter_index.data<int32_t>(),
                                 y_grad.shape.Product(y_grad.rank() - 1));
    terms.map.interleave = interleave;
    terms.weights = TypedPtrOf(weights);
    terms.zero_drops = terms.switches = true;
    UnpermuteRows(ctx, RowUnpermute<T>{terms, y_grad.data<T>(), x_grad->dim(1), x_grad->data<T>(),
                                       ctx.Faults(scatter_index.name)});
  } else {
    FillZero(ctx, x_grad);
  }
}

template <typename T, typename Context>
void MoeGateDispatchGradKernel(const Context& ctx, const Tensor& combine_weights,
                               const Tensor& scatter_index, const Tensor& expert_id,
                               const Tensor& y_grad, const Tensor& combine_weights_grad,
                               Tensor* x_grad, Tensor* gate_logits_grad) {
  DispatchGrad<T>(ctx, {}, combine_weights, scatter_index, expert_id.data<int32_t>(), y_grad,
                  combine_weights_grad, x_grad, gate_logits_grad);
}

template <typename T, typename Context>
void MoeGateDispatchPermuteGradKernel(const Context& ctx, const Tensor& combine_weights,
                                      const Tensor& scatter_index, const Tensor& expert_id,
                                      const Tensor& y_grad, const Tensor& combine_weights_grad,
                                      int64_t capacity, int64_t world_size, Tensor* x_grad,
                                      Tensor* gate_logits_grad) {
  RowTerms terms{};
  terms.map.interleave = InterleaveRanks(gate_logits_grad->dim(1), capacity, world_size);
  DispatchGrad<T>(ctx, terms, combine_weights, scatter_index, expert_id.data<int32_t>(), y_grad,
                  combine_weights_grad, x_grad, gate_logits_grad);
}

template <typename T, typename Context>
void MoeGateDispatchPartialGradKernel(const Context& ctx, const Tensor& combine_weights_out,
                                      const Tensor& scatter_index, const Tensor& y_grad,
                                      const Tensor& combine_weights_out_grad, Tensor* x_grad,
                                      Tensor* combine_weights_grad) {
  RowTerms terms{};
  terms.skips_past_end = true;
  DispatchGrad<T>(ctx, terms, combine_weights_out, scatter_index, /*expert_id=*/nullptr, y_grad,
                  combine_weights_out_grad, x_grad, combine_weights_grad);
}

}  // namespace pmo
