// partials[row, split] = rows[row] * weight[expert], over one split of K
//
// A block multiplies 64 columns of one expert's weight with one group of rows. The weight is the
// MMA's A operand, so the rows are padded to 8 and not to 16. The block loads a chunk of 32 KB,
// multiplies it and loads the next: with several blocks on a multiprocessor, some always load.
//
// Each chunk is summed from 0, and the chunks are added in order: here, or by the next kernel if
// each has its own block. Both ways give the same bits.
//
// If each has its own block, the GEMM is only a few waves long, and latency counts. A signal waits
// behind all loads that its multiprocessor has asked for, so those blocks pace their loads.
#pragma once

#include "kernels/gpu/decode/plan.cuh"

namespace pmo::gpu::decode {

inline constexpr int kGemmWarps = 4, kGemmThreads = kGemmWarps * kWarpSize;
inline constexpr int kWarpColumns = 16, kTileColumns = kGemmWarps * kWarpColumns;
inline constexpr int kChunkBytes = 32 << 10;
// A paced block has two pieces of its chunk in flight.
inline constexpr int kPieces = 8, kPiecesInFlight = 2;
// About the time that a multiprocessor's share of the memory takes for a chunk.
inline constexpr int kChunkCycles = 1500;
inline constexpr int kMmaRows = 8, kMmaTiles = kMaxGroupRows / kMmaRows;

// A block's shared memory: a chunk of the weight, any scales of the rows, then the rows.
template <typename W>
struct Chunk {
  static constexpr bool kFp8 = sizeof(W) == 1;
  static constexpr int kK = kChunkBytes / kTileColumns / sizeof(W);
  // A line runs along K in FP8, and along N otherwise.
  static constexpr int kLines = kFp8 ? kTileColumns : kK, kLineBytes = kChunkBytes / kLines;
  static constexpr int kBlocks = kK / kQuantBlock;
  static constexpr int kRowsAt = kChunkBytes + kFp8 * kBlocks * kMaxGroupRows * sizeof(float);
  // The padding spreads the rows over the banks.
  static constexpr int kRowBytes = 2 * kK + (kFp8 ? 32 : 16);

  static int SharedBytes(int group_rows) { return kRowsAt + group_rows * kRowBytes; }

  uint32_t base;

  PMO_DEVICE uint32_t Weight(int line, int byte) const {
    return base + line * kLineBytes + (byte ^ line % 8 * kVectorBytes);
  }
  PMO_DEVICE float* Scales(int block) const {
    return SharedAt<float>(base + kChunkBytes) + block * kMaxGroupRows;
  }
  PMO_DEVICE uint32_t Row(int row) const { return base + kRowsAt + row * kRowBytes; }

  // Loads pieces [first, end). Whatever lies outside the matrix becomes 0.
  PMO_DEVICE void LoadWeight(const Projection& gemm, int32_t expert, int32_t n, int32_t k,
                             int first, int end) const {
    constexpr int kPieceLines = kLines / kPieces;
    constexpr int kVectors = kLineBytes / kVectorBytes, kStep = kGemmThreads / kVectors;
    static_assert(kPieceLines % 8 == 0 && kPieceLines % kStep == 0);
    const int line = first * kPieceLines + threadIdx.x / kVectors;
    const int byte = threadIdx.x % kVectors * kVectorBytes;
    const int32_t lines = kFp8 ? gemm.n : gemm.k, length = kFp8 ? gemm.k : gemm.n;
    const int32_t top = (kFp8 ? n : k) + line, left = (kFp8 ? k : n) + byte / sizeof(W);
    const int32_t lines_left = left < length ? lines - top : 0;
    const W* source = gemm.weight.data.As<W>() + (int64_t{expert} * lines + top) * length + left;
    const uint64_t policy = EvictFirst();
#pragma unroll 1
    for (int done = 0; done < (end - first) * kPieceLines; done += kPieceLines) {
      if (gemm.splits.value() > 1) CpAsyncWait<kPiecesInFlight - 1>();
#pragma unroll
      for (int i = 0; i < kPieceLines; i += kStep, source += kStep * length)
        CpAsyncIf(done + i < lines_left,
                  Weight(line + i % 8, byte) + (done + i / 8 * 8) * kLineBytes, source, policy);
      CpAsyncCommit();
    }
  }

