// Takes a warpgroup's accumulators to the output, through shared memory.
//
// A thread has up to 128 accumulators, in four subtiles of 64 x 64. In each, acc[4j] to acc[4j + 3]
// are columns 8j + 2 * (lane % 4) + {0, 1} of rows 16 * warp + lane / 4 + {0, 8}. If kSwapped,
// wgmma computed the output's transpose.
#pragma once

#include "kernels/gpu/gemm/sm90/pipeline.cuh"

namespace pmo::gpu::sm90 {

#if PMO_WITH_WARPGROUPS

inline constexpr int kAccumulators = 128, kSubtile = 64, kSubtileAccumulators = 32;

// Writes a subtile to a slab, as rows of the output. two(i) is accumulators 2i and 2i + 1, rounded,
// for an i below kTwos.
template <bool kSwapped, int kTwos, typename Two>
PMO_DEVICE void StageSubtile(uint32_t slab, int subtile, uint32_t thread, const Two& two) {
  const uint32_t lane = thread % kWarpSize, warp = thread / kWarpSize % 4;
  const uint32_t low = lane / 8 % 2, high = lane / 16;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int first = subtile * kSubtileAccumulators / 2 + 4 * i;
    if (first >= kTwos) break;
    const uint32_t place =
        kSwapped ? 16 * i * kLineBytes + Swizzled(8 * high + lane % 8, 32 * warp + 16 * low)
                 : Swizzled(16 * warp + lane % 16, 32 * i + 16 * high);
    Stmatrix<kSwapped>(slab + place, {two(first), two(first + 1), two(first + 2), two(first + 3)});
  }
}

template <typename Shared, bool kSwapped, int kCount = kAccumulators>
class Epilogue {
 public:
  PMO_DEVICE Epilogue(const Parameters& p, const GemmTile& tile) : p_(p), tile_(tile) {}

  template <typename Half>
  PMO_DEVICE void Store16Bit(const float (&acc)[kCount]) const {
    StoreSubtiles<0, 4>([&](int i) { return NarrowTwo<Half>(acc[2 * i], acc[2 * i + 1]); });
  }

  template <int kFirst, int kEnd, typename Two>
  PMO_DEVICE void StoreSubtiles(const Two& two) const {
    const uint32_t slabs = SharedAddress(slabs_);
    const auto stage = [&](int subtile, int slab) {
      StageSubtile<kSwapped, kCount / 2>(slabs + slab * kSlabBytes, subtile, thread_, two);
    };
    InBatches<4, kFirst, kEnd>(stage, [&](int subtile, int slab) {
      if (IsSender()) {
        const int32_t top = Top(subtile);
        TmaStore(p_.out, WindowAt<kSubtile>(Left(subtile), tile_.out_row + top, tile_.rows - top),
                 slabs + slab * kSlabBytes);
      }
    });
  }

  // A slab holds half of a subtile, as two boxes of 32 x 32.
  PMO_DEVICE void Store32Bit(const float (&acc)[kCount]) const {
    const auto stage = [&](int part, int slab) {
      uint8_t* boxes = slabs_ + slab * kSlabBytes;
#pragma unroll
      for (int i = 0; i < kSubtileAccumulators / 2; i += 2) {
        const float* s = acc + part * kSubtileAccumulators / 2 + i;
        const uint32_t row = 16 * warp_ + lane_ / 4 + i % 4 * 4, column = 2 * (lane_ % 4);
        if constexpr (kSwapped) {
          uint8_t* box = boxes + row / kBox * kBoxBytes + i / 4 * 8 * kLineBytes;
          *reinterpret_cast<float*>(box + Swizzled(column, row % kBox * 4)) = s[0];
          *reinterpret_cast<float*>(box + Swizzled(column + 1, row % kBox * 4)) = s[1];
        } else {
          // Adding 0 frees the accumulators from lying in register pairs, which would put each in
          // the bank of the partial sum that is added to it.
          *reinterpret_cast<float2*>(boxes + Swizzled(row, (i / 4 * 8 + column) * 4)) = {
              s[0] + 0.f, s[1] + 0.f};
        }
      }
    };
    InBatches<8, 0, 8>(stage, [&](int part, int slab) {
#pragma unroll 1
      for (int box = 0; box < 2; ++box) {
        const int32_t top = Top(part / 2) + kBox * (kSwapped ? part % 2 : box);
        const int32_t left = Left(part / 2) + kBox * (kSwapped ? box : part % 2);
        if (top < tile_.rows) SendFloats(slabs_ + slab * kSlabBytes + box * kBoxBytes, top, left);
      }
    });
  }

