// x_grad and scale_grad in one pass over x and y_grad.
//
// Block b takes rows b, b + blocks, ... and keeps its share of scale_grad in registers; a second
// kernel adds the shares in a fixed order. With so few blocks, nothing else would hide a row's
// reduction, so the next rows stream into shared memory meanwhile.
#include "kernels/funcs/rms_norm.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 512;
constexpr int kStages = 2;

// Each thread copies and reads only its own packs, so the stages need no barrier.
template <typename X, typename Y, int N, int kPacks>
__global__ void __launch_bounds__(kMaxThreads)
    StreamedGradKernel(const RowNormGrad<X, Y> grad, Acc<X>* shares) {
  using Real = Acc<X>;
  using PackX = Pack<X, N>;
  using PackY = Pack<Y, N>;
  extern __shared__ __align__(16) char staging[];
  __shared__ Real slots[kStages][kWarpSize];
  PdlLaunchDependents();
  PdlWait();
  const int packs = grad.width / N, stage_packs = kPacks * blockDim.x;
  auto* staged_x = reinterpret_cast<typename PackX::Bits*>(staging);
  auto* staged_y_grad = reinterpret_cast<typename PackY::Bits*>(staged_x + kStages * stage_packs);
  const auto for_each_pack = [&](const auto& visit) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int column = p * blockDim.x + threadIdx.x;
      if (column < packs) visit(p, column);
    }
  };
  const auto start_row = [&](int64_t row, int stage) {
    if (row < grad.rows) {
      for_each_pack([&](int, int column) {
        const int place = stage * stage_packs + column;
        CpAsync(staged_x + place, PackX::At(grad.x + row * grad.width, column));
        CpAsync(staged_y_grad + place, PackY::At(grad.y_grad + row * grad.width, column));
      });
    }
    CpAsyncCommit();
  };

  for (int stage = 0; stage < kStages; ++stage) start_row(blockIdx.x + stage * gridDim.x, stage);
  PackY scale[kPacks];
  for_each_pack([&](int p, int column) { scale[p] = PackY::Load(grad.scale, column); });
  typename PackX::Values share[kPacks] = {};
  const Real per_width = Real{1} / grad.width;
  Real next_invvar = grad.invvar[blockIdx.x];
  int stage = 0;
  for (int64_t row = blockIdx.x; row < grad.rows; row += gridDim.x, stage = (stage + 1) % kStages) {
    const Real invvar = next_invvar;
    if (row + gridDim.x < grad.rows) next_invvar = grad.invvar[row + gridDim.x];
    CpAsyncWait<kStages - 1>();
    typename PackX::Values n[kPacks], u[kPacks];
    Real dot = 0;
    for_each_pack([&](int p, int column) {
      n[p] = PackX{staged_x[stage * stage_packs + column]}.Widen();
      u[p] = PackY{staged_y_grad[stage * stage_packs + column]}.Widen();
      const auto scales = scale[p].Widen();
#pragma unroll
      for (int i = 0; i < N; ++i) {
        n[p][i] *= invvar;
        share[p][i] += u[p][i] * n[p][i];
        u[p][i] *= scales[i];
        dot += u[p][i] * n[p][i];
      }
    });
    start_row(row + int64_t{kStages} * gridDim.x, stage);
    const Real mean = BlockSum(dot, slots[stage]) * per_width;
    for_each_pack([&](int p, int column) {
      PackX::Of([&](int i) {
        return NormInputGrad(u[p][i], n[p][i], mean, invvar);
      }).Store(grad.x_grad + row * grad.width, column);
    });
  }
  constexpr int kRealsPerStore = kVectorBytes / sizeof(Real);
  for_each_pack([&](int p, int column) {
    auto* out =
        reinterpret_cast<Word<kVectorBytes>*>(shares + blockIdx.x * grad.width + column * N);
#pragma unroll
    for (int part = 0; part < N / kRealsPerStore; ++part) {
      out[part] = Pack<Real, kRealsPerStore>::Of([&](int i) {
                    return share[p][part * kRealsPerStore + i];
                  }).bits;
    }
  });
}

