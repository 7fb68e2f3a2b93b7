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
  static constexpr int kExtraProducerWarps = 2, kArrivals = kWarpSize;
  static constexpr bool kPrefetchesOutput = kScaling == Scaling::k1d1d;
  struct Scales {
    float4 fours[kTileColumns / 4];  // a consumer thread's four columns; in 1d2d, one scale
    float2 pairs[kTileRows / 2];     // its upper and lower row
  };
  // In 1d1d a stage is released before its scales are read, so its visits use two sets in turn.
  static constexpr int kScaleSets = kScaling == Scaling::k1d1d ? 2 : 1;
  using Extra = Array<Scales, kScaleSets>;
};

template <typename Fp8, Scaling kScaling>
struct Sm90Fp8GroupedGemm {
  using Shared = SharedMemory<Fp8Config<kScaling>>;
  static constexpr int kRowUnit = kSlabLines;

#if PMO_WITH_WARPGROUPS
  static constexpr bool kByColumn = kScaling == Scaling::k1d1d;
  static constexpr int kCount = Shared::kTileColumns / 2, kLaneRows = Shared::kTileRows / kWarpSize;

  PMO_DEVICE static auto& ScalesOf(const PipelineState<Shared>& pipe) {
    return pipe.extra()[Shared::kScaleSets > 1 ? pipe.parity() : 0];
  }

  PMO_DEVICE static void Produce(const Parameters& p, const GemmTile& tile,
                                 PipelineState<Shared>& pipe) {
    LoadTile<Fp8, false, false>(p, p.maps, tile, pipe);
  }

  // Scales come in many layouts and alignments, which rules out TMA. Two warps take the stages in
  // turn. Their instructions compete with the consumers': four more in each stage cost 4%, so the
  // pointers that advance are uniform.
  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    const Gemm& gemm = p.gemm;
    const GemmScales &a = gemm.a.scales, &b = gemm.b.scales;
    const int32_t top = UpperRowOfPair(Lane()), block = uint32_t(tile.first_k) / kQuantBlock;
    const int32_t column = kByColumn ? tile.first_column + Lane() / 4 * 16 + Lane() % 4 * 2
                                     : Min(tile.first_column, gemm.columns() - 1);
    const int32_t columns_left = gemm.columns() - column;
    const float *a_block = a.Of(tile.matrix, block), *b_block = b.Of(tile.matrix, block);
    const auto below_top = [](int i) { return i / 2 * kSubtile + i % 2 * 8; };
    const uint32_t column_at = b.OffsetOf(column);
    uint32_t row_at[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      row_at[i] = a.OffsetOf(tile.first_row + Min(top + below_top(i), tile.rows - 1));
    const int warp = UniformWarp() % 2;
#pragma unroll 1
    for (int32_t left = tile.k; left > 0; left -= kQuantBlock, pipe.Advance()) {
      if (pipe.IsOddVisit() == warp) {
        const float* of_column = b_block + column_at;
        auto& scales = ScalesOf(pipe);
        pipe.WaitEmpty();
#pragma unroll
        for (int i = 0; i < kLaneRows; ++i)
          CpAsync(&scales.pairs[Lane() + i / 2 * kWarpSize].x + i % 2, a_block + row_at[i]);
        if (!kByColumn) CpAsync(&scales.fours[0].x, of_column);
#pragma unroll
        for (int i = 0; i < 4 * kByColumn; ++i) {
          const int c = i / 2 * 8 + i % 2;
          if (c < columns_left) CpAsync(&scales.fours[Lane()].x + i, of_column + c);
        }
        CpAsyncMbarrierArrive(pipe.full());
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

  // Starts a stage's wgmmas, and returns the scales of the thread's rows.
  PMO_DEVICE static float2 StartStage(const PipelineState<Shared>& pipe, const Places& mine,
                                      float (&block)[kCount]) {
    pipe.WaitFull();
    WgmmaFence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      WgmmaFp8<Fp8>(block, pipe.Descriptor(mine.group * kSlabBytes) + 2 * step,
                    pipe.Descriptor(sizeof(Shared::Stage::a)) + 2 * step, step > 0);
    }
    WgmmaCommit();
    return *SharedAt<float2>(SharedAddress(ScalesOf(pipe).pairs) + mine.pair);
  }

  PMO_DEVICE static void EndStage(PipelineState<Shared>& pipe, const Places& mine) {
    MbarrierArriveIf(mine.releases, mine.empty + sizeof(uint64_t) * pipe.index());
    pipe.Advance();
  }

  // Adds a stage's scaled product to the accumulators, or with kFirst sets them to it.
  template <bool kFirst>
  PMO_DEVICE static void TakeStage1d1d(PipelineState<Shared>& pipe, const Places& mine,
                                       float (&block)[kCount], float (&acc)[kCount]) {
    const float2 rows = StartStage(pipe, mine, block);
    const float4* fours = SharedAt<float4>(SharedAddress(ScalesOf(pipe).fours) + mine.four);
    constexpr int kAhead = 2, kFours = kCount / 8;
    float4 columns[kFours];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) columns[j] = fours[4 * j];
    SyncWarp();
    WgmmaWait<0>(block);
    EndStage(pipe, mine);
#pragma unroll
    for (int j = 0; j < kFours; ++j) {
      if (j + kAhead < kFours) columns[j + kAhead] = fours[4 * (j + kAhead)];
      const auto four = BitCast<Array<float, 4>>(columns[j]);
#pragma unroll
      for (int i = 8 * j; i < 8 * j + 8; ++i) {
        // The row's scale first: in this order the fewest registers are read.
        const float scaled = block[i] * (i & 2 ? rows.y : rows.x), by = four[i % 8 / 4 * 2 + i % 2];
        acc[i] = kFirst ? scaled * by : fmaf(scaled, by, acc[i]);
      }
    }
  }

  // `k` is positive.
  PMO_DEVICE static void Accumulate(int32_t k, PipelineState<Shared>& pipe, const Places& mine,
                                    float (&block)[kCount], float (&acc)[kCount]) {
    if constexpr (kByColumn) {
      TakeStage1d1d<true>(pipe, mine, block, acc);
#pragma unroll 1
      while ((k -= kQuantBlock) > 0) TakeStage1d1d<false>(pipe, mine, block, acc);
    } else {
      float2 rows;
      const auto multiply = [&] {
        rows = StartStage(pipe, mine, block);
        const float column = ScalesOf(pipe).fours[0].x;
        rows = {rows.x * column, rows.y * column};
        SyncWarp();
        WgmmaWait<0>(block);
        EndStage(pipe, mine);
      };
      const auto scale = [&] {
#pragma unroll
        for (int i = 0; i < kCount; ++i) acc[i] = fmaf(block[i], i & 2 ? rows.y : rows.x, acc[i]);
      };
      // The loop ends with the stage's release. In mid-loop, ptxas moves that below the scaling.
      Clear(acc);
      multiply();
#pragma unroll 1
      while ((k -= kQuantBlock) > 0) {
        scale();
        FenceRegisters<kCount>(acc);
        multiply();
      }
      scale();
    }
  }

  PMO_DEVICE static void Consume(const Parameters& p) {
    const Places mine;
    float block[kCount] = {};
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      if (mine.group * kSubtile >= tile.rows) return SkipStages(tile.k, pipe);
      float acc[kCount];
      tile.k == 0 ? Clear(acc) : Accumulate(tile.k, pipe, mine, block, acc);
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
