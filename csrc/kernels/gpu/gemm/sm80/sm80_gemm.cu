// The GEMM for any GPU from sm_80 on.
//
// A block takes one tile of 128 x 128, and each of its eight warps 64 x 32 of that. 16-bit values
// go through the tensor cores as they are, and FP8 as the float16 that holds it exactly. Float32
// uses plain multiply-adds, since the tensor cores would round it to 11 bits.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/gemm/tile_scheduler.cuh"
#include "kernels/gpu/ptx/mma.cuh"

namespace pmo::gpu {
namespace {

constexpr int kTile = 128, kThreads = 256, kStages = 3, kLineBytes = 128;
constexpr int kOperandBytes = kTile * kLineBytes, kSharedBytes = kStages * 2 * kOperandBytes;
constexpr int kPitch = kTile + 8;      // of the sums, on their way out
constexpr int kDown = 4, kAcross = 4;  // a warp's MMA tiles of 16 x 8
using Accumulators = float[kDown][kAcross][4];
using Scheduler = TileScheduler<kTile, kTile>;

PMO_DEVICE int WarpTop() { return Warp() % 2 * 64; }
PMO_DEVICE int WarpLeft() { return Warp() / 2 * 32; }
// Where in the tile acc[i][j][n] lies.
PMO_DEVICE int RowOf(int i, int n) { return WarpTop() + 16 * i + Lane() / 4 + n / 2 * 8; }
PMO_DEVICE int ColumnOf(int j, int n) { return WarpLeft() + 8 * j + Lane() % 4 * 2 + n % 2; }

// An operand's part of a stage: 128 swizzled lines. If transposed, they make slabs of kStageK
// lines.
template <typename T, bool kTransposed>
struct Panel {
  static constexpr int kStageK = kLineBytes / sizeof(T), kChunk = 16 / sizeof(T);
  uint32_t shared;

  PMO_DEVICE uint32_t At(uint32_t outer, uint32_t k) const {
    return shared + (kTransposed
                         ? Swizzled(outer / kStageK * kStageK + k, outer % kStageK * sizeof(T))
                         : Swizzled(outer, k * sizeof(T)));
  }

  // `first` is the panel's corner. What lies outside `outers` by `ks` becomes 0.
  PMO_DEVICE void StartLoad(const T* first, int64_t pitch, int32_t outers, int32_t ks) const {
    constexpr int kChunks = (kTransposed ? kTile : kStageK) / kChunk;
#pragma unroll
    for (int i = 0; i < kOperandBytes / 16 / kThreads; ++i) {
      const int line = threadIdx.x / kChunks + i * (kThreads / kChunks),
                column = threadIdx.x % kChunks * kChunk;
      const int outer = kTransposed ? column : line, k = kTransposed ? line : column;
      CpAsyncIf(outer < outers && k < ks, At(outer, k), first + line * pitch + column);
    }
  }

  // 16 outer indices by 32 bytes of K, in the order that MmaSync wants on that side.
  template <bool kLeft>
  PMO_DEVICE uint4 Fragment(int outer, int step) const {
    const int in_matrix = Lane() % 8, low = Lane() / 8 % 2, high = Lane() / 16;
    return Ldmatrix<kTransposed>(
        At(outer + 8 * (kLeft ? low : high) + (kTransposed ? 0 : in_matrix),
           (2 * step + (kLeft ? high : low)) * kChunk + (kTransposed ? in_matrix : 0)));
  }
};

// Bytes `half` and `half` + 2 as two float16. An e4m3 comes out 2^8 times too small.
PMO_DEVICE uint32_t Fp8ToFp16(uint32_t fp8_data, int half, bool e5m2) {
  const uint32_t high = (half ? fp8_data : fp8_data << 8) & 0xff00ff00,
                 magnitudes = high & 0x7f007f00;
  const uint32_t nans = (magnitudes + 0x01000100) & 0x80008000;
  return e5m2 ? high : (magnitudes | nans) >> 1 | (high & 0x80008000);
}
PMO_DEVICE uint4 Fp8ToFp16(uint4 fp8_data, int half, bool e5m2) {
  return {Fp8ToFp16(fp8_data.x, half, e5m2), Fp8ToFp16(fp8_data.y, half, e5m2),
          Fp8ToFp16(fp8_data.z, half, e5m2), Fp8ToFp16(fp8_data.w, half, e5m2)};
}

template <typename T, typename A, typename B>
PMO_DEVICE void AddOnTensorCores(const A& a, const B& b, Accumulators& acc) {
  constexpr bool kFp8 = sizeof(T) == 1;
  using Half = std::conditional_t<kFp8, Float16, T>;
#pragma unroll(kFp8 ? 1 : 4)
  for (int step = 0; step < 4; ++step) {
    uint4 left[kDown], right[kAcross / 2];
#pragma unroll
    for (int i = 0; i < kDown; ++i) left[i] = a.template Fragment<true>(WarpTop() + 16 * i, step);
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j)
      right[j] = b.template Fragment<false>(WarpLeft() + 16 * j, step);
#pragma unroll
    for (int half = 0; half < (kFp8 ? 2 : 1); ++half) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const uint4 l = kFp8 ? Fp8ToFp16(left[i], half, std::is_same_v<T, Float8E5M2>) : left[i];
#pragma unroll
        for (int j = 0; j < kAcross / 2; ++j) {
          const uint4 r = kFp8 ? Fp8ToFp16(right[j], half, false) : right[j];
          MmaSync<Half>(acc[i][2 * j], l, r.x, r.y);
          MmaSync<Half>(acc[i][2 * j + 1], l, r.z, r.w);
        }
      }
    }
  }
}

