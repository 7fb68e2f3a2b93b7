// The down-projection's dgrad on Hopper, with the activation's gradient in its epilogue.
#include "kernels/gpu/gemm/sm90/activation_mainloop.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace sm90;

#if PMO_WITH_WARPGROUPS
// A thread takes a vector of the output's gradient. Its gate and up are read one step early.
template <typename T, typename Functor>
class GradientEpilogue {
 public:
  static constexpr int kRowThreads = 2 * kSubtile / kVectorElements,
                       kRows = kConsumerThreads / kRowThreads;

  PMO_DEVICE GradientEpilogue(const ActivationArgs<T>& activation, const ProbShares& shares)
      : activation_(activation), shares_(shares) {}

  PMO_DEVICE void Begin(const TilePart& part) {
    const uint32_t thread = FreshThreadIndex();
    Fetch(part, thread / kRowThreads, Column(part, thread));
    // DRAM can take longer to answer than a step lasts. Gate and up each count as a row here.
    const int64_t row =
        kParts * int64_t{part.first_row} + Min<int32_t>(thread, kParts * part.rows - 1);
#pragma unroll
    for (int left = 0; left < 2 * kSubtile; left += kSubtile) {
      Prefetch(activation_.x + row * Width() + Min(part.first_column + left, Width() - 1));
    }
  }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t r = top + thread / kRowThreads, column = Column(part, thread);
    Vector<T> gate = gate_, up = up_,
              grad{VectorOfPart<ActivationShared>(across / 8, r, across % 8)};
    float share = Differentiate<Functor>(activation_.spec, gate, up, grad, prob_);
    const bool exists = r < part.rows && column < Width();
    const int64_t start = int64_t{part.first_row + r} * Width();
    T* x_grad = activation_.x_grad + kParts * start + column;
    if constexpr (Functor::kGated) StoreIf(exists, x_grad, gate.bits);
    StoreIf(exists, x_grad + (kParts - 1) * Width(), up.bits);
    StoreIf(exists, activation_.out + start + column, grad.bits);
    share = exists ? share : 0;
    Fetch(part, r + kRows, column);
#pragma unroll
    for (int distance = 1; distance < kRowThreads; distance *= 2) {
      share += ShflXor(share, distance);
    }
    StoreIf(exists && across == 0, &shares_.At(part.first_column / kQuantBlock, part.first_row + r),
            share);
  }

 private:
  static constexpr int kParts = kPartsOf<Functor>;

  PMO_DEVICE int32_t Width() const { return activation_.width; }
  PMO_DEVICE static int32_t Column(const TilePart& part, uint32_t thread) {
    return part.first_column + thread % kRowThreads * kVectorElements;
  }

  PMO_DEVICE void Fetch(const TilePart& part, int32_t r, int32_t column) {
    const int32_t row = part.first_row + Min(r, part.rows - 1);
    const T* x =
        activation_.x + kParts * int64_t{row} * Width() + Min(column, Width() - kVectorElements);
    if constexpr (Functor::kGated) gate_ = Vector<T>::Load(x, 0);
    up_ = Vector<T>::Load(x + (kParts - 1) * Width(), 0);
    prob_ = activation_.probs.template As<float>()[row];
  }

  const ActivationArgs<T>& activation_;
  const ProbShares& shares_;
  Vector<T> gate_ = {}, up_ = {};
  float prob_ = 0;
};
#endif

template <typename T, typename Functor>
struct Sm90GemmActivationGrad : ActivationMainloop<T, /*kBTransposed=*/false> {
  ActivationArgs<T> activation;
  ProbShares shares;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE void Produce(const Parameters& p, const GemmTile& tile,
                          PipelineState<ActivationShared>& pipe) const {
    this->ProduceWeight(p, tile, pipe, tile.first_column, kSlabLines);
  }

  PMO_DEVICE void Consume(const Parameters& p) const {
    this->template ConsumeWith<false>(p, GradientEpilogue<T, Functor>(activation, shares),
                                      [](const GemmTile&, int) { return 0.f; });
  }
#endif
};

}  // namespace

template <typename T>
void gpu::Sm90GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                                     const ActivationArgs<T>& activation) {
  const ProbShares shares = ProbShares::For(ctx, activation);
  VisitActivation(activation.spec, [&](auto functor) {
    LaunchGemm<pass::Dgrad>(ctx, gemm,
                            Sm90GemmActivationGrad<T, decltype(functor)>{{}, activation, shares});
  });
  ForEach(ctx, activation.rows, shares);
}

template void gpu::Sm90GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                              const ActivationArgs<Float16>&);
template void gpu::Sm90GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                              const ActivationArgs<BFloat16>&);

}  // namespace pmo
