// The generations of GPU that kernels tell apart. Kernels ask for a feature, never for a
// generation.
#pragma once

namespace pmo {

enum class GpuGeneration { kSm80, kSm90, kSm100 };

struct GpuFeatures {
  bool pdl;        // programmatic dependent launch
  bool bulk_copy;  // cp.async.bulk
  bool wgmma;      // and with it the sm_90 GEMMs
};

inline const GpuFeatures& FeaturesOf(GpuGeneration generation) {
  static constexpr GpuFeatures kFeatures[] = {
      /*kSm80=*/{false, false, false},
      /*kSm90=*/{true, true, true},
      /*kSm100=*/{true, true, false},
  };
  return kFeatures[static_cast<int>(generation)];
}

// Both are compute capabilities, such as 90. A newer GPU may run code compiled from older PTX.
inline GpuGeneration GenerationOf(int device, int code) {
  if (device < 90 || code < 90) return GpuGeneration::kSm80;
  return device == 90 ? GpuGeneration::kSm90 : GpuGeneration::kSm100;
}

}  // namespace pmo
