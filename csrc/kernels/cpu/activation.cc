#include "kernels/funcs/activation.h"

#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using namespace cpu;

template <typename T>
void Forward(const ActivationArgs<T>& activation, int64_t row, float prob) {
  const int64_t width = activation.width;
  const T* x = activation.x + row * 2 * width;
  T* out = activation.out + row * width;
  for (int64_t i = 0; i < width; ++i) {
    out[i] = NarrowSum<T>(WeightedSwiGlu(Widen(x[i]), Widen(x[width + i]), prob));
  }
}

// Each chunk is computed before it is stored, since the outputs may be the inputs.
template <typename T>
void Backward(const ActivationArgs<T>& activation, int64_t row, float prob) {
  constexpr int64_t kStretch = 512;
  const int64_t width = activation.width;
  double prob_grad = 0;
  for (int64_t first = 0; first < width; first += kStretch) {
    const int64_t count = Min(kStretch, width - first), in_out = row * width + first,
                  in_x = in_out + row * width;
    float outs[kStretch], gate_grads[kStretch], up_grads[kStretch], prob_terms[kStretch];
    const T *x = activation.x + in_x, *out_grad = activation.out_grad + in_out;
    for (int64_t i = 0; i < count; ++i) {
      const auto terms =
          ActivationTerms::Of(Silu(Widen(x[i])), Widen(x[width + i]), prob, Widen(out_grad[i]));
      outs[i] = terms.out;
      gate_grads[i] = terms.gate_grad;
      up_grads[i] = terms.up_grad;
      prob_terms[i] = terms.prob_grad;
    }
    const auto store = [&](const float* values, T* destination) {
      for (int64_t i = 0; i < count; ++i) destination[i] = NarrowSum<T>(values[i]);
    };
    store(gate_grads, activation.x_grad + in_x);
    store(up_grads, activation.x_grad + in_x + width);
    if (activation.out) store(outs, activation.out + in_out);
    prob_grad += LaneSum<float>(count, [&](int64_t i) { return prob_terms[i]; });
  }
  if (activation.probs_grad) activation.probs_grad.Store(row, static_cast<float>(prob_grad));
}

}  // namespace

template <typename T>
void ApplyActivation(const CpuContext&, const ActivationArgs<T>& activation) {
  ParallelFor(activation.rows, 8 * activation.width, [&](int64_t row) {
    const KeepSubnormals keep_subnormals;
    WithFma([&] {
      const float prob = activation.probs ? activation.probs.Load(row) : 1;
      activation.with_grad ? Backward(activation, row, prob) : Forward(activation, row, prob);
    });
  });
}

template void ApplyActivation(const CpuContext&, const ActivationArgs<float>&);
template void ApplyActivation(const CpuContext&, const ActivationArgs<Float16>&);
template void ApplyActivation(const CpuContext&, const ActivationArgs<BFloat16>&);

}  // namespace pmo
