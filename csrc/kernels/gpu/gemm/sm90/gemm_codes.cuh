// What Hopper's float8 products share.
//
// The tensor cores sum one block of 128 at a time, which also bounds the error of their short
// accumulator. A warpgroup, which has 64 rows of the tile, then scales that into float32 sums.
#pragma once

#include "kernels/gpu/gemm/sm90/gemm_epilogue.cuh"

namespace pmo::gpu::hopper {

struct CodeLayout : BlockLayout {
  static constexpr int kHelpingWarps = 2, kArrivals = 1;
};

// `Kernel` has the functions Sum and, for the scales, LoadExtra.
template <typename Code, typename Layout, typename Kernel>
struct CodeRoles {
  using Shared = SharedMemory<Layout>;
  static constexpr int kRowUnit = kSlabLines;

#if PMO_WITH_WARPGROUPS
  static constexpr int kCount = Layout::kTileColumns / 2;

  PMO_DEVICE static void Load(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    LoadTile<Code, false, false>(p, tile, ring);
  }

  // Scales lie in pairs, one for each multiplying thread's upper and lower row.
  PMO_DEVICE static int RowOfPair(int pair) { return pair / 8 * 16 + pair % 8; }
  PMO_DEVICE static int MyPair() { return threadIdx.x / 4; }

  // Scales come in many layouts and alignments, which rules out the copy engine. Two warps take the
  // stages in turn, each keeping what fetch(a's scales, b's) returns until store(it, extra).
  // Every instruction here takes register ports from the product.
  template <typename Fetch, typename Store>
  PMO_DEVICE static void LoadScales(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring,
                                    const Fetch& fetch, const Store& store) {
    const GemmScales &a = p.gemm.a.scales, &b = p.gemm.b.scales;
    const float* a_block = a.Of(tile.matrix, tile.first_depth / kQuantBlock);
    const float* b_block = b.Of(tile.matrix, tile.first_depth / kQuantBlock);
    const int warp = UniformWarp() % 2;
#pragma unroll 1
    for (int32_t left = tile.depth; left > 0; left -= kQuantBlock, ring.Advance()) {
      if (ring.IsOddVisit() == warp) {
        const auto scales = fetch(a_block, b_block);
        ring.WaitUntilEmptied();
        store(scales, ring.extra());
        SyncWarp();
        if (Lane() == 0) Arrive(ring.filled());
      }
      a_block += a.block_stride;
      b_block += b.block_stride;
    }
  }

  PMO_DEVICE static void Skip(int32_t depth, Ring<Shared>& ring) {
#pragma unroll 1
    for (; depth > 0; depth -= kQuantBlock, ring.Advance()) {
      ring.WaitUntilFilled();
      ring.Release(ring.index());
    }
  }

  PMO_DEVICE static void Multiply(const Parameters& p) {
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) PMO_INLINED {
      if (Warpgroup() * kSquare >= tile.rows) return Skip(tile.depth, ring);
      float sums[kCount] = {};
      Kernel::Sum(p, tile, ring, sums);
      const Epilogue<Shared, false, kCount> epilogue(p, tile);
      if (p.exit != Exit::kHalves) {
        epilogue.StoreFloats(sums);
      } else if (p.gemm.out.dtype == DType::kBFloat16) {
        epilogue.template StoreHalves<BFloat16>(sums);
      } else {
        epilogue.template StoreHalves<Float16>(sums);
      }
    });
  }
#endif
};

}  // namespace pmo::gpu::hopper
