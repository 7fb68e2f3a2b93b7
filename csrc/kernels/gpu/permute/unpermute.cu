// out[s] = sum over j of factor(s, j) * rows[row(s, j)], plus addend[s]
//
// One warp gathers one piece of one token, so there are no atomics: the sum runs in slot order and
// rounds once. Memory bound: each thread has kTerms * kPacks loads in flight before its first add.
#include "kernels/funcs/unpermute.h"
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/permute/live_slots.cuh"

namespace pmo {
namespace {

using namespace gpu;

// Stands for the token's addend, which is summed as one more row.
constexpr int32_t kAddendRow = -2;

// One thread's columns of a sum: kPacks packs, a warp apart.
template <typename T, int N, int kTerms, int kPacks, bool kAdds = false>
class Columns {
 public:
  using P = Pack<T, N>;

  PMO_DEVICE Columns(const RowUnpermute<T>& sum, int32_t token, int64_t piece)
      : sum_(sum),
        token_(token),
        first_(piece * kPacks * kWarpSize + Lane()),
        packs_left_(Min<int64_t>(sum.width / N - first_, kPacks * kWarpSize)) {}

  // Adds the terms that kTerms lanes hold, from `first_lane` on. lane_factor() is called once the
  // rows are on their way.
  template <typename LaneFactor>
  PMO_DEVICE void Add(int first_lane, int32_t lane_row, const LaneFactor& lane_factor) {
    P data[kTerms][kPacks] = {};
#pragma unroll
    for (int c = 0; c < kTerms; ++c) Load(Shfl(lane_row, first_lane + c), data[c]);
    // Only -0 leaves every sum as it is.
    const Acc<T> mine = lane_row == kNoRow ? -Acc<T>{0} : lane_factor();
#pragma unroll
    for (int c = 0; c < kTerms; ++c) {
      const Acc<T> factor = Shfl(mine, first_lane + c);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const auto values = data[c][p].Widen();
#pragma unroll
        for (int i = 0; i < N; ++i) totals_[p][i] = fma(factor, values[i], totals_[p][i]);
      }
    }
  }

  PMO_DEVICE void StoreSum() const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) Store(p, P::Of([&](int i) { return totals_[p][i]; }));
  }

  PMO_DEVICE void Copy(int32_t row) const {
    P data[kPacks] = {};
    Load(row, data);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) Store(p, data[p]);
  }

 private:
  PMO_DEVICE bool Holds(int p) const { return p * kWarpSize < packs_left_; }

  PMO_DEVICE void Load(int32_t row, P (&data)[kPacks]) const {
    const bool adds = kAdds && row == kAddendRow;
    const auto* packs = P::At((adds ? sum_.addend : sum_.rows) +
                                  (adds ? token_ : row) * (adds ? sum_.out_pitch() : sum_.width),
                              first_);
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      data[p] = {LoadIf(row != kNoRow && Holds(p), packs + p * kWarpSize)};
  }

  PMO_DEVICE void Store(int p, const P& pack) const {
    if (Holds(p)) pack.Store(sum_.out + token_ * sum_.out_pitch(), first_ + p * kWarpSize);
  }

  const RowUnpermute<T>& sum_;
  int32_t token_;
  int64_t first_;
  int32_t packs_left_;
  typename P::Values totals_[kPacks] = {};
};

// The kernels only notice that something is wrong with a token, and come here last to say what.
template <typename T>
PMO_DEVICE void ReportToken(const RowUnpermute<T>& sum, int32_t token, bool saw_bad_value) {
  if (!Ballot(saw_bad_value) || !sum.map_faults) return;
  const int64_t k = sum.terms.map.pairs.k;
#pragma unroll 1
  for (int64_t slot = Lane(); slot < k; slot += kWarpSize) {
    TermCheck<Acc<T>>{sum.terms, sum.map_faults}(token * k + slot);
  }
}

