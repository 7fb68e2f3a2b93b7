// An expert layer for a few tokens: plan, up-projection, activation, down-projection, sum.
//
// From Hopper on, these five kernels overlap, so that memory is never left idle between the GEMMs.
// The activation and the down-projection do not wait for the kernel before them to end, but for a
// counter of their own group. That cannot hang: a kernel starts only once every block of the one
// before has started. On older GPUs they run in turn, and find the counters complete.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/decode/epilogues.cuh"
#include "kernels/gpu/decode/gemm.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace gpu::decode;

// Cuts all buffers from one allocation. With no memory, it only measures them.
struct Arena {
  uint8_t* memory = nullptr;
  int64_t bytes = 0;

  template <typename T>
  T* Take(int64_t count) {
    constexpr int kLineBytes = 128;
    const int64_t offset = std::exchange(bytes, bytes + RoundUp(count * sizeof(T), kLineBytes));
    return memory ? reinterpret_cast<T*>(memory + offset) : nullptr;
  }
};

template <typename W>
Parameters LayOut(const GpuContext& ctx, const DecodeLayer& layer, Arena& arena) {
  Parameters p{{}, layer.x, layer.x_scales, layer.y, layer.routed.route.pairs.tokens};
  p.group_rows = Min(p.tokens, kMaxGroupRows);
  const auto rows_of = [&](int64_t rows, int64_t k) {
    return GemmRows{arena.Take<uint16_t>(rows * k),
                    arena.Take<float>(Chunk<W>::kFp8 * rows * CeilDiv(k, kQuantBlock))};
  };
  const GemmRows tokens = Chunk<W>::kFp8 ? rows_of(p.tokens, layer.hidden_size)
                                         : GemmRows{layer.x.As<uint16_t>(), nullptr};
  for (const int place : {kShared, kRouted}) {
    Part& part = p.parts[place];
    const DecodeExperts& experts = part.experts = place == kRouted ? layer.routed : layer.shared;
    const int32_t pairs = part.pairs();
    // Only an expert's last group can be short.
    part.most_groups =
        Min(pairs, (pairs + experts.route.experts * (p.group_rows - 1)) / p.group_rows);
    part.groups = arena.Take<Group>(part.most_groups);
    part.rows = arena.Take<Row>(pairs);
    part.pair_rows = arena.Take<int16_t>(pairs);
    const auto project = [&](const DecodeWeight& weight, int32_t n, int32_t k, GemmRows rows) {
      // K is split only if the tiles are otherwise too few to keep the memory busy.
      const int32_t n_tiles = CeilDiv(n, kTileColumns);
      const bool whole = int64_t{n_tiles} * part.most_groups >= 3 * ctx.multiprocessors();
      const int32_t splits = whole ? 1 : CeilDiv(k, Chunk<W>::kK);
      float* partials = arena.Take<float>(int64_t{pairs} * splits * n);
      return Projection{weight, n, k, rows, Divisor(n_tiles), Divisor(splits), partials};
    };
    part.up =
        project(experts.up, experts.activation.parts() * experts.width, layer.hidden_size, tokens);
    part.down =
        project(experts.down, layer.hidden_size, experts.width, rows_of(pairs, experts.width));
  }
  return p;
}

// Kernels share a multiprocessor only if they agree on how much of its L1 is shared memory.
template <typename... Parameters, typename... Arguments>
void LaunchBeside(const GpuContext& ctx, void (*kernel)(Parameters...), const LaunchShape& shape,
                  const Arguments&... arguments) {
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared));
  Launch(ctx, kernel, shape, arguments...);
}

template <typename W>
void Run(const GpuContext& ctx, const DecodeLayer& layer) {
  Arena measured;
  LayOut<W>(ctx, layer, measured);
  Arena arena{ctx.Scratch<uint8_t>(measured.bytes)};
  const Parameters p = LayOut<W>(ctx, layer, arena);
  const Part &shared = p.parts[kShared], &routed = p.parts[kRouted];
  const int64_t token_blocks = p.tokens * CeilDiv(layer.hidden_size, kQuantBlock);

  const int threads = ThreadsFor(Max(routed.pairs(), layer.routed.route.experts), kMaxDecodePairs);
  // With one token, launches are much of the time, so these kernels even start beside the router's.
  if (p.tokens == 1) ctx.Enqueue(/*kernel=*/true);
  LaunchBeside(ctx, DecodePlanKernel,
               {kParts + Chunk<W>::kFp8 * CeilDiv(token_blocks, threads / kWarpSize), threads}, p);

  Check(cudaFuncSetAttribute(DecodeProjectionKernel<W>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Chunk<W>::SharedBytes(kMaxGroupRows)));
  const auto multiply = [&](Projection Part::* gemm) {
    constexpr int kReservedBytes = 1024;  // by CUDA, for each block
    const int shared_bytes = Chunk<W>::SharedBytes(p.group_rows);
    const int64_t blocks = int64_t{shared.most_groups} * (shared.*gemm).tiles() +
                           int64_t{routed.most_groups} * (routed.*gemm).tiles();
    const bool is_up = gemm == &Part::up, staggers = is_up && routed.up.splits.value() > 1;
    const Stagger stagger{Divisor(ctx.multiprocessors()),
                          staggers * ctx.max_shared_bytes() / (shared_bytes + kReservedBytes)};
    LaunchBeside(ctx, DecodeProjectionKernel<W>, {blocks, kGemmThreads, shared_bytes}, p, is_up,
                 stagger);
  };
  multiply(&Part::up);

  // The routed experts' functor also serves the shared ones, which at most weigh differently.
  const int32_t tasks = ActivationTasks(shared) + ActivationTasks(routed);
  const int64_t blocks = Min(tasks, ctx.multiprocessors());
  VisitActivation(layer.routed.activation, [&](auto functor) {
    LaunchBeside(
        ctx, DecodeActivationKernel<decltype(functor)>,
        {blocks, ThreadsFor(CeilDiv(tasks, blocks) * kWarpSize, kEpilogueWarps * kWarpSize)}, p,
        tasks);
  });
  multiply(&Part::down);
  LaunchBeside(ctx, DecodeSumKernel, {token_blocks, kEpilogueWarps * kWarpSize}, p);
}

}  // namespace

void Decode(const GpuContext& ctx, const DecodeLayer& layer) {
  VisitDType<Float16, BFloat16, Float8E4M3>(
      layer.routed.up.data.dtype, [&](auto weight) { Run<decltype(weight)>(ctx, layer); });
}

}  // namespace pmo
