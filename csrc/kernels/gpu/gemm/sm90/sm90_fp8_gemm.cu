// The FP8 GEMM on Hopper. Three warpgroups take turns at the tensor cores, so that two can be
// scaling.
#include "kernels/gpu/gemm/sm90/fp8_mainloop.cuh"

namespace pmo::gpu {
namespace {

using namespace sm90;

// Each row has a scale. In 1d1d, as in a weight's gradient, so has each column, and a block's are
// adjacent. In 1d2d, a tile's columns share theirs.
enum class Scaling { k1d1d, k1d2d };

template <Scaling kScaling>
struct Fp8Config : TileConfig {
  static constexpr int kTileRows = 192, kWarpgroups = 3, kProducerRegisters = 32;
  static constexpr int kExtraProducerWarps = 2, kArrivals = 1;
  static constexpr bool kPrefetchesOutput = kScaling == Scaling::k1d1d;
  struct Extra {
    float4 fours[kTileColumns / 4];  // in 1d1d, four columns of one consumer thread
    float2 pairs[kTileRows / 2];     // its upper and lower row; in 1d2d, times the columns' scale
  };
};

template <typename Fp8, Scaling kScaling>
struct Sm90Fp8GroupedGemm {
  using Shared = SharedMemory<Fp8Config<kScaling>>;
  static constexpr int kRowUnit = kSlabLines;

#if PMO_WITH_WARPGROUPS
  static constexpr bool kByColumn = kScaling == Scaling::k1d1d;
  static constexpr int kCount = Shared::kTileColumns / 2, kLaneRows = Shared::kTileRows / kWarpSize;

  PMO_DEVICE static void Produce(const Parameters& p, const GemmTile& tile,
                                 PipelineState<Shared>& pipe) {
    LoadTile<Fp8, false, false>(p, p.maps, tile, pipe);
  }

  // Scales come in many layouts and alignments, which rules out TMA. Two warps take the stages in
  // turn.
  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    const GemmScales &a = p.gemm.a.scales, &b = p.gemm.b.scales;
    const int32_t top = UpperRowOfPair(Lane());
    const int32_t column = kByColumn ? tile.first_column + Lane() / 4 * 16 + Lane() % 4 * 2
                                     : Min(tile.first_column, p.gemm.columns() - 1);
    const int32_t rows_left = tile.rows - top, columns_left = p.gemm.columns() - column;
    const int32_t block = tile.first_k / kQuantBlock, row = tile.first_row + top;
    const float *a_block = a.Of(tile.matrix, block),
                *b_block = b.Of(tile.matrix, block) + b.OffsetOf(column);
    const auto load_if = [](bool wanted, const float* scale) {
      return BitCast<float>(LoadIf(wanted, reinterpret_cast<const int32_t*>(scale)));
    };
    uint32_t rows[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      rows[i] = a.OffsetOf(row + Min(i / 2 * kSubtile + i % 2 * 8, rows_left - 1));
    const int warp = UniformWarp() % 2;
#pragma unroll 1
    for (int32_t left = tile.k; left > 0; left -= kQuantBlock, pipe.Advance()) {
      if (pipe.IsOddVisit() == warp) {
        float scales[kLaneRows];
#pragma unroll
        for (int i = 0; i < kLaneRows; ++i)
          scales[i] = a_block[rows[i]] * (kByColumn ? 1 : *b_block);
        const auto at = [&](int c) { return load_if(c < columns_left, b_block + c); };
        const float4 four = kByColumn ? float4{at(0), at(1), at(8), at(9)} : float4{};
        pipe.WaitEmpty();
        if (kByColumn) pipe.extra().fours[Lane()] = four;
#pragma unroll
        for (int i = 0; i < kLaneRows / 2; ++i)
          pipe.extra().pairs[Lane() + i * kWarpSize] = {scales[2 * i], scales[2 * i + 1]};
        SyncWarp();
        if (Lane() == 0) MbarrierArrive(pipe.full());
      }
      a_block += a.block_stride;
      b_block += b.block_stride;
    }
  }

