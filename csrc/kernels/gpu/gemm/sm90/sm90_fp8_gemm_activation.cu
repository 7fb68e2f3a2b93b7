// The FP8 up-projection on Hopper, with the activation and its quantisation in the epilogue.
//
// The four lanes that share a row hold all 128 gates of a run, and their ups.
#include "kernels/funcs/activation_fusions.h"
#include "kernels/gpu/activation/quick_sigmoid.cuh"
#include "kernels/gpu/gemm/sm90/fp8_activation_mainloop.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace sm90;

template <typename Functor>
struct Sm90Fp8GemmActivation : Fp8ActivationMainloop {
  static constexpr int kRowUnit = kSlabLines;

  CUtensorMap fp8_map;
  ActivationArgs<BFloat16> activation;
  ScaleMatrix scales;

#if PMO_WITH_WARPGROUPS
  static constexpr int kHalfTwos = kAccumulators / 4;

  // A gated tile is 128 gate columns beside their 128 up columns.
  PMO_DEVICE static int32_t Left(const GemmTile& tile) {
    return tile.first_column / kPartsOf<Functor>;
  }
  PMO_DEVICE int32_t Gap() const { return Functor::kGated ? activation.width : kQuantBlock; }

  PMO_DEVICE void Produce(const Parameters& p, const GemmTile& tile,
                          PipelineState<Shared>& pipe) const {
    ProduceWeight(p, tile, pipe, Left(tile), Gap());
  }
  PMO_DEVICE void ProduceExtra(const Parameters& p, const GemmTile& tile,
                               PipelineState<Shared>& pipe) const {
    ProduceRows(p, tile, pipe);
  }

  // Returns the FP8 data of the thread's share of two runs, and stores their scales. In each word,
  // the upper row has the low half.
  PMO_DEVICE Array<uint32_t, kHalfTwos / 2> Quantised(const uint32_t* gates, const uint32_t* ups,
                                                      float2 probs, const GemmTile& tile,
                                                      int32_t column) const {
    float values[2 * kHalfTwos], amax[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kHalfTwos; ++i) {
      const float2 gate = WidenTwo<BFloat16>(gates[i / 2]), up = WidenTwo<BFloat16>(ups[i / 2]);
      values[i] =
          ActivationTerms::Of<Functor, QuickSigmoid>(activation.spec, i % 2 ? gate.y : gate.x,
                                                     i % 2 ? up.y : up.x, i & 2 ? probs.y : probs.x)
              .out;
      amax[i / 2 % 2] = fmaxf(amax[i / 2 % 2], fabsf(values[i]));
    }
    // Even lanes look after the upper row.
    const uint32_t thread = FreshThreadIndex(), odd = thread % 2;
    float mine = fmaxf(odd ? amax[1] : amax[0], ShflXor(odd ? amax[0] : amax[1], 1));
    const BlockScale scale = ScaleRule{/*power_of_two=*/true}.For(fmaxf(mine, ShflXor(mine, 2)));
    const int32_t row = UpperRow(thread) + 8 * odd;
    StoreIf(row < tile.rows && thread % 4 < 2,
            reinterpret_cast<float*>(scales.WordAt(tile.first_row + row, column / kQuantBlock)),
            scale.decode);
    const float upper = Shfl(scale.multiplier, thread & ~1),
                lower = Shfl(scale.multiplier, thread | 1);
    Array<uint32_t, kHalfTwos / 2> words;
#pragma unroll
    for (int j = 0; j < kHalfTwos / 2; ++j) {
      const float* four = values + 4 * j;
      words[j] = EncodeFour<Float8E4M3>(four[0] * upper, four[1] * upper, four[2] * lower,
                                        four[3] * lower);
    }
    return words;
  }

  PMO_DEVICE static int32_t UpperRow(uint32_t thread) {
    return thread / kWarpSize * 16 + thread % kWarpSize / 4;
  }

