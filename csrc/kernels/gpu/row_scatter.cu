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
                                  int piece_bytes, int32_t first_task) {
  extern __shared__ __align__(128) char staged[];
  __shared__ uint64_t arrival;
  LetNextKernelStart();
  if (blockIdx.x < zero_blocks) return ZeroGaps<Word<16>>(scatter, zero_blocks);
  const auto [token, piece] = pieces.Divide(first_task + blockIdx.x - zero_blocks);
  if (first_task > 0) WaitForPreviousKernel();
  if (IsSkipped(scatter, token)) return;
  const int64_t offset = int64_t{piece} * piece_bytes;
  const uint32_t bytes = Min<int64_t>(piece_bytes, scatter.row_bytes - offset);
  const auto* source = static_cast<const char*>(scatter.source) + offset;
  auto* destination = static_cast<char*>(scatter.destination) + offset;
  if (Lane() == 0) StartBulkLoad(staged, source + token * scatter.row_bytes, bytes, &arrival);
  SyncWarp();
  WaitForPreviousKernel();
  for (int64_t first = 0; first < scatter.pairs.k; first += kWarpSize) {
    const int32_t row = RowOfLane(scatter, token, first);
    WaitForBulkLoad(&arrival);
    if (row == kNoRow) continue;
    if (scatter.row_token && piece == 0) scatter.row_token[row] = token;
    StartBulkStore(destination + row * scatter.row_bytes, staged, bytes);
  }
  WaitForBulkStores();
}

constexpr int kMinBulkBytes = 4096;  // shorter rows would leave too few bytes in flight
constexpr int kMaxBulkBytes = 8192;

// DRAM loses about a tenth of its speed turning between reads and writes. So each launch is one
// wave of blocks that fills shared memory: all of them read, and then all of them write.
void LaunchInWaves(const GpuContext& ctx, const RowScatter& scatter) {
  constexpr int kAlignment = 128, kReservedPerBlock = 1024;
  const int64_t even_share = CeilDiv(scatter.row_bytes, CeilDiv(scatter.row_bytes, kMaxBulkBytes));
  const int piece_bytes = CeilDiv(even_share, kAlignment) * kAlignment;
  const Divisor pieces =
      PiecesPerToken(scatter.pairs.tokens, CeilDiv(scatter.row_bytes, piece_bytes));
  const int sms = ctx.multiprocessors(), zero_blocks = scatter.num_gaps ? sms : 0;
  const int64_t blocks = zero_blocks + int64_t{scatter.pairs.tokens} * pieces.value();
  if (blocks == 0) return;

  int resident = 0;
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, BulkScatterKernel, kWarpSize,
                                                      piece_bytes));
  const int64_t waves = CeilDiv(blocks, resident * sms);
  const int per_sm = CeilDiv(blocks, waves * sms);
  // A wave that left room would crowd onto the multiprocessors that finish the last one first, so
  // its blocks ask for enough shared memory to leave none.
  const int share = (ctx.max_shared_bytes() + kReservedPerBlock) / per_sm / kAlignment * kAlignment;
  const bool leaves_room = waves > 1 && per_sm < resident;
  const int shared_bytes =
      leaves_room ? Max(piece_bytes, share - kReservedPerBlock - kAlignment) : piece_bytes;
  for (int64_t first = 0; first < blocks; first += per_sm * sms) {
    Launch(ctx, BulkScatterKernel,
           {Min<int64_t>(per_sm * sms, blocks - first), kWarpSize, shared_bytes}, scatter,
           first == 0 ? zero_blocks : 0, pieces, piece_bytes,
           static_cast<int32_t>(first == 0 ? 0 : first - zero_blocks));
  }
}

template <typename W>
void LaunchPortable(const GpuContext& ctx, const RowScatter& scatter) {
  constexpr int kWarps = 4, kWords = 4;
  const int zero_blocks = scatter.num_gaps ? 2 * ctx.multiprocessors() : 0;
  const int64_t pieces =
      Max<int64_t>(CeilDiv(scatter.row_bytes, sizeof(W) * kWords * kWarpSize), 1);
  Launch(ctx, ScatterKernel<W, kWords>,
         {zero_blocks + CeilDiv(scatter.pairs.tokens * pieces, kWarps), kWarps * kWarpSize},
         scatter, zero_blocks, PiecesPerToken(scatter.pairs.tokens, pieces));
}

}  // namespace

void ScatterRows(const GpuContext& ctx, const RowScatter& scatter) {
  VisitWord(scatter, [&](auto word) {
    const bool bulk =
        ctx.hopper() && sizeof(word) == kVectorBytes && scatter.row_bytes >= kMinBulkBytes;
    bulk ? LaunchInWaves(ctx, scatter) : LaunchPortable<decltype(word)>(ctx, scatter);
  });
}

}  // namespace pmo
