// The main loop of the FP8 GEMMs that quantise an activation, or its gradient, in their epilogue.
//
// A tile is one row block, in two halves of 128 columns, so that its block holds whole runs and
// tiles of the quantiser. A warpgroup has 64 rows, and scales one subtile while the tensor cores
// compute the next. Gathered rows cannot be multicast, and clusters that share the weights lose
// more on uneven groups than they gain, so each block works alone.
#pragma once

#include "kernels/gpu/gemm/sm90/fp8_mainloop.cuh"
#include "kernels/gpu/gemm/sm90/gather.cuh"

namespace pmo::gpu::sm90 {

struct Fp8ActivationConfig : TileConfig {
  static constexpr int kTileRows = kQuantBlock, kTileColumns = 2 * kQuantBlock, kClusterBlocks = 1;
  static constexpr int kExtraProducerWarps = 2, kArrivals = 2 * kWarpSize + 1,
                       kProducerRegisters = 56;
  struct Extra {
    float2 pairs[kTileRows / 2];  // the scales of a consumer thread's upper and lower row
    float2 halves;
  };
};

struct Fp8ActivationMainloop {
  using Shared = SharedMemory<Fp8ActivationConfig>;

#if PMO_WITH_WARPGROUPS
  // The right half starts `gap` after the left.
  PMO_DEVICE static void ProduceWeight(const Parameters& p, const GemmTile& tile,
                                       PipelineState<Shared>& pipe, int32_t column, int32_t gap) {
    const GemmScales& scales = p.gemm.b.scales;
    const float* left = scales.Of(tile.matrix, 0) + scales.OffsetOf(column);
    const int32_t to_right = column + gap < p.gemm.columns() ? scales.OffsetOf(gap) : 0;
#pragma unroll 1
    for (int32_t done = 0; done < tile.k;
         done += kQuantBlock, left += scales.block_stride, pipe.Advance()) {
      pipe.WaitEmpty();
      if (ElectOne()) {
        MbarrierExpectTx(pipe.full(), sizeof(Shared::Stage::b));
        LoadWeight<false>(p.maps.b, pipe, tile.matrix, column, done, gap);
        CpAsync(&pipe.extra().halves.x, left);
        CpAsync(&pipe.extra().halves.y, left + to_right);
        CpAsyncMbarrierArrive(pipe.full());
      }
    }
  }

  // Each warp gathers a warpgroup's rows, and their scales. The addresses stay in registers: one
  // that is made for each copy has to wait until the copy before has read its own.
  PMO_DEVICE static void ProduceRows(const Parameters& p, const GemmTile& tile,
                                     PipelineState<Shared>& pipe) {
    constexpr int kTurns = kSubtile / kLinesAtOnce, kUnrolled = 4;
    const GemmOperand& a = p.gemm.a;
    const int32_t top = UniformWarp() % 2 * kSubtile;
    if (top >= tile.rows) return PassStages((tile.k + kQuantBlock - 1u) / kQuantBlock, pipe);
    const uint32_t lane = FreshThreadIndex() % kWarpSize, byte = lane % kLineThreads * kVectorBytes;
    const auto source_of = [&](int32_t in_warp) -> uint32_t {
      const int32_t row = tile.first_row + Min(top + in_warp, tile.rows - 1);
      return a.sources ? a.sources[row] : row;
    };
    const int32_t in_warp = UpperRowOfPair(lane);
    const uint32_t sources[] = {source_of(in_warp), source_of(in_warp + 8)};
    uint32_t upper = a.scales.OffsetOf(sources[0]), lower = a.scales.OffsetOf(sources[1]);
    const uint8_t* lines[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uint32_t source =
          Shfl(sources[turn / 2 % 2], turn / 4 * 8 + turn % 2 * kLinesAtOnce + lane / kLineThreads);
      lines[turn] = static_cast<const uint8_t*>(a.data) + byte +
                    source * uint64_t{static_cast<uint32_t>(a.width)};
    }
    const uint32_t place = top * kLineBytes + Swizzled(lane / kLineThreads, byte);
#pragma unroll 1
    for (int32_t left = tile.k; left > 0;) {
#pragma unroll
      for (int stage = 0; stage < kUnrolled && left > 0;
           ++stage, left -= kQuantBlock, pipe.Advance()) {
        pipe.WaitEmpty();
        auto& extra = pipe.extra();
        CpAsync(&extra.pairs[top / 2 + lane].x, a.scales.data + upper);
#pragma unroll
        for (int turn = 0; turn < kTurns; ++turn) {
          CpAsyncIf(byte < left,
                    pipe.a() + (place ^ turn % 2 * (kLinesAtOnce * (kLineBytes + kVectorBytes))) +
                        turn / 2 * 8 * kLineBytes,
                    lines[turn] + stage * kLineBytes);
          if (turn == kTurns / 2) CpAsync(&extra.pairs[top / 2 + lane].y, a.scales.data + lower);
        }
        CpAsyncMbarrierArrive(pipe.full());
        upper += a.scales.block_stride;
        lower += a.scales.block_stride;
      }
#pragma unroll
      for (auto& line : lines) line = VectorsOn(line, kUnrolled * kLineThreads);
    }
  }

