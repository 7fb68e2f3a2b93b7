#include "kernels/funcs/rms_norm.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using cpu::Narrow;
using cpu::Widen;

// scale_grad is summed in this many runs of rows at most, whatever the number of threads.
constexpr int64_t kMaxPartials = 64;

template <typename X, typename Y>
PMO_VECTORIZED void NormalizeRow(const RowNorm<X, Y>& norm, int64_t row) {
  using Real = Acc<X>;
  const int64_t width = norm.width;
  const X* x = norm.x + row * width;
  const Y* scale = norm.scale;
  Y* y = norm.y + row * width;
  const Real squares =
      cpu::LaneSum<Real>(width, [&](int64_t i) { return Widen(x[i]) * Widen(x[i]); });
  const Real invvar = 1 / std::sqrt(squares / width + norm.epsilon);
  norm.invvar[row] = invvar;
  for (int64_t i = 0; i < width; ++i) y[i] = Narrow<Y>(Widen(x[i]) * invvar * Widen(scale[i]));
}

template <typename X, typename Y>
PMO_VECTORIZED void AddRowGrad(const RowNormGrad<X, Y>& grad, int64_t row, Acc<X>* scale_grad) {
  using Real = Acc<X>;
  const int64_t width = grad.width;
  const X* x = grad.x + row * width;
  const Y* y_grad = grad.y_grad + row * width;
  const Y* scale = grad.scale;
  X* x_grad = grad.x_grad + row * width;
  const Real invvar = grad.invvar[row];
  const auto u = [&](int64_t i) { return Widen(y_grad[i]) * Widen(scale[i]); };
  const auto n = [&](int64_t i) { return Widen(x[i]) * invvar; };
  const Real mean = cpu::LaneSum<Real>(width, [&](int64_t i) { return u(i) * n(i); }) / width;
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) {
    scale_grad[i] += Widen(y_grad[i]) * n(i);
    x_grad[i] = Narrow<X>(NormInputGrad(u(i), n(i), mean, invvar));
  }
}

}  // namespace

template <typename X, typename Y>
void NormalizeRows(const CpuContext&, const RowNorm<X, Y>& norm) {
  cpu::ParallelFor(norm.rows, norm.width, [&](int64_t row) { NormalizeRow(norm, row); });
}

template <typename X, typename Y>
void NormalizeRowsGrad(const CpuContext& ctx, const RowNormGrad<X, Y>& grad) {
  using Real = Acc<X>;
  const int64_t runs = Min(kMaxPartials, grad.rows), width = grad.width;
  Real* partials = ctx.Scratch<Real>(runs * width);
  cpu::ParallelFor(runs, CeilDiv(grad.rows, kMaxPartials) * width, [&](int64_t run) {
    std::fill_n(partials + run * width, width, 0);
    for (int64_t row = grad.rows * run / runs; row < grad.rows * (run + 1) / runs; ++row) {
      AddRowGrad(grad, row, partials + run * width);
    }
  });
  cpu::ParallelFor(width, runs, [&](int64_t column) {
    Real sum = 0;
    for (int64_t run = 0; run < runs; ++run) sum += partials[run * width + column];
    grad.scale_grad[column] = Narrow<Y>(sum);
  });
}

#define INSTANTIATE(X, Y)                                               \
  template void NormalizeRows(const CpuContext&, const RowNorm<X, Y>&); \
  template void NormalizeRowsGrad(const CpuContext&, const RowNormGrad<X, Y>&);
PMO_FOR_EACH_NORM(INSTANTIATE)

}  // namespace pmo
