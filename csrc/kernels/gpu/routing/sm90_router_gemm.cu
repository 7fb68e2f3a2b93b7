// The router's logits and its weight's gradient on Hopper, for an x of bf16.
//
// wgmma computes the output's transpose, so that the float32 operand is the one that it takes from
// registers. It is split into pieces there, while the other warpgroup has the tensor cores, and the
// pieces are never stored. A warpgroup has 64 experts, and kSlabs times 64 of the output's rows.
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/gemm/sm90/tensor_map.cuh"
#include "kernels/gpu/ptx/wgmma_registers.cuh"
#include "kernels/gpu/routing/router_gemm.cuh"

#if !PMO_WITH_WARPGROUPS
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace pmo::gpu {
namespace {

constexpr int kConsumers = 2, kThreads = (kConsumers + 1) * kWarpgroupSize;
constexpr int kSlab = 64, kLineBytes = 128, kBoxBytes = kSlab * kLineBytes;
constexpr int kBoxFloats = kLineBytes / sizeof(float), kSteps = kRouterStageK / 16;
constexpr int kMostSlabs = 3, kMostStages = 8, kBarrierBytes = 2 * kMostStages * sizeof(uint64_t);
constexpr int kPieces = 3;

struct Tiling {
  int32_t slabs;
  int32_t expert_groups;  // 2 if the warpgroups share their rows, and 1 if their experts
  int32_t stages_each;    // of K, in a part

  PMO_HOST_DEVICE int32_t experts() const { return expert_groups * kSlab; }
  PMO_HOST_DEVICE int32_t rows() const { return kConsumers / expert_groups * slabs * kSlab; }
  PMO_HOST_DEVICE int32_t float_boxes() const { return experts() / kBoxFloats; }
  PMO_HOST_DEVICE int32_t stage_bytes() const {
    return (float_boxes() + rows() / kSlab) * kBoxBytes;
  }
};

struct Parameters {
  CUtensorMap floats, x;
  TimesFloats gemm;
  PartialSums out;
  Tiling tiling;
  Divisor expert_tiles, row_tiles;
  int32_t ring;  // stages in shared memory
};

#if PMO_WITH_WARPGROUPS

// A block's tile, and one warp's way through the ring of stages.
struct Walk {
  int32_t first_expert, first_row, part, k, end_k;
  uint32_t memory, barriers;
  int32_t slot = 0;
  uint32_t parity = 0;

  PMO_DEVICE Walk(const Parameters& p, uint32_t shared)
      : memory(shared), barriers(shared + p.ring * p.tiling.stage_bytes()) {
    const auto [others, expert_tile] = p.expert_tiles.Divide(blockIdx.x);
    const auto [quotient, row_tile] = p.row_tiles.Divide(others);
    first_expert = expert_tile * p.tiling.experts();
    first_row = row_tile * p.tiling.rows();
    part = quotient;
    k = part * p.tiling.stages_each * kRouterStageK;
    end_k = Min(k + p.tiling.stages_each * kRouterStageK, p.gemm.k);
  }
  PMO_DEVICE uint32_t Stage(const Parameters& p) const {
    return memory + slot * p.tiling.stage_bytes();
  }
  PMO_DEVICE uint32_t Full(int index) const { return barriers + 16 * index; }
  PMO_DEVICE uint32_t Empty(int index) const { return Full(index) + 8; }
  PMO_DEVICE void Advance(const Parameters& p) {
    k += kRouterStageK;
    slot = slot + 1 == p.ring ? 0 : slot + 1;
    parity ^= slot == 0;
  }
};

template <bool kWgrad>
PMO_DEVICE void Produce(const Parameters& p, Walk walk) {
  if (kWgrad) PdlWait();  // the logits come from the op's inputs alone
  for (; walk.k < walk.end_k; walk.Advance(p)) {
    MbarrierWait(walk.Empty(walk.slot), walk.parity ^ 1);
    if (!ElectOne()) continue;
    const uint32_t full = walk.Full(walk.slot);
    uint32_t box = walk.Stage(p);
    MbarrierExpectTx(full, p.tiling.stage_bytes());
    for (int32_t e = 0; e < p.tiling.experts(); e += kBoxFloats, box += kBoxBytes) {
      TmaLoad(box, p.floats, {walk.first_expert + e, walk.k, 0, 0}, full);
    }
    for (int32_t r = 0; r < p.tiling.rows(); r += kSlab, box += kBoxBytes) {
      const int32_t row = walk.first_row + r;
      TmaLoad(box, p.x, {kWgrad ? row : walk.k, kWgrad ? walk.k : row, 0, 0}, full);
    }
  }
}

// wgmma's rows g and g + 8 are experts 2g and 2g + 1, which one load brings.
PMO_DEVICE void LoadPieces(uint32_t box, uint32_t byte, uint4 (&pieces)[kPieces][kSteps]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    float2 v[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t eights = 2 * step + i / 2;
      v[i] = *SharedAt<float2>(box + 8 * eights * kLineBytes +
                               Swizzled(2 * (Lane() % 4) + i % 2, byte));
    }
#pragma unroll
    for (auto& piece : pieces) {
      piece[step] = {TakePiece(v[0].x, v[1].x), TakePiece(v[0].y, v[1].y),
                     TakePiece(v[2].x, v[3].x), TakePiece(v[2].y, v[3].y)};
    }
  }
#pragma unroll
  for (int i = 0; i < kPieces * kSteps; ++i) FenceOperand(pieces[i / kSteps][i % kSteps]);
}

template <bool kWgrad, int kSlabs>
PMO_DEVICE void Consume(const Parameters& p, Walk walk) {
  const int warp = UniformWarp(), group = warp / 4;
  const bool shares_rows = p.tiling.expert_groups == kConsumers;
  const int expert = (shares_rows ? warp : warp % 4) * 16 + Lane() / 4 * 2;
  const int first_slab = shares_rows ? 0 : group * kSlabs;
  float totals[kSlabs][32] = {};
#pragma unroll 1
  for (; walk.k < walk.end_k; walk.Advance(p)) {
    MbarrierWait(walk.Full(walk.slot), walk.parity);
    uint4 pieces[kPieces][kSteps];
    LoadPieces(walk.Stage(p) + expert / kBoxFloats * kBoxBytes, expert % kBoxFloats * sizeof(float),
               pieces);
    const uint32_t x =
        OperandUnit(walk.Stage(p) + (p.tiling.float_boxes() + first_slab) * kBoxBytes);
    float acc[2][32];
    const auto add_up = [&](int slab) {
      FenceRegisters<32>(acc[slab % 2]);
#pragma unroll
      for (int i = 0; i < 32; ++i) totals[slab][i] += acc[slab % 2][i];
      FenceRegisters<32>(totals[slab]);
    };
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      WgmmaFence();
#pragma unroll
      for (int i = 0; i < kPieces * kSteps; ++i) {  // the smallest piece first
        const int step = i % kSteps;
        const uint32_t offset = slab * kBoxBytes + step * 16 * (kWgrad ? kLineBytes : 2);
        WgmmaFromRegisters<kWgrad>(acc[slab % 2], pieces[kPieces - 1 - i / kSteps][step],
                                   WgmmaDescriptor(x + offset / 16), i > 0);
      }
      WgmmaCommit();
      if (slab == 0) continue;
      WgmmaWait<1>(acc[0]);
      add_up(slab - 1);
    }
    WgmmaWait<0>(acc[(kSlabs - 1) % 2]);
    MbarrierArriveIf(Lane() == 0, walk.Empty(walk.slot));
    add_up(kSlabs - 1);
  }

  PdlWait();
  const int32_t column = walk.first_expert + expert;
  const int32_t top = walk.first_row + first_slab * kSlab + Lane() % 4 * 2;
  const int32_t rows = column < p.gemm.experts ? p.gemm.outer - top : 0;
  float* out = p.out.data + walk.part * p.out.size + int64_t{top} * p.gemm.experts + column;
#pragma unroll
  for (int n = 0; n < kSlabs * 16; ++n) {
    const int row = n / 2 * 8 + n % 2;
    const float* pair = totals[n / 16] + n % 16 / 2 * 4 + n % 2;
    if (row >= rows) continue;
    float* place = out + int64_t{row} * p.gemm.experts;
    if (p.gemm.experts % 2 == 0) {
      *reinterpret_cast<float2*>(place) = {pair[0], pair[2]};
    } else {
      place[0] = pair[0];
      StoreIf(column + 1 < p.gemm.experts, place + 1, pair[2]);
    }
  }
}

