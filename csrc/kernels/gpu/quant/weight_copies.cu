// Each step is one launch for a batch of weights. The host cannot know whether a weight has
// changed, so the kernels that convert it are persistent: their few blocks leave at once if not.
#include "kernels/funcs/fill.h"
#include "kernels/funcs/weight_copies.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

constexpr int kDigests = WeightSamples::kDigests;
constexpr int kBlocksPerSm = 3;
static_assert(kDigests == kThreads, "a block reads a weight's flags with one load in each thread");

struct Batch {
  static constexpr int kMost = 4;
  WeightCopy copies[kMost];
  float* amax[kMost];  // of each group, in the tensor recipe
  int32_t count;
  Fp8Recipe recipe;
  bool* changed;  // [count, kDigests]

  // Every thread must take part.
  PMO_DEVICE bool Changed(int index) const {
    return __syncthreads_or(changed[index * kDigests + threadIdx.x]);
  }
};

__global__ void __launch_bounds__(kThreads, 4) DigestKernel(const __grid_constant__ Batch batch) {
  constexpr int kInFlight = 4;
  const WeightSamples samples = batch.copies[blockIdx.x / kDigests].samples;
  const int index = blockIdx.x % kDigests;
  PdlWait();
  const uint64_t before = samples.digests[index];
  const int64_t end = samples.FirstOf(index + 1);
  uint64_t digest = 0;
  for (int64_t first = samples.FirstOf(index) + threadIdx.x; first < end;
       first += kInFlight * kThreads) {
    WeightSamples::Word values[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < end)
        values[i] = samples.Load(samples.WordOf(first + i * kThreads));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < end)
        digest += WeightSamples::Hash(values[i], samples.WordOf(first + i * kThreads));
    }
  }
  PdlLaunchDependents();
  __shared__ uint64_t slots[kWarpSize];
  digest = BlockSum(digest, slots);
  if (threadIdx.x != 0) return;
  samples.digests[index] = digest;
  batch.changed[blockIdx.x] = digest != before;
}

// Reads float32 as its rounding to bfloat16.
template <bool kVectors>
struct MasterLoader : LoaderDefaults<kVectors> {
  using Vec8 = Pack<BFloat16, kVec8>;
  using Raw = Floats;

  PMO_DEVICE static Raw Load(const QuantSource& source, const Vec8Place& place) {
    const float* first =
        static_cast<const float*>(source.data) + int64_t{place.row} * source.columns + place.column;
    if constexpr (kVectors) {
      const auto* fours = reinterpret_cast<const uint4*>(first);
      return BitCast<Raw>(
          Array<uint4, 2>{LoadIf(place.count > 0, fours), LoadIf(place.count > 0, fours + 1)});
    }
    return Float32Loader::Load(source, place).values;
  }
  PMO_DEVICE static Vec8 Finish(const QuantSource&, const Vec8Place&, const Raw& raw) {
    return Vec8::Of([&](int i) { return raw[i]; });
  }
};

struct TilePlace {
  int32_t group, row_block, block;
};

