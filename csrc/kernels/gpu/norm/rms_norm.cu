// y = x * invvar * scale, one block per row.
//
// Memory bound. The row waits in registers while its mean square is reduced, so it is read once;
// only what exceeds kPacks packs per thread is read again.
#include "kernels/funcs/rms_norm.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 1024;

template <typename X, typename Y, int N, int kPacks>
__global__ void __launch_bounds__(kMaxThreads)
    RowNormKernel(const RowNorm<X, Y> norm, Acc<X> per_width) {
  using Real = Acc<X>;
  using PackX = Pack<X, N>;
  using PackY = Pack<Y, N>;
  __shared__ Real slots[kWarpSize];
  PdlWait();
  const int64_t packs = norm.width / N, row = blockIdx.x;
  const X* x = norm.x + row * norm.width;
  const int first_unheld = kPacks * blockDim.x + threadIdx.x;

  PackX held[kPacks] = {};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const int column = p * blockDim.x + threadIdx.x;
    if (column < packs) held[p] = PackX::Load(x, column);
  }
  Real squares = 0;
  const auto add_squares = [&](const PackX& pack) {
    const auto values = pack.Widen();
#pragma unroll
    for (int i = 0; i < N; ++i) squares += values[i] * values[i];
  };
#pragma unroll
  for (int p = 0; p < kPacks; ++p) add_squares(held[p]);
#pragma unroll 1
  for (int64_t column = first_unheld; column < packs; column += blockDim.x) {
    add_squares(PackX::Load(x, column));
  }

  const Real invvar = rsqrt(BlockSum(squares, slots) * per_width + norm.epsilon);
  if (threadIdx.x == 0) norm.invvar[row] = invvar;
  const auto write = [&](const PackX& pack, int64_t column) {
    const auto values = pack.Widen();
    const auto scale = PackY::Load(norm.scale, column).Widen();
    PackY::Of([&](int i) {
      return values[i] * invvar * scale[i];
    }).Store(norm.y + row * norm.width, column);
  };
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const int column = p * blockDim.x + threadIdx.x;
    if (column < packs) write(held[p], column);
  }
#pragma unroll 1
  for (int64_t column = first_unheld; column < packs; column += blockDim.x) {
    write(PackX::Load(x, column), column);
  }
}

}  // namespace

template <typename X, typename Y>
void NormalizeRows(const GpuContext& ctx, const RowNorm<X, Y>& norm) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    // Two packs a thread measure fastest; four only keep a wider row from being read twice.
    VisitAtLeast<2, 4>(CeilDiv(norm.width / N, kMaxThreads), [&](auto packs) {
      constexpr int kPacks = decltype(packs)::value;
      Launch(ctx, RowNormKernel<X, Y, N, kPacks>,
             {norm.rows, ThreadsFor(CeilDiv(norm.width / N, kPacks), kMaxThreads)}, norm,
             Acc<X>{1} / norm.width);
    });
  };
  VisitPackSize(norm.width, launch, norm.x, norm.scale, norm.y);
}

#define INSTANTIATE(X, Y) template void NormalizeRows(const GpuContext&, const RowNorm<X, Y>&);
PMO_FOR_EACH_NORM(INSTANTIATE)

}  // namespace pmo