  // Lane i holds the number of the group's row i in gemm.rows.
  PMO_DEVICE void LoadRows(const Projection& gemm, int rows, int32_t own_row, int32_t k) const {
#pragma unroll 1
    for (int i = Warp(); i < rows; i += kGemmWarps) {
      const int32_t row = Shfl(own_row, i);
      const uint16_t* values = gemm.rows.values + int64_t{row} * gemm.k + k;
#pragma unroll
      for (int first = 0; first < kK; first += 8 * kWarpSize) {
        const int column = first + 8 * Lane();
        CpAsyncIf(k + column < gemm.k, Row(i) + 2 * column, values + column);
      }
      if (kFp8 && Lane() < kBlocks && k + Lane() * kQuantBlock < gemm.k) {
        CpAsync(Scales(Lane()) + i,
                gemm.rows.scales + row * CeilDiv(gemm.k, kQuantBlock) + k / kQuantBlock + Lane());
      }
    }
  }

  // Adds one block of 128 along K, unscaled. Missing rows repeat the last one.
  template <int kTiles>
  PMO_DEVICE void MultiplyBlock(int block, int rows, float (&acc)[kTiles][2][4]) const {
    const int lane = Lane(), column = Warp() * kWarpColumns;
#pragma unroll
    for (int step = 0; step < kQuantBlock; step += 32) {
      const int k = block * kQuantBlock + step;
      uint4 a[2];
      if constexpr (kFp8) {
        // A lane gets four adjacent values, not two pairs, so it reads the rows in that order too.
        const uint4 data = Ldmatrix<false>(Weight(column + lane % 16, k + lane / 16 * 16));
        const uint2 w[] = {E4m3ToFp16(data.x), E4m3ToFp16(data.y), E4m3ToFp16(data.z),
                           E4m3ToFp16(data.w)};
        a[0] = {w[0].x, w[1].x, w[0].y, w[1].y};
        a[1] = {w[2].x, w[3].x, w[2].y, w[3].y};
      } else {
        const uint32_t first = Weight(lane % 8 + lane / 16 * 8, 2 * column + lane / 8 % 2 * 16);
        a[0] = Ldmatrix<true>(first + k * kLineBytes);
        a[1] = Ldmatrix<true>(first + (k + 16) * kLineBytes);
      }
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        const uint32_t row = Row(Min(t * kMmaRows + (kFp8 ? lane / 4 : lane % 8), rows - 1));
        uint4 b;
        if constexpr (kFp8) {
          const uint2* values = SharedAt<uint2>(row + 2 * k) + lane % 4;
          b = {values[0].x, values[0].y, values[4].x, values[4].y};
        } else {
          b = Ldmatrix<false>(row + 2 * k + lane / 8 * 16);
        }
        using T = std::conditional_t<kFp8, Float16, W>;
        MmaSync<T>(acc[t][0], a[0], b.x, b.y);
        MmaSync<T>(acc[t][1], a[1], b.z, b.w);
      }
    }
  }

  // Lane i holds the weight's scale for block i.
  template <int kTiles>
  PMO_DEVICE void Multiply(int blocks, int rows, float own_scale,
                           float (&totals)[kMmaTiles][4]) const {
    float acc[kTiles][2][4] = {}, scaled[kTiles][4] = {};
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      MultiplyBlock(block, rows, acc);
      if constexpr (kFp8) {
        const float weight_scale = Shfl(own_scale, block);
#pragma unroll
        for (int j = 0; j < kTiles * 4; ++j) {
          const int t = j / 4, i = j % 4;
          scaled[t][i] = fmaf(acc[t][0][i] + acc[t][1][i],
                              weight_scale * Scales(block)[RowOf(t, i)], scaled[t][i]);
          acc[t][0][i] = acc[t][1][i] = 0;
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kTiles * 4; ++j) {
      const int t = j / 4, i = j % 4;
      totals[t][i] += kFp8 ? scaled[t][i] : acc[t][0][i] + acc[t][1][i];
    }
  }

  // Where a thread's accumulator i of MMA tile t lies.
  PMO_DEVICE static int RowOf(int t, int i) { return t * kMmaRows + Lane() % 4 * 2 + i % 2; }
  PMO_DEVICE static int ColumnOf(int i) { return Warp() * kWarpColumns + Lane() / 4 + i / 2 * 8; }
};

// Blocks that start together would all stop loading together. So in the first wave, each
// multiprocessor's blocks from the third on start a chunk's time apart.
struct Stagger {
  Divisor multiprocessors;
  int32_t resident_blocks;  // 0 for no stagger

