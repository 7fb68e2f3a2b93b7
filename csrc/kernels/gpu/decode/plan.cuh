// What the decode kernels pass to each other, and the first of them, which plans the rows.
#pragma once

#include "kernels/funcs/decode.h"
#include "kernels/funcs/quant.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/ptx/streaming.cuh"

namespace pmo::gpu::decode {

inline constexpr int kMaxGroupRows = 16;
// A warp holds one block of 128 columns in the kernels between the GEMMs.
inline constexpr int kLaneColumns = kQuantBlock / kWarpSize;
using Columns = Array<float, kLaneColumns>;

PMO_DEVICE Columns WidenColumns(DType dtype, uint2 bits) {
  return dtype == DType::kFloat16 ? Pack<Float16, kLaneColumns>{bits}.Widen()
                                  : Pack<BFloat16, kLaneColumns>{bits}.Widen();
}

// Consecutive rows of one expert, which share one pass over its weights. Where a row lies changes
// no bit of its result.
struct alignas(16) Group {
  int32_t expert;
  int16_t first_row;
  int16_t rows;              // 0 for a group that is not used
  int32_t tiles_done;        // of the up-projection
  int32_t blocks_activated;  // 128 columns of one row each
  uint8_t tokens[kMaxGroupRows];
};

struct alignas(8) Row {
  int16_t group;  // -1 for a row that is not used
  int16_t expert;
  float weight;
};

// A GEMM's input, in 16 bits. Beside FP8 weights it is FP8 data as fp16, with scales.
struct GemmRows {
  uint16_t* values;  // [rows, K]
  float* scales;     // [rows, ceil(K / 128)]

  // The whole warp calls this, with zeros past K.
  PMO_DEVICE void StoreQuantised(int32_t row, int32_t k, int32_t column, const Columns& v) const {
    const float amax = fmaxf(fmaxf(fabsf(v[0]), fabsf(v[1])), fmaxf(fabsf(v[2]), fabsf(v[3])));
    const auto [m, scale] = ScaleRule{/*power_of_two=*/true}.For(Team::Max(fmaxf(amax, 0)));
    StoreFp8(row, k, column, EncodeFour<Float8E4M3>(v[0] * m, v[1] * m, v[2] * m, v[3] * m), scale);
  }
  PMO_DEVICE void StoreFp8(int32_t row, int32_t k, int32_t column, uint32_t fp8_data,
                           float scale) const {
    if (column < k) Store(row, k, column, E4m3ToFp16(fp8_data));
    if (Lane() == 0) scales[row * CeilDiv(k, kQuantBlock) + column / kQuantBlock] = scale;
  }
  PMO_DEVICE void Store(int32_t row, int32_t k, int32_t column, uint2 bits) const {
    *reinterpret_cast<uint2*>(values + int64_t{row} * k + column) = bits;
  }
};

// One GEMM of the routed or the shared experts.
struct Projection {
  DecodeWeight weight;
  int32_t n, k;
  GemmRows rows;
  Divisor n_tiles{};
  Divisor splits{};  // of K: 1, or one for each chunk
  float* partials;   // [rows, splits, N]

  PMO_HOST_DEVICE int32_t tiles() const { return n_tiles.value() * splits.value(); }
};

// The routed or the shared experts, with their scratch memory.
struct Part {
  DecodeExperts experts;
  int32_t most_groups;
  Group* groups;
  Row* rows;           // one for each pair
  int16_t* pair_rows;  // -1 for a pair with no expert
  Projection up, down;

  PMO_HOST_DEVICE int32_t pairs() const { return experts.route.pairs.total(); }
  PMO_DEVICE int32_t IdOf(int32_t pair) const {
    return experts.route.ids ? experts.route.ids[pair] : 0;
  }
  PMO_DEVICE float WeightOf(int32_t pair) const {
    return experts.weights ? experts.weights[pair] : 1;
  }
  // b2 is weighted too, so with it the weights wait for the per-token sum.
  PMO_DEVICE bool weighs_last() const { return static_cast<bool>(down.weight.bias); }
};

enum { kShared, kRouted, kParts };

struct Parameters {
  Part parts[kParts];
  TypedPtr x;
  const float* x_scales;
  TypedPtr y;
  int32_t tokens;
  int32_t group_rows;  // at most. If 1, then pair i has row i and group i.

  PMO_HOST_DEVICE bool is_fp8() const { return parts[kRouted].up.weight.scales; }
  PMO_HOST_DEVICE int32_t hidden_size() const { return parts[kRouted].up.k; }