  // Calls stage(slabs) and then, in one thread, send(slabs), for the warpgroup's two slabs.
  template <typename Stage, typename Send>
  PMO_DEVICE static void ThroughSlabs(const Stage& stage, const Send& send) {
    const int group = Warpgroup();
    const bool sends = FreshThreadIndex() % kWarpgroupSize == 0;
    const uint32_t slabs = SharedAddress(SharedOfBlock<Shared>().out[group]);
    if (sends) WaitForBulkStores();
    NamedBarrierSync(1 + group, kWarpgroupSize);
    stage(slabs);
    FenceProxyAsync();
    NamedBarrierSync(1 + group, kWarpgroupSize);
    if (sends) send(slabs);
  }

  PMO_DEVICE static int4 Window(const GemmTile& tile, int32_t top, int32_t column) {
    return WindowAt<kSubtile>(column, tile.out_row + top, tile.rows - top);
  }

  PMO_DEVICE void Consume(const Parameters& p) const {
    const int32_t top = Warpgroup() * kSubtile;
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      if (top >= tile.rows) return SkipStages(tile.k, pipe);
      const float* probs = activation.probs.As<float>() + tile.first_row;
      const int32_t row = UpperRow(FreshThreadIndex()), left = Left(tile);
      const float2 own_probs = {probs[Min(row, tile.rows - 1)], probs[Min(row + 8, tile.rows - 1)]};
      float acc[kAccumulators];
      Accumulate(tile, pipe, acc);
      if (tile.has_bias) {
        AddBiasToRows<kAccumulators / 2>(p.gemm, tile, left - tile.first_column, acc);
        AddBiasToRows<kAccumulators / 2>(p.gemm, tile, left + Gap() - tile.first_column,
                                         acc + kAccumulators / 2);
      }
      const auto twos = Rounded(acc);
      const auto store_half = [&](int half) {
        if (!p.gemm.out.memory) return;
        ThroughSlabs(
            [&](uint32_t slabs) {
#pragma unroll
              for (int slab = 0; slab < 2; ++slab) {
                StageSubtile<false, kAccumulators / 2>(slabs + slab * kSlabBytes, 2 * half + slab,
                                                       FreshThreadIndex(),
                                                       [&](int i) { return twos[i]; });
              }
            },
            [&](uint32_t slabs) {
              for (int slab = 0; slab < 2; ++slab)
                TmaStore(p.out, Window(tile, top, left + half * Gap() + slab * kSubtile),
                         slabs + slab * kSlabBytes);
            });
      };
      const auto store_run = [&](const Array<uint32_t, kHalfTwos / 2>& words, int32_t column) {
        ThroughSlabs(
            [&](uint32_t slab) {
              const uint32_t thread = FreshThreadIndex();
              const uint32_t first = Swizzled(UpperRow(thread) % kSubtile, thread % 4 * 2);
#pragma unroll
              for (int j = 0; j < kHalfTwos / 2; ++j) {
                uint16_t* place = SharedAt<uint16_t>(slab + (first ^ j / 2 * 16) + j % 2 * 8);
                place[0] = words[j];
                place[8 * kLineBytes / 2] = words[j] >> 16;
              }
            },
            [&](uint32_t slab) { TmaStore(fp8_map, Window(tile, top, column), slab); });
      };
      // The arithmetic lies between the stores, which gives TMA time to drain the slabs.
      store_half(0);
      const uint32_t* right = twos.items + kHalfTwos;
      const auto words =
          Quantised(twos.items, Functor::kGated ? right : twos.items, own_probs, tile, left);
      store_run(words, left);
      if (!Functor::kGated && left + Gap() < activation.width)
        store_run(Quantised(right, right, own_probs, tile, left + Gap()), left + Gap());
      store_half(1);
    });
  }
#endif
};

}  // namespace

void Fp8GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                           const ActivationArgs<BFloat16>& activation, const QuantTarget& out) {
  const CUtensorMap map =
      MapWindows(out.fp8_data, DType::kFloat8E4M3, out.rows, out.width, out.width, kSlabLines);
  VisitActivation(activation.spec, [&](auto functor) {
    LaunchGemm<pass::Forward>(
        ctx, gemm, Sm90Fp8GemmActivation<decltype(functor)>{{}, map, activation, out.scales});
  });
}

}  // namespace pmo
