// One block takes one row, so the sum for its probability needs no atomics. Memory bound. A thread
// reads all that it needs before it writes, and writes only where it has read.
#include "kernels/funcs/activation.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 256;

template <typename T, typename Functor, int N, bool kWithGrad>
__global__ void __launch_bounds__(kMaxThreads)
    ActivationKernel(const ActivationArgs<T> activation) {
  using P = Pack<T, N>;
  __shared__ float slots[kWarpSize];
  PdlWait();
  const int64_t in_out = blockIdx.x * activation.width, in_x = kPartsOf<Functor> * in_out;
  const int64_t packs = activation.width / N, to_up = Functor::kGated ? packs : 0;
  const float prob = activation.probs ? activation.probs.Load(blockIdx.x) : 1;
  float prob_grad = 0;
#pragma unroll 1
  for (int64_t p = threadIdx.x; p < packs; p += blockDim.x) {
    const auto gate = P::Load(activation.x + in_x, p).Widen(),
               up = P::Load(activation.x + in_x, to_up + p).Widen();
    const auto out_grad = (kWithGrad ? P::Load(activation.out_grad + in_out, p) : P{}).Widen();
    ActivationTerms terms[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      terms[i] = ActivationTerms::Of<Functor>(activation.spec, gate[i], up[i], prob, out_grad[i]);
      prob_grad += terms[i].prob_grad;
    }
    if constexpr (kWithGrad) {
      if (Functor::kGated)
        P::Of([&](int i) { return terms[i].gate_grad; }).Store(activation.x_grad + in_x, p);
      P::Of([&](int i) { return terms[i].up_grad; }).Store(activation.x_grad + in_x, to_up + p);
    }
    if (!kWithGrad || activation.out)
      P::Of([&](int i) { return terms[i].out; }).Store(activation.out + in_out, p);
  }
  if (!kWithGrad || !activation.probs_grad) return;
  prob_grad = BlockSum(prob_grad, slots);
  if (threadIdx.x == 0) activation.probs_grad.Store(blockIdx.x, prob_grad);
}

}  // namespace

template <typename T>
void ApplyActivation(const GpuContext& ctx, const ActivationArgs<T>& activation) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    const int64_t packs = activation.width / N,
                  rounds = Max<int64_t>(CeilDiv(packs, kMaxThreads), 1);
    VisitActivation(activation.spec, [&](auto functor) {
      using Functor = decltype(functor);
      Launch(ctx,
             activation.with_grad ? ActivationKernel<T, Functor, N, true>
                                  : ActivationKernel<T, Functor, N, false>,
             {activation.rows, ThreadsFor(CeilDiv(packs, rounds), kMaxThreads)}, activation);
    });
  };
  VisitPackSize(activation.width, launch, activation.x, activation.out, activation.out_grad,
                activation.x_grad);
}

template void ApplyActivation(const GpuContext&, const ActivationArgs<float>&);
template void ApplyActivation(const GpuContext&, const ActivationArgs<Float16>&);
template void ApplyActivation(const GpuContext&, const ActivationArgs<BFloat16>&);

}  // namespace pmo
