// Hopper's 16-bit GEMM of gathered rows, with a SwiGLU or its gradient in the epilogue.
#include "kernels/gpu/activation/activation_packs.cuh"
#include "kernels/gpu/gemm/sm90/bf16_mainloop.cuh"
#include "kernels/gpu/gemm/sm90/gather.cuh"
#include "kernels/gpu/gemm/sm90/overlapped_epilogue.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace sm90;

struct ActivationConfig : TileConfig {
  static constexpr int kExtraProducerWarps = 2, kArrivals = 2 * kWarpSize, kProducerRegisters = 72;
};
using ActivationShared = SharedMemory<ActivationConfig>;

#if PMO_WITH_WARPGROUPS
constexpr int kConsumerThreads = 2 * kWarpgroupSize, kVectorElements = kVectorBytes / 2;

// A tile is 64 gate columns beside their 64 up columns. A thread takes a vector of each.
template <typename T>
class ActivationEpilogue {
 public:
  static constexpr int kRowThreads = kSubtile / kVectorElements,
                       kRows = kConsumerThreads / kRowThreads;

  PMO_DEVICE ActivationEpilogue(const ActivationArgs<T>& activation, T* x)
      : activation_(activation), x_(x) {}

  PMO_DEVICE void Begin(const TilePart& part) { Fetch(part, FreshThreadIndex() / kRowThreads); }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t width = activation_.width, r = top + thread / kRowThreads;
    const int32_t column = part.first_column / 2 + across * kVectorElements;
    const bool exists = r < part.rows && column < width;
    const Vector<T> gate{VectorOfPart<ActivationShared>(0, r, across)};
    const Vector<T> up{VectorOfPart<ActivationShared>(1, r, across)};
    const int64_t start = int64_t{part.first_row + r} * width;
    StoreIf(exists, x_ + 2 * start + column, gate.bits);
    StoreIf(exists, x_ + 2 * start + column + width, up.bits);
    StoreIf(exists, activation_.out + start + column, Activated(gate, up, prob_).bits);
    Fetch(part, r + kRows);
  }

 private:
  PMO_DEVICE void Fetch(const TilePart& part, int32_t r) {
    prob_ = activation_.probs.template As<float>()[part.first_row + Min(r, part.rows - 1)];
  }

  const ActivationArgs<T>& activation_;
  T* const x_;
  float prob_ = 0;
};

// A thread takes a vector of the output's gradient. Its gate and up are read one step early.
template <typename T>
class GradientEpilogue {
 public:
  static constexpr int kRowThreads = 2 * kSubtile / kVectorElements,
                       kRows = kConsumerThreads / kRowThreads;

  PMO_DEVICE GradientEpilogue(const ActivationArgs<T>& activation, const ProbShares& shares)
      : activation_(activation), shares_(shares) {}

  PMO_DEVICE void Begin(const TilePart& part) {
    const uint32_t thread = FreshThreadIndex();
    Fetch(part, thread / kRowThreads, Column(part, thread));
    // DRAM can take longer to answer than a step lasts.
    const int64_t half_row = 2 * int64_t{part.first_row} + Min<int32_t>(thread, 2 * part.rows - 1);
#pragma unroll
    for (int left = 0; left < 2 * kSubtile; left += kSubtile) {
      Prefetch(activation_.x + half_row * Width() + Min(part.first_column + left, Width() - 1));
    }
  }

  PMO_DEVICE void Step(const TilePart& part, int32_t top) {
    const uint32_t thread = FreshThreadIndex(), across = thread % kRowThreads;
    const int32_t r = top + thread / kRowThreads, column = Column(part, thread);
    Vector<T> gate = gate_, up = up_,
              grad{VectorOfPart<ActivationShared>(across / 8, r, across % 8)};
    float share = Differentiate(gate, up, grad, prob_);
    const bool exists = r < part.rows && column < Width();
    const int64_t start = int64_t{part.first_row + r} * Width();
    StoreIf(exists, activation_.x_grad + 2 * start + column, gate.bits);
    StoreIf(exists, activation_.x_grad + 2 * start + column + Width(), up.bits);
    StoreIf(exists, activation_.out + start + column, grad.bits);
    share = exists ? share : 0;
    Fetch(part, r + kRows, column);
#pragma unroll
    for (int distance = 1; distance < kRowThreads; distance *= 2) {
      share += ShflXor(share, distance);
    }
    StoreIf(exists && across == 0, &shares_.At(part.first_column / kQuantBlock, part.first_row + r),
            share);
  }