// Calls visit(index of the weight, place, the thread's 8 x 8) for this block's share of the tiles
// of each weight that has changed.
template <typename Loader, typename Visitor>
PMO_DEVICE void ForChangedTiles(const Batch& batch, const Visitor& visit) {
  PdlWait();
  for (int index = 0; index < batch.count; ++index) {
    if (!batch.Changed(index)) continue;
    const WeightCopy& copy = batch.copies[index];
    const uint32_t across = copy.column_blocks(), down = copy.row_blocks();
    const QuantSource source{{}, copy.samples.memory, copy.columns, copy.columns};
    for (uint32_t tile = blockIdx.x; tile < copy.groups * down * across; tile += gridDim.x) {
      const TilePlace place{static_cast<int32_t>(tile / across / down),
                            static_cast<int32_t>(tile / across % down),
                            static_cast<int32_t>(tile % across)};
      const int32_t row = place.row_block * kQuantBlock + Down() * kVec8,
                    column = place.block * kQuantBlock + Across() * kVec8;
      visit(index, place, LoadVec8s<Loader, kVec8>(source, [&](int r) {
              return Vec8Place{place.group * copy.rows + row + r, column,
                               row + r < copy.rows ? copy.columns - column : 0};
            }));
    }
  }
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads) WeightAmaxKernel(const __grid_constant__ Batch batch) {
  ForChangedTiles<Loader>(batch, [&](int index, const TilePlace& place, const auto& vec8s) {
    typename Loader::Vec8 larger{};
#pragma unroll
    for (int r = 0; r < kVec8; ++r) larger = Larger(larger, vec8s[r]);
    const float amax = Team::Max(Amax(larger));
    float* total = batch.amax[index] + place.group;
    // Magnitudes order as their bits do.
    if (Lane() == 0 && amax > *total)
      atomicMax(reinterpret_cast<int32_t*>(total), BitCast<int32_t>(amax));
  });
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads, Loader::kAligned ? kBlocksPerSm : 1)
    QuantWeightsKernel(const __grid_constant__ Batch batch) {
  ForChangedTiles<Loader>(batch, [&](int index, const TilePlace& place, const auto& vec8s) {
    const WeightCopy& copy = batch.copies[index];
    Quantiser quantiser{{}, {/*power_of_two=*/batch.recipe == Fp8Recipe::kBlock}, /*tiles=*/true};
    if (batch.recipe == Fp8Recipe::kTensor) {
      // As a floor, the group's maximum stands for every tile's.
      quantiser.rule.epsilon = batch.amax[index][place.group];
      if (place.row_block + place.block + threadIdx.x == 0)
        copy.scales[place.group] = copy.scales_t[place.group] = quantiser.rule.For(0).decode;
    }
    // Its barriers also keep one tile's use of shared memory from the next's.
    QuantiseTile<Loader>(vec8s, quantiser, copy.Target(place.group, false, batch.recipe),
                         copy.Target(place.group, true, batch.recipe),
                         place.row_block * kQuantBlock, place.block, place.row_block);
  });
}

template <typename To, int N>
__global__ void __launch_bounds__(kThreads)
    RoundWeightsKernel(const __grid_constant__ Batch batch) {
  constexpr int kInFlight = 8;
  PdlWait();
  for (int index = 0; index < batch.count; ++index) {
    if (!batch.Changed(index)) continue;
    const WeightCopy& copy = batch.copies[index];
    const auto* source = static_cast<const float*>(copy.samples.memory);
    const int64_t packs = copy.groups * copy.group_size() / N;
    for (int64_t first = blockIdx.x * kInFlight * kThreads + threadIdx.x; first < packs;
         first += gridDim.x * kInFlight * kThreads) {
      Pack<float, N> data[kInFlight] = {};
#pragma unroll
      for (int p = 0; p < kInFlight; ++p) {
        if (first + p * kThreads < packs) data[p] = data[p].Load(source, first + p * kThreads);
      }
#pragma unroll
      for (int p = 0; p < kInFlight; ++p) {
        const auto values = data[p].Widen();
        if (first + p * kThreads < packs) {
          Pack<To, N>::Of([&](int i) {
            return values[i];
          }).Store(copy.data.As<To>(), first + p * kThreads);
        }
      }
    }
  }
}

template <bool kVectors>
void Convert(const GpuContext& ctx, const Batch& batch) {
  const auto launch = [&](auto kernel) {
    Launch(ctx, kernel, {int64_t{ctx.multiprocessors()} * kBlocksPerSm, kThreads}, batch);
  };
  const auto quantise = [&](auto loader) {
    if (batch.recipe == Fp8Recipe::kTensor) launch(WeightAmaxKernel<decltype(loader)>);
    launch(QuantWeightsKernel<decltype(loader)>);
  };
  const WeightCopy& first = batch.copies[0];
  if (batch.recipe == Fp8Recipe::kNone) {
    constexpr int N = kVectors ? kVectorBytes / sizeof(float) : 1;
    launch(first.data.dtype == DType::kFloat16 ? RoundWeightsKernel<Float16, N>
                                               : RoundWeightsKernel<BFloat16, N>);
  } else if (first.dtype == DType::kFloat32) {
    quantise(MasterLoader<kVectors>{});
  } else if (first.dtype == DType::kFloat16) {
    quantise(PlainLoader<Float16, kVectors>{});
  } else {
    quantise(PlainLoader<BFloat16, kVectors>{});
  }
}

