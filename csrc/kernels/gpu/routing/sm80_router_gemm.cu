// The router's GEMMs for any GPU, dtype, size and alignment.
//
// Both operands pass through registers, where they are split into pieces, on their way to shared
// memory. A block has a tile of 128 x 64, and each of its eight warps 32 x 32 of that. There is one
// stage: a multiprocessor's blocks take turns to load and to multiply.
#include "kernels/gpu/ptx/mma.cuh"
#include "kernels/gpu/routing/router_gemm.cuh"

namespace pmo::gpu {
namespace {

constexpr int kThreads = 256, kRows = 128, kColumns = 64, kWarpTile = 32;
constexpr int kLine = kRouterStageK, kLineBytes = kLine * sizeof(BFloat16), kRun = 8;

// [outer, K], or [K, outer] if transposed.
struct Operand {
  const void* data;
  int32_t lines;
  int32_t width;
  bool vectors;

  template <typename T>
  static Operand Of(const T* data, int32_t lines, int32_t width) {
    return {data, lines, width, AreVectors({data}) && width % kRun == 0};
  }
};

struct Parameters {
  Operand a, b;
  int32_t rows, columns, k, k_each;
  void* out;  // [parts, rows, columns]
  const void* addend;
  bool out_vectors;
  Divisor column_tiles{}, row_tiles{};
};

// One operand's part of a stage. A transposed one lies in slabs of 64 outer indices.
template <typename T, int kOuter, bool kTransposed, int kPieces>
class Panel {
 public:
  static constexpr int kPieceBytes = kOuter * kLineBytes, kBytes = kPieces * kPieceBytes;

  static constexpr int kLineThreads = kLine / kRun, kRuns = kOuter * kLineThreads / kThreads;
  static constexpr int kVectors = kRun * sizeof(T) / kVectorBytes;
  using Runs = Array<Array<uint4, kVectors>, kRuns>;

  PMO_DEVICE explicit Panel(uint32_t shared) : shared_(shared) {}

  // What lies outside the operand becomes 0.
  PMO_DEVICE static Runs Load(const Operand& from, int32_t outer, int32_t k) {
    Runs runs;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const auto [first, count] = Find(from, outer, k, LineOf(i), Across());
      if (from.vectors) {
#pragma unroll
        for (int v = 0; v < kVectors; ++v) {
          runs[i][v] = LoadIf(count > 0, reinterpret_cast<const uint4*>(first) + v);
        }
      } else {
        Array<T, kRun> elements;
#pragma unroll
        for (int n = 0; n < kRun; ++n) elements[n] = n < count ? first[n] : T{};
        runs[i] = BitCast<Array<uint4, kVectors>>(elements);
      }
    }
    return runs;
  }

  PMO_DEVICE static void Prefetch(const Operand& from, int32_t outer, int32_t k) {
    const auto [first, count] = Find(from, outer, k, threadIdx.x / 2, threadIdx.x % 2 * kLine / 2);
    if (count > 0) gpu::Prefetch(first);
  }

  PMO_DEVICE void Store(const Runs& runs) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const uint32_t place = shared_ + Swizzled(LineOf(i), Across() * sizeof(BFloat16));
      if constexpr (std::is_same_v<T, BFloat16>) {
        *SharedAt<uint4>(place) = runs[i][0];
      } else {
        const auto elements = BitCast<Array<T, kRun>>(runs[i]);
        float v[kRun];
#pragma unroll
        for (int n = 0; n < kRun; ++n) v[n] = Widen(elements[n]);
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece) {
          *SharedAt<uint4>(place + piece * kPieceBytes) = {
              TakePiece(v[0], v[1]), TakePiece(v[2], v[3]), TakePiece(v[4], v[5]),
              TakePiece(v[6], v[7])};
        }
      }
    }
  }

  // 16 outer indices by 16 of K, for the left or the right of MmaSync. On the right of a dgrad,
  // they come in an order in which a thread's accumulators are four adjacent columns.
  template <bool kLeft>
  PMO_DEVICE uint4 Fragment(int piece, int outer, int step) const {
    const int in_matrix = Lane() % 8, low = Lane() / 8 % 2, high = Lane() / 16;
    const int half = kLeft ? low : high, k = 16 * step + 8 * (kLeft ? high : low);
    const uint32_t first = shared_ + piece * kPieceBytes;
    if constexpr (kTransposed) {
      return Ldmatrix<true>(
          first + Swizzled(outer / kLine * kLine + k + in_matrix, 2 * (outer % kLine + 8 * half)));
    }
    const int line = kLeft ? 8 * half + in_matrix : in_matrix / 2 * 4 + 2 * half + in_matrix % 2;
    return Ldmatrix<false>(first + Swizzled(outer + line, 2 * k));
  }

 private:
  struct Place {
    const T* first;
    int32_t count;  // of the elements from there to the end of its line; may be 0 or less
  };

  PMO_DEVICE static Place Find(const Operand& from, int32_t outer, int32_t k, uint32_t line_here,
                               int32_t across) {
    const int32_t line = kTransposed ? k + line_here % kLine : outer + line_here;
    const int32_t column = across + (kTransposed ? outer + line_here / kLine * kLine : k);
    return {static_cast<const T*>(from.data) + int64_t{line} * from.width + column,
            line < from.lines ? from.width - column : 0};
  }
  PMO_DEVICE static uint32_t LineOf(int run) {
    return run * (kThreads / kLineThreads) + threadIdx.x % kThreads / kLineThreads;
  }
  PMO_DEVICE static int Across() { return threadIdx.x % kLineThreads * kRun; }

  const uint32_t shared_;
};