template <typename A, typename B>
PMO_DEVICE void AddFloats(const A& a, const B& b, Accumulators& acc) {
#pragma unroll 4
  for (int k = 0; k < A::kStageK; ++k) {
#pragma unroll
    for (int e = 0; e < kDown * kAcross * 4; ++e) {
      const int i = e / 16, j = e / 4 % 4, n = e % 4;
      acc[i][j][n] = fmaf(*SharedAt<float>(a.At(RowOf(i, n), k)),
                          *SharedAt<float>(b.At(ColumnOf(j, n), k)), acc[i][j][n]);
    }
  }
}

template <typename Fp8>
PMO_DEVICE void AddScaled(const Gemm& gemm, const GemmTile& tile, int32_t block,
                          const Accumulators& part, Accumulators& acc) {
  constexpr float kShortfall = std::is_same_v<Fp8, Float8E5M2> ? 0x1p8f : 0x1p16f;
  const GemmScales &a = gemm.a.scales, &b = gemm.b.scales;
#pragma unroll
  for (int e = 0; e < kDown * kAcross * 4; ++e) {
    const int i = e / 16, j = e / 4 % 4, n = e % 4;
    const int32_t row = tile.first_row + Min(RowOf(i, n), tile.rows - 1);
    const int32_t column = Min(tile.first_column + ColumnOf(j, n), gemm.columns() - 1);
    acc[i][j][n] += part[i][j][n] * kShortfall * b.Of(tile.matrix, block)[b.OffsetOf(column)] *
                    a.Of(tile.matrix, block)[a.OffsetOf(row)];
  }
}

// Adds a tile of sums to a 16-bit output. A thread starts all of its loads before it needs one.
template <typename T>
PMO_DEVICE void AccumulateVectors(const Gemm& gemm, const GemmTile& tile, const float* sums) {
  constexpr int kCount = kVectorBytes / sizeof(T), kRowThreads = kTile / kCount,
                kStep = kThreads / kRowThreads;
  const int32_t top = threadIdx.x / kRowThreads, left = threadIdx.x % kRowThreads * kCount;
  if (tile.first_column + left >= gemm.columns()) return;
  const auto place = [&](int32_t row) {
    return gemm.out.As<T>() + int64_t{tile.out_row + row} * gemm.columns() + tile.first_column +
           left;
  };
  Pack<T, kCount> before[kTile / kStep];
#pragma unroll
  for (int i = 0; i < kTile / kStep; ++i)
    before[i] = Pack<T, kCount>::Load(place(Min(top + i * kStep, tile.rows - 1)), 0);
#pragma unroll
  for (int i = 0; i < kTile / kStep; ++i) {
    const int32_t row = top + i * kStep;
    if (row >= tile.rows) return;
    const auto* from = reinterpret_cast<const float4*>(sums + row * kPitch + left);
    const auto added = BitCast<Array<float, kCount>>(Array<float4, 2>{from[0], from[1]});
    const auto values = before[i].Widen();
    Pack<T, kCount>::Of([&](int j) { return values[j] + added[j]; }).Store(place(row), 0);
  }
}

template <typename T>
PMO_DEVICE bool AccumulatesVectors(const Gemm& gemm) {
  return gemm.accumulate && !gemm.bias && gemm.out.dtype == kDTypeOf<T> &&
         (reinterpret_cast<uintptr_t>(gemm.out.memory) | gemm.columns() * sizeof(T)) %
                 kVectorBytes ==
             0;
}