  PMO_DEVICE static void Accumulate(const GemmTile& tile, PipelineState<Shared>& pipe,
                                    float (&acc)[kAccumulators]) {
    constexpr int kSubtiles = Shared::kTileColumns / kSubtile;
    Clear(acc);
    if (tile.k == 0) return;
    const uint32_t thread = FreshThreadIndex(), pair = OffsetOfMyPair();
    const uint32_t mine = Pinned(
        Swizzled(thread / kWarpSize * 16 + thread % 16, thread % kWarpSize / 16 * kVectorBytes));
    float blocks[2][kSubtileAccumulators];
    uint4 fp8_data[4];
    float2 rows, halves;
    const auto read_stage = [&] {
      pipe.WaitFull();
#pragma unroll
      for (int step = 0; step < 4; ++step)
        fp8_data[step] = Ldmatrix<false>(pipe.a() + (mine ^ 32 * step));
      rows = *SharedAt<float2>(SharedAddress(pipe.extra().pairs) + pair);
      halves = pipe.extra().halves;
    };
    read_stage();
#pragma unroll 1
    for (int32_t left = tile.k; left > 0;) {
      const auto start = [&](int subtile) {
        WgmmaFence();
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          const uint32_t offset = sizeof(Shared::Stage::a) + subtile * kSlabBytes + 32 * step;
          WgmmaFp8<Float8E4M3>(blocks[subtile % 2], fp8_data[step], pipe.Descriptor(offset),
                               step > 0);
        }
        WgmmaCommit();
      };
      start(0);
#pragma unroll
      for (int subtile = 0; subtile < kSubtiles; ++subtile) {
        auto& block = blocks[subtile % 2];
        const float half = subtile < kSubtiles / 2 ? halves.x : halves.y;
        const float upper = rows.x * half, lower = rows.y * half;
        if (subtile + 1 < kSubtiles) {
          start(subtile + 1);
          WgmmaWait<1>(block);
          FenceRegisters<kSubtileAccumulators>(block);
        } else {
          WgmmaWait<0>(block);
          pipe.Release(pipe.index());
          pipe.Advance();
          // The last subtile's scaling then hides these reads.
          if ((left -= kQuantBlock) > 0) read_stage();
        }
        float* sums = acc + subtile * kSubtileAccumulators;
#pragma unroll
        for (int i = 0; i < kSubtileAccumulators; ++i)
          sums[i] = fmaf(block[i], i & 2 ? lower : upper, sums[i]);
        FenceRegisters<kSubtileAccumulators>(sums);
      }
    }
  }

  PMO_DEVICE static Array<uint32_t, kAccumulators / 2> Rounded(const float (&acc)[kAccumulators]) {
    Array<uint32_t, kAccumulators / 2> twos;
#pragma unroll
    for (int i = 0; i < kAccumulators / 2; ++i)
      twos[i] = NarrowTwo<BFloat16>(acc[2 * i], acc[2 * i + 1]);
    return twos;
  }
#endif
};

}  // namespace pmo::gpu::sm90
