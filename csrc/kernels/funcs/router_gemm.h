// The router's three GEMMs. Each has a float32 operand beside an x of any float dtype, and none
// makes a float32 copy of x.
//
//   x       [T, H]
//   weight  [H, E] float32
#pragma once

#include "kernels/funcs/for_each.h"

namespace pmo {

// A float32 matrix that is still to be added up, because its GEMM split K.
struct PartialSums {
  float* data;  // [count, size]
  int32_t count;
  int64_t size;
};

inline constexpr int kMostLogitParts = 8;

// The index is an element of the matrix. `out` may be the only part.
struct AddParts {
  PartialSums parts;
  float* out;
  const float* bias = nullptr;  // for each of the columns
  int32_t columns = 0;

  PMO_ELEMENT void operator()(int64_t i) const {
    float sum = 0;
    for (int32_t part = 0; part < parts.count; ++part) sum += parts.data[part * parts.size + i];
    out[i] = bias ? sum + bias[i % columns] : sum;
  }
};

struct RouterGemm {
  TypedPtr x;
  const float* weight;
  int32_t tokens;
  int32_t hidden;
  int32_t experts;
};

// The logits' gradient.
struct LogitsGrad {
  const float* values;  // [T, E]
  // If set, the same in bf16, with each row padded by zeros to a multiple of kRoundedPitch.
  const BFloat16* rounded = nullptr;
};
inline constexpr int kRoundedPitch = 64;

// These two write to `out` if they have only one part and it is not null, and else to scratch.
PartialSums RouterLogits(const CpuContext& ctx, const RouterGemm& gemm, float* out);
PartialSums RouterLogits(const GpuContext& ctx, const RouterGemm& gemm, float* out);
PartialSums RouterWgrad(const CpuContext& ctx, const RouterGemm& gemm, const float* logits_grad,
                        float* out);
PartialSums RouterWgrad(const GpuContext& ctx, const RouterGemm& gemm, const float* logits_grad,
                        float* out);

// x_grad = addend + logits_grad * weight^T, in x's dtype and to its precision.
struct RouterDgrad {
  RouterGemm gemm;
  const void* addend;  // may be null
  void* x_grad;
};

// Whether RunRouterDgrad is faster with LogitsGrad::rounded.
inline bool WantsRounded(const CpuContext&, const RouterDgrad&) { return false; }
bool WantsRounded(const GpuContext& ctx, const RouterDgrad& dgrad);
void RunRouterDgrad(const CpuContext& ctx, const RouterDgrad& dgrad, const LogitsGrad& grad);
void RunRouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const LogitsGrad& grad);

}  // namespace pmo
