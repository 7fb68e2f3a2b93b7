#include "kernels/funcs/activation.h"

#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using namespace cpu;

template <typename Functor, typename T>
void Forward(const ActivationArgs<T>& activation, int64_t row, float prob) {
  const ActivationSpec spec = activation.spec;  // a copy cannot alias the output
  const int64_t width = activation.width;
  const T *gate = activation.x + row * kPartsOf<Functor> * width,
          *up = gate + Functor::kGated * width;
  T* out = activation.out + row * width;
  for (int64_t i = 0; i < width; ++i) {
    out[i] =
        NarrowSum<T>(ActivationTerms::Of<Functor>(spec, Widen(gate[i]), Widen(up[i]), prob).out);
  }
}

// Each chunk is computed before it is stored, since the outputs may be the inputs.
template <typename Functor, typename T>
void Backward(const ActivationArgs<T>& activation, int64_t row, float prob) {
  constexpr int64_t kChunk = 512;
  const ActivationSpec spec = activation.spec;
  const int64_t width = activation.width, to_up = Functor::kGated * width;
  double prob_grad = 0;
  for (int64_t first = 0; first < width; first += kChunk) {
    const int64_t count = Min(kChunk, width - first), in_out = row * width + first,
                  in_x = in_out + row * to_up;
    float outs[kChunk], gate_grads[kChunk], up_grads[kChunk], prob_terms[kChunk];
    const T *x = activation.x + in_x, *out_grad = activation.out_grad + in_out;
    for (int64_t i = 0; i < count; ++i) {
      const auto terms = ActivationTerms::Of<Functor>(spec, Widen(x[i]), Widen(x[to_up + i]), prob,
                                                      Widen(out_grad[i]));
      outs[i] = terms.out;
      gate_grads[i] = terms.gate_grad;
      up_grads[i] = terms.up_grad;
      prob_terms[i] = terms.prob_grad;
    }
    const auto store = [&](const float* values, T* destination) {
      for (int64_t i = 0; i < count; ++i) destination[i] = NarrowSum<T>(values[i]);
    };
    if (Functor::kGated) store(gate_grads, activation.x_grad + in_x);
    store(up_grads, activation.x_grad + in_x + to_up);
    if (activation.out) store(outs, activation.out + in_out);
    prob_grad += LaneSum<float>(count, [&](int64_t i) { return prob_terms[i]; });
  }
  if (activation.probs_grad) activation.probs_grad.Store(row, static_cast<float>(prob_grad));
}

}  // namespace

template <typename T>
void ApplyActivation(const CpuContext&, const ActivationArgs<T>& activation) {
  VisitActivation(activation.spec, [&](auto functor) {
    using Functor = decltype(functor);
    ParallelFor(activation.rows, 8 * activation.width, [&](int64_t row) {
      const KeepSubnormals keep_subnormals;
      WithFma([&] {
        const float prob = activation.probs ? activation.probs.Load(row) : 1;
        activation.with_grad ? Backward<Functor>(activation, row, prob)
                             : Forward<Functor>(activation, row, prob);
      });
    });
  });
}

template void ApplyActivation(const CpuContext&, const ActivationArgs<float>&);
template void ApplyActivation(const CpuContext&, const ActivationArgs<Float16>&);
template void ApplyActivation(const CpuContext&, const ActivationArgs<BFloat16>&);

}  // namespace pmo
