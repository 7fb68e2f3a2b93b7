#include "kernels/funcs/aux_loss.h"

#include <algorithm>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using cpu::Narrow;
using cpu::Widen;

constexpr int64_t kTokensPerTask = 64;

template <typename T>
PMO_VECTORIZED Acc<T> WeightedSum(const T* probs, int64_t tokens, int64_t experts,
                                  const Acc<T>* counts) {
  Acc<T> sum = 0;
  for (const T* row = probs; tokens > 0; --tokens, row += experts) {
    sum += cpu::LaneSum<Acc<T>>(experts, [&](int64_t e) { return counts[e] * Widen(row[e]); });
  }
  return sum;
}

}  // namespace

template <typename T>
void ComputeAuxLoss(const CpuContext& ctx, const AuxLoss<T>& aux) {
  using Real = Acc<T>;
  int64_t* totals = ctx.Scratch<int64_t>(aux.experts);
  std::fill_n(totals, aux.experts, 0);
  for (int64_t row = 0; row < aux.count_rows; ++row) {
    for (int32_t e = 0; e < aux.experts; ++e) totals[e] += aux.counts[row * aux.experts + e];
  }
  Real* counts = ctx.Scratch<Real>(aux.experts);
  std::copy_n(totals, aux.experts, counts);

  const int64_t tasks = CeilDiv(aux.tokens, kTokensPerTask);
  Real* partials = ctx.Scratch<Real>(tasks);
  cpu::ParallelFor(tasks, kTokensPerTask * aux.experts, [&](int64_t task) {
    const int64_t first = task * kTokensPerTask;
    partials[task] = WeightedSum(aux.probs + first * aux.experts,
                                 Min(kTokensPerTask, aux.tokens - first), aux.experts, counts);
  });

  const auto scales = aux.ScalesFor(
      cpu::LaneSum<Real>(aux.has_tokens_mask ? aux.tokens : 0,
                         [&](int64_t s) { return Widen(aux.tokens_mask[s]); }),
      std::count(aux.dispatch_tokens_mask, aux.dispatch_tokens_mask + aux.dispatch_tokens, true));
  const Real sum = cpu::LaneSum<Real>(tasks, [&](int64_t task) { return partials[task]; });
  *aux.loss = Narrow<T>(sum / scales.length * scales.loss);
  *aux.length = Narrow<T>(scales.length);
  for (int32_t e = 0; e < aux.experts; ++e) aux.ce[e] = Narrow<T>(counts[e] / scales.length);
}

template <typename T>
void ComputeAuxLossGrad(const CpuContext&, const AuxLossGrad<T>& grad) {
  if (grad.tokens == 0) return;
  const Acc<T> factor = Widen(*grad.loss_grad) * grad.gain / Widen(*grad.length);
  for (int32_t e = 0; e < grad.experts; ++e) {
    grad.probs_grad[e] = Narrow<T>(factor * Widen(grad.ce[e]));
  }
  cpu::ParallelFor(grad.tokens - 1, grad.experts, [&](int64_t token) {
    std::copy_n(grad.probs_grad, grad.experts, grad.probs_grad + (token + 1) * grad.experts);
  });
}

#define INSTANTIATE(T)                                                \
  template void ComputeAuxLoss(const CpuContext&, const AuxLoss<T>&); \
  template void ComputeAuxLossGrad(const CpuContext&, const AuxLossGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