#endif

template <bool kWgrad, int kSlabs>
__global__ void __launch_bounds__(kThreads, 1)
    Sm90RouterGemmKernel(const __grid_constant__ Parameters p) {
#if PMO_WITH_WARPGROUPS
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlLaunchDependents();
  const Walk walk(p, SharedAddress(memory));
  if (threadIdx.x < p.ring) {
    MbarrierInit(walk.Full(threadIdx.x), 1);
    MbarrierInit(walk.Empty(threadIdx.x), 4 * kConsumers);
    FenceMbarrierInit();
  }
  __syncthreads();
  const int warp = UniformWarp();
  if (warp < 4 * kConsumers) {
    SetMaxRegistersInc<232>();
    Consume<kWgrad, kSlabs>(p, walk);
  } else {
    SetMaxRegistersDec<40>();
    if (warp == 4 * kConsumers) Produce<kWgrad>(p, walk);
  }
#endif
}

// The index is an element of the copy.
struct PadRows {
  const float* rows;
  int32_t width;
  int32_t pitch;
  float* copy;

  PMO_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / pitch, column = i - row * pitch;
    copy[i] = column < width ? rows[row * width + column] : 0;
  }
};

// TMA needs aligned rows. The floats are few beside x, so any others are copied.
CUtensorMap MapFloats(const GpuContext& ctx, const TimesFloats& gemm) {
  const int32_t pitch = RoundUp(gemm.experts, kVectorBytes / sizeof(float));
  const float* floats = gemm.floats;
  if (pitch != gemm.experts || !AreVectors({floats})) {
    const int64_t size = int64_t{gemm.k} * pitch;
    const PadRows pad{floats, gemm.experts, pitch, ctx.Scratch<float>(size)};
    ForEach(ctx, size, pad);
    ctx.Fence();
    floats = pad.copy;
  }
  return MapMatrices(floats, DType::kFloat32, 1, gemm.k, gemm.experts, pitch, kSlab);
}

