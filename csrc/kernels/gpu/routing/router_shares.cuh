// How a warp holds four tokens' experts: each lane has a share, an eighth of one token's.
#pragma once

#include "kernels/funcs/router.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/routing/sort_network.cuh"

namespace pmo::gpu {

inline constexpr int kTokensPerWarp = kWarpSize / kShares;
inline constexpr int kChunk = 8;  // words of a share that a lane handles at a time

PMO_DEVICE int ShareOfLane() { return Lane() % kShares; }
PMO_DEVICE int FirstLaneOfToken() { return Lane() - ShareOfLane(); }

// Combines the values of a token's lanes pairwise, and gives each of them the result.
template <typename Value, typename Combine>
PMO_DEVICE Value OverShares(Value value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kShares; distance *= 2) {
    value = combine(value, ShflXor(value, distance));
  }
  return value;
}

PMO_DEVICE float SumOverShares(float value) {
  return OverShares(value, [](float a, float b) { return a + b; });
}

// A warp's memory holds a share for each lane, then the bias in the same form, then group keys.
struct ShareLayout {
  Divisor experts;
  Divisor share;   // experts in each; the last shares may hold fewer
  int32_t padded;  // to whole chunks
  int32_t stride;  // an odd number of vectors, so that the lanes' loads meet no bank conflict
  int64_t bias_at;
  int64_t group_keys_at;
  int64_t words;

  PMO_HOST_DEVICE constexpr ShareLayout(int32_t num_experts, bool has_bias, int32_t group_keys)
      : experts(num_experts),
        share(CeilDiv(num_experts, kShares)),
        padded(RoundUp(share.value(), kChunk)),
        stride(padded + 4),
        bias_at(int64_t{kWarpSize} * stride),
        group_keys_at(bias_at + (has_bias ? int64_t{kShares} * stride : 0)),
        words(group_keys_at + int64_t{kTokensPerWarp} * group_keys) {}

  // From the start of a token's shares. With even shares, it goes on into the next tokens'.
  PMO_DEVICE int32_t PlaceOf(int32_t expert) const {
    const auto [index, offset] = share.Divide(expert);
    return index * stride + offset;
  }
};

PMO_DEVICE EightKeys LoadChunk(const uint32_t* words) {
  const uint4 low = reinterpret_cast<const uint4*>(words)[0];
  const uint4 high = reinterpret_cast<const uint4*>(words)[1];
  return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
}

PMO_DEVICE void StoreChunk(uint32_t* words, const EightKeys& chunk) {
  reinterpret_cast<uint4*>(words)[0] = {chunk[0], chunk[1], chunk[2], chunk[3]};
  reinterpret_cast<uint4*>(words)[1] = {chunk[4], chunk[5], chunk[6], chunk[7]};
}

template <typename T>
PMO_DEVICE void StageWidened(const T* source, int32_t count, const ShareLayout& layout,
                             uint32_t* shares) {
  constexpr int kInFlight = 4, kStep = 4 * kWarpSize;
#pragma unroll 1
  for (int32_t first = 4 * Lane(); first < count; first += kInFlight * kStep) {
    Pack<T, 4> packs[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStep < count) packs[i] = Pack<T, 4>::Load(source + first, i * kWarpSize);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStep >= count) break;
      const auto values = packs[i].Widen();
      *reinterpret_cast<float4*>(shares + layout.PlaceOf(first + i * kStep)) = {
          values[0], values[1], values[2], values[3]};
    }
  }
}

// Starts to copy `rows` <= `most_rows` rows of `table`, from element `first` on, into shares of
// float32. With `vectors`, shares are even multiples of 4, the table is aligned and the shares are
// in shared memory.
template <int kUnroll, bool kReused>
PMO_DEVICE void StartStaging(const TypedPtr& table, int64_t first, int32_t rows, int32_t most_rows,
                             bool vectors, const ShareLayout& layout, uint32_t* shares) {
  const int32_t count = rows * layout.experts.value();
  if (vectors && table.dtype == DType::kFloat32) {
#pragma unroll kUnroll
    for (int32_t start = 0; start < most_rows * layout.experts.value(); start += 4 * kWarpSize) {
      const int32_t i = start + 4 * Lane();
      if (i >= count) continue;
      CpAsync<kReused>(reinterpret_cast<uint4*>(shares + layout.PlaceOf(i)),
                       reinterpret_cast<const uint4*>(table.As<float>() + first + i));
    }
  } else if (vectors && table.dtype == DType::kBFloat16) {
    StageWidened(table.As<BFloat16>() + first, count, layout, shares);
  } else if (vectors) {
    StageWidened(table.As<Float16>() + first, count, layout, shares);
  } else {
#pragma unroll 1
    for (int32_t i = Lane(); i < count; i += kWarpSize) {
      const auto [row, expert] = layout.experts.Divide(i);
      shares[row * kShares * layout.stride + layout.PlaceOf(expert)] =
          BitCast<uint32_t>(table.Load(first + i));
    }
  }
}

PMO_DEVICE void FinishStaging() {
  CpAsyncCommit();
  CpAsyncWait<0>();
  SyncWarp();
}

}  // namespace pmo::gpu
