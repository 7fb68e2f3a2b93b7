// What the sm_90 GEMMs with an activation in their epilogue share. Their rows may be gathered.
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
    const auto load = [&](const OperandMaps& maps, int32_t k, bool gathered) {
      const SharedRows<Shared> rows(tile, !gathered);
      for (int32_t done = 0; done < k; done += kLineElements, pipe.Advance()) {
        pipe.WaitEmpty();
        if (ElectOne()) {
          MbarrierExpectTx(pipe.full(), rows.bytes() + sizeof(Shared::Stage::b));
          rows.Load(maps.a, pipe, done);
          LoadWeight<kBTransposed>(maps.b, pipe, tile.matrix, column, done, gap);
        }
      }
    };
    load(p.maps, tile.k, p.gemm.a.sources);
    load(p.low_rank_maps, LowRankK(p, tile), false);
  }

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    const GemmOperand& a = p.gemm.a;
    if (a.sources) GatherRows(a, tile, pipe);
    const uint32_t by_tma = (a.sources ? 0 : tile.k) + LowRankK(p, tile);
    PassStages((by_tma + kLineElements - 1) / kLineElements, pipe);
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
