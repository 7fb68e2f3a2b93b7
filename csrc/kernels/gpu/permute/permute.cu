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
PMO_DEVICE int32_t RowOfLane(const RowPermute& permute, int64_t token, int64_t first) {
  return permute.map.Row(token, first + Lane());
}

PMO_DEVICE bool IsSkipped(const RowPermute& permute, int64_t token) {
  if (!permute.sparse || permute.map.pairs.k > kWarpSize) return false;
  PdlWait();
  return !Ballot(RowOfLane(permute, token, 0) != kNoRow);
}

PMO_DEVICE void WriteMetadata(const RowPermute& permute, int32_t token, int32_t piece) {
  if (piece == 0 && permute.metadata.any()) permute.metadata.WriteToken(Team{}, permute.map, token);
}

// Each warp carries one of a row's `pieces` through registers.
template <typename W, int kWords>
__global__ void PermuteKernel(const RowPermute permute, int zero_blocks, const Divisor pieces) {
  PdlLaunchDependents();
  if (blockIdx.x < zero_blocks) return ZeroGaps<W>(permute, zero_blocks);
  const auto [token, piece] = pieces.Divide(GlobalWarp() - zero_blocks * WarpsPerBlock());
  if (token >= permute.map.pairs.tokens) return;
  if (IsSkipped(permute, token)) return WriteMetadata(permute, token, piece);
  const RowPiece<W, kWords> data(permute, token, int64_t{piece} * kWords * kWarpSize + Lane(),
                                 kWarpSize);
  PdlWait();
  WriteMetadata(permute, token, piece);
  for (int64_t first = 0; first < permute.map.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(permute, token, first);
    for (LaneMask todo = Ballot(row != kNoRow); todo; todo &= todo - 1) {
      data.CopyTo(permute, Shfl(row, FirstLane(todo)));
    }
  }
}

// Each block is one warp, and carries a piece through shared memory with bulk copies.
__global__ void BulkPermuteKernel(const RowPermute permute, const Wave wave) {
  extern __shared__ __align__(128) char staged[];
  __shared__ uint64_t arrival;
  PdlLaunchDependents();
  if (blockIdx.x < wave.zero_blocks) return ZeroGaps<Word<16>>(permute, wave.zero_blocks);
  const auto [token, piece] = wave.TaskOfBlock();
  if (wave.first_task > 0) PdlWait();
  if (IsSkipped(permute, token)) return WriteMetadata(permute, token, piece);
  const int64_t offset = int64_t{piece} * wave.piece_bytes;
  const uint32_t bytes = Min<int64_t>(wave.piece_bytes, permute.row_bytes - offset);
  const auto* source = static_cast<const char*>(permute.source) + offset;
  auto* destination = static_cast<char*>(permute.destination) + offset;
  if (Lane() == 0) BulkLoad(staged, source + token * permute.row_bytes, bytes, &arrival);
  SyncWarp();
  PdlWait();
  // After the stores, the metadata's loads would queue behind them and hold up the wave.
  WriteMetadata(permute, token, piece);
  for (int64_t first = 0; first < permute.map.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(permute, token, first);
    WaitForBulkLoad(&arrival);
    if (row != kNoRow) BulkStore(destination + row * permute.row_bytes, staged, bytes);
  }
  WaitForBulkStores();
}

template <typename W>
void LaunchPortable(const GpuContext& ctx, const RowPermute& permute) {
  constexpr int kWords = 4, kWarps = 4;
  const int zero_blocks = HasRowsToZero(permute) ? 2 * ctx.multiprocessors() : 0;
  const int64_t pieces =
      Max<int64_t>(CeilDiv(permute.row_bytes, sizeof(W) * kWords * kWarpSize), 1);
  Launch(ctx, PermuteKernel<W, kWords>,
         {zero_blocks + CeilDiv(permute.map.pairs.tokens * pieces, kWarps), kWarps * kWarpSize},
         permute, zero_blocks, PiecesPerToken(permute.map.pairs.tokens, pieces));
}

}  // namespace

void PermuteRows(const GpuContext& ctx, const RowPermute& permute) {
  VisitWord(permute, [&](auto word) {
    if (sizeof(word) == kVectorBytes && SuitsWaves(ctx, permute)) {
      return LaunchPieces(ctx, BulkPermuteKernel, permute, /*in_waves=*/true);
    }
    LaunchPortable<decltype(word)>(ctx, permute);
  });
}

}  // namespace pmo