  // Numbers the shared experts' tasks first. Returns a task's part, and renumbers it within that.
  template <typename TaskCount>
  PMO_DEVICE const Part& PartOf(int32_t& task, const TaskCount& tasks) const {
    const int32_t shared = tasks(parts[kShared]);
    const bool routed = task >= shared;
    task -= routed ? shared : 0;
    return parts[routed ? kRouted : kShared];
  }
};

// Gives each thread the sum of the lower threads' values, and the block's.
PMO_DEVICE int2 BlockPrefixSum(int32_t value) {
  __shared__ int32_t totals[kWarpSize];
  int32_t sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int32_t lower = Shfl(sum, Lane() - distance);
    if (Lane() >= distance) sum += lower;
  }
  if (Lane() == kWarpSize - 1) totals[Warp()] = sum;
  __syncthreads();
  const int32_t total = Lane() < WarpsPerBlock() ? totals[Lane()] : 0;
  return {sum - value + WarpSum(Lane() < Warp() ? total : 0), WarpSum(total)};
}

// Thread i stands for pair i and for expert i.
PMO_DEVICE void PlanGroups(const Part& part, int32_t group_rows) {
  __shared__ int32_t counts[kMaxDecodeExperts], firsts[kMaxDecodeExperts];
  const Route& route = part.experts.route;
  const int32_t i = threadIdx.x, token = route.pairs.by_k.Divide(i).quotient;
  const bool is_pair = i < part.pairs();
  const int32_t id = is_pair ? part.IdOf(i) : -1;
  const float weight = is_pair && !part.weighs_last() ? part.WeightOf(i) : 1;
  const bool live = route.IsExpert(id);
  if (!live && id != -1) part.experts.faults.Report(Fault::kExpertId, route.experts, id, token);

  int32_t row = i, group = i, place = 0, rows = 1;
  bool row_unused = !live, group_unused = !live;
  if (group_rows > 1) {
    counts[i] = 0;
    __syncthreads();
    const int32_t turn = live ? atomicAdd(&counts[id], 1) : 0;
    __syncthreads();
    // Rows count in the low half, and groups in the high one.
    const int2 sums = BlockPrefixSum(counts[i] | (counts[i] + group_rows - 1) / group_rows << 16);
    firsts[i] = sums.x;
    __syncthreads();
    row_unused = i >= (sums.y & 0xffff);
    group_unused = i >= sums.y >> 16;
    if (live) {
      row = (firsts[id] & 0xffff) + turn;
      group = (firsts[id] >> 16) + turn / group_rows;
      place = turn % group_rows;
      rows = Min(counts[id] - turn, group_rows);
    }
  }
  if (!is_pair) return;
  part.pair_rows[i] = live ? row : -1;
  if (row_unused) part.rows[i] = {-1};
  if (group_unused && i < part.most_groups) part.groups[i] = {};
  if (!live) return;
  part.rows[row] = {static_cast<int16_t>(group), static_cast<int16_t>(id), weight};
  Group& own = part.groups[group];
  own.tokens[place] = token;
  if (place > 0) return;
  own.expert = id;
  own.first_row = row;
  own.rows = rows;
  own.tiles_done = own.blocks_activated = 0;
}

// A warp takes 128 columns of one token.
PMO_DEVICE void QuantiseTokens(const Parameters& p, int32_t task) {
  const int32_t k = p.hidden_size(), blocks = CeilDiv(k, kQuantBlock), token = task / blocks;
  if (token >= p.tokens) return;
  const int32_t column = task % blocks * kQuantBlock + Lane() * kLaneColumns;
  const int64_t pack = (int64_t{token} * k + column) / kLaneColumns;
  const GemmRows& out = p.parts[kRouted].up.rows;
  if (p.x_scales) {
    out.StoreFp8(token, k, column, LoadIf(column < k, p.x.As<int32_t>() + pack), p.x_scales[task]);
    return;
  }
  const uint2 bits = LoadIf(column < k, p.x.As<uint2>() + pack);
  out.StoreQuantised(token, k, column, WidenColumns(p.x.dtype, bits));
}

// The first blocks plan a part each. Any others quantise the tokens.
static __global__ void __launch_bounds__(kMaxDecodePairs)
    DecodePlanKernel(const __grid_constant__ Parameters p) {
  PdlLaunchDependents();
  PdlWait();
  if (blockIdx.x < kParts) {
    PlanGroups(p.parts[blockIdx.x], p.group_rows);
  } else {
    QuantiseTokens(p, (blockIdx.x - kParts) * WarpsPerBlock() + Warp());
  }
}

}  // namespace pmo::gpu::decode
