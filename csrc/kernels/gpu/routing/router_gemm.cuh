// What the kernels of the router's GEMMs share.
//
// A float32 is the sum of three bf16 pieces, and a float16 of two, so the tensor cores can multiply
// them exactly. They truncate as they accumulate, though, which over a long K costs more than the
// third piece gains. So each stage of K starts from zero, and float32 additions sum the stages.
#pragma once

#include "kernels/funcs/router_gemm.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

inline constexpr int kRouterStageK = 64;

// Rounds two values to bf16, and leaves in them what that has lost.
PMO_DEVICE uint32_t TakePiece(float& low, float& high) {
  const uint32_t piece = NarrowTwo<BFloat16>(low, high);
  const float2 taken = WidenTwo<BFloat16>(piece);
  low -= taken.x;
  high -= taken.y;
  return piece;
}

// out[outer, experts] = x * floats, where floats is [k, experts]. x is transposed in a wgrad.
struct TimesFloats {
  TypedPtr x;
  const float* floats;
  int32_t outer;
  int32_t k;
  int32_t experts;
  bool wgrad;

  // `out` if that will do, and else scratch.
  PartialSums NewParts(const GpuContext& ctx, int32_t count, float* out) const {
    const int64_t size = int64_t{outer} * experts;
    return {count == 1 && out ? out : ctx.Scratch<float>(count * size), count, size};
  }
  // Every part of the logits is read again by the few blocks that route.
  int32_t MostParts() const {
    return Min<int64_t>(CeilDiv(k, kRouterStageK), wgrad ? 64 : kMostLogitParts);
  }
};

inline bool AreVectors(std::initializer_list<const void*> pointers) {
  return std::all_of(pointers.begin(), pointers.end(), [](const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes == 0;
  });
}

PartialSums Sm80RouterGemm(const GpuContext& ctx, const TimesFloats& gemm, float* out);
void Sm80RouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const float* logits_grad);
// These take an x of bf16, whose rows are aligned.
PartialSums Sm90RouterGemm(const GpuContext& ctx, const TimesFloats& gemm, float* out);
bool Sm90RouterDgradFits(const GpuContext& ctx, int32_t experts);
void Sm90RouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const BFloat16* logits_grad);

}  // namespace pmo::gpu
