// The portable GEMMs with an activation, or its gradient, in their epilogue.
//
// Only the epilogues branch on the activation, so one more costs little time to compile.
#include "kernels/gpu/activation/activation_packs.cuh"
#include "kernels/gpu/gemm/sm80/bf16_mainloop.cuh"
#include "kernels/gpu/gemm/sm80/epilogue.cuh"

namespace pmo::gpu {
namespace {

using namespace sm80;

constexpr int kCount = kVectorBytes / 2;

template <typename Visitor, typename... Functors>
PMO_DEVICE void VisitFunctor(const ActivationSpec& spec, const std::tuple<Functors...>*,
                             const Visitor& visit) {
  int32_t place = 0;
  ((place++ == spec.functor && (visit(Functors{}), true)) || ...);
}
constexpr const Activations* kFunctors = nullptr;

template <typename T>
PMO_DEVICE float ProbOf(const ActivationArgs<T>& activation, int64_t row) {
  return activation.probs ? activation.probs.template As<float>()[row] : 1;
}

// A thread takes a vector from each half of the tile: a gate and its up, or else two ups.
template <typename Functor, typename T, typename Tiles>
PMO_DEVICE void Activate(const Gemm& gemm, const ActivationArgs<T>& activation,
                         const GemmTile& tile, TileColumns columns, const TilePart<Tiles>& part) {
  constexpr int kHalf = Tiles::kColumns / 2, kRowThreads = kHalf / kCount;
  const int32_t width = activation.width, in_tile = threadIdx.x % kRowThreads * kCount;
  const int32_t column = columns.first + in_tile;
  if (column >= width) return;
  const bool right_exists = Functor::kGated || column + columns.gap < width;
  const auto left_bias = BiasOf<kCount>(gemm, tile, column),
             right_bias = BiasOf<kCount>(gemm, tile, right_exists ? column + columns.gap : column);
  constexpr int kStep = Tiles::kThreads / kRowThreads;
  const auto prob_of = [&](int32_t r) {
    return ProbOf(activation, tile.first_row + part.top + Min(r, part.rows - 1));
  };
  float next_prob = prob_of(threadIdx.x / kRowThreads);
#pragma unroll 1
  for (int32_t r = threadIdx.x / kRowThreads; r < part.rows; r += kStep) {
    const float prob = next_prob;
    next_prob = prob_of(r + kStep);
    const auto rounded = [&](int32_t from, const Array<float, kCount>& bias) {
      const auto sums = part.template Read<kCount>(r, from);
      return Vector<T>::Of([&](int i) { return sums[i] + bias[i]; });
    };
    const Vector<T> left = rounded(in_tile, left_bias),
                    right = rounded(in_tile + kHalf, right_bias);
    const auto activated = [&](const Vector<T>& up) {
      return Activated<Functor>(activation.spec, left, up, prob).bits;
    };
    const int64_t start = int64_t{tile.first_row + part.top + r} * width;
    if (gemm.out) {
      T* x = gemm.out.As<T>() + kPartsOf<Functor> * start + column;
      left.Store(x, 0);
      StoreIf(right_exists, x + columns.gap, right.bits);
    }
    T* out = activation.out + start + column;
    StoreIf(true, out, activated(Functor::kGated ? right : left));
    if constexpr (!Functor::kGated) StoreIf(right_exists, out + columns.gap, activated(right));
  }
}

template <typename Pass, typename T>
__global__ void __launch_bounds__(NarrowTiling<T>::kThreads, kResidentBlocks<NarrowTiling<T>>)
    Sm80GemmActivationKernel(const __grid_constant__ Gemm gemm,
                             const __grid_constant__ ActivationArgs<T> activation) {
  using Tiles = NarrowTiling<T>;
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlWait();
  const GemmTile tile = typename Tiles::Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;
  const TileColumns columns = activation.spec.gated
                                  ? TileColumns{tile.first_column / 2, int32_t(activation.width)}
                                  : TileColumns{tile.first_column, Tiles::kColumns / 2};
  typename Tiles::Accumulators acc = {};
  Bf16Mainloop<Tiles, false, true>(gemm, tile, columns, memory, acc);
  ForEachPart<Tiles>(tile, acc, memory, [&](const TilePart<Tiles>& part) {
    VisitFunctor(activation.spec, kFunctors, [&](auto functor) {
      Activate<decltype(functor)>(gemm, activation, tile, columns, part);
    });
  });
}

// A thread takes a vector of the output's gradient. It starts the loads of several rows at once.
template <typename Functor, typename T, typename Tiles>
PMO_DEVICE void Backpropagate(const ActivationArgs<T>& activation, const ProbShares& shares,
                              const GemmTile& tile, const TilePart<Tiles>& part) {
  constexpr int kParts = kPartsOf<Functor>, kRowThreads = Tiles::kColumns / kCount;
  constexpr int kStep = Tiles::kThreads / kRowThreads, kBatch = 2;
  const int32_t width = activation.width, in_tile = threadIdx.x % kRowThreads * kCount;
  const int32_t column = tile.first_column + in_tile;
#pragma unroll 1
  for (int32_t top = 0; top < part.rows; top += kBatch * kStep) {
    const auto in_part = [&](int i) -> int32_t {
      return top + i * kStep + threadIdx.x / kRowThreads;
    };
    const auto row_of = [&](int i) {
      return tile.first_row + part.top + Min(in_part(i), part.rows - 1);
    };
    const auto exists = [&](int i) { return in_part(i) < part.rows && column < width; };
    Vector<T> gates[kBatch] = {}, ups[kBatch];
    float probs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const T* x = activation.x + kParts * int64_t{row_of(i)} * width + column;
      if constexpr (Functor::kGated) gates[i] = {LoadIf(exists(i), Vector<T>::At(x, 0))};
      ups[i] = {LoadIf(exists(i), Vector<T>::At(x + (kParts - 1) * width, 0))};
      probs[i] = ProbOf(activation, row_of(i));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto sums = part.template Read<kCount>(in_part(i), in_tile);
      auto grad = Vector<T>::Of([&](int j) { return sums[j]; });
      float share = Differentiate<Functor>(activation.spec, gates[i], ups[i], grad, probs[i]);
      const int64_t start = int64_t{row_of(i)} * width;
      T* x_grad = activation.x_grad + kParts * start + column;
      if constexpr (Functor::kGated) StoreIf(exists(i), x_grad, gates[i].bits);
      StoreIf(exists(i), x_grad + (kParts - 1) * width, ups[i].bits);
      StoreIf(exists(i) && activation.out, activation.out + start + column, grad.bits);
      share = exists(i) ? share : 0;
#pragma unroll
      for (int distance = 1; distance < kQuantBlock / kCount; distance *= 2)
        share += ShflXor(share, distance);
      StoreIf(exists(i) && in_tile % kQuantBlock == 0, &shares.At(column / kQuantBlock, row_of(i)),
              share);
    }
  }
}

template <typename Pass, typename T>
__global__ void __launch_bounds__(NarrowTiling<T>::kThreads, kResidentBlocks<NarrowTiling<T>>)
    Sm80GemmActivationGradKernel(const __grid_constant__ Gemm gemm,
                                 const __grid_constant__ ActivationArgs<T> activation,
                                 const __grid_constant__ ProbShares shares) {
  using Tiles = NarrowTiling<T>;
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlWait();
  const GemmTile tile = typename Tiles::Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;
  typename Tiles::Accumulators acc = {};
  Bf16Mainloop<Tiles, false, false>(gemm, tile, {tile.first_column, Tiles::kColumns / 2}, memory,
                                    acc);
  const int64_t parts = activation.spec.gated ? 2 : 1, pitch = parts * activation.width;
  for (int half = 0; half < parts; ++half) {
    PrefetchRows(
        tile, activation.x + tile.first_row * pitch + half * activation.width + tile.first_column,
        pitch * sizeof(T), Min(gemm.columns() - tile.first_column, Tiles::kColumns) * sizeof(T));
  }
  ForEachPart<Tiles>(tile, acc, memory, [&](const TilePart<Tiles>& part) {
    VisitFunctor(activation.spec, kFunctors, [&](auto functor) {
      Backpropagate<decltype(functor)>(activation, shares, tile, part);
    });
  });
}

}  // namespace

template <typename T>
void Sm80GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                            const ActivationArgs<T>& activation) {
  LaunchTiles<NarrowTiling<T>>(ctx, Sm80GemmActivationKernel<pass::Forward, T>, gemm, activation);
}

template <typename T>
void Sm80GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                                const ActivationArgs<T>& activation) {
  const ProbShares shares = ProbShares::For(ctx, activation);
  LaunchTiles<NarrowTiling<T>>(ctx, Sm80GemmActivationGradKernel<pass::Dgrad, T>, gemm, activation,
                               shares);
  if (activation.probs_grad) ForEach(ctx, activation.rows, shares);
}

template void Sm80GemmWithActivation(const GpuContext&, const Gemm&,
                                     const ActivationArgs<Float16>&);
template void Sm80GemmWithActivation(const GpuContext&, const Gemm&,
                                     const ActivationArgs<BFloat16>&);
template void Sm80GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                         const ActivationArgs<Float16>&);
template void Sm80GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                         const ActivationArgs<BFloat16>&);

}  // namespace pmo::gpu
