// The FP8 down-projection's dgrad on Hopper. Its epilogue takes the activation's gradient, and
// quantises that for both the next dgrad and the wgrads.
//
// The consumers take each half of the tile as a tile of the quantiser. Its gates and ups come
// through the pipeline, as further stages.
#include "kernels/gpu/activation/activation_packs.cuh"
#include "kernels/gpu/gemm/sm90/fp8_activation_mainloop.cuh"
#include "kernels/gpu/quant/quant_row_block.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace sm90;

template <typename Functor>
struct Sm90Fp8GemmActivationGrad : Fp8ActivationMainloop {
  static constexpr int kRowUnit = kQuantBlock;

  CUtensorMap x_map;
  ActivationArgs<BFloat16> activation;
  ProbShares shares;
  GroupQuantiser quantisers[2];  // for out, and for x_grad

#if PMO_WITH_WARPGROUPS
  using Vec8s = tile::Vec8s<BFloat16>;
  static constexpr int kParts = kPartsOf<Functor>, kBoxBytes = kQuantBlock * kLineBytes;
  // A half's first stage lends the quantiser its unused rows, and its last the transposes' memory.
  using ColumnMemory = tile::ColumnMemory<1 + kParts>;
  static constexpr int kTransposedBytes = (1 + kParts) * sizeof(tile::TransposedTile);
  static_assert(sizeof(ColumnMemory) <= sizeof(Shared::Stage::a) &&
                kTransposedBytes <=
                    sizeof(Shared::Stage::b) + Functor::kGated * sizeof(Shared::Stage::a));

  // The tail's tiles have none.
  PMO_DEVICE int32_t Halves(const GemmTile& tile) const {
    return tile.k == 0 ? 0 : tile.first_column + kQuantBlock < activation.width ? 2 : 1;
  }

  PMO_DEVICE void Produce(const Parameters& p, const GemmTile& tile,
                          PipelineState<Shared>& pipe) const {
    ProduceWeight(p, tile, pipe, tile.first_column, kQuantBlock);
#pragma unroll 1
    for (int i = 0; i < Halves(tile) * kParts; ++i, pipe.Advance()) {
      const int32_t column =
          i % kParts * activation.width + tile.first_column + i / kParts * kQuantBlock;
      pipe.WaitEmpty();
      if (!ElectOne()) continue;
      MbarrierExpectTx(pipe.full(), 2 * kBoxBytes);
      MbarrierArrive(pipe.full());  // in place of the scales'
      for (int box = 0; box < 2; ++box) {
        TmaLoad(pipe.b() + box * kBoxBytes, x_map,
                WindowAt<kQuantBlock>(column + box * kSubtile, tile.first_row, tile.rows),
                pipe.full());
      }
    }
  }

  PMO_DEVICE void ProduceExtra(const Parameters& p, const GemmTile& tile,
                               PipelineState<Shared>& pipe) const {
    ProduceRows(p, tile, pipe);
    PassStages(Halves(tile) * kParts, pipe);
  }

  // The thread's 8 x 8 of two boxes that lie side by side.
  PMO_DEVICE static Vec8s Read(uint32_t boxes) {
    const uint32_t first =
        boxes + tile::Across() / 8 * kBoxBytes + tile::Down() * kVec8 * kLineBytes;
    Vec8s vec8s;
#pragma unroll
    for (int r = 0; r < kVec8; ++r)
      vec8s[r] = {*SharedAt<uint4>(first + Swizzled(r, tile::Across() % 8 * kVectorBytes))};
    return vec8s;
  }

  // A warp reads back the same 16 rows that it has computed, so it waits for no other.
  PMO_DEVICE static uint32_t OwnBoxes() { return SharedAddress(SharedOfBlock<Shared>().out); }
  PMO_DEVICE static void StageHalf(const Array<uint32_t, kAccumulators / 2>& twos, int half) {
    SyncWarp();
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      StageSubtile<false, kAccumulators / 2>(
          OwnBoxes() + box * kBoxBytes + Warpgroup() * kSlabBytes, 2 * half + box,
          FreshThreadIndex(), [&](int i) { return twos[i]; });
    }
    SyncWarp();
  }

  PMO_DEVICE void Finish(const GemmTile& tile, int32_t row_block, int32_t block,
                         const Vec8s& out_grad, float prob, PipelineState<Shared>& pipe) const {
    using namespace tile;
    const int32_t rows = tile.rows - Down() * kVec8;
    // The output's gradient becomes the output, and the gates and ups become their gradients.
    Vec8s tiles[1 + kParts] = {out_grad};
    const PipelineState<Shared> first = pipe;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (part > 0) pipe.Advance();
      pipe.WaitFull();
      tiles[1 + part] = Read(pipe.b());
    }
    if (rows < kVec8) {
#pragma unroll
      for (int r = 0; r < kVec8; ++r) {
        if (r >= rows) tiles[0][r] = {};
      }
    }
    Floats prob_grads;
