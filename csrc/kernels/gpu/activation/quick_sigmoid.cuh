#pragma once

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

// Enough for 16-bit and FP8 results. With ExactSigmoid, arithmetic would limit the fused kernels.
struct QuickSigmoid {
  float value;
  float complement;

  PMO_DEVICE explicit QuickSigmoid(float z) : value(ApproximateSigmoid(z)), complement(1 - value) {}
};

}  // namespace pmo::gpu