// The accumulators pass through shared memory, so that a warp writes along a row.
template <typename T>
PMO_DEVICE void StoreTile(const Gemm& gemm, const GemmTile& tile, const Accumulators& acc,
                          float* shared) {
  __syncthreads();
#pragma unroll
  for (int e = 0; e < kDown * kAcross * 4; ++e) {
    shared[RowOf(e / 16, e % 4) * kPitch + ColumnOf(e / 4 % 4, e % 4)] =
        acc[e / 16][e / 4 % 4][e % 4];
  }
  __syncthreads();
  if constexpr (sizeof(T) == 2) {
    if (AccumulatesVectors<T>(gemm)) return AccumulateVectors<T>(gemm, tile, shared);
  }
  const int32_t in_tile = threadIdx.x % kTile, column = tile.first_column + in_tile;
  if (column >= gemm.columns()) return;
  const float bias =
      tile.has_bias ? gemm.bias.Load(int64_t{tile.matrix} * gemm.columns() + column) : 0;
#pragma unroll 4
  for (int row = threadIdx.x / kTile; row < tile.rows; row += kThreads / kTile) {
    const int64_t place = int64_t{tile.out_row + row} * gemm.columns() + column;
    const float sum = shared[row * kPitch + in_tile] + bias;
    gemm.out.Store(place, gemm.accumulate ? gemm.out.Load(place) + sum : sum);
  }
}

template <typename Pass, typename T, bool kATransposed, bool kBTransposed>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 1 ? 1 : 2)
    Sm80GemmKernel(const __grid_constant__ Gemm gemm) {
  extern __shared__ __align__(1024) uint8_t memory[];
  using A = Panel<T, kATransposed>;
  using B = Panel<T, kBTransposed>;
  PdlWait();
  const GemmTile tile = Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;

  // With a short K, reading the output is most of the work, so that starts now.
  if (sizeof(T) == 2 && AccumulatesVectors<T>(gemm) && threadIdx.x / 2 < tile.rows) {
    Prefetch(gemm.out.As<T>() + int64_t{tile.out_row + int32_t(threadIdx.x / 2)} * gemm.columns() +
             Min<int32_t>(tile.first_column + threadIdx.x % 2 * kTile / 2, gemm.columns() - 1));
  }

  const auto place_of = [&](int stage) {
    return SharedAddress(memory) + stage % kStages * 2 * kOperandBytes;
  };
  const auto start_load = [&](int stage) {
    const int32_t done = stage * A::kStageK;
    const auto load = [&](auto panel, const GemmOperand& from, bool transposed, int64_t matrix,
                          int32_t outer, int32_t outers) {
      const int64_t k = tile.first_k + done;
      const T* first = static_cast<const T*>(from.data) +
                       (matrix * from.lines + (transposed ? k : outer)) * from.pitch +
                       (transposed ? outer : k);
      panel.StartLoad(first, from.pitch, outers, tile.k - done);
    };
    if (done < tile.k) {
      load(A{place_of(stage)}, gemm.a, kATransposed, 0, tile.first_row, tile.rows);
      load(B{place_of(stage) + kOperandBytes}, gemm.b, kBTransposed,
           gemm.groups_split_k() ? 0 : tile.matrix, tile.first_column,
           gemm.columns() - tile.first_column);
    }
    CpAsyncCommit();
  };

  Accumulators acc = {};
  for (int stage = 0; stage < kStages - 1; ++stage) start_load(stage);
  for (int stage = 0; stage * A::kStageK < tile.k; ++stage) {
    CpAsyncWait<kStages - 2>();
    __syncthreads();
    start_load(stage + kStages - 1);
    const A a{place_of(stage)};
    const B b{place_of(stage) + kOperandBytes};
    if (WarpTop() >= tile.rows) continue;
    if constexpr (sizeof(T) == 4) {
      AddFloats(a, b, acc);
    } else if constexpr (sizeof(T) == 2) {
      AddOnTensorCores<T>(a, b, acc);
    } else {
      Accumulators part = {};
      AddOnTensorCores<T>(a, b, part);
      AddScaled<T>(gemm, tile, tile.first_k / kQuantBlock + stage, part, acc);
    }
  }
  StoreTile<T>(gemm, tile, acc, reinterpret_cast<float*>(memory));
}

}  // namespace

void Sm80Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16, float, Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPass<pass::Forward, pass::Dgrad, pass::Wgrad>(gemm, [&](auto pass) {
      using Pass = decltype(pass);
      // FP8 is never transposed. Otherwise a wgrad's operands both are.
      constexpr bool kFp8 = sizeof(T) == 1, kATransposed = !kFp8 && Pass::kPass == GemmPass::kWgrad;
      auto* kernel = gemm.b.transposed ? Sm80GemmKernel<Pass, T, kATransposed, !kFp8>
                                       : Sm80GemmKernel<Pass, T, kATransposed, kATransposed>;
      Check(
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
      Launch(ctx, kernel, {Scheduler::MostTiles(gemm), kThreads, kSharedBytes}, gemm);
    });
  });
}

}  // namespace pmo::gpu
