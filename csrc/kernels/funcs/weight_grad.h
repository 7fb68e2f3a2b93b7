// Hands the gradient of each live pair's weight back to where the weight came from.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

// out[s, c] = sum of weights_grad[s, j] over the j with weights[s, j] != 0 and column(s, j) = c.
struct WeightGrad {
  PairCount pairs;
  const float* weights;       // [tokens, k]
  const float* weights_grad;  // [tokens, k]
  const int32_t* expert_id;   // [tokens, k] columns; null means column j
  int32_t columns;
  float* out;  // [tokens, columns]
  FaultSink faults;

  PMO_HOST_DEVICE bool IsLive(int32_t pair) const { return weights[pair] != 0; }
  PMO_HOST_DEVICE int32_t Column(int32_t pair, int32_t choice) const {
    return expert_id ? expert_id[pair] : choice;
  }
  PMO_HOST_DEVICE void Check(int32_t token, int32_t choice) const {
    const int32_t pair = token * pairs.k + choice, column = Column(pair, choice);
    if ((column < 0 || column >= columns) && IsLive(pair))
      faults.Report(Fault::kLiveIndex, columns, column, choice, token);
  }
};

void ScatterWeightGrad(const CpuContext& ctx, const WeightGrad& grad);
void ScatterWeightGrad(const GpuContext& ctx, const WeightGrad& grad);

}  // namespace pmo
