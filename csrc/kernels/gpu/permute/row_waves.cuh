// Launches the permute kernels whose blocks are one warp, with one piece of a row in shared memory.
//
// DRAM loses about a tenth of its speed turning between reads and writes. So each launch is one
// wave of blocks that fills shared memory: all of them read, and then all of them write.
#pragma once

#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/permute/row_copy.cuh"

namespace pmo::gpu {

inline constexpr int kMaxPieceBytes = 8192;
inline constexpr int kPieceAlignment = 128;

struct Wave {
  Divisor pieces;  // of a row
  int piece_bytes;
  int32_t first_task;
  int zero_blocks;  // they lead the grid

  // The token and the piece.
  PMO_DEVICE Divisor::Result TaskOfBlock() const {
    return pieces.Divide(first_task + blockIdx.x - zero_blocks);
  }
};

// Waves pay off only where writes outweigh reads, and short rows would leave too few bytes in
// flight.
inline bool SuitsWaves(const GpuContext& ctx, const RowPermute& permute) {
  constexpr int kMinRowBytes = 4096;
  const int64_t tokens = permute.map.pairs.tokens;
  return ctx.features().bulk_copy && tokens > 0 && permute.num_rows >= 2 * tokens &&
         permute.row_bytes >= kMinRowBytes;
}

struct WaveShape {
  int32_t tasks;
  int shared_bytes;
};

template <typename Kernel>
WaveShape EvenWaves(const GpuContext& ctx, Kernel kernel, int32_t tasks, int piece_bytes) {
  constexpr int kReservedPerBlock = 1024;
  int resident = 0;
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kWarpSize, piece_bytes));
  const int sms = ctx.multiprocessors();
  const int64_t waves = CeilDiv(tasks, resident * sms);
  const int per_sm = CeilDiv(tasks, waves * sms);
  if (waves == 1 || per_sm == resident) return {per_sm * sms, piece_bytes};
  // A wave that left room would crowd onto the multiprocessors that finish the last one first, so
  // its blocks ask for enough shared memory to leave none.
  cudaFuncAttributes attributes;
  Check(cudaFuncGetAttributes(&attributes, kernel));
  const int share =
      (ctx.max_shared_bytes() + kReservedPerBlock) / per_sm / kPieceAlignment * kPieceAlignment;
  const int fixed = kReservedPerBlock + RoundUp(attributes.sharedSizeBytes, kPieceAlignment);
  return {per_sm * sms, Max(piece_bytes, share - fixed)};
}

// The kernel takes the permute, a Wave and the arguments. Rows are not empty.
template <typename Kernel, typename... Arguments>
void LaunchPieces(const GpuContext& ctx, Kernel kernel, const RowPermute& permute, bool in_waves,
                  const Arguments&... arguments) {
  const int64_t even_share = CeilDiv(permute.row_bytes, CeilDiv(permute.row_bytes, kMaxPieceBytes));
  const int piece_bytes = RoundUp(even_share, kPieceAlignment);
  const Divisor pieces =
      PiecesPerToken(permute.map.pairs.tokens, CeilDiv(permute.row_bytes, piece_bytes));
  const int32_t tasks = permute.map.pairs.tokens * pieces.value();
  const WaveShape shape =
      in_waves ? EvenWaves(ctx, kernel, tasks, piece_bytes) : WaveShape{tasks, piece_bytes};
  int32_t first = 0;
  do {
    const int32_t in_wave = Min(shape.tasks, tasks - first);
    // Only the last wave has places to spare.
    const int zero_blocks =
        first + in_wave == tasks && HasRowsToZero(permute) ? ctx.multiprocessors() : 0;
    Launch(ctx, kernel, {zero_blocks + in_wave, kWarpSize, shape.shared_bytes}, permute,
           Wave{pieces, piece_bytes, first, zero_blocks}, arguments...);
    first += in_wave;
  } while (first < tasks);
}

}  // namespace pmo::gpu
