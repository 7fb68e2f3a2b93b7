// Hopper's 16-bit product of gathered rows, with a SwiGLU or its gradient in the epilogue.
#include "kernels/gpu/activation/swiglu_packs.cuh"
#include "kernels/gpu/gemm/sm90/gemm_gather.cuh"
#include "kernels/gpu/gemm/sm90/gemm_halves.cuh"
#include "kernels/gpu/gemm/sm90/gemm_handover.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace hopper;

struct SwiGluLayout : BlockLayout {
  static constexpr int kHelpingWarps = 2, kArrivals = 2 * kWarpSize, kFewRegisters = 72;
};
using SwiGluShared = SharedMemory<SwiGluLayout>;

#if PMO_WITH_WARPGROUPS
constexpr int kFinishers = 2 * kWarpgroupSize, kHalves = kVectorBytes / 2;

// A tile is 64 gate columns beside their 64 up columns. A thread takes a vector of each.
template <typename T>
class Activation {
 public:
  static constexpr int kRowThreads = kSquare / kHalves, kRows = kFinishers / kRowThreads;

  PMO_DEVICE Activation(const SwiGlu<T>& swiglu, T* x) : swiglu_(swiglu), x_(x) {}

  PMO_DEVICE void Begin(const TilePart& part) { Fetch(part, FreshThreadIndex() / kRowThreads); }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t width = swiglu_.width, r = top + thread / kRowThreads;
    const int32_t column = part.first_column / 2 + across * kHalves;
    const bool exists = r < part.rows && column < width;
    const Vector<T> gate{VectorOfPart<SwiGluShared>(0, r, across)};
    const Vector<T> up{VectorOfPart<SwiGluShared>(1, r, across)};
    const int64_t start = int64_t{part.first_row + r} * width;
    StoreIf(exists, x_ + 2 * start + column, gate.bits);
    StoreIf(exists, x_ + 2 * start + column + width, up.bits);
    StoreIf(exists, swiglu_.out + start + column, Activated(gate, up, prob_).bits);
    Fetch(part, r + kRows);
  }

 private:
  PMO_DEVICE void Fetch(const TilePart& part, int32_t r) {
    prob_ = swiglu_.probs.template As<float>()[part.first_row + Min(r, part.rows - 1)];
  }

  const SwiGlu<T>& swiglu_;
  T* const x_;
  float prob_ = 0;
};

// A thread takes a vector of the output's gradient. Its gate and up are read one step early.
template <typename T>
class Gradient {
 public:
  static constexpr int kRowThreads = 2 * kSquare / kHalves, kRows = kFinishers / kRowThreads;

  PMO_DEVICE Gradient(const SwiGlu<T>& swiglu, const ProbShares& shares)
      : swiglu_(swiglu), shares_(shares) {}