#pragma unroll
    for (int r = 0; r < kVec8; ++r) {
      auto gate = tiles[1][r];
      prob_grads[r] = Differentiate<Functor>(activation.spec, gate, tiles[kParts][r], tiles[0][r],
                                             Shfl(prob, HalfOfWarp() * kVec8 + r));
      if (Functor::kGated) tiles[1][r] = gate;
    }
    const float share = ReduceOwnItem(prob_grads, [](float a, float b) { return a + b; });
    StoreIf(Across() < Min(rows, kVec8),
            &shares.At(block, tile.first_row + Down() * kVec8 + Across()), share);
    const auto place_of = [&](int t) {
      return TilePlace{quantisers[t > 0], tile.first_row, tile.rows, row_block,
                       t == 2 ? shares.count + block : block};
    };
    if (quantisers[1].fp8_data) {
#pragma unroll
      for (int t = 1; t <= kParts; ++t) StoreRuns(tiles[t], place_of(t));
    }
    StoreColumns(tiles, place_of, *SharedAt<ColumnMemory>(first.a()),
                 SharedAt<TransposedTile>(pipe.a() + sizeof(Shared::Stage) - kTransposedBytes),
                 [] { NamedBarrierSync(1, kThreads); });
    FenceProxyAsync();
    SyncWarp();
    if (Functor::kGated) pipe.Release(first.index());
    pipe.Release(pipe.index());
    pipe.Advance();
  }

  PMO_DEVICE void Consume(const Parameters& p) const {
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      const int32_t block = tile.first_column / kQuantBlock;
      if (tile.k == 0) {
        const int32_t row = threadIdx.x % kQuantBlock, mine = block + threadIdx.x / kQuantBlock;
        return StoreIf(row < tile.rows && mine < shares.count,
                       &shares.At(mine, tile.first_row + row), 0.f);
      }
      const int32_t row = 16 * Warp() + Lane() % 16;
      const float prob = row < tile.rows ? activation.probs.As<float>()[tile.first_row + row] : 0;
      const uint32_t padding = quantisers[0].padding_before[tile.matrix];
      float acc[kAccumulators];
      if (Warpgroup() * kSubtile < tile.rows) {
        Accumulate(tile, pipe, acc);
      } else {
        SkipStages(tile.k, pipe);
        Clear(acc);
      }
      const auto twos = Rounded(acc);
      StageHalf(twos, 0);
      Vec8s out_grad = Read(OwnBoxes());
      StageHalf(twos, 1);
#pragma unroll 1
      for (int half = 0; half < Halves(tile); ++half) {
        if (half > 0) out_grad = Read(OwnBoxes());
        Finish(tile, (tile.first_row + padding) / kQuantBlock, block + half, out_grad, prob, pipe);
      }
    });
  }
#endif
};

}  // namespace

void Fp8GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                               const ActivationArgs<BFloat16>& activation,
                               const GroupQuantiser& x_grad, const GroupQuantiser& out) {
  const ProbShares shares = ProbShares::For(ctx, activation);
  const int64_t columns = activation.spec.parts() * activation.width;
  const CUtensorMap map =
      MapWindows(activation.x, DType::kBFloat16, activation.rows, columns, columns, kQuantBlock);
  VisitActivation(activation.spec, [&](auto functor) {
    LaunchGemm<pass::Dgrad>(
        ctx, gemm,
        Sm90Fp8GemmActivationGrad<decltype(functor)>{{}, map, activation, shares, {out, x_grad}});
  });
  ForEach(ctx, activation.rows, shares);
}

}  // namespace pmo
