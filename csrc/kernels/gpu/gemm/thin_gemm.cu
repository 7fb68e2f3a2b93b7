// A 16-bit GEMM with one thin side, such as LoRA's rank, for any GPU from sm_80 on.
//
// Reading the other, wide operand is all the cost. So blocks are small, and many share an SM.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/gemm/tile_scheduler.cuh"
#include "kernels/gpu/ptx/mma.cuh"

namespace pmo::gpu {
namespace {

constexpr int kRows = 64, kStageK = 64, kChunk = 8, kThreads = 128, kStages = 3;
// A tile has up to four strips of 16 columns. Each warp takes 16 rows of all.
constexpr int kStripColumns = 16, kMostStrips = 4;
constexpr int kWideBytes = 2 * kRows * kStageK, kStripBytes = 2 * kStripColumns * kStageK;
using Scheduler = TileScheduler<kRows, kMostStrips * kStripColumns>;

// Brings a's part of each stage: 64 lines, which are rows or, in a wgrad, steps along K.
template <typename T, bool kWgrad>
class WideLoader {
 public:
  PMO_DEVICE WideLoader(const GemmOperand& a, const GemmTile& tile) : a_(a), tile_(tile) {
    FindLines(0);
  }

  PMO_DEVICE void StartLoad(uint32_t shared, int32_t done) {
    const int32_t in_line = threadIdx.x % kChunks * kChunk;
    const bool inside = kWgrad ? in_line < tile_.rows : done + in_line < tile_.k;
    const T* first = static_cast<const T*>(a_.data) + (kWgrad ? tile_.first_row : done) + in_line;
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      CpAsyncIf(inside && lines_[i] >= 0, shared + Swizzled(Line(i), in_line * sizeof(T)),
                first + lines_[i] * a_.pitch);
    }
    if (kWgrad) FindLines(done + kStageK);  // a stage early, since it may be a load
  }

 private:
  static constexpr int kChunks = kStageK / kChunk, kLines = kRows * kChunks / kThreads;

  PMO_DEVICE static int32_t Line(int i) { return threadIdx.x / kChunks + i * (kRows / kLines); }

  PMO_DEVICE void FindLines(int32_t done) {
    const int32_t first = kWgrad ? tile_.first_k + done : tile_.first_row;
    const int32_t count = kWgrad ? tile_.k - done : tile_.rows;
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      const int32_t line = first + Line(i);
      lines_[i] = Line(i) >= count ? -1 : a_.sources ? a_.sources[line] : line;
    }
  }

  const GemmOperand& a_;
  const GemmTile& tile_;
  int32_t lines_[kLines];
};

// Where a strip keeps the chunk that holds (column, k).
template <bool kTransposed>
PMO_DEVICE uint32_t InStrip(uint32_t column, uint32_t k) {
  return kTransposed ? (column / kChunk * kStageK + k) * 16 : Swizzled(column, 2 * k);
}

// A strip is one chunk for each thread.
template <typename T, bool kTransposed>
PMO_DEVICE void StartStripLoad(const Gemm& gemm, const GemmTile& tile, uint32_t shared,
                               int32_t first_column, int32_t done) {
  const GemmOperand& b = gemm.b;
  const int32_t in_strip = kTransposed ? threadIdx.x % 2 * kChunk : threadIdx.x / 8;
  const int32_t in_stage = kTransposed ? threadIdx.x / 2 : threadIdx.x % 8 * kChunk;
  const int64_t column = first_column + in_strip, k = tile.first_k + done + in_stage;
  const int64_t first_line = gemm.groups_split_k() ? 0 : int64_t{tile.matrix} * b.lines;
  CpAsyncIf(column < gemm.columns() && done + in_stage < tile.k,
            shared + InStrip<kTransposed>(in_strip, in_stage),
            static_cast<const T*>(b.data) + (first_line + (kTransposed ? k : column)) * b.pitch +
                (kTransposed ? column : k));
}

