// One block takes one row, so the sum for its probability needs no atomics. Memory bound. A thread
// reads all that it needs before it writes, and writes only where it has read.
#include "kernels/funcs/swiglu.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 256;

template <typename T, int N, bool kWithGrad>
__global__ void __launch_bounds__(kMaxThreads) SwiGluKernel(const SwiGlu<T> swiglu) {
  using P = Pack<T, N>;
  __shared__ float slots[kWarpSize];
  WaitForPreviousKernel();
  const int64_t in_out = blockIdx.x * swiglu.width, in_x = 2 * in_out, packs = swiglu.width / N;
  const float prob = swiglu.probs ? swiglu.probs.Load(blockIdx.x) : 1;
  float prob_grad = 0;
#pragma unroll 1
  for (int64_t p = threadIdx.x; p < packs; p += blockDim.x) {
    const auto gate = P::Load(swiglu.x + in_x, p).Widen(),
               up = P::Load(swiglu.x + in_x, packs + p).Widen();
    if constexpr (kWithGrad) {
      const auto out_grad = P::Load(swiglu.out_grad + in_out, p).Widen();
      SwiGluTerms terms[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        terms[i] = SwiGluTerms::Of(Silu(gate[i]), up[i], prob, out_grad[i]);
        prob_grad += terms[i].prob_grad;
      }
      P::Of([&](int i) { return terms[i].gate_grad; }).Store(swiglu.x_grad + in_x, p);
      P::Of([&](int i) { return terms[i].up_grad; }).Store(swiglu.x_grad + in_x, packs + p);
      if (swiglu.out) P::Of([&](int i) { return terms[i].out; }).Store(swiglu.out + in_out, p);
    } else {
      P::Of([&](int i) {
        return WeightedSwiGlu(gate[i], up[i], prob);
      }).Store(swiglu.out + in_out, p);
    }
  }
  if (!kWithGrad || !swiglu.probs_grad) return;
  prob_grad = BlockSum(prob_grad, slots);
  if (threadIdx.x == 0) swiglu.probs_grad.Store(blockIdx.x, prob_grad);
}

}  // namespace

template <typename T>
void ApplySwiGlu(const GpuContext& ctx, const SwiGlu<T>& swiglu) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    const int64_t packs = swiglu.width / N, rounds = Max<int64_t>(CeilDiv(packs, kMaxThreads), 1);
    Launch(ctx, swiglu.with_grad ? SwiGluKernel<T, N, true> : SwiGluKernel<T, N, false>,
           {swiglu.rows, ThreadsFor(CeilDiv(packs, rounds), kMaxThreads)}, swiglu);
  };
  VisitPackSize(swiglu.width, launch, swiglu.x, swiglu.out, swiglu.out_grad, swiglu.x_grad);
}

template void ApplySwiGlu(const GpuContext&, const SwiGlu<float>&);
template void ApplySwiGlu(const GpuContext&, const SwiGlu<Float16>&);
template void ApplySwiGlu(const GpuContext&, const SwiGlu<BFloat16>&);

}  // namespace pmo
