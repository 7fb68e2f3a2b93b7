// The permute of permute.cu, for tokens that are quantised on their way into shared memory.
#include "kernels/gpu/permute/row_waves.cuh"
#include "kernels/gpu/quant/quant_1x128.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kRuns = 4;

template <typename Loader>
PMO_DEVICE void Stage(const Quantiser& quantiser, int32_t token, int32_t first_column, int runs,
                      uint2* fp8_data, float* scales) {
#pragma unroll 1
  for (int first = 0; first < runs; first += 2 * kRuns) {
    const auto run_of = [&](int i) { return first + 2 * i + HalfOfWarp(); };
    const auto vec8s = LoadVec8s<Loader, kRuns>(quantiser.source, [&](int i) {
      const int32_t column = first_column + run_of(i) * kQuantBlock + LaneInRun() * kVec8;
      return Vec8Place{token, column, run_of(i) < runs ? kVec8 : 0};
    });
    const float scale = QuantiseRuns<Loader>(vec8s, quantiser.rule, [&](int i, uint2 vec8) {
      if (run_of(i) < runs) fp8_data[run_of(i) * kRunLanes + LaneInRun()] = vec8;
    });
    if (LaneInRun() < kRuns && run_of(LaneInRun()) < runs) scales[run_of(LaneInRun())] = scale;
  }
}

// Each block is one warp, and takes one piece of a token.
template <typename Loader>
__global__ void __launch_bounds__(kWarpSize, kMaxResidentBlocks)
    QuantScatterKernel(const RowPermute permute, const Wave wave, const Quantiser quantiser,
                       bool bulk) {
  extern __shared__ __align__(128) uint4 staged[];
  __shared__ float scales[kMaxPieceBytes / kQuantBlock];
  PdlLaunchDependents();
  if (blockIdx.x < wave.zero_blocks) return ZeroGaps<Word<16>>(permute, wave.zero_blocks);
  const auto [token, piece] = wave.TaskOfBlock();
  if (wave.first_task > 0) PdlWait();
  const int32_t offset = piece * wave.piece_bytes;
  const int32_t bytes = Min<int64_t>(wave.piece_bytes, permute.row_bytes - offset);
  const int32_t runs = bytes / kQuantBlock;
  Stage<Loader>(quantiser, token, offset, runs, reinterpret_cast<uint2*>(staged), scales);
  FenceProxyAsync();
  SyncWarp();
  PdlWait();
  auto* destination = static_cast<char*>(permute.destination) + offset;
  for (int64_t first = 0; first < permute.map.pairs.k; first += kWarpSize) {
    const int32_t my_row = permute.map.Row(token, first + Lane());
    if (bulk && my_row != kNoRow) {
      BulkStore(destination + my_row * permute.row_bytes, staged, bytes);
    }
    for (LaneMask todo = Ballot(my_row != kNoRow); todo; todo &= todo - 1) {
      const int32_t row = Shfl(my_row, FirstLane(todo));
#pragma unroll 1
      for (int run = Lane(); run < runs; run += kWarpSize) {
        permute.metadata.row_scales.At(row, offset / kQuantBlock + run) =
            BitCast<uint32_t>(scales[run]);
      }
      if (bulk) continue;
      auto* vectors = reinterpret_cast<uint4*>(destination + row * permute.row_bytes);
      for (int i = Lane(); i < bytes / kVectorBytes; i += kWarpSize) vectors[i] = staged[i];
    }
  }
  if (bulk) WaitForBulkStores();
}

}  // namespace

void QuantiseAndPermuteRows(const GpuContext& ctx, const Quantiser& quantiser,
                            const RowPermute& permute) {
  static_assert(kPieceAlignment % kQuantBlock == 0);
  if (permute.row_bytes == 0) return;
  const QuantSource& source = quantiser.source;
  const auto launch = [&](auto loader) {
    LaunchPieces(ctx, QuantScatterKernel<decltype(loader)>, permute, SuitsWaves(ctx, permute),
                 quantiser, ctx.features().bulk_copy);
  };
  VisitLoader<SourceKind::kBFloat16>(source, SuitsVectors(source, source.data), launch);
}

}  // namespace pmo
