// destination[rows[s, j]] = source[s], and zeros in the gaps.
//
// Work is split by token, so each source row is read once however many copies it has, and the
// first blocks read theirs while the plan is still being made. A grid's leading blocks zero the
// gaps instead; no row is written twice.
#include "kernels/gpu/permute/row_waves.cuh"

namespace pmo {
namespace {

using namespace gpu;

// Lane l gets the row of choice first + l.
PMO_DEVICE int32_t RowOfLane(const RowScatter& scatter, int64_t token, int64_t first) {
  return scatter.map.Row(token, first + Lane());
}

PMO_DEVICE bool IsSkipped(const RowScatter& scatter, int64_t token) {
  if (!scatter.sparse || scatter.map.pairs.k > kWarpSize) return false;
  WaitForPreviousKernel();
  return !LanesWhere(RowOfLane(scatter, token, 0) != kNoRow);
}

PMO_DEVICE void WriteNotes(const RowScatter& scatter, int32_t token, int32_t piece) {
  if (piece == 0 && scatter.notes.any()) scatter.notes.WriteToken(Team{}, scatter.map, token);
}

// Each warp carries one of a row's `pieces` through registers.
template <typename W, int kWords>
__global__ void ScatterKernel(const RowScatter scatter, int zero_blocks, const Divisor pieces) {
  LetNextKernelStart();
  if (blockIdx.x < zero_blocks) return ZeroGaps<W>(scatter, zero_blocks);
  const auto [token, piece] = pieces.Divide(GlobalWarp() - zero_blocks * WarpsPerBlock());
  if (token >= scatter.map.pairs.tokens) return;
  if (IsSkipped(scatter, token)) return WriteNotes(scatter, token, piece);
  const RowPiece<W, kWords> data(scatter, token, int64_t{piece} * kWords * kWarpSize + Lane(),
                                 kWarpSize);
  WaitForPreviousKernel();
  WriteNotes(scatter, token, piece);
  for (int64_t first = 0; first < scatter.map.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(scatter, token, first);
    for (LaneMask todo = LanesWhere(row != kNoRow); todo; todo &= todo - 1) {
      data.CopyTo(scatter, FromLane(row, FirstLane(todo)));
    }
  }
}

// Each block is one warp, and carries a piece through shared memory with bulk copies.
__global__ void BulkScatterKernel(const RowScatter scatter, const Wave wave) {
  extern __shared__ __align__(128) char staged[];
  __shared__ uint64_t arrival;
  LetNextKernelStart();
  if (blockIdx.x < wave.zero_blocks) return ZeroGaps<Word<16>>(scatter, wave.zero_blocks);
  const auto [token, piece] = wave.TaskOfBlock();
  if (wave.first_task > 0) WaitForPreviousKernel();
  if (IsSkipped(scatter, token)) return WriteNotes(scatter, token, piece);
  const int64_t offset = int64_t{piece} * wave.piece_bytes;
  const uint32_t bytes = Min<int64_t>(wave.piece_bytes, scatter.row_bytes - offset);
  const auto* source = static_cast<const char*>(scatter.source) + offset;
  auto* destination = static_cast<char*>(scatter.destination) + offset;
  if (Lane() == 0) StartBulkLoad(staged, source + token * scatter.row_bytes, bytes, &arrival);
  SyncWarp();
  WaitForPreviousKernel();
  // After the stores, the notes' loads would queue behind them and hold up the wave.
  WriteNotes(scatter, token, piece);
  for (int64_t first = 0; first < scatter.map.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(scatter, token, first);
    WaitForBulkLoad(&arrival);
    if (row != kNoRow) StartBulkStore(destination + row * scatter.row_bytes, staged, bytes);
  }
  WaitForBulkStores();
}

template <typename W>
void LaunchPortable(const GpuContext& ctx, const RowScatter& scatter) {
  constexpr int kWords = 4, kWarps = 4;
  const int zero_blocks = HasRowsToZero(scatter) ? 2 * ctx.multiprocessors() : 0;
  const int64_t pieces =
      Max<int64_t>(CeilDiv(scatter.row_bytes, sizeof(W) * kWords * kWarpSize), 1);
  Launch(ctx, ScatterKernel<W, kWords>,
         {zero_blocks + CeilDiv(scatter.map.pairs.tokens * pieces, kWarps), kWarps * kWarpSize},
         scatter, zero_blocks, PiecesPerToken(scatter.map.pairs.tokens, pieces));
}

}  // namespace

void ScatterRows(const GpuContext& ctx, const RowScatter& scatter) {
  VisitWord(scatter, [&](auto word) {
    if (sizeof(word) == kVectorBytes && SuitsWaves(ctx, scatter)) {
      return LaunchPieces(ctx, BulkScatterKernel, scatter, /*in_waves=*/true);
    }
    LaunchPortable<decltype(word)>(ctx, scatter);
  });
}

}  // namespace pmo
