// What the kernels that fuse a 16-bit activation share.
#pragma once

#include "kernels/funcs/activation_fusions.h"
#include "kernels/gpu/activation/quick_sigmoid.cuh"
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

template <typename T>
using Vector = Pack<T, kVectorBytes / sizeof(T)>;

template <typename Functor, typename T>
PMO_DEVICE Vector<T> Activated(const ActivationSpec& spec, const Vector<T>& gate,
                               const Vector<T>& up, float prob) {
  const auto gates = gate.Widen(), ups = up.Widen();
  return Vector<T>::Of([&](int i) {
    return ActivationTerms::Of<Functor, QuickSigmoid>(spec, gates[i], ups[i], prob).out;
  });
}

// Turns gate and up into their gradients, and `grad` from the output's gradient into the output.
// Returns their share of the probability's gradient.
template <typename Functor, typename T>
PMO_DEVICE float Differentiate(const ActivationSpec& spec, Vector<T>& gate, Vector<T>& up,
                               Vector<T>& grad, float prob) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  const auto gates = gate.Widen(), ups = up.Widen(), grads = grad.Widen();
  ActivationTerms terms[kCount];
  float prob_grad = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    terms[i] = ActivationTerms::Of<Functor, QuickSigmoid>(spec, gates[i], ups[i], prob, grads[i]);
    prob_grad += terms[i].prob_grad;
  }
  gate = Vector<T>::Of([&](int i) { return terms[i].gate_grad; });
  up = Vector<T>::Of([&](int i) { return terms[i].up_grad; });
  grad = Vector<T>::Of([&](int i) { return terms[i].out; });
  return prob_grad;
}

// The probabilities' gradients, as a share for each 128 columns. Adding them in order, and not with
// atomics, gives the same bits on every run.
struct ProbShares {
  float* shares;  // [count, rows]
  int32_t count;
  int32_t rows;
  TypedPtr totals;

  template <typename T>
  static ProbShares For(const GpuContext& ctx, const ActivationArgs<T>& activation) {
    const int32_t count = CeilDiv(activation.width, kQuantBlock);
    return {ctx.Scratch<float>(count * activation.rows), count,
            static_cast<int32_t>(activation.rows), activation.probs_grad};
  }

  PMO_DEVICE float& At(int32_t block, int32_t row) const {
    return shares[int64_t{block} * rows + row];
  }
  PMO_DEVICE void operator()(int64_t row) const {
    float total = 0;
    for (int32_t block = 0; block < count; ++block) total += At(block, row);
    totals.Store(row, total);
  }
};

}  // namespace pmo::gpu