// The tiling that takes the fewest cycles by a rough model of an H100.
Tiling ChooseTiling(const GpuContext& ctx, const TimesFloats& gemm) {
  constexpr int kSlabCycles = kPieces * kSteps * 32, kSplitCycles = 500, kBlockCycles = 3000;
  constexpr int kLoadedEachCycle = 32, kSummedEachCycle = 1200;  // bytes: by a block, and by all
  const int64_t stages = CeilDiv(gemm.k, kRouterStageK), at_once = ctx.multiprocessors();
  Tiling best{};
  int64_t fewest = INT64_MAX;
  for (int32_t groups = 1; groups <= kConsumers; ++groups) {
    for (int32_t slabs = 1; slabs <= kMostSlabs; ++slabs) {
      Tiling tiling{slabs, groups};
      const int64_t tiles =
          CeilDiv(gemm.experts, tiling.experts()) * CeilDiv(gemm.outer, tiling.rows());
      const int64_t stage_cycles =
          std::max({kConsumers * slabs * kSlabCycles, slabs * kSlabCycles + kSplitCycles,
                    tiling.stage_bytes() / kLoadedEachCycle});
      for (int64_t waves = 0; waves <= 3; ++waves) {
        const int64_t wanted = std::clamp<int64_t>(waves * at_once / tiles, 1, gemm.MostParts());
        tiling.stages_each = CeilDiv(stages, wanted);
        const int64_t parts = CeilDiv(stages, tiling.stages_each);
        const int64_t cycles =
            CeilDiv(tiles * parts, at_once) * (tiling.stages_each * stage_cycles + kBlockCycles) +
            parts * gemm.outer * gemm.experts * 4 / kSummedEachCycle;
        if (cycles < fewest) fewest = cycles, best = tiling;
      }
    }
  }
  return best;
}

}  // namespace

PartialSums Sm90RouterGemm(const GpuContext& ctx, const TimesFloats& gemm, float* out) {
  const Tiling tiling = ChooseTiling(ctx, gemm);
  const int32_t tokens = gemm.wgrad ? gemm.k : gemm.outer,
                hidden = gemm.wgrad ? gemm.outer : gemm.k;
  const Parameters p{
      MapFloats(ctx, gemm),
      MapMatrices(gemm.x.memory, gemm.x.dtype, 1, tokens, hidden, hidden, kSlab),
      gemm,
      gemm.NewParts(ctx, CeilDiv(gemm.k, tiling.stages_each * kRouterStageK), out),
      tiling,
      Divisor(CeilDiv(gemm.experts, tiling.experts())),
      Divisor(CeilDiv(gemm.outer, tiling.rows())),
      Min((ctx.max_shared_bytes() - kBarrierBytes) / tiling.stage_bytes(), kMostStages)};
  const int64_t blocks = int64_t{p.out.count} * p.expert_tiles.value() * p.row_tiles.value();
  VisitAtLeast<1, 2, kMostSlabs>(tiling.slabs, [&](auto slabs) {
    constexpr int kSlabs = decltype(slabs)::value;
    auto* kernel =
        gemm.wgrad ? Sm90RouterGemmKernel<true, kSlabs> : Sm90RouterGemmKernel<false, kSlabs>;
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               ctx.max_shared_bytes()));
    Launch(ctx, kernel, {blocks, kThreads, p.ring * tiling.stage_bytes() + kBarrierBytes}, p);
  });
  return p.out;
}

}  // namespace pmo::gpu