// With `swapped`, a and b have changed places, so each of the output's matrices is transposed.
template <typename Pass, typename T, bool kBTransposed>
__global__ void __launch_bounds__(kThreads, 7)
    ThinGemmKernel(const __grid_constant__ Gemm gemm, int strips, bool swapped) {
  constexpr bool kWgrad = Pass::kPass == GemmPass::kWgrad;
  extern __shared__ __align__(128) uint8_t memory[];
  PdlWait();
  const GemmTile tile = Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;

  WideLoader<T, kWgrad> wide(gemm.a, tile);
  const auto place_of = [&](int stage) {
    return SharedAddress(memory) + stage % kStages * (kWideBytes + strips * kStripBytes);
  };
  const auto start_load = [&](int stage) {
    if (stage * kStageK < tile.k) {
      wide.StartLoad(place_of(stage), stage * kStageK);
#pragma unroll 1
      for (int strip = 0; strip < strips; ++strip) {
        StartStripLoad<T, kBTransposed>(gemm, tile,
                                        place_of(stage) + kWideBytes + strip * kStripBytes,
                                        tile.first_column + strip * kStripColumns, stage * kStageK);
      }
    }
    CpAsyncCommit();
  };

  float acc[2 * kMostStrips][4] = {};
  const int in_matrix = Lane() % 8, low = Lane() / 8 % 2 * 8, high = Lane() / 16 * 8;
  for (int stage = 0; stage < kStages - 1; ++stage) start_load(stage);
  for (int stage = 0; stage * kStageK < tile.k; ++stage) {
    CpAsyncWait<kStages - 2>();
    __syncthreads();
    start_load(stage + kStages - 1);
#pragma unroll
    for (int k = 0; k < kStageK; k += 16) {
      const int row = 16 * Warp() + low;
      const uint4 left =
          Ldmatrix<kWgrad>(place_of(stage) + (kWgrad ? Swizzled(k + high + in_matrix, 2 * row)
                                                     : Swizzled(row + in_matrix, 2 * (k + high))));
#pragma unroll
      for (int strip = 0; strip < kMostStrips; ++strip) {
        if (strip >= strips) break;
        const uint4 right =
            Ldmatrix<kBTransposed>(place_of(stage) + kWideBytes + strip * kStripBytes +
                                   InStrip<kBTransposed>(high + (kBTransposed ? 0 : in_matrix),
                                                         k + low + (kBTransposed ? in_matrix : 0)));
        MmaSync<T>(acc[2 * strip], left, right.x, right.y);
        MmaSync<T>(acc[2 * strip + 1], left, right.z, right.w);
      }
    }
  }

  const int64_t matrix = int64_t{tile.out_row - tile.first_row} * gemm.columns();
#pragma unroll
  for (int i = 0; i < 8 * kMostStrips; ++i) {
    const int32_t in_tile = 16 * Warp() + Lane() / 4 + i / 2 % 2 * 8;
    const int64_t row = tile.first_row + in_tile,
                  column = tile.first_column + i / 4 * 8 + Lane() % 4 * 2 + i % 2;
    if (i / 8 >= strips) break;
    if (in_tile >= tile.rows || column >= gemm.columns()) continue;
    gemm.out.Store(matrix + (swapped ? column * gemm.rows() + row : row * gemm.columns() + column),
                   acc[i / 4][i % 4]);
  }
}

}  // namespace

void ThinGemm(const GpuContext& ctx, Gemm gemm) {
  const bool swapped = gemm.thin == ThinSide::kRows;
  if (swapped) std::swap(gemm.a, gemm.b);
  const int strips = Min<int64_t>(CeilDiv(gemm.columns(), kStripColumns), kMostStrips);
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    VisitPass<pass::Forward, pass::Dgrad, pass::Wgrad>(gemm, [&](auto pass) {
      using Pass = decltype(pass);
      // The weight is [K, N], so only a dgrad reads b along K.
      Launch(ctx, ThinGemmKernel<Pass, decltype(element), Pass::kPass != GemmPass::kDgrad>,
             {Scheduler::MostTiles(gemm), kThreads, kStages * (kWideBytes + strips * kStripBytes)},
             gemm, strips, swapped);
    });
  });
}

}  // namespace pmo::gpu
