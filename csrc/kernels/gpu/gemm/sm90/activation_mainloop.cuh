// What the sm_90 GEMMs with an activation in their epilogue share. Their rows are gathered.
#pragma once

#include "kernels/gpu/activation/activation_packs.cuh"
#include "kernels/gpu/gemm/sm90/bf16_mainloop.cuh"
#include "kernels/gpu/gemm/sm90/gather.cuh"
#include "kernels/gpu/gemm/sm90/overlapped_epilogue.cuh"

namespace pmo::gpu::sm90 {

struct ActivationConfig : TileConfig {
  static constexpr int kExtraProducerWarps = 2, kArrivals = 2 * kWarpSize, kProducerRegisters = 72;
};
using ActivationShared = SharedMemory<ActivationConfig>;

inline constexpr int kConsumerThreads = 2 * kWarpgroupSize, kVectorElements = kVectorBytes / 2;

template <typename T, bool kBTransposed>
struct ActivationMainloop : Bf16Mainloop<T, false, kBTransposed, ActivationConfig> {
  using Shared = ActivationShared;
  static constexpr int kRowUnit = 16;

#if PMO_WITH_WARPGROUPS
  // `column` and `gap` are those of LoadWeight.
  PMO_DEVICE static void ProduceWeight(const Parameters& p, const GemmTile& tile,
                                       PipelineState<Shared>& pipe, int32_t column, int32_t gap) {
    const auto load = [&](const CUtensorMap& map, int32_t k) {
      for (int32_t done = 0; done < k; done += kLineElements, pipe.Advance()) {
        pipe.WaitEmpty();
        if (ElectOne()) {
          MbarrierExpectTx(pipe.full(), sizeof(Shared::Stage::b));
          LoadWeight<kBTransposed>(map, pipe, tile.matrix, column, done, gap);
        }
      }
    };
    load(p.maps.b, tile.k);
    load(p.low_rank_maps.b, LowRankK(p, tile));
  }

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    const GemmOperand& a = p.gemm.a;
    GatherRows(a, [&](int32_t row) { return a.sources[row]; }, tile, tile.k, pipe);
    if (const int32_t k = LowRankK(p, tile)) {
      GatherRows(p.gemm.low_rank.a, [](int32_t row) { return row; }, tile, k, pipe);
    }
  }

  // With kMayHaveBias, adds bias_at(tile, column in the tile) after the mainloop. Accumulators that
  // start from it would make ptxas serialise the wgmmas.
  template <bool kMayHaveBias, typename EpilogueOp, typename BiasAt>
  PMO_DEVICE static void ConsumeWith(const Parameters& p, const EpilogueOp& op,
                                     const BiasAt& bias_at) {
    OverlappedEpilogue<T, Shared, EpilogueOp> epilogue(op);
    // An epilogue step takes longer than a stage, so the warpgroups alternate: while one runs a
    // step, the other keeps the tensor cores busy.
    const int group = Warpgroup();
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      const bool has_bias = kMayHaveBias && tile.has_bias;
      float2 bias = {};
      if (has_bias) {
        const uint32_t thread = FreshThreadIndex();
        const int column = thread / kWarpSize * 16 + thread % kWarpSize / 4;
        bias = {bias_at(tile, column), bias_at(tile, column + 8)};
      }
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float acc[decltype(rows)::value / 2];
        const auto meanwhile = [&]() PMO_INLINED {
          if (pipe.index() % 2 == group) epilogue.TakeTurn();
        };
        ActivationMainloop::Mainloop(tile.k + LowRankK(p, tile), pipe, acc, meanwhile);
        if (has_bias) AddBias(acc, bias);
        epilogue.Accept(tile, acc);
      });
    });
    epilogue.Finish();
  }
#endif
};

}  // namespace pmo::gpu::sm90
