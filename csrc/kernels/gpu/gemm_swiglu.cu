// Hopper's 16-bit product with a SwiGLU, or its gradient, in the epilogue.
//
// For the SwiGLU, a tile is 64 gate columns beside their 64 up columns. Eight finishing threads
// take a row, each with one vector from either half of the tile.
#include "kernels/gpu/gemm_halves.cuh"
#include "kernels/gpu/gemm_handover.cuh"
#include "kernels/gpu/swiglu_packs.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace hopper;

using FinishedShared = SharedMemory<kTileRows, 128, 2, NoExtra, 2, /*kFinishing=*/true>;

template <typename T, bool kGrad>
struct SwiGluRoles : HalfRoles<T, false, !kGrad, FinishedShared> {
  using Shared = FinishedShared;
  static constexpr int kRowUnit = 16;

  SwiGlu<T> swiglu;
  ProbShares shares;

#if PMO_WITH_WARPGROUPS
  static constexpr int kRowThreads = 8, kRowsAtOnce = kFreeThreads / kRowThreads;
  static constexpr int kCount = kVectorBytes / sizeof(T);
  using V = Vector<T>;

  PMO_DEVICE void Load(const Parameters& p, GemmTile tile, Ring<Shared>& ring) const {
    if constexpr (!kGrad) tile.first_column /= 2;
    LoadTile<T, false, !kGrad>(p, tile, ring, swiglu.width);
  }

  PMO_DEVICE static void Multiply(const Parameters&) {
    Giver<T, Shared> giver;
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) PMO_INLINED {
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float sums[decltype(rows)::value / 2] = {};
        SwiGluRoles::AddStages(tile.depth, ring, sums, [&] { giver.GiveRestIfFree(); });
        giver.GiveRest();
        giver.Give(tile, sums);
      });
    });
    giver.End();
  }

  PMO_DEVICE static int FirstRow() { return threadIdx.x % kFreeThreads / kRowThreads; }
  PMO_DEVICE static int Across() { return threadIdx.x % kRowThreads; }

  PMO_DEVICE float Prob(const TilePart& part, int r) const {
    return swiglu.probs.template As<float>()[part.first_row + Min(r, part.rows - 1)];
  }

  PMO_DEVICE void Activate(T* x, const TilePart& part) const {
    const int64_t width = swiglu.width, column = part.first_column / 2 + Across() * kCount;
    if (column >= width) return;
    float next_prob = Prob(part, FirstRow());
#pragma unroll 1
    for (int r = FirstRow(); r < part.rows; r += kRowsAtOnce) {
      const int64_t in_out = (part.first_row + r) * width + column, in_x = 2 * in_out - column;
      const V gate{VectorOfPart<Shared>(0, r, Across())}, up{VectorOfPart<Shared>(1, r, Across())};
      const float prob = next_prob;
      next_prob = Prob(part, r + kRowsAtOnce);
      gate.Store(x + in_x, 0);
      up.Store(x + in_x + width, 0);
      Activated(gate, up, prob).Store(swiglu.out + in_out, 0);
    }
  }

  // So few threads cannot keep enough loads in flight to hide the latency of DRAM.
  PMO_DEVICE void PrefetchInputs(const TilePart& part) const {
    const int me = threadIdx.x % kFreeThreads;
    const int64_t column = Min<int64_t>(part.first_column + me % 2 * kSquare, swiglu.width - 1);
#pragma unroll 1
    for (int half_row = me / 2; half_row < 2 * part.rows; half_row += kFreeThreads / 2) {
      Prefetch(swiglu.x + (2 * int64_t{part.first_row} + half_row) * swiglu.width + column);
    }
  }

  PMO_DEVICE void Backpropagate(const TilePart& part) const {
    const int64_t width = swiglu.width, column = part.first_column + Across() * kCount;
    if (part.first_column >= width) return;
    const auto exists = [&](int r, int half) {
      return r < part.rows && column + half * kSquare < width;
    };
    struct Inputs {
      V gates[2], ups[2];
      float prob;
    };
    const auto load = [&](int r) {
      const T* x = swiglu.x + 2 * int64_t{part.first_row + r} * width + column;
      Inputs inputs;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        inputs.gates[half] = {LoadIf(exists(r, half), V::At(x, half * kRowThreads))};
        inputs.ups[half] = {LoadIf(exists(r, half), V::At(x + width, half * kRowThreads))};
      }
      inputs.prob = Prob(part, r);
      return inputs;
    };
    Inputs next = load(FirstRow());
    PrefetchInputs(part);
#pragma unroll 1
    for (int top = 0; top < part.rows; top += kRowsAtOnce) {
      const int r = top + FirstRow();
      const int64_t row = part.first_row + r, in_out = row * width + column;
      Inputs inputs = next;
      next = load(r + kRowsAtOnce);
      float share = 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        V grad{VectorOfPart<Shared>(half, r, Across())};
        const float terms = Differentiate(inputs.gates[half], inputs.ups[half], grad, inputs.prob);
        if (!exists(r, half)) continue;
        share += terms;
        T* x_grad = swiglu.x_grad + in_out + row * width;
        inputs.gates[half].Store(x_grad, half * kRowThreads);
        inputs.ups[half].Store(x_grad + width, half * kRowThreads);
        grad.Store(swiglu.out + in_out, half * kRowThreads);
      }
#pragma unroll
      for (int distance = 1; distance < kRowThreads; distance *= 2) {
        share += FromPartnerLane(share, distance);
      }
      if (Across() == 0 && r < part.rows) shares.At(part.first_column / kQuantBlock, row) = share;
    }
  }

  PMO_DEVICE void Finish(const Parameters& p) const {
    ForEachPart<Shared>([&](const TilePart& part) {
      kGrad ? Backpropagate(part) : Activate(p.gemm.out.As<T>(), part);
    });
  }
#endif
};

}  // namespace

template <typename T>
bool TryMultiplyIntoSwiGlu(const GpuContext& ctx, const Gemm& gemm, const SwiGlu<T>& swiglu) {
  if constexpr (sizeof(T) == 2) {
    if (!ctx.has_warpgroups() || !IsAligned(gemm.a) || !IsAligned(gemm.b) ||
        !HoldsVectors(swiglu) || gemm.b.transposed == swiglu.with_grad) {
      return false;
    }
    if (swiglu.with_grad) {
      const ProbShares shares = ProbShares::For(ctx, swiglu);
      LaunchRoles(ctx, gemm, SwiGluRoles<T, true>{{}, swiglu, shares});
      ForEach(ctx, swiglu.rows, shares);
    } else {
      LaunchRoles(ctx, gemm, SwiGluRoles<T, false>{{}, swiglu});
    }
  }
  return sizeof(T) == 2;
}

template bool TryMultiplyIntoSwiGlu(const GpuContext&, const Gemm&, const SwiGlu<float>&);
template bool TryMultiplyIntoSwiGlu(const GpuContext&, const Gemm&, const SwiGlu<Float16>&);
template bool TryMultiplyIntoSwiGlu(const GpuContext&, const Gemm&, const SwiGlu<BFloat16>&);

}  // namespace pmo
