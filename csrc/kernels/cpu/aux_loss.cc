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

template <typename T, typename Count>
void ComputeAuxLoss(const CpuContext& ctx, const AuxLoss<T, Count>& aux) {
  using Real = Acc<T>;
  const int64_t columns = aux.sequences * aux.experts;
  Count* totals = ctx.Scratch<Count>(columns);
  std::fill_n(totals, columns, 0);
  for (int64_t row = 0; row < aux.count_rows; ++row) {
    for (int64_t e = 0; e < columns; ++e) totals[e] += aux.counts[row * columns + e];
  }
  Real* counts = ctx.Scratch<Real>(columns);
  std::copy_n(totals, columns, counts);

  const int64_t tasks_each = CeilDiv(aux.tokens, kTokensPerTask),
                tasks = aux.sequences * tasks_each;
  Real* partials = ctx.Scratch<Real>(tasks);
  cpu::ParallelFor(tasks, kTokensPerTask * aux.experts, [&](int64_t task) {
    const int64_t sequence = task / tasks_each, first = task % tasks_each * kTokensPerTask;
    partials[task] = WeightedSum(aux.probs + (sequence * aux.tokens + first) * aux.experts,
                                 Min(kTokensPerTask, aux.tokens - first), aux.experts,
                                 counts + sequence * aux.experts);
  });

  const auto scales = aux.ScalesFor(
      cpu::LaneSum<Real>(aux.has_tokens_mask ? aux.tokens : 0,
                         [&](int64_t s) { return Widen(aux.tokens_mask[s]); }),
      std::count(aux.dispatch_tokens_mask, aux.dispatch_tokens_mask + aux.dispatch_tokens, true));
  const Real sum = cpu::LaneSum<Real>(tasks, [&](int64_t task) { return partials[task]; });
  *aux.loss = Narrow<T>(sum / scales.length * scales.loss);
  if (!aux.length) return;
  *aux.length = Narrow<T>(scales.length);
  for (int32_t e = 0; e < aux.experts; ++e) aux.ce[e] = Narrow<T>(counts[e] / scales.length);
}

template <typename T>
void ComputeAuxLossGrad(const CpuContext&, const AuxLossGrad<T>& grad) {
  if (grad.tokens == 0) return;
  const Acc<T> factor =
      Widen(*grad.loss_grad) * grad.gain / (grad.length ? Widen(*grad.length) : 1);
  for (int32_t e = 0; e < grad.experts; ++e) {
    grad.probs_grad[e] = Narrow<T>(factor * grad.ce.template Load<Acc<T>>(e));
  }
  cpu::ParallelFor(grad.tokens - 1, grad.experts, [&](int64_t token) {
    std::copy_n(grad.probs_grad, grad.experts, grad.probs_grad + (token + 1) * grad.experts);
  });
}

#define INSTANTIATE(T, Count) \
  template void ComputeAuxLoss(const CpuContext&, const AuxLoss<T, Count>&);
PMO_FOR_EACH_AUX_LOSS(INSTANTIATE)
#define INSTANTIATE_GRAD(T) \
  template void ComputeAuxLossGrad(const CpuContext&, const AuxLossGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE_GRAD)

}  // namespace pmo