  // What a consumer thread needs in every stage.
  struct Places {
    int group = Warpgroup();
    uint32_t pair = OffsetOfMyPair(), four = kByColumn ? Pinned(Lane() % 4 * sizeof(float4)) : 0;
    uint32_t empty = Pinned(
        MapToBlock(Lane() % Shared::kClusterBlocks, SharedAddress(SharedOfBlock<Shared>().empty)));
    bool releases = Pinned(Lane() < Shared::kClusterBlocks);
  };

  // Adds a stage's scaled product to the accumulators, or with kFirst sets them to it.
  template <bool kFirst>
  PMO_DEVICE static void TakeStage(PipelineState<Shared>& pipe, const Places& mine,
                                   float (&block)[kCount], float (&acc)[kCount]) {
    pipe.WaitFull();
    WgmmaFence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      WgmmaFp8<Fp8>(block, pipe.Descriptor(mine.group * kSlabBytes) + 2 * step,
                    pipe.Descriptor(sizeof(Shared::Stage::a)) + 2 * step, step > 0);
    }
    WgmmaCommit();
    const float2 rows = *SharedAt<float2>(SharedAddress(pipe.extra().pairs) + mine.pair);
    if constexpr (kByColumn) {
      const float4* fours = SharedAt<float4>(SharedAddress(pipe.extra().fours) + mine.four);
      constexpr int kAhead = 2, kFours = kCount / 8;
      float4 columns[kFours];
#pragma unroll
      for (int j = 0; j < kAhead; ++j) columns[j] = fours[4 * j];
      WgmmaWait<0>(block);
#pragma unroll
      for (int j = 0; j < kFours; ++j) {
        if (j + kAhead < kFours) columns[j + kAhead] = fours[4 * (j + kAhead)];
        const auto four = BitCast<Array<float, 4>>(columns[j]);
#pragma unroll
        for (int i = 8 * j; i < 8 * j + 8; ++i) {
          // The row's scale first: in this order the fewest registers are read.
          const float scaled = block[i] * (i & 2 ? rows.y : rows.x),
                      by = four[i % 8 / 4 * 2 + i % 2];
          acc[i] = kFirst ? scaled * by : fmaf(scaled, by, acc[i]);
        }
      }
      SyncWarp();
      MbarrierArriveIf(mine.releases, mine.empty + sizeof(uint64_t) * pipe.index());
    } else {
      SyncWarp();
      WgmmaWait<0>(block);
      // ptxas would move the other form of this below half of the scaling.
      pipe.Release(pipe.index());
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float by = i & 2 ? rows.y : rows.x;
        acc[i] = kFirst ? block[i] * by : fmaf(block[i], by, acc[i]);
      }
    }
    pipe.Advance();
  }

  PMO_DEVICE static void Consume(const Parameters& p) {
    const Places mine;
    float block[kCount] = {};
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      if (mine.group * kSubtile >= tile.rows) return SkipStages(tile.k, pipe);
      float acc[kCount];
      if (tile.k == 0) {
        Clear(acc);
      } else {
        TakeStage<true>(pipe, mine, block, acc);
#pragma unroll 1
        for (int32_t left = tile.k; (left -= kQuantBlock) > 0;)
          TakeStage<false>(pipe, mine, block, acc);
      }
      if (!kByColumn && tile.has_bias) AddBiasToRows<kCount>(p.gemm, tile, 0, acc);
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

}  // namespace

void Sm90Fp8Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto fp8) {
    using Fp8 = decltype(fp8);
    if (gemm.b.scales.VariesWithinTiles()) {
      LaunchGemm<pass::Forward, pass::Wgrad>(ctx, gemm, Sm90Fp8GroupedGemm<Fp8, Scaling::k1d1d>{});
    } else {
      LaunchGemm<pass::Forward, pass::Dgrad, pass::Wgrad>(
          ctx, gemm, Sm90Fp8GroupedGemm<Fp8, Scaling::k1d2d>{});
    }
  });
}

}  // namespace pmo::gpu