// For zero_drops, where nearly every slot is live. The 1 in the launch bounds stops the compiler
// from saving registers by serialising the loads.
template <typename T, int N, int kTerms, int kPacks>
__global__ void __launch_bounds__(kWarpSize, 1)
    CombineKernel(const RowUnpermute<T> sum, const Divisor pieces) {
  if (blockIdx.x == gridDim.x - 1) PdlWait();
  const RowMap& map = sum.terms.map;
  const auto [token, piece] = pieces.Divide(blockIdx.x);
  Columns<T, N, kTerms, kPacks> columns(sum, token, piece);
  bool saw_bad_value = false;
#pragma unroll 1
  for (uint32_t first = 0; first < map.pairs.k; first += kTerms) {
    int32_t row = kNoRow;
    Acc<T> factor = 0;
    if (Lane() < kTerms && first + Lane() < map.pairs.k) {
      const int32_t entry = map.Entry(token, first + Lane());
      factor = sum.terms.template Factor<Acc<T>>(token * map.pairs.k + first + Lane());
      if (factor != 0 && map.InRange(entry)) row = map.interleave(entry);
      saw_bad_value |= factor != 0 && row == kNoRow;
    }
    columns.Add(0, row, [&] { return factor; });
  }
  columns.StoreSum();
  ReportToken(sum, token, saw_bad_value);
}

// For any other map. The bounds keep enough warps resident to hide the search for live slots.
template <typename T, int N, int kTerms, int kPacks, bool kAdds>
__global__ void __launch_bounds__(kWarpSize, Min(kPacks > 2 ? 20 : 24, kMaxResidentBlocks))
    UnpermuteKernel(const RowUnpermute<T> sum, const Divisor pieces) {
  __shared__ int2 list[kWarpSize];
  PdlLaunchDependents();
  if (blockIdx.x == gridDim.x - 1) PdlWait();
  const RowTerms& terms = sum.terms;
  const int32_t token = pieces.Divide(blockIdx.x).quotient;
  Columns<T, N, kTerms, kPacks, kAdds> columns(sum, token, pieces.Divide(blockIdx.x).remainder);
  bool saw_bad_value = false;
#pragma unroll 1
  for (int32_t done = 0, total = 1; done < total; done += kWarpSize) {
    LiveSlot mine;
    total = FindLiveSlots(terms.map, token, done, list, &mine);
    saw_bad_value |= mine.saw_bad_value;
    if (kAdds && done + Lane() == total) mine.row = kAddendRow;
    total += kAdds;
    if (total == 1 && !terms.weights) {
      columns.Copy(Shfl(mine.row, 0));
      return ReportToken(sum, token, saw_bad_value);
    }
    Acc<T> factor = 0;
#pragma unroll 1
    for (int32_t first = 0; first < Min(total - done, kWarpSize); first += kTerms) {
      columns.Add(first, mine.row, [&] {
        if (kAdds && mine.row == kAddendRow) return Acc<T>{1};
        if (first == 0)
          factor = terms.template Factor<Acc<T>>(terms.WeightIndex(token, mine.slot, mine.row));
        return factor;
      });
    }
  }
  columns.StoreSum();
  ReportToken(sum, token, saw_bad_value);
}

template <int N, int kTerms, int kPacks, typename T>
void LaunchUnpermute(const GpuContext& ctx, const RowUnpermute<T>& sum) {
  const PairCount& pairs = sum.terms.map.pairs;
  const int64_t pieces = CeilDiv(sum.width / N, kPacks * kWarpSize);
  auto* kernel = CombineKernel<T, N, kTerms, kPacks>;
  if constexpr (!std::is_same_v<T, double>) {  // only the gate dispatch ops take float64
    if (!sum.terms.zero_drops) kernel = UnpermuteKernel<T, N, kTerms, kPacks, false>;
    if (sum.addend) kernel = UnpermuteKernel<T, N, kTerms, kPacks, true>;
  }
  Launch(ctx, kernel, {pairs.tokens * pieces, kWarpSize}, sum,
         PiecesPerToken(pairs.tokens, pieces));
}

}  // namespace

template <typename T>
void UnpermuteRows(const GpuContext& ctx, const RowUnpermute<T>& sum) {
  const RowMap& map = sum.terms.map;
  if (sum.width == 0 && sum.map_faults) {
    return CheckEach(ctx, map.pairs.total(), TermCheck<Acc<T>>{sum.terms, sum.map_faults});
  }
  const bool few_terms =
      map.pairs.k <= 2 || (!sum.terms.zero_drops && map.num_rows <= int64_t{2} * map.pairs.tokens);
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    if (few_terms || N == 1) return LaunchUnpermute<N, 2, 4>(ctx, sum);
    if constexpr (N > 1) LaunchUnpermute<N, 4, 2>(ctx, sum);
  };
  VisitPackSize(sum.width, launch, sum.rows, sum.out);
}

#define INSTANTIATE(T) template void UnpermuteRows(const GpuContext&, const RowUnpermute<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
