// The main loop of Hopper's 16-bit GEMMs. A warpgroup has half of the tile's columns.
#pragma once

#include "kernels/gpu/gemm/sm90/epilogue.cuh"

namespace pmo::gpu::sm90 {

#if PMO_WITH_WARPGROUPS
// Calls visit with the least multiple of 16 in (kLow, kHigh] that holds `rows`.
template <int kLow = 0, int kHigh = TileConfig::kTileRows, typename Visitor>
PMO_DEVICE void VisitHeight(int32_t rows, const Visitor& visit) {
  constexpr int kMiddle = (kLow + kHigh) / 2;
  if constexpr (kHigh - kLow == 16) {
    visit(Constant<kHigh>{});
  } else if (rows <= kMiddle) {
    VisitHeight<kLow, kMiddle>(rows, visit);
  } else {
    VisitHeight<kMiddle, kHigh>(rows, visit);
  }
}

// With a short K, storing a tile takes up to a fifth as long as computing it. So the rounded tile
// stays in spare registers, and is stored during the next tile's mainloop.
template <typename T, typename Shared>
class DeferredStore {
 public:
  template <int kCount>
  PMO_DEVICE void Hold(const GemmTile& tile, const float (&acc)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) twos_[i] = NarrowTwo<T>(acc[2 * i], acc[2 * i + 1]);
    tile_ = tile;
    turns_left_ = kTurns;
    // A short mainloop has fewer turns. The next tile is likely to be as long as this one.
    last_turn_ = Min(Max(kTurns + 2 - tile.k / (kLineBytes / 2), 1), kTurns - 1);
  }

  // Called once per stage. The idle calls between the two stores let TMA drain the first.
  PMO_DEVICE void TakeTurn(const Parameters& p) {
    const auto two = [&](int i) { return twos_[i]; };
    if (turns_left_ == kTurns) Epilogue<Shared, true>(p, tile_).StoreSubtiles<0, 2>(two);
    if (turns_left_ == last_turn_) Epilogue<Shared, true>(p, tile_).StoreSubtiles<2, 4>(two);
    --turns_left_;
  }
  PMO_DEVICE void Finish(const Parameters& p) {
#pragma unroll 1
    while (turns_left_ >= last_turn_) TakeTurn(p);
  }

 private:
  static constexpr int kTurns = 5;
  uint32_t twos_[kAccumulators / 2] = {};
  GemmTile tile_ = {};
  int32_t turns_left_ = 0, last_turn_ = 1;
};

#endif

template <typename T, bool kATransposed, bool kBTransposed, typename Config = TileConfig>
struct Bf16Mainloop {
  using Shared = SharedMemory<Config>;
  static constexpr int kStep = 16, kStageK = kLineBytes / sizeof(T);

#if PMO_WITH_WARPGROUPS
  template <int kCount>
  PMO_DEVICE static void StartStep(const PipelineState<Shared>& pipe, int group, int step,
                                   float (&acc)[kCount], bool add) {
    const auto offset = [&](bool transposed) {
      return step * kStep * (transposed ? kLineBytes : int{sizeof(T)});
    };
    Wgmma<T, 2 * kCount, kBTransposed, kATransposed>(
        acc,
        pipe.Descriptor(offsetof(typename Shared::Stage, b) + group * kSlabBytes +
                        offset(kBTransposed)),
        pipe.Descriptor(offset(kATransposed)), add);
  }

  // Accumulates the stages that cover k. Calls `meanwhile` while each stage's wgmma runs, from the
  // second on.
  template <int kCount, typename Work>
  PMO_DEVICE static void Mainloop(int32_t k, PipelineState<Shared>& pipe, float (&acc)[kCount],
                                  const Work& meanwhile) {
    k > 0 ? MainloopNonEmpty(k, pipe, acc, meanwhile) : Clear(acc);
  }

  // The same, for at least one stage.
  template <int kCount, typename Work>
  PMO_DEVICE static void MainloopNonEmpty(int32_t k, PipelineState<Shared>& pipe,
                                          float (&acc)[kCount], const Work& meanwhile) {
    const int group = Warpgroup();
    const auto start_stage = [&](bool add) {
      pipe.WaitFull();
      WgmmaFence();
#pragma unroll
      for (int step = 0; step < kStageK / kStep; ++step)
        StartStep(pipe, group, step, acc, add || step > 0);
      WgmmaCommit();
    };
    start_stage(false);
    int previous = pipe.index();
    pipe.Advance();
#pragma unroll 1
    for (; (k -= kStageK) > 0; pipe.Advance()) {
      start_stage(true);
      WgmmaWait<1>(acc);
      pipe.Release(previous);
      meanwhile();
      previous = pipe.index();
    }
    WgmmaWait<0>(acc);
    pipe.Release(previous);
  }
#endif
};

}  // namespace pmo::gpu::sm90