template <typename T>
constexpr int kPiecesOf = sizeof(T) == 4               ? 3
                          : std::is_same_v<T, Float16> ? 2
                                                       : 1;

// The three passes, for an x of T. A dgrad needs only the precision of its result.
template <typename T, bool kWgrad>
struct XTimesFloats {
  static constexpr int kAPieces = kPiecesOf<T>, kBPieces = kPiecesOf<float>, kOutRun = 2;
  static constexpr bool kReadsEarly = !kWgrad, kAdds = false;
  using A = Panel<T, kRows, kWgrad, kAPieces>;
  using B = Panel<float, kColumns, true, kBPieces>;
  using Out = float;
};
template <typename T>
struct Dgrad {
  static constexpr int kAPieces = kPiecesOf<T>, kBPieces = kAPieces, kOutRun = 4;
  static constexpr bool kReadsEarly = false, kAdds = true;
  using A = Panel<float, kRows, false, kAPieces>;
  using B = Panel<float, kColumns, false, kBPieces>;
  using Out = T;
};

// For each 16 rows and 8 columns.
using Accumulators = float[2][4][4];
PMO_DEVICE int WarpTop() { return Warp() % 4 * kWarpTile; }
PMO_DEVICE int WarpLeft() { return Warp() / 4 * kWarpTile; }

// Products of two pieces that are smaller than the last piece are left out.
template <typename Pass>
PMO_DEVICE void AddStage(const typename Pass::A& a, const typename Pass::B& b,
                         Accumulators& totals) {
  Accumulators acc = {};
#pragma unroll 1
  for (int step = 0; step < kLine / 16; ++step) {
    uint4 left[Pass::kAPieces][2];
#pragma unroll
    for (int n = 0; n < 2 * Pass::kAPieces; ++n) {
      left[n / 2][n % 2] = a.template Fragment<true>(n / 2, WarpTop() + n % 2 * 16, step);
    }
#pragma unroll
    for (int m = 2 * Pass::kBPieces - 1; m >= 0; --m) {
      const uint4 right = b.template Fragment<false>(m / 2, WarpLeft() + m % 2 * 16, step);
#pragma unroll
      for (int n = 0; n < 2 * Min(Pass::kAPieces, Pass::kBPieces - m / 2); ++n) {
        MmaSync<BFloat16>(acc[n % 2][m % 2 * 2], left[n / 2][n % 2], right.x, right.y);
        MmaSync<BFloat16>(acc[n % 2][m % 2 * 2 + 1], left[n / 2][n % 2], right.z, right.w);
      }
    }
  }
#pragma unroll
  for (int n = 0; n < 32; ++n) totals[n / 16][n / 4 % 4][n % 4] += acc[n / 16][n / 4 % 4][n % 4];
}

template <typename Pass>
PMO_DEVICE void StoreTile(const Parameters& p, int64_t part, int32_t top, int32_t left,
                          const Accumulators& totals) {
  using Out = typename Pass::Out;
  constexpr int kCount = Pass::kOutRun;
  using Run = Pack<Out, kCount>;
  constexpr int kAcross = 8 / kCount, kRuns = 4 * kAcross;
  const Out* addend = Pass::kAdds ? static_cast<const Out*>(p.addend) : nullptr;
  Out* out = static_cast<Out*>(p.out) + part * p.rows * p.columns;
  int64_t places[kRuns];
  int32_t counts[kRuns];
  Run before[kRuns] = {};
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const int32_t row = top + WarpTop() + i / kAcross * 8 + Lane() / 4;
    const int32_t column = left + WarpLeft() + (i % kAcross * 4 + Lane() % 4) * kCount;
    places[i] = int64_t{row} * p.columns + column;
    counts[i] = row < p.rows ? p.columns - column : 0;
    if (!Pass::kAdds) continue;
    before[i] = {LoadIf(addend && p.out_vectors && counts[i] > 0, Run::At(addend + places[i], 0))};
  }
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const auto total = [&](int n) {
      return totals[i / kAcross / 2][(i % kAcross * kCount + n) / 2][i / kAcross % 2 * 2 + n % 2];
    };
    if (p.out_vectors) {
      const auto values = before[i].Widen();
      if (counts[i] > 0)
        Run::Of([&](int n) { return values[n] + total(n); }).Store(out + places[i], 0);
      continue;
    }
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      if (n >= counts[i]) break;
      out[places[i] + n] = Narrow<Out>((addend ? Widen(addend[places[i] + n]) : 0) + total(n));
    }
  }
}