// A block takes a tile. Each thread transposes 8 x 8 of it in registers.
template <bool kVectors>
__global__ void __launch_bounds__(kThreads)
    TransposeFp8Kernel(const uint8_t* data, const WeightCopy out) {
  __shared__ uint2 transposed[kQuantBlock][kRunLanes];  // shuffled as in StoreTransposed
  PdlWait();
  const uint32_t across = out.column_blocks(), down = out.row_blocks();
  const int32_t group = blockIdx.x / across / down, top = blockIdx.x / across % down * kQuantBlock,
                left = blockIdx.x % across * kQuantBlock;
  const int32_t row = top + Down() * kVec8, column = left + Across() * kVec8;
  Array<uint8_t, kVec8> rows[kVec8];
#pragma unroll
  for (int r = 0; r < kVec8; ++r) {
    const uint8_t* first =
        data + group * out.group_size() + int64_t{row + r} * out.columns + column;
    rows[r] = BitCast<Array<uint8_t, kVec8>>(
        LoadVec8<kVectors>(first, row + r < out.rows ? out.columns - column : 0));
  }
#pragma unroll
  for (int c = 0; c < kVec8; ++c) {
    Array<uint8_t, kVec8> down_column;
#pragma unroll
    for (int r = 0; r < kVec8; ++r) down_column[r] = rows[r][c];
    transposed[Across() * kVec8 + c][Down() ^ Across()] = BitCast<uint2>(down_column);
  }
  __syncthreads();
  const Fp8Column destination(out.Target(group, true, Fp8Recipe::kNone), left + Down() * kVec8,
                              top + Across() * kVec8);
#pragma unroll
  for (int r = 0; r < kVec8; ++r)
    destination.Store(r, transposed[Down() * kVec8 + r][Down() ^ Across()]);
}

}  // namespace

void RefreshCopies(const GpuContext& ctx, const std::vector<WeightCopy>& copies, Fp8Recipe recipe) {
  for (size_t first = 0; first < copies.size(); first += Batch::kMost) {
    Batch batch{};
    batch.count = Min<size_t>(copies.size() - first, Batch::kMost);
    batch.recipe = recipe;
    batch.changed = ctx.Scratch<bool>(batch.count * kDigests);
    bool vectors = true;
    for (int i = 0; i < batch.count; ++i) {
      const WeightCopy& copy = batch.copies[i] = copies[first + i];
      vectors &= HoldsVec8s(static_cast<const BFloat16*>(copy.samples.memory), copy.columns) &&
                 HoldsVec8s(copy.data.As<uint8_t>(), 0);
      if (recipe != Fp8Recipe::kTensor) continue;
      batch.amax[i] = ctx.Scratch<float>(copy.groups);
      ClearWords(ctx, batch.amax[i], copy.groups * sizeof(float));
    }
    Launch(ctx, DigestKernel, {batch.count * kDigests, kThreads}, batch);
    vectors ? Convert<true>(ctx, batch) : Convert<false>(ctx, batch);
  }
}

void TransposeFp8(const GpuContext& ctx, const Tensor& data, Tensor* out) {
  WeightCopy copy{};
  copy.rows = data.dim(1);
  copy.columns = data.dim(2);
  copy.data_t = out->data<uint8_t>();
  const uint8_t* source = data.data<uint8_t>();
  Launch(ctx,
         HoldsVec8s(source, copy.columns) ? TransposeFp8Kernel<true> : TransposeFp8Kernel<false>,
         {data.dim(0) * copy.row_blocks() * copy.column_blocks(), kThreads}, source, copy);
}

}  // namespace pmo
