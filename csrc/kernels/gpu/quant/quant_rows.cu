// Quantising and dequantising along rows.
//
// A run needs nothing from outside its half of a warp, so there is no shared memory and no barrier.
// Memory bound: each lane has kRuns loads in flight.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_1x128.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 128;

// Deals out 2 * kRuns runs to each warp, such that their scales are adjacent in memory: along a
// row, or else down the rows.
template <int kRuns, bool kDown>
class RunGrid {
 public:
  RunGrid(const QuantSource& source, int32_t rows)
      : rows_(rows), columns_(source.columns), blocks_(source.blocks()) {
    const int64_t runs = (kDown ? RoundUp(rows, 2 * kRuns) : rows) * source.blocks();
    Require(runs < INT32_MAX / 2, "the input must have fewer than 2^30 blocks, but has ", runs);
    warps_ = CeilDiv(runs, 2 * kRuns);
  }

  LaunchShape shape() const { return {CeilDiv(warps_, kThreads / kWarpSize), kThreads}; }

  PMO_DEVICE Vec8Place operator()(int i) const {
    const uint32_t warp = GlobalWarp(), run = 2 * i + HalfOfWarp();
    const auto [major, block] = blocks_.Divide(kDown ? warp : warp * 2 * kRuns + run);
    const int32_t row = kDown ? major * 2 * kRuns + run : major;
    const int32_t column = block * kQuantBlock + LaneInRun() * kVec8;
    return {row, column, row < rows_ ? columns_ - column : 0};
  }

 private:
  int32_t rows_;
  int32_t columns_;
  Divisor blocks_;
  int32_t warps_;
};

// The 1 in the launch bounds stops the compiler from saving registers by serialising the loads.
template <typename Loader, int kRuns, bool kDown>
__global__ void __launch_bounds__(kThreads, 1)
    QuantRowsKernel(const Quantiser quantiser, QuantTarget target,
                    const RunGrid<kRuns, kDown> grid) {
  target.aligned |= Loader::kAligned;  // drops the other path from this kernel
  const auto vec8s = LoadVec8s<Loader, kRuns>(quantiser.source, grid);
  const float scale = QuantiseRuns<Loader>(vec8s, quantiser.rule, [&](int i, uint2 fp8_data) {
    Fp8Column(target, grid(i).row, grid(i).column).Store(0, fp8_data);
  });
  const Vec8Place mine = grid(LaneInRun() % kRuns);
  if (LaneInRun() < kRuns && mine.row < target.rows)
    target.StoreScale(mine.row, mine.block(), scale);
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

template <typename Loader, int kRuns>
__global__ void __launch_bounds__(kThreads)
    DequantKernel(const QuantSource source, BFloat16* out, const RunGrid<kRuns, false> grid) {
  const auto vec8s = LoadVec8s<Loader, kRuns>(source, grid);
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const Vec8Place place = grid(i);
    StoreVec8<Loader::kAligned>(
        vec8s[i].bits, out + int64_t{place.row} * source.columns + place.column, place.count);
  }
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

}  // namespace

void gpu::QuantiseRows(const GpuContext& ctx, const Quantiser& quantiser, const QuantPiece& piece) {
  const QuantSource& source = quantiser.source;
  const auto launch = [&](auto loader) {
    using Loader = decltype(loader);
    // A wide Vec8 comes from two loads, and takes twice the registers.
    constexpr int kRuns = kIsWide<Loader> ? 2 : 4;
    const auto launch_with = [&](auto down) {
      constexpr bool kDown = decltype(down)::value;
      const RunGrid<kRuns, kDown> grid(source, piece.rows);
      Launch(ctx, QuantRowsKernel<Loader, kRuns, kDown>, grid.shape(), quantiser, piece.straight,
             grid);
    };
    piece.straight.scales.word_stride > 1 ? launch_with(std::true_type{})
                                          : launch_with(std::false_type{});
  };
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kActivation>(
      source, SuitsVectors(source, source.data) && piece.straight.aligned, launch);
}

void Dequantise(const GpuContext& ctx, const QuantSource& source, int32_t rows, BFloat16* out) {
  constexpr int kRuns = 4;
  const RunGrid<kRuns, false> grid(source, rows);
  const bool vectors = SuitsVectors(source, source.data) && HoldsVec8s(out, 0);
  VisitLoader<SourceKind::kRoundedFp8>(source, vectors, [&](auto loader) {
    Launch(ctx, DequantKernel<decltype(loader), kRuns>, grid.shape(), source, out, grid);
  });
}

}  // namespace pmo
