#include "kernels/funcs/weight_grad.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

void ScatterWeightGrad(const CpuContext&, const WeightGrad& grad) {
  const int32_t k = grad.pairs.k;
  for (int32_t pair = 0; pair < grad.pairs.total(); ++pair) {
    grad.Check(pair / k, pair % k);
  }
  cpu::ParallelFor(grad.pairs.tokens, grad.columns, [&](int64_t token) {
    float* out = grad.out + token * grad.columns;
    std::fill_n(out, grad.columns, 0.f);
    for (int32_t j = 0; j < k; ++j) {
      const int32_t pair = token * k + j;
      if (grad.IsLive(pair)) out[grad.Column(pair, j)] += grad.weights_grad[pair];
    }
  });
}

}  // namespace pmo
