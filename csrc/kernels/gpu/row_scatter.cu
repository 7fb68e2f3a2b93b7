// destination[rows[s, j]] = source[s], and zeros in the gaps.
//
// Work is split by token, so each source row is read once however many copies it has, and the
// first blocks read theirs while the plan is still being made. A grid's leading blocks zero the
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
  if (!scatter.marks) return;
  for (int64_t base = warp; base < scatter.num_rows; base += warps * kWarpSize) {
    const int64_t row = base + Lane() * warps;
    const bool unmarked = row < scatter.num_rows && scatter.marks.Load(row) == 0;
    for (LaneMask todo = LanesWhere(unmarked); todo; todo &= todo - 1) {
      const int32_t found = base + FirstLane(todo) * warps;
      ZeroRows<W>(scatter, found, found + 1, 1);
    }
  }
}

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
__global__ void BulkScatterKernel(const RowScatter scatter, int zero_blocks, const Divisor pieces,
                                  int piece_bytes, int32_t first_task) {
  extern __shared__ __align__(128) char staged[];
  __shared__ uint64_t arrival;
  LetNextKernelStart();
  if (blockIdx.x < zero_blocks) return ZeroGaps<Word<16>>(scatter, zero_blocks);
  const auto [token, piece] = pieces.Divide(first_task + blockIdx.x - zero_blocks);
  if (first_task > 0) WaitForPreviousKernel();
  if (IsSkipped(scatter, token)) return WriteNotes(scatter, token, piece);
  const int64_t offset = int64_t{piece} * piece_bytes;
  const uint32_t bytes = Min<int64_t>(piece_bytes, scatter.row_bytes - offset);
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

bool HasRowsToZero(const RowScatter& scatter) { return scatter.num_gaps > 0 || scatter.marks; }

constexpr int kMinBulkBytes = 4096;  // shorter rows would leave too few bytes in flight
constexpr int kMaxBulkBytes = 8192;

// DRAM loses about a tenth of its speed turning between reads and writes. So each launch is one
// wave of blocks that fills shared memory: all of them read, and then all of them write.
void LaunchInWaves(const GpuContext& ctx, const RowScatter& scatter) {
  constexpr int kAlignment = 128, kReservedPerBlock = 1024;
  const int64_t even_share = CeilDiv(scatter.row_bytes, CeilDiv(scatter.row_bytes, kMaxBulkBytes));
  const int piece_bytes = RoundUp(even_share, kAlignment);
  const Divisor pieces =
      PiecesPerToken(scatter.map.pairs.tokens, CeilDiv(scatter.row_bytes, piece_bytes));
  const int sms = ctx.multiprocessors();
  const int32_t tasks = scatter.map.pairs.tokens * pieces.value();

  int resident = 0;
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, BulkScatterKernel, kWarpSize,
                                                      piece_bytes));
  const int64_t waves = CeilDiv(tasks, resident * sms);
  const int per_sm = CeilDiv(tasks, waves * sms);
  // A wave that left room would crowd onto the multiprocessors that finish the last one first, so
  // its blocks ask for enough shared memory to leave none.
  const int share = (ctx.max_shared_bytes() + kReservedPerBlock) / per_sm / kAlignment * kAlignment;
  const bool leaves_room = waves > 1 && per_sm < resident;
  const int shared_bytes =
      leaves_room ? Max(piece_bytes, share - kReservedPerBlock - kAlignment) : piece_bytes;
  for (int32_t first = 0; first < tasks; first += per_sm * sms) {
    const int32_t in_wave = Min(per_sm * sms, tasks - first);
    // Only the last wave has places to spare.
    const int zero_blocks = first + in_wave == tasks && HasRowsToZero(scatter) ? sms : 0;
    Launch(ctx, BulkScatterKernel, {zero_blocks + in_wave, kWarpSize, shared_bytes}, scatter,
           zero_blocks, pieces, piece_bytes, first);
  }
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
  const int64_t tokens = scatter.map.pairs.tokens;
  // Waves pay off only where writes outweigh reads.
  const bool expands = tokens > 0 && scatter.num_rows >= 2 * tokens;
  VisitWord(scatter, [&](auto word) {
    const bool bulk = ctx.hopper() && expands && sizeof(word) == kVectorBytes &&
                      scatter.row_bytes >= kMinBulkBytes;
    bulk ? LaunchInWaves(ctx, scatter) : LaunchPortable<decltype(word)>(ctx, scatter);
  });
}

}  // namespace pmo