// For any width and alignment: reads each row twice, and keeps its share in global memory.
template <typename X, typename Y>
__global__ void __launch_bounds__(kMaxThreads)
    GeneralGradKernel(const RowNormGrad<X, Y> grad, Acc<X>* shares) {
  using Real = Acc<X>;
  __shared__ Real slots[2][kWarpSize];
  PdlWait();
  Real* share = shares + blockIdx.x * grad.width;
  int parity = 0;
  for (int64_t row = blockIdx.x; row < grad.rows; row += gridDim.x, parity ^= 1) {
    const Real invvar = grad.invvar[row];
    const auto y_grad = [&](int64_t i) { return Widen(grad.y_grad[row * grad.width + i]); };
    const auto u = [&](int64_t i) { return y_grad(i) * Widen(grad.scale[i]); };
    const auto n = [&](int64_t i) { return Widen(grad.x[row * grad.width + i]) * invvar; };
    Real dot = 0;
    for (int64_t i = threadIdx.x; i < grad.width; i += blockDim.x) dot += u(i) * n(i);
    const Real mean = BlockSum(dot, slots[parity]) / grad.width;
    for (int64_t i = threadIdx.x; i < grad.width; i += blockDim.x) {
      const Real x_grad = NormInputGrad(u(i), n(i), mean, invvar);
      share[i] = (row == blockIdx.x ? 0 : share[i]) + y_grad(i) * n(i);
      grad.x_grad[row * grad.width + i] = Narrow<X>(x_grad);
    }
  }
}

constexpr int kSumWarps = 16;

// A block takes kWarpSize columns; its warps split the shares between them.
template <typename Y>
__global__ void SumSharesKernel(const Acc<Y>* shares, int count, int64_t width, Y* scale_grad) {
  constexpr int kInFlight = 16;
  __shared__ Acc<Y> sums[kSumWarps][kWarpSize];
  PdlWait();
  const int64_t column = int64_t{blockIdx.x} * kWarpSize + Lane();
  Acc<Y> sum = 0;
  for (int first = Warp(); first < count && column < width; first += kSumWarps * kInFlight) {
    Acc<Y> values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int share = first + i * kSumWarps;
      values[i] = share < count ? shares[share * width + column] : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum += values[i];
  }
  sums[Warp()][Lane()] = sum;
  __syncthreads();
  if (Warp() != 0 || column >= width) return;
#pragma unroll
  for (int warp = 1; warp < kSumWarps; ++warp) sum += sums[warp][Lane()];
  scale_grad[column] = Narrow<Y>(sum);
}

// Runs `kernel` on at most `resident` blocks per multiprocessor, then adds their shares.
template <typename Kernel, typename X, typename Y>
void LaunchAndSum(const GpuContext& ctx, Kernel kernel, LaunchShape shape, int resident,
                  const RowNormGrad<X, Y>& grad) {
  shape.blocks = Min<int64_t>(grad.rows, resident * ctx.multiprocessors());
  Acc<X>* shares = ctx.Scratch<Acc<X>>(shape.blocks * grad.width);
  Launch(ctx, kernel, shape, grad, shares);
  Launch(ctx, SumSharesKernel<Y>, {CeilDiv(grad.width, kWarpSize), kSumWarps * kWarpSize}, shares,
         static_cast<int>(shape.blocks), grad.width, grad.scale_grad);
}

// Returns false if the row is too wide for this GPU's shared memory.
template <int N, int kPacks, typename X, typename Y>
bool TryStreamed(const GpuContext& ctx, const RowNormGrad<X, Y>& grad) {
  constexpr int kStaticSharedBytes = 1024;
  const auto kernel = StreamedGradKernel<X, Y, N, kPacks>;
  const int threads = ThreadsFor(CeilDiv(grad.width / N, kPacks), kMaxThreads);
  const int shared_bytes = kStages * kPacks * threads * N * (sizeof(X) + sizeof(Y));
  const int most_shared_bytes = ctx.max_shared_bytes() - kStaticSharedBytes;
  if (grad.width > kPacks * threads * N || shared_bytes > most_shared_bytes) return false;
  Check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes));
  int resident = 0;
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, threads, shared_bytes));
  // More blocks than keep memory busy would only make more shares to add.
  constexpr int kBusyBytes = 20 << 10;
  resident = Min<int64_t>(resident, CeilDiv(kBusyBytes, grad.width * (sizeof(X) + sizeof(Y))));
  LaunchAndSum(ctx, kernel, {0, threads, shared_bytes}, resident, grad);
  return true;
}

}  // namespace

template <typename X, typename Y>
void NormalizeRowsGrad(const GpuContext& ctx, const RowNormGrad<X, Y>& grad) {
  bool done = false;
  const auto try_streamed = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    if constexpr (N > 1) {
      done = TryStreamed<N, 2>(ctx, grad) || TryStreamed<N, 4>(ctx, grad);
    }
  };
  VisitPackSize(grad.width, try_streamed, grad.x, grad.scale, grad.y_grad, grad.x_grad);
  if (done) return;
  constexpr int kResident = 4;
  LaunchAndSum(ctx, GeneralGradKernel<X, Y>, {0, ThreadsFor(grad.width, kMaxThreads)}, kResident,
               grad);
}

#define INSTANTIATE(X, Y) \
  template void NormalizeRowsGrad(const GpuContext&, const RowNormGrad<X, Y>&);
PMO_FOR_EACH_NORM(INSTANTIATE)

}  // namespace pmo