  PMO_DEVICE void Begin(const TilePart& part) {
    const uint32_t thread = FreshThreadIndex();
    Fetch(part, thread / kRowThreads, Column(part, thread));
    // DRAM can take longer to answer than a step lasts.
    const int64_t half_row = 2 * int64_t{part.first_row} + Min<int32_t>(thread, 2 * part.rows - 1);
#pragma unroll
    for (int left = 0; left < 2 * kSquare; left += kSquare) {
      Prefetch(swiglu_.x + half_row * Width() + Min(part.first_column + left, Width() - 1));
    }
  }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t r = top + thread / kRowThreads, column = Column(part, thread);
    Vector<T> gate = gate_, up = up_, grad{VectorOfPart<SwiGluShared>(across / 8, r, across % 8)};
    float share = Differentiate(gate, up, grad, prob_);
    const bool exists = r < part.rows && column < Width();
    const int64_t start = int64_t{part.first_row + r} * Width();
    StoreIf(exists, swiglu_.x_grad + 2 * start + column, gate.bits);
    StoreIf(exists, swiglu_.x_grad + 2 * start + column + Width(), up.bits);
    StoreIf(exists, swiglu_.out + start + column, grad.bits);
    share = exists ? share : 0;
    Fetch(part, r + kRows, column);
#pragma unroll
    for (int distance = 1; distance < kRowThreads; distance *= 2) {
      share += FromPartnerLane(share, distance);
    }
    StoreIf(exists && across == 0, &shares_.At(part.first_column / kQuantBlock, part.first_row + r),
            share);
  }

 private:
  PMO_DEVICE int32_t Width() const { return swiglu_.width; }
  PMO_DEVICE static int32_t Column(const TilePart& part, uint32_t thread) {
    return part.first_column + thread % kRowThreads * kHalves;
  }

  PMO_DEVICE void Fetch(const TilePart& part, int32_t r, int32_t column) {
    const int32_t row = part.first_row + Min(r, part.rows - 1);
    const T* x = swiglu_.x + 2 * int64_t{row} * Width() + Min(column, Width() - kHalves);
    gate_ = Vector<T>::Load(x, 0);
    up_ = Vector<T>::Load(x + Width(), 0);
    prob_ = swiglu_.probs.template As<float>()[row];
  }

  const SwiGlu<T>& swiglu_;
  const ProbShares& shares_;
  Vector<T> gate_ = {}, up_ = {};
  float prob_ = 0;
};
#endif

template <typename T, bool kGrad>
struct SwiGluRoles : HalfRoles<T, false, !kGrad, SwiGluLayout> {
  using Shared = SwiGluShared;
  static constexpr int kRowUnit = 16;

  SwiGlu<T> swiglu;
  ProbShares shares;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE void Load(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) const {
    const int32_t column = kGrad ? tile.first_column : tile.first_column / 2;
    for (int32_t done = 0; done < tile.depth; done += kLineHalves, ring.Advance()) {
      ring.WaitUntilEmptied();
      if (IsChosenLane()) {
        ArriveExpecting(ring.filled(), sizeof(Shared::Stage::b));
        LoadWeight<!kGrad>(p, ring, tile.matrix, column, done, swiglu.width);
      }
    }
  }

  PMO_DEVICE static void LoadExtra(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    GatherRows(p.gemm.a, tile, ring);
  }

  template <typename Finisher>
  PMO_DEVICE static void MultiplyAndFinish(const Finisher& finisher) {
    Handover<T, Shared, Finisher> handover(finisher);
    // A turn outlasts a stage, so the warpgroups alternate, and the other one feeds the tensor
    // cores.
    const int group = Warpgroup();
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) PMO_INLINED {
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float sums[decltype(rows)::value / 2] = {};
        SwiGluRoles::SumStages(tile.depth, ring, sums, [&]() PMO_INLINED {
          if (ring.index() % 2 == group) handover.TakeTurn();
        });
        handover.Accept(tile, sums);
      });
    });
    handover.Finish();
  }

  PMO_DEVICE void Multiply(const Parameters& p) const {
    if constexpr (kGrad) {
      MultiplyAndFinish(Gradient<T>(swiglu, shares));
    } else {
      MultiplyAndFinish(Activation<T>(swiglu, p.gemm.out.As<T>()));
    }
  }
#endif
};

}  // namespace

template <typename T>
void MultiplyIntoSwiGlu(const GpuContext& ctx, const Gemm& gemm, const SwiGlu<T>& swiglu) {
  if (!swiglu.with_grad) return LaunchRoles(ctx, gemm, SwiGluRoles<T, false>{{}, swiglu});
  const ProbShares shares = ProbShares::For(ctx, swiglu);
  LaunchRoles(ctx, gemm, SwiGluRoles<T, true>{{}, swiglu, shares});
  ForEach(ctx, swiglu.rows, shares);
}

template void MultiplyIntoSwiGlu(const GpuContext&, const Gemm&, const SwiGlu<Float16>&);
template void MultiplyIntoSwiGlu(const GpuContext&, const Gemm&, const SwiGlu<BFloat16>&);

}  // namespace pmo
