// What Hopper's FP8 GEMMs share.
//
// The tensor cores sum one block of 128 at a time, which also bounds the error of their short
// accumulator. A warpgroup, which has 64 rows of the tile, then scales that into float32
// accumulators.
#pragma once

#include "kernels/gpu/gemm/sm90/epilogue.cuh"

namespace pmo::gpu::sm90 {

struct Fp8Config : TileConfig {
  static constexpr int kExtraProducerWarps = 2, kArrivals = 1;
};

// `Derived` has the functions Accumulate and, for the scales, ProduceExtra.
template <typename Fp8, typename Config, typename Derived>
struct Fp8Mainloop {
  using Shared = SharedMemory<Config>;
  static constexpr int kRowUnit = kSlabLines;

#if PMO_WITH_WARPGROUPS
  static constexpr int kCount = Config::kTileColumns / 2;

  PMO_DEVICE static void Produce(const Parameters& p, const GemmTile& tile,
                                 PipelineState<Shared>& pipe) {
    LoadTile<Fp8, false, false>(p, p.maps, tile, pipe);
  }

  // Scales lie in pairs, one for each consumer thread's upper and lower row.
  PMO_DEVICE static int RowOfPair(int pair) { return pair / 8 * 16 + pair % 8; }
  PMO_DEVICE static int MyPair() { return threadIdx.x / 4; }

  // Scales come in many layouts and alignments, which rules out TMA. Two warps take the
  // stages in turn, each keeping what fetch(a's scales, b's) returns until store(it, extra).
  // Every instruction here competes with wgmma for register ports.
  template <typename Fetch, typename Store>
  PMO_DEVICE static void LoadScales(const Parameters& p, const GemmTile& tile,
                                    PipelineState<Shared>& pipe, const Fetch& fetch,
                                    const Store& store) {
    const GemmScales &a = p.gemm.a.scales, &b = p.gemm.b.scales;
    const float* a_block = a.Of(tile.matrix, tile.first_k / kQuantBlock);
    const float* b_block = b.Of(tile.matrix, tile.first_k / kQuantBlock);
    const int warp = UniformWarp() % 2;
#pragma unroll 1
    for (int32_t left = tile.k; left > 0; left -= kQuantBlock, pipe.Advance()) {
      if (pipe.IsOddVisit() == warp) {
        const auto scales = fetch(a_block, b_block);
        pipe.WaitEmpty();
        store(scales, pipe.extra());
        SyncWarp();
        if (Lane() == 0) MbarrierArrive(pipe.full());
      }
      a_block += a.block_stride;
      b_block += b.block_stride;
    }
  }

  PMO_DEVICE static void Skip(int32_t k, PipelineState<Shared>& pipe) {
#pragma unroll 1
    for (; k > 0; k -= kQuantBlock, pipe.Advance()) {
      pipe.WaitFull();
      pipe.Release(pipe.index());
    }
  }

  PMO_DEVICE static void Consume(const Parameters& p) {
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      if (Warpgroup() * kSubtile >= tile.rows) return Skip(tile.k, pipe);
      float acc[kCount] = {};
      Derived::Accumulate(p, tile, pipe, acc);
      const Epilogue<Shared, false, kCount> epilogue(p, tile);
      if (p.store_mode != StoreMode::kTma16Bit) {
        epilogue.Store32Bit(acc);
      } else if (p.gemm.out.dtype == DType::kBFloat16) {
        epilogue.template Store16Bit<BFloat16>(acc);
      } else {
        epilogue.template Store16Bit<Float16>(acc);
      }
    });
  }
#endif
};

}  // namespace pmo::gpu::sm90
