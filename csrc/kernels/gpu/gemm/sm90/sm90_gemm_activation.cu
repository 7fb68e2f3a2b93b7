// The up-projection on Hopper, with the activation in its epilogue. It writes both results.
#include "kernels/gpu/gemm/sm90/activation_mainloop.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace sm90;

#if PMO_WITH_WARPGROUPS
// A gated tile is 64 gate columns beside their 64 up columns, and any other is 128 adjacent
// columns.
template <typename Functor>
struct TileColumns {
  int32_t first;  // of the left half, in x
  int32_t gap;    // from there to the right half

  PMO_DEVICE TileColumns(int32_t first_column, int32_t width)
      : first(first_column / kPartsOf<Functor>), gap(Functor::kGated ? width : kSubtile) {}
};

// A thread takes a vector of each half.
template <typename T, typename Functor>
class ActivationEpilogue {
 public:
  static constexpr int kRowThreads = kSubtile / kVectorElements,
                       kRows = kConsumerThreads / kRowThreads;

  PMO_DEVICE ActivationEpilogue(const ActivationArgs<T>& activation, T* x)
      : activation_(activation), x_(x) {}

  PMO_DEVICE void Begin(const TilePart& part) { Fetch(part, FreshThreadIndex() / kRowThreads); }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t width = activation_.width, r = top + thread / kRowThreads;
    const TileColumns<Functor> columns(part.first_column, width);
    const int32_t column = columns.first + across * kVectorElements;
    const bool exists = r < part.rows && column < width;
    const bool right_exists =
        Functor::kGated ? exists : r < part.rows && column + columns.gap < width;
    const Vector<T> left{VectorOfPart<ActivationShared>(0, r, across)};
    const Vector<T> right{VectorOfPart<ActivationShared>(1, r, across)};
    const int64_t start = int64_t{part.first_row + r} * width;
    T *x = x_ + kPartsOf<Functor> * start + column, *out = activation_.out + start + column;
    const auto activated = [&](const Vector<T>& up) {
      return Activated<Functor>(activation_.spec, left, up, prob_).bits;
    };
    StoreIf(x_ && exists, x, left.bits);
    StoreIf(x_ && right_exists, x + columns.gap, right.bits);
    StoreIf(exists, out, activated(Functor::kGated ? right : left));
    if constexpr (!Functor::kGated) StoreIf(right_exists, out + columns.gap, activated(right));
    Fetch(part, r + kRows);
  }

 private:
  PMO_DEVICE void Fetch(const TilePart& part, int32_t r) {
    prob_ = activation_.probs.template As<float>()[part.first_row + Min(r, part.rows - 1)];
  }

  const ActivationArgs<T>& activation_;
  T* const x_;  // null if not wanted
  float prob_ = 0;
};
#endif

template <typename T, typename Functor>
struct Sm90GemmActivation : ActivationMainloop<T, /*kBTransposed=*/true> {
  ActivationArgs<T> activation;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE void Produce(const Parameters& p, const GemmTile& tile,
                          PipelineState<ActivationShared>& pipe) const {
    const TileColumns<Functor> columns(tile.first_column, activation.width);
    this->ProduceWeight(p, tile, pipe, columns.first, columns.gap);
  }

  PMO_DEVICE void Consume(const Parameters& p) const {
    const auto bias_at = [&](const GemmTile& tile, int in_tile) {
      const TileColumns<Functor> columns(tile.first_column, activation.width);
      const int32_t column = columns.first + in_tile / kSubtile * columns.gap + in_tile % kSubtile;
      return BiasAt<T>(p.gemm, tile, column - tile.first_column);
    };
    this->template ConsumeWith<true>(
        p, ActivationEpilogue<T, Functor>(activation, p.gemm.out.As<T>()), bias_at);
  }
#endif
};

}  // namespace

template <typename T>
void gpu::Sm90GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                                 const ActivationArgs<T>& activation) {
  VisitActivation(activation.spec, [&](auto functor) {
    LaunchGemm<pass::Forward>(ctx, gemm, Sm90GemmActivation<T, decltype(functor)>{{}, activation});
  });
}

template void gpu::Sm90GemmWithActivation(const GpuContext&, const Gemm&,
                                          const ActivationArgs<Float16>&);
template void gpu::Sm90GemmWithActivation(const GpuContext&, const Gemm&,
                                          const ActivationArgs<BFloat16>&);

}  // namespace pmo
