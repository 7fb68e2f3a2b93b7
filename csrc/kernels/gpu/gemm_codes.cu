// The float8 product on Hopper.
//
// The tensor cores sum one block of 128 at a time, which also bounds the error of their short
// accumulator. A warpgroup then scales that into float32 sums, which takes longer than the product
// did. So it takes three warpgroups, each with 64 rows of the tile, to keep the tensor cores busy.
#include "kernels/gpu/gemm_epilogue.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

constexpr int kWarpgroups = 3, kTileRows = 64 * kWarpgroups, kTileColumns = 128;

struct alignas(16) StageScales {
  float rows[kTileRows];
  float columns[kTileColumns];  // in the order of ColumnOfSlot
};

// Puts the scales of four columns of one thread side by side, each in the register bank that its
// products are not in.
PMO_DEVICE int ColumnOfSlot(int slot) {
  return slot / 16 * 16 + (slot & 2) * 4 + slot / 4 % 4 * 2 + 1 - slot % 2;
}

// With kByColumn, each column of b has its own scale.
template <typename Code, bool kByColumn>
struct CodeRoles {
  using Shared = SharedMemory<kTileRows, kTileColumns, kWarpgroups, StageScales>;
  static constexpr int kRowUnit = 64;

#if PMO_WITH_WARPGROUPS
  static constexpr int kBlockSums = 2 * kSquareSums;

  PMO_DEVICE static void Load(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    LoadTile<Code, false, false>(p, tile, ring);
  }

  // Scales come in many layouts and alignments, which rules out the copy engine.
  PMO_DEVICE static void LoadExtra(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    const GemmScales &a = p.gemm.a.scales, &b = p.gemm.b.scales;
    const int me = threadIdx.x % kFreeThreads;
    int32_t rows[kTileRows / kFreeThreads], columns[kByColumn ? kTileColumns / kFreeThreads : 1];
#pragma unroll
    for (int i = 0; i < sizeof(rows) / 4; ++i) {
      rows[i] = a.OffsetOf(tile.first_row + Min(me + i * kFreeThreads, tile.rows - 1));
    }
#pragma unroll
    for (int i = 0; i < sizeof(columns) / 4; ++i) {
      columns[i] = b.OffsetOf(
          Min(tile.first_column + ColumnOfSlot(me + i * kFreeThreads), p.gemm.columns() - 1));
    }
    const float* a_block = a.Of(tile.matrix, tile.first_depth / kQuantBlock);
    const float* b_block = b.Of(tile.matrix, tile.first_depth / kQuantBlock);
#pragma unroll 1
    for (int32_t left = tile.depth; left > 0; left -= kQuantBlock, ring.Advance()) {
      ring.WaitUntilEmptied();
      StageScales& scales = ring.extra();
#pragma unroll
      for (int i = 0; i < sizeof(rows) / 4; ++i) {
        StartCopy(scales.rows + me + i * kFreeThreads, a_block + rows[i]);
      }
#pragma unroll
      for (int i = 0; i < sizeof(columns) / 4; ++i) {
        if (kByColumn || me == 0)
          StartCopy(scales.columns + me + i * kFreeThreads, b_block + columns[i]);
      }
      ArriveAfterCopies(ring.filled());
      a_block += a.block_stride;
      b_block += b.block_stride;
    }
  }

  // sums += block times its scales. `rows` has those of the thread's upper and lower row.
  PMO_DEVICE static void ScaleByColumn(const StageScales& scales, float2 rows,
                                       float (&block)[kBlockSums], float* sums) {
    constexpr int kFours = kBlockSums / 8, kAhead = 3;
    const auto* fours = reinterpret_cast<const float4*>(scales.columns) + Lane() % 4;
    float4 columns[kFours];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) columns[j] = fours[4 * j];
    WaitForProducts<0>(block);
#pragma unroll
    for (int j = 0; j < kFours; ++j) {
      if (j + kAhead < kFours) columns[j + kAhead] = fours[4 * (j + kAhead)];
      const auto four = BitCast<Array<float, 4>>(columns[j]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float scaled = block[8 * j + i] * four[i / 4 * 2 + 1 - i % 2];
        sums[8 * j + i] = fmaf(scaled, i & 2 ? rows.y : rows.x, sums[8 * j + i]);
      }
    }
  }

  PMO_DEVICE static void Sum(int32_t depth, Ring<Shared>& ring, float (&sums)[kBlockSums]) {
    const int top = Warpgroup() * kSquare, row = top + 16 * WarpInGroup() + Lane() / 4;
    float block[kBlockSums] = {};
#pragma unroll 1
    for (; depth > 0; depth -= kQuantBlock, ring.Advance()) {
      ring.WaitUntilFilled();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        StartCodeProduct<Code>(block, ring.Describe(top * kLineBytes + 32 * step),
                               ring.Describe(offsetof(Shared::Stage, b) + 32 * step), step > 0);
      }
      EndProducts();
      const StageScales& scales = ring.extra();
      float2 rows = {scales.rows[row], scales.rows[row + 8]};
      if constexpr (kByColumn) {
        ScaleByColumn(scales, rows, block, sums);
        SyncWarp();
        ring.Release(ring.index());
      } else {
        rows = {rows.x * scales.columns[0], rows.y * scales.columns[0]};
        SyncWarp();
        WaitForProducts<0>(block);
        ring.Release(ring.index());
#pragma unroll
        for (int j = 0; j < kBlockSums; ++j)
          sums[j] = fmaf(block[j], j & 2 ? rows.y : rows.x, sums[j]);
      }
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
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) {
      if (Warpgroup() * kSquare >= tile.rows) return Skip(tile.depth, ring);
      float sums[kBlockSums] = {};
      if (!kByColumn && tile.has_bias) {
        const int first = FreshThreadIndex() % 4 * 2;
#pragma unroll
        for (int i = 0; i < kBlockSums / 2; ++i) {
          float* place = sums + i / 2 * 4 + i % 2;
          place[0] = place[2] = BiasAt<float>(p.gemm, tile, i / 2 * 8 + first + i % 2);
        }
      }
      Sum(tile.depth, ring, sums);
      const Epilogue<Shared, false, kBlockSums> epilogue(p, tile);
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

}  // namespace

void MultiplyCodesOnHopper(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto code) {
    using Code = decltype(code);
    gemm.b.scales.VariesWithinTiles() ? LaunchRoles<CodeRoles<Code, true>>(ctx, gemm)
                                      : LaunchRoles<CodeRoles<Code, false>>(ctx, gemm);
  });
}

}  // namespace pmo::gpu