template <typename Pass>
__global__ void __launch_bounds__(kThreads, 2)
    Sm80RouterGemmKernel(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const typename Pass::A a(SharedAddress(memory));
  const typename Pass::B b(SharedAddress(memory) + Pass::A::kBytes);
  const auto [others, column_tile] = p.column_tiles.Divide(blockIdx.x);
  const auto [part, row_tile] = p.row_tiles.Divide(others);
  const int32_t top = row_tile * kRows, left = column_tile * kColumns;
  const int32_t first = part * p.k_each, end = Min(first + p.k_each, p.k);
  if (!Pass::kReadsEarly) PdlWait();
  Accumulators totals = {};
#pragma unroll 1
  for (int32_t k = first; k < end; k += kLine) {
    const auto a_runs = a.Load(p.a, top, k);
    const auto b_runs = b.Load(p.b, left, k);
    if (k + kLine < end) a.Prefetch(p.a, top, k + kLine);
    __syncthreads();
    a.Store(a_runs);
    b.Store(b_runs);
    __syncthreads();
    if (left + WarpLeft() < p.columns) AddStage<Pass>(a, b, totals);
  }
  PdlWait();
  StoreTile<Pass>(p, part, top, left, totals);
}

template <typename Pass>
void LaunchPass(const GpuContext& ctx, Parameters p) {
  constexpr int kBytes = Pass::A::kBytes + Pass::B::kBytes;
  p.out_vectors = AreVectors({p.out, p.addend}) && p.columns % Pass::kOutRun == 0;
  p.column_tiles = Divisor(CeilDiv(p.columns, kColumns));
  p.row_tiles = Divisor(CeilDiv(p.rows, kRows));
  const int64_t blocks = CeilDiv(p.k, p.k_each) * p.column_tiles.value() * p.row_tiles.value();
  Check(cudaFuncSetAttribute(Sm80RouterGemmKernel<Pass>,
                             cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  Launch(ctx, Sm80RouterGemmKernel<Pass>, {blocks, kThreads, kBytes}, p);
}

}  // namespace

PartialSums Sm80RouterGemm(const GpuContext& ctx, const TimesFloats& gemm, float* out) {
  const int64_t tiles = CeilDiv(gemm.outer, kRows) * CeilDiv(gemm.experts, kColumns);
  const int64_t wanted =
      std::clamp<int64_t>(2 * ctx.multiprocessors() / tiles, 1, gemm.MostParts());
  const int32_t k_each = RoundUp(CeilDiv(gemm.k, wanted), kLine);
  const PartialSums parts = gemm.NewParts(ctx, CeilDiv(gemm.k, k_each), out);
  VisitDType<BFloat16, Float16, float>(gemm.x.dtype, [&](auto element) {
    using T = decltype(element);
    const Parameters p{gemm.wgrad ? Operand::Of(gemm.x.As<T>(), gemm.k, gemm.outer)
                                  : Operand::Of(gemm.x.As<T>(), gemm.outer, gemm.k),
                       Operand::Of(gemm.floats, gemm.k, gemm.experts),
                       gemm.outer,
                       gemm.experts,
                       gemm.k,
                       k_each,
                       parts.data};
    gemm.wgrad ? LaunchPass<XTimesFloats<T, true>>(ctx, p)
               : LaunchPass<XTimesFloats<T, false>>(ctx, p);
  });
  return parts;
}

void Sm80RouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const float* logits_grad) {
  const RouterGemm& gemm = dgrad.gemm;
  const Parameters p{Operand::Of(logits_grad, gemm.tokens, gemm.experts),
                     Operand::Of(gemm.weight, gemm.hidden, gemm.experts),
                     gemm.tokens,
                     gemm.hidden,
                     gemm.experts,
                     gemm.experts,
                     dgrad.x_grad,
                     dgrad.addend};
  VisitDType<BFloat16, Float16, float>(
      gemm.x.dtype, [&](auto element) { LaunchPass<Dgrad<decltype(element)>>(ctx, p); });
}

}  // namespace pmo::gpu