 private:
  static constexpr int kOutSlabs = Shared::kOutSlabs, kBox = 32, kBoxBytes = kBox * kLineBytes;

  // Swapped, a warpgroup has half of the columns. Otherwise it has 64 rows.
  PMO_DEVICE int32_t Top(int subtile) const { return kSubtile * (kSwapped ? subtile : group_); }
  PMO_DEVICE int32_t Left(int subtile) const {
    return tile_.first_column + kSubtile * (kSwapped ? group_ : subtile);
  }
  PMO_DEVICE bool IsSender() const { return thread_ % kWarpgroupSize == 0; }
  PMO_DEVICE void Sync() const { NamedBarrierSync(1 + group_, kWarpgroupSize); }

  // Calls stage(part, slab) and then send(part, slab) for each part that has rows.
  template <int kParts, int kFirst, int kEnd, typename StagePart, typename SendPart>
  PMO_DEVICE void InBatches(const StagePart& stage, const SendPart& send) const {
    const auto has_rows = [&](int part) {
      return part * kAccumulators / kParts < kCount && Top(part * 4 / kParts) < tile_.rows;
    };
#pragma unroll
    for (int first = kFirst; first < kEnd && first * kAccumulators / kParts < kCount;
         first += kOutSlabs) {
      if (!has_rows(first)) break;
      if (IsSender()) WaitForBulkStores();
      Sync();
#pragma unroll
      for (int slab = 0; slab < kOutSlabs; ++slab) {
        if (has_rows(first + slab)) stage(first + slab, slab);
      }
      FenceProxyAsync();
      Sync();
#pragma unroll 1
      for (int slab = 0; slab < kOutSlabs && has_rows(first + slab); ++slab)
        send(first + slab, slab);
    }
  }

  PMO_DEVICE void SendFloats(const uint8_t* box, int32_t top, int32_t left) const {
    const Gemm& gemm = p_.gemm;
    if (p_.store_mode == StoreMode::kTma32Bit) {
      const int4 at = WindowAt<kBox>(left, tile_.out_row + top, tile_.rows - top);
      if (IsSender() && gemm.accumulate) TmaReduceAdd(p_.out, at, SharedAddress(box));
      if (IsSender() && !gemm.accumulate) TmaStore(p_.out, at, SharedAddress(box));
      return;
    }
    const int32_t column = left + lane_;
#pragma unroll 1
    for (int32_t first = 0; first < kBox; first += 4) {
      const int32_t row = first + warp_;
      const int64_t place = int64_t{tile_.out_row + top + row} * gemm.out_pitch() + column;
      const float sum = *reinterpret_cast<const float*>(box + Swizzled(row, 4 * lane_));
      if (column < gemm.columns() && top + row < tile_.rows) {
        gemm.out.Store(place, gemm.accumulate ? gemm.out.Load(place) + sum : sum);
      }
      SyncWarp();
    }
  }

  const Parameters& p_;
  const GemmTile& tile_;
  const uint32_t thread_ = FreshThreadIndex(), lane_ = thread_ % kWarpSize;
  const uint32_t warp_ = thread_ / kWarpSize % 4, group_ = Warpgroup();
  uint8_t* const slabs_ = SharedOfBlock<Shared>().out[group_];
};

template <typename T>
PMO_DEVICE float BiasAt(const Gemm& gemm, const GemmTile& tile, int32_t column) {
  const T* row = gemm.bias.As<T>() + int64_t{tile.matrix} * gemm.columns();
  return Widen(row[Min(tile.first_column + column, gemm.columns() - 1)]);
}

// For a transposed tile, of which a thread holds two columns, eight apart.
template <int kCount>
PMO_DEVICE void AddBias(float (&acc)[kCount], float2 bias) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) acc[i] += i & 2 ? bias.y : bias.x;
}

#endif

}  // namespace pmo::gpu::sm90
