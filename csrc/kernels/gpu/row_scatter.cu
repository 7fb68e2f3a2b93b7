// destination[rows[s, j]] = source[s], and zeros in the gaps.
//
// Work is split by token, so each source row is read once however many copies it has, and the
// first blocks read theirs while the plan is still being made. The grid's leading blocks zero the
// gaps instead; no row is written twice.
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/row_copy.cuh"

namespace pmo {
namespace {

using namespace gpu;

// Warp w of n takes every gap row whose number is w modulo n, which shares out even one huge gap.
template <typename W>
PMO_DEVICE void ZeroGaps(const RowScatter& scatter, int zero_blocks) {
  WaitForPreviousKernel();
  const uint32_t warps = zero_blocks * WarpsPerBlock(), warp = GlobalWarp();
  for (int64_t base = 0; base < scatter.num_gaps; base += kWarpSize) {
    const RowRange gap =
        base + Lane() < scatter.num_gaps ? scatter.gaps[base + Lane()] : RowRange{};
    const uint32_t first = gap.begin + (warp + warps - gap.begin % warps) % warps;
    for (LaneMask todo = LanesWhere(first < gap.end); todo; todo &= todo - 1) {
      const int lane = FirstLane(todo);
      ZeroRows<W>(scatter, FromLane(first, lane), FromLane(gap.end, lane), warps);
    }
  }
}

// Lane l gets the row of choice first + l.
PMO_DEVICE int32_t RowOfLane(const RowScatter& scatter, int64_t token, int64_t first) {
  const int64_t choice = first + Lane();
  return choice < scatter.pairs.k ? scatter.rows[token * scatter.pairs.k + choice] : kNoRow;
}

PMO_DEVICE bool IsSkipped(const RowScatter& scatter, int64_t token) {
  if (!scatter.sparse || scatter.pairs.k > kWarpSize) return false;
  WaitForPreviousKernel();
  return !LanesWhere(RowOfLane(scatter, token, 0) != kNoRow);
}

// Each warp carries one of a row's `pieces` through registers.
template <typename W, int kWords>
__global__ void ScatterKernel(const RowScatter scatter, int zero_blocks, const Divisor pieces) {
  LetNextKernelStart();
  if (blockIdx.x < zero_blocks) return ZeroGaps<W>(scatter, zero_blocks);
  const auto [token, piece] = pieces.Divide(GlobalWarp() - zero_blocks * WarpsPerBlock());
  if (token >= scatter.pairs.tokens || IsSkipped(scatter, token)) return;
  const RowPiece<W, kWords> data(scatter, token, int64_t{piece} * kWords * kWarpSize + Lane(),
                                 kWarpSize);
  WaitForPreviousKernel();
  for (int64_t first = 0; first < scatter.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(scatter, token, first);
    if (scatter.row_token && piece == 0 && row != kNoRow) scatter.row_token[row] = token;
    for (LaneMask todo = LanesWhere(row != kNoRow); todo; todo &= todo - 1) {
      data.CopyTo(scatter, FromLane(row, FirstLane(todo)));
    }
  }
}

// Each block is one warp, and carries a piece through shared memory with bulk copies.
__global__ void BulkScatterKernel(const RowScatter scatter, int zero_blocks, const Divisor pieces,
                                  int piece_bytes) {
  extern __shared__ __align__(128) char staged[];
  __shared__ uint64_t arrival;
  LetNextKernelStart();
  if (blockIdx.x < zero_blocks) return ZeroGaps<Word<16>>(scatter, zero_blocks);
  const auto [token, piece] = pieces.Divide(blockIdx.x - zero_blocks);
  const int64_t offset = int64_t{piece} * piece_bytes;
  if (IsSkipped(scatter, token)) return;
  const uint32_t bytes = Min<int64_t>(piece_bytes, scatter.row_bytes - offset);
  if (Lane() == 0) {
    StartBulkLoad(staged,
                  static_cast<const char*>(scatter.source) + token * scatter.row_bytes + offset,
                  bytes, &arrival);
  }
  SyncWarp();
  WaitForPreviousKernel();
  for (int64_t first = 0; first < scatter.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(scatter, token, first);
    WaitForBulkLoad(&arrival);
    if (row == kNoRow) continue;
    if (scatter.row_token && offset == 0) scatter.row_token[row] = token;
    StartBulkStore(static_cast<char*>(scatter.destination) + row * scatter.row_bytes + offset,
                   staged, bytes);
  }
  WaitForBulkStores();
}

}  // namespace

void ScatterRows(const GpuContext& ctx, const RowScatter& scatter) {
  const int zero_warps = scatter.num_gaps ? Tune("T_ZERO", 8) * ctx.multiprocessors() : 0;
  VisitWord(scatter, [&](auto word) {
    using W = decltype(word);
    if (sizeof(W) == 16 && ctx.hopper() && Tune("T_BULK", 0) && scatter.row_bytes > 0) {
      const int64_t pieces = CeilDiv(scatter.row_bytes, Tune("T_BULK", 0));
      const int bytes = CeilDiv(CeilDiv(scatter.row_bytes, pieces), 512) * 512;
      const int64_t used = CeilDiv(scatter.row_bytes, bytes);
      return Launch(
          ctx, BulkScatterKernel,
          {zero_warps + scatter.pairs.tokens * used, kWarpSize, Max(bytes, Tune("T_SC_SMEM", 0))},
          scatter, zero_warps, PiecesPerToken(scatter.pairs.tokens, used), bytes);
    }
    VisitAtLeast<1, 2, 4>(Tune("T_SC_U", 2), [&](auto words) {
      constexpr int kWords = decltype(words)::value;
      const int warps = Tune("T_SC_W", 4);
      const int zero_blocks = zero_warps / warps;
      const int64_t pieces =
          Max<int64_t>(CeilDiv(scatter.row_bytes, sizeof(W) * kWords * kWarpSize), 1);
      Launch(ctx, ScatterKernel<W, kWords>,
             {zero_blocks + CeilDiv(scatter.pairs.tokens * pieces, warps), warps * kWarpSize,
              Tune("T_SC_SMEM", 0)},
             scatter, zero_blocks, PiecesPerToken(scatter.pairs.tokens, pieces));
    });
  });
}

}  // namespace pmo
