// The scatter of row_scatter.cu, for tokens that are quantised on their way into shared memory.
#include "kernels/gpu/permute/row_waves.cuh"
#include "kernels/gpu/quant/quant_runs.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kRuns = 4;

template <typename Loader>
PMO_DEVICE void Stage(const Quantiser& quantiser, int32_t token, int32_t first_column, int runs,
                      uint2* codes, float* scales) {
#pragma unroll 1
  for (int first = 0; first < runs; first += 2 * kRuns) {
    const auto run_of = [&](int i) { return first + 2 * i + HalfOfWarp(); };
    const auto octets = LoadOctets<Loader, kRuns>(quantiser.source, [&](int i) {
      const int32_t column = first_column + run_of(i) * kQuantBlock + LaneInRun() * kOctet;
      return OctetPlace{token, column, run_of(i) < runs ? kOctet : 0};
    });
    const float scale = QuantiseRuns<Loader>(octets, quantiser.rule, [&](int i, uint2 octet) {
      if (run_of(i) < runs) codes[run_of(i) * kRunLanes + LaneInRun()] = octet;
    });
    if (LaneInRun() < kRuns && run_of(LaneInRun()) < runs) scales[run_of(LaneInRun())] = scale;
  }
}

// Each block is one warp, and takes one piece of a token.
template <typename Loader>
__global__ void __launch_bounds__(kWarpSize, 32)
    QuantScatterKernel(const RowScatter scatter, const Wave wave, const Quantiser quantiser,
                       bool bulk) {
  extern __shared__ __align__(128) uint4 staged[];
  __shared__ float scales[kMaxPieceBytes / kQuantBlock];
  LetNextKernelStart();
  if (blockIdx.x < wave.zero_blocks) return ZeroGaps<Word<16>>(scatter, wave.zero_blocks);
  const auto [token, piece] = wave.TaskOfBlock();
  if (wave.first_task > 0) WaitForPreviousKernel();
  const int32_t offset = piece * wave.piece_bytes;
  const int32_t bytes = Min<int64_t>(wave.piece_bytes, scatter.row_bytes - offset);
  const int32_t runs = bytes / kQuantBlock;
  Stage<Loader>(quantiser, token, offset, runs, reinterpret_cast<uint2*>(staged), scales);
  ShareWithBulkStores();
  SyncWarp();
  WaitForPreviousKernel();
  auto* destination = static_cast<char*>(scatter.destination) + offset;
  for (int64_t first = 0; first < scatter.map.pairs.k; first += kWarpSize) {
    const int32_t my_row = scatter.map.Row(token, first + Lane());
    if (bulk && my_row != kNoRow) {
      StartBulkStore(destination + my_row * scatter.row_bytes, staged, bytes);
    }
    for (LaneMask todo = LanesWhere(my_row != kNoRow); todo; todo &= todo - 1) {
      const int32_t row = FromLane(my_row, FirstLane(todo));
#pragma unroll 1
      for (int run = Lane(); run < runs; run += kWarpSize) {
        scatter.notes.row_scales.At(row, offset / kQuantBlock + run) =
            BitCast<uint32_t>(scales[run]);
      }
      if (bulk) continue;
      auto* vectors = reinterpret_cast<uint4*>(destination + row * scatter.row_bytes);
      for (int i = Lane(); i < bytes / kVectorBytes; i += kWarpSize) vectors[i] = staged[i];
    }
  }
  if (bulk) WaitForBulkStores();
}

}  // namespace

void QuantiseAndScatterRows(const GpuContext& ctx, const Quantiser& quantiser,
                            const RowScatter& scatter) {
  static_assert(kPieceAlignment % kQuantBlock == 0);
  if (scatter.row_bytes == 0) return;
  const QuantSource& source = quantiser.source;
  const auto launch = [&](auto loader) {
    LaunchPieces(ctx, QuantScatterKernel<decltype(loader)>, scatter, SuitsWaves(ctx, scatter),
                 quantiser, ctx.hopper());
  };
  VisitLoader<SourceKind::kBFloat16>(source.kind, SuitsVectors(source, source.data), launch);
}

}  // namespace pmo