  PMO_DEVICE void Wait() const {
    const int32_t turn = multiprocessors.Divide(blockIdx.x).quotient;
    if (turn > 1 && turn < resident_blocks) WaitCycles((turn - 1) * kChunkCycles);
  }
};

// Six blocks fill Hopper's shared memory. Registers for a seventh leave room for the activation.
template <typename W>
__global__ void __launch_bounds__(kGemmThreads, 7)
    DecodeProjectionKernel(const __grid_constant__ Parameters p, bool is_up, Stagger stagger) {
  using C = Chunk<W>;
  extern __shared__ __align__(128) uint8_t shared[];
  const C chunk{SharedAddress(shared)};
  const auto gemm_of = [&](const Part& part) -> const Projection& {
    return is_up ? part.up : part.down;
  };
  int32_t task = blockIdx.x;
  const Part& part = p.PartOf(task, [&](auto& of) { return of.most_groups * gemm_of(of).tiles(); });
  const Projection& gemm = gemm_of(part);
  // Neighbouring blocks read neighbouring memory.
  const auto [rest, inner] = (C::kFp8 ? gemm.splits : gemm.n_tiles).Divide(task);
  const auto [index, outer] = (C::kFp8 ? gemm.n_tiles : gemm.splits).Divide(rest);
  const int32_t split = C::kFp8 ? inner : outer, n = (C::kFp8 ? outer : inner) * kTileColumns;
  const int32_t first_k = split * C::kK;
  const int32_t end_k = gemm.splits.value() == 1 ? gemm.k : first_k + 1;

  // Later kernels start only once the plan is complete, and so read it without waiting.
  if (is_up) PdlWait();
  Group& group = part.groups[index];
  int32_t expert, rows, first_row = index, token = 0;
  if (p.group_rows == 1) {
    expert = part.IdOf(index);
    rows = part.experts.route.IsExpert(expert);
  } else {
    expert = group.expert, rows = group.rows, first_row = group.first_row;
    token = group.tokens[Lane() % kMaxGroupRows];
  }
  stagger.Wait();
  if (rows > 0) chunk.LoadWeight(gemm, expert, n, first_k, 0, kPiecesInFlight);
  PdlLaunchDependents();

  float totals[kMmaTiles][4] = {};
  for (int32_t k = first_k; rows > 0 && k < end_k; k += C::kK) {
    const int32_t k_blocks = CeilDiv(gemm.k, kQuantBlock);
    const int blocks = Min(k_blocks - k / kQuantBlock, C::kBlocks);
    float own_scale = 0;
    if (C::kFp8 && Lane() < blocks) {
      const int64_t line = expert * CeilDiv(gemm.n, kQuantBlock) + n / kQuantBlock;
      own_scale = gemm.weight.scales[line * k_blocks + k / kQuantBlock + Lane()];
    }
    if (k > first_k) __syncthreads();
    chunk.LoadWeight(gemm, expert, n, k, k > first_k ? 0 : kPiecesInFlight, kPieces);
    if (k == first_k && !is_up) {
      if (threadIdx.x == 0) AwaitSignals(&group.blocks_activated, rows * k_blocks);
      __syncthreads();
    }
    chunk.LoadRows(gemm, rows, is_up ? token : first_row + Lane(), k);
    CpAsyncCommit();
    CpAsyncWait<0>();
    __syncthreads();
    if (rows <= kMmaRows) {
      chunk.template Multiply<1>(blocks, rows, own_scale, totals);
    } else {
      chunk.template Multiply<kMmaTiles>(blocks, rows, own_scale, totals);
    }
  }

#pragma unroll
  for (int t = 0; t < kMmaTiles; ++t) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int32_t row = C::RowOf(t, i), column = n + C::ColumnOf(i);
      const int64_t line = (first_row + row) * gemm.splits.value() + split;
      if (row < rows && column < gemm.n) gemm.partials[line * gemm.n + column] = totals[t][i];
    }
  }
  if (is_up && rows > 0) {
    __syncthreads();
    if (threadIdx.x == 0) Signal(&group.tiles_done);
  }
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

}  // namespace pmo::gpu::decode
