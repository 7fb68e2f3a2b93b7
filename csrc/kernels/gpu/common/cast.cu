#include "kernels/funcs/cast.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 256;
constexpr int kPacks = 4;

// The source is an input of the op, so the casts of several pieces overlap.
template <typename From, typename To, int N>
__global__ void __launch_bounds__(kThreads, 1)
    CastKernel(const From* source, int64_t packs, To* destination) {
  PdlLaunchDependents();
  const int64_t first = int64_t{blockIdx.x} * kPacks * kThreads + threadIdx.x;
  Pack<From, N> data[kPacks] = {};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (first + p * kThreads < packs) data[p] = Pack<From, N>::Load(source, first + p * kThreads);
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (first + p * kThreads >= packs) break;
    if constexpr (std::is_same_v<From, To>) {
      data[p].Store(destination, first + p * kThreads);
    } else {
      const auto values = data[p].Widen();
      Pack<To, N>::Of([&](int i) { return values[i]; }).Store(destination, first + p * kThreads);
    }
  }
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

}  // namespace

template <typename From, typename To>
void CastElements(const GpuContext& ctx, const From* source, int64_t count, To* destination) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    Launch(ctx, CastKernel<From, To, N>, {CeilDiv(count / N, kPacks * kThreads), kThreads}, source,
           count / N, destination);
  };
  VisitPackSize(count, launch, source, destination);
}

#define INSTANTIATE(From, To) \
  template void CastElements(const GpuContext&, const From*, int64_t, To*);
PMO_FOR_EACH_CAST(INSTANTIATE)

}  // namespace pmo
