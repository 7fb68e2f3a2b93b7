// The forward pass of an expert layer for a few tokens, where the time goes to reading weights.
#pragma once

#include "kernels/funcs/activation.h"
#include "kernels/funcs/row_map.h"

namespace pmo {

inline constexpr int kMaxDecodeTokens = 64;
// One thread block plans the rows, with a thread for each pair and each expert.
inline constexpr int kMaxDecodePairs = 1024, kMaxDecodeExperts = 1024;

// One projection of all experts.
struct DecodeWeight {
  TypedPtr data;                  // [E, K, N] in 16 bits, or FP8 data [E, N, K]
  const float* scales = nullptr;  // of FP8 data: [E, ceil(N / 128), ceil(K / 128)]
  TypedPtr bias = {};             // [E, N]; may be null
};

// The routed experts, or the shared ones.
struct DecodeExperts {
  Route route = {};  // null ids are all 0
  FaultSink faults = {};
  const float* weights = nullptr;  // [T, k]; null means 1
  int32_t width = 0;
  DecodeWeight up = {}, down = {};
  ActivationSpec activation = {};
};

struct DecodeLayer {
  TypedPtr x;             // [T, H]; FP8 data only with FP8 weights
  const float* x_scales;  // [T, ceil(H / 128)], if x is FP8 data
  int32_t hidden_size;
  DecodeExperts routed;
  DecodeExperts shared;  // has no pairs if there are none
  TypedPtr y;            // [T, H]
};

// Needs a routed pair, and matrices whose rows are whole aligned vectors of 16 bytes.
void Decode(const GpuContext& ctx, const DecodeLayer& layer);

}  // namespace pmo
