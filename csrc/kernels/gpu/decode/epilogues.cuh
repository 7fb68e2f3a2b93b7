// The kernels that finish each GEMM: the activation, and the per-token sum. They round where the
// training path does.
#pragma once

#include "kernels/gpu/activation/quick_sigmoid.cuh"
#include "kernels/gpu/decode/plan.cuh"

namespace pmo::gpu::decode {

inline constexpr int kEpilogueWarps = 8;

PMO_DEVICE uint2 NarrowColumns(DType dtype, const Columns& values) {
  const auto value = [&](int i) { return values[i]; };
  return dtype == DType::kFloat16 ? Pack<Float16, kLaneColumns>::Of(value).bits
                                  : Pack<BFloat16, kLaneColumns>::Of(value).bits;
}

// A row of the GEMM's result, with its bias and rounded to `dtype`, at kCount places `gap` apart.
template <int kCount>
PMO_DEVICE Array<Columns, kCount> FinishRow(const Projection& gemm, int32_t row, int32_t expert,
                                            int32_t column, int32_t gap, DType dtype) {
  constexpr int kInFlight = 10 / kCount;
  const int32_t splits = gemm.splits.value();
  const float* first = gemm.partials + int64_t{row} * splits * gemm.n + column;
  Array<Columns, kCount> sums = {};
  for (int32_t split = 0; split < splits; split += kInFlight) {
    uint4 partials[kInFlight][kCount];
#pragma unroll
    for (int i = 0; i < kInFlight * kCount; ++i) {
      const int32_t own = split + i / kCount;
      partials[i / kCount][i % kCount] =
          LoadIf(own < splits,
                 reinterpret_cast<const uint4*>(first + int64_t{own} * gemm.n + i % kCount * gap));
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kCount; ++i) {
      const auto values = BitCast<Columns>(partials[i / kCount][i % kCount]);
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) sums[i % kCount][j] += values[j];
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (gemm.weight.bias) {
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j)
        sums[i][j] += gemm.weight.bias.Load(int64_t{expert} * gemm.n + column + i * gap + j);
    }
    sums[i] = WidenColumns(dtype, NarrowColumns(dtype, sums[i]));
  }
  return sums;
}

PMO_HOST_DEVICE int32_t ActivationTasks(const Part& part) {
  return part.pairs() * CeilDiv(part.experts.width, kQuantBlock);
}

// A warp takes 128 columns of one row, as soon as its group's up-projection is done.
template <typename Functor>
PMO_DEVICE void ActivateBlock(const Parameters& p, const Part& part, int32_t task) {
  const int32_t width = part.experts.width, blocks = CeilDiv(width, kQuantBlock);
  const int32_t row = task / blocks, column = task % blocks * kQuantBlock + Lane() * kLaneColumns;
  const Row own = part.rows[row];
  if (own.group < 0) return;
  Group& group = part.groups[own.group];
  if (Lane() == 0) AwaitSignals(&group.tiles_done, part.up.tiles());
  SyncWarp();
  Columns out = {};
  if (column < width) {
    const auto hidden = FinishRow<kPartsOf<Functor>>(part.up, row, own.expert, column, width,
                                                     p.is_fp8() ? DType::kBFloat16 : p.y.dtype);
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      out[i] = ActivationTerms::Of<Functor, QuickSigmoid>(part.experts.activation, hidden[0][i],
                                                          hidden[Functor::kGated][i], own.weight)
                   .out;
    }
  }
  if (p.is_fp8()) {
    part.down.rows.StoreQuantised(row, width, column, out);
  } else if (column < width) {
    part.down.rows.Store(row, width, column, NarrowColumns(p.y.dtype, out));
  }
  SyncWarp();
  if (Lane() == 0) Signal(&group.blocks_activated);
}

// The down-projection starts only once all of these blocks have, so they are few and loop.
template <typename Functor>
__global__ void __launch_bounds__(kEpilogueWarps* kWarpSize, 3)
    DecodeActivationKernel(const __grid_constant__ Parameters p, int32_t tasks) {
  PdlLaunchDependents();
  for (int32_t next = GlobalWarp(); next < tasks; next += gridDim.x * WarpsPerBlock()) {
    int32_t task = next;
    const Part& part = p.PartOf(task, [](const Part& of) { return ActivationTasks(of); });
    ActivateBlock<Functor>(p, part, task);
  }
  if (blockIdx.x == 0) PdlWait();
}

// A block takes 128 columns of one token. Its warps finish a pair each, and the pairs are then
// added in slot order, with the shared experts last.
static __global__ void __launch_bounds__(kEpilogueWarps* kWarpSize, 4)
    DecodeSumKernel(const __grid_constant__ Parameters p) {
  __shared__ float terms[kEpilogueWarps][kQuantBlock], factors[kEpilogueWarps];
  const int32_t width = p.hidden_size(), blocks = CeilDiv(width, kQuantBlock);
  const int32_t token = blockIdx.x / blocks, first_column = blockIdx.x % blocks * kQuantBlock;
  const int32_t k = p.parts[kRouted].experts.route.pairs.k;
  const int32_t slots = k + p.parts[kShared].experts.route.pairs.k;
  float total = 0;
  for (int32_t first = 0; first < slots; first += kEpilogueWarps) {
    const int32_t slot = first + Warp(), column = first_column + Lane() * kLaneColumns;
    const bool routed = slot < k;
    const Part& part = p.parts[routed ? kRouted : kShared];
    const int32_t pair = routed ? token * k + slot : token;
    const int32_t row = slot < slots ? part.pair_rows[pair] : -1;
    float factor = row >= 0 && part.weighs_last() ? part.WeightOf(pair) : 1;
    const int32_t expert = row >= 0 ? part.IdOf(pair) : 0;
    PdlWait();
    Columns term = {};
    if (row >= 0 && column < width)
      term = FinishRow<1>(part.down, row, expert, column, 0, p.y.dtype)[0];
    if (!routed) {
      // The shared experts' weighted output is rounded before it joins the sum.
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) term[i] *= factor;
      term = WidenColumns(p.y.dtype, NarrowColumns(p.y.dtype, term));
      factor = 1;
    }
    if (first > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) terms[Warp()][Lane() * kLaneColumns + i] = term[i];
    if (Lane() == 0) factors[Warp()] = factor;
    __syncthreads();
    if (threadIdx.x < kQuantBlock) {
#pragma unroll
      for (int i = 0; i < kEpilogueWarps; ++i)
        total = fmaf(factors[i], terms[i][threadIdx.x], total);
    }
  }
  if (threadIdx.x < kQuantBlock && first_column + threadIdx.x < width)
    p.y.Store(int64_t{token} * width + first_column + threadIdx.x, total);
}

}  // namespace pmo::gpu::decode
