#include "kernels/funcs/swiglu.h"

#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using namespace cpu;

template <typename T>
void Forward(const SwiGlu<T>& swiglu, int64_t row, float prob) {
  const int64_t width = swiglu.width;
  const T* x = swiglu.x + row * 2 * width;
  T* out = swiglu.out + row * width;
  for (int64_t i = 0; i < width; ++i) {
    out[i] = NarrowSum<T>(WeightedSwiGlu(Widen(x[i]), Widen(x[width + i]), prob));
  }
}

// A stretch is computed before it is stored, since the outputs may be the inputs.
template <typename T>
void Backward(const SwiGlu<T>& swiglu, int64_t row, float prob) {
  constexpr int64_t kStretch = 512;
  const int64_t width = swiglu.width;
  double prob_grad = 0;
  for (int64_t first = 0; first < width; first += kStretch) {
    const int64_t count = Min(kStretch, width - first), in_out = row * width + first,
                  in_x = in_out + row * width;
    float outs[kStretch], gate_grads[kStretch], up_grads[kStretch], prob_terms[kStretch];
    const T *x = swiglu.x + in_x, *out_grad = swiglu.out_grad + in_out;
    for (int64_t i = 0; i < count; ++i) {
      const auto terms =
          SwiGluTerms::Of(Silu(Widen(x[i])), Widen(x[width + i]), prob, Widen(out_grad[i]));
      outs[i] = terms.out;
      gate_grads[i] = terms.gate_grad;
      up_grads[i] = terms.up_grad;
      prob_terms[i] = terms.prob_grad;
    }
    const auto store = [&](const float* values, T* destination) {
      for (int64_t i = 0; i < count; ++i) destination[i] = NarrowSum<T>(values[i]);
    };
    store(gate_grads, swiglu.x_grad + in_x);
    store(up_grads, swiglu.x_grad + in_x + width);
    if (swiglu.out) store(outs, swiglu.out + in_out);
    prob_grad += LaneSum<float>(count, [&](int64_t i) { return prob_terms[i]; });
  }
  if (swiglu.probs_grad) swiglu.probs_grad.Store(row, static_cast<float>(prob_grad));
}

}  // namespace

template <typename T>
void ApplySwiGlu(const CpuContext&, const SwiGlu<T>& swiglu) {
  ParallelFor(swiglu.rows, 8 * swiglu.width, [&](int64_t row) {
    const KeepSubnormals keep_subnormals;
    WithFma([&] {
      const float prob = swiglu.probs ? swiglu.probs.Load(row) : 1;
      swiglu.with_grad ? Backward(swiglu, row, prob) : Forward(swiglu, row, prob);
    });
  });
}

template void ApplySwiGlu(const CpuContext&, const SwiGlu<float>&);
template void ApplySwiGlu(const CpuContext&, const SwiGlu<Float16>&);
template void ApplySwiGlu(const CpuContext&, const SwiGlu<BFloat16>&);

}  // namespace pmo
