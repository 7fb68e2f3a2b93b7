// The load-balancing loss and its gradient; ops.yaml gives the formula.
#pragma once

#include "kernels/funcs/typed_ptr.h"

namespace pmo {

template <typename T, typename Count = int64_t>
struct AuxLoss {
  const T* probs;  // [tokens, experts]
  int64_t tokens;
  int32_t experts;
  const Count* counts;  // [count_rows, experts]; several rows, which are added up, must be integers
  int64_t count_rows;
  // If above 1, probs and counts hold this many such tables, and the loss sums over them.
  int64_t sequences = 1;
  // An empty mask counts as given, so presence is apart from the pointers.
  bool has_tokens_mask;
  const T* tokens_mask;  // [tokens]
  bool has_dispatch_tokens_mask;
  const bool* dispatch_tokens_mask;
  int64_t dispatch_tokens;
  Acc<T> unmasked_length;
  Acc<T> gain;  // g
  Acc<T> clip_min;

  T* loss;
  T* length;  // may be null, and then so is ce
  T* ce;      // [experts]

  struct Scales {
    Acc<T> length;  // n
    Acc<T> loss;    // turns the sum of counts[e] * probs[s, e] into the loss, with one more 1 / n
  };

  PMO_HOST_DEVICE Scales ScalesFor(Acc<T> mask_sum, Acc<T> dispatch_mask_sum) const {
    const Acc<T> raw = has_dispatch_tokens_mask ? dispatch_mask_sum
                       : has_tokens_mask        ? mask_sum
                                                : unmasked_length;
    const bool rescaled = has_tokens_mask && has_dispatch_tokens_mask && dispatch_tokens != tokens;
    const Acc<T> f = rescaled ? raw / Max(mask_sum, clip_min) : 1;
    const Acc<T> n = Max(raw, clip_min);
    return {n, f * gain / n};
  }
};

// The sum of counts[e] * probs[s, e], times the gain, with no masks and no other outputs.
template <typename T, typename Count>
AuxLoss<T, Count> PlainAuxLoss(const T* probs, int64_t tokens, int64_t experts, const Count* counts,
                               float gain, T* loss) {
  AuxLoss<T, Count> aux{probs, tokens, static_cast<int32_t>(experts), counts, /*count_rows=*/1};
  aux.unmasked_length = 1;
  aux.gain = gain;
  aux.loss = loss;
  return aux;
}

template <typename T>
struct AuxLossGrad {
  const T* length;  // null means 1
  TypedPtr ce;
  const T* loss_grad;
  Acc<T> gain;
  int64_t tokens;
  int32_t experts;
  T* probs_grad;
};

template <typename T, typename Count>
void ComputeAuxLoss(const CpuContext& ctx, const AuxLoss<T, Count>& aux);
template <typename T, typename Count>
void ComputeAuxLoss(const GpuContext& ctx, const AuxLoss<T, Count>& aux);

template <typename T>
void ComputeAuxLossGrad(const CpuContext& ctx, const AuxLossGrad<T>& grad);
template <typename T>
void ComputeAuxLossGrad(const GpuContext& ctx, const AuxLossGrad<T>& grad);

}  // namespace pmo

#define PMO_FOR_EACH_AUX_LOSS(apply)                                                            \
  apply(float, int64_t) apply(double, int64_t) apply(Float16, int64_t) apply(BFloat16, int64_t) \
      apply(float, float) apply(Float16, float) apply(BFloat16, float)