 private:
  PMO_DEVICE int32_t Width() const { return activation_.width; }
  PMO_DEVICE static int32_t Column(const TilePart& part, uint32_t thread) {
    return part.first_column + thread % kRowThreads * kVectorElements;
  }

  PMO_DEVICE void Fetch(const TilePart& part, int32_t r, int32_t column) {
    const int32_t row = part.first_row + Min(r, part.rows - 1);
    const T* x =
        activation_.x + 2 * int64_t{row} * Width() + Min(column, Width() - kVectorElements);
    gate_ = Vector<T>::Load(x, 0);
    up_ = Vector<T>::Load(x + Width(), 0);
    prob_ = activation_.probs.template As<float>()[row];
  }

  const ActivationArgs<T>& activation_;
  const ProbShares& shares_;
  Vector<T> gate_ = {}, up_ = {};
  float prob_ = 0;
};
#endif

template <typename T, bool kGrad>
struct Sm90GemmActivation : Bf16Mainloop<T, false, !kGrad, ActivationConfig> {
  using Shared = ActivationShared;
  static constexpr int kRowUnit = 16;

  ActivationArgs<T> activation;
  ProbShares shares;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE void Produce(const Parameters& p, const GemmTile& tile,
                          PipelineState<Shared>& pipe) const {
    const int32_t column = kGrad ? tile.first_column : tile.first_column / 2;
    for (int32_t done = 0; done < tile.k; done += kLineElements, pipe.Advance()) {
      pipe.WaitEmpty();
      if (ElectOne()) {
        MbarrierExpectTx(pipe.full(), sizeof(Shared::Stage::b));
        LoadWeight<!kGrad>(p, pipe, tile.matrix, column, done, activation.width);
      }
    }
  }

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    GatherRows(p.gemm.a, tile, pipe);
  }

  template <typename EpilogueOp>
  PMO_DEVICE static void ConsumeWith(const EpilogueOp& op) {
    OverlappedEpilogue<T, Shared, EpilogueOp> epilogue(op);
    // An epilogue step takes longer than a stage, so the warpgroups alternate: while one runs a
    // step, the other keeps the tensor cores busy.
    const int group = Warpgroup();
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float acc[decltype(rows)::value / 2] = {};
        Sm90GemmActivation::Mainloop(tile.k, pipe, acc, [&]() PMO_INLINED {
          if (pipe.index() % 2 == group) epilogue.TakeTurn();
        });
        epilogue.Accept(tile, acc);
      });
    });
    epilogue.Finish();
  }

  PMO_DEVICE void Consume(const Parameters& p) const {
    if constexpr (kGrad) {
      ConsumeWith(GradientEpilogue<T>(activation, shares));
    } else {
      ConsumeWith(ActivationEpilogue<T>(activation, p.gemm.out.As<T>()));
    }
  }
#endif
};

}  // namespace

template <typename T>
void GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                        const ActivationArgs<T>& activation) {
  if (!activation.with_grad)
    return LaunchGemm(ctx, gemm, Sm90GemmActivation<T, false>{{}, activation});
  const ProbShares shares = ProbShares::For(ctx, activation);
  LaunchGemm(ctx, gemm, Sm90GemmActivation<T, true>{{}, activation, shares});
  ForEach(ctx, activation.rows, shares);
}

template void GemmWithActivation(const GpuContext&, const Gemm&, const ActivationArgs<Float16>&);
template void GemmWithActivation(const GpuContext&, const Gemm&, const ActivationArgs<BFloat16>&);

}  // namespace pmo
