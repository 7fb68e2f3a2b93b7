#include "kernels/funcs/unpermute.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using cpu::Narrow;
using cpu::Widen;

template <typename Real>
void CheckTerms(const CpuContext& ctx, const RowTerms& terms, const FaultSink& faults) {
  if (faults) CheckEach(ctx, terms.map.pairs.total(), TermCheck<Real>{terms, faults});
}

template <typename T>
void AddScaled(const T* row, Acc<T> factor, int64_t count, Acc<T>* sums) {
  cpu::WithFma([=] {
    for (int64_t i = 0; i < count; ++i) sums[i] = std::fma(factor, Widen(row[i]), sums[i]);
  });
}

template <typename T>
PMO_VECTORIZED void Round(const Acc<T>* sums, int64_t count, T* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = cpu::NarrowSum<T>(sums[i]);
}

template <typename T>
PMO_VECTORIZED Acc<T> Dot(const T* a, const T* b, int64_t count) {
  return cpu::LaneSum<Acc<T>>(count, [&](int64_t i) { return Widen(a[i]) * Widen(b[i]); });
}

template <typename T>
PMO_VECTORIZED void GroupedGemm(const T* a, const T* b, int64_t count, T* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = Narrow<T>(Widen(a[i]) * Widen(b[i]));
}

// Writes the sum of the terms that for_each_term hands to its argument, add(row, factor).
template <typename T, typename ForEachTerm>
void WriteSum(int64_t width, T* out, const ForEachTerm& for_each_term) {
  Acc<T> sums[cpu::kColumnTile];
  for (int64_t start = 0; start < width; start += cpu::kColumnTile) {
    const int64_t count = Min(cpu::kColumnTile, width - start);
    std::fill_n(sums, count, 0);
    for_each_term(
        [&](const T* row, Acc<T> factor) { AddScaled(row + start, factor, count, sums); });
    Round(sums, count, out + start);
  }
}

// A counting sort of the live pairs by row. Row r's pairs end at ends[r], in ascending order.
struct PairsByRow {
  int32_t* ends;
  int32_t* pairs;
};

template <typename Real>
PairsByRow GroupByRow(const CpuContext& ctx, const RowTerms& terms) {
  const PairsByRow groups{ctx.Scratch<int32_t>(terms.map.num_rows),
                          ctx.Scratch<int32_t>(terms.map.pairs.total())};
  const auto for_each_live_pair = [&](const auto& visit) {
    for (int32_t pair = 0; pair < terms.map.pairs.total(); ++pair) {
      const int32_t row = terms.LiveRow<Real>(pair);
      if (row != kNoRow) visit(pair, row);
    }
  };
  std::fill_n(groups.ends, terms.map.num_rows, 0);
  for_each_live_pair([&](int32_t, int32_t row) { ++groups.ends[row]; });
  std::exclusive_scan(groups.ends, groups.ends + terms.map.num_rows, groups.ends, 0);
  for_each_live_pair([&](int32_t pair, int32_t row) { groups.pairs[groups.ends[row]++] = pair; });
  return groups;
}

template <typename T>
void WriteWeightsGrad(const RowUnpermuteGrad<T>& grad) {
  const RowTerms& terms = grad.terms;
  const int64_t width = grad.width;
  cpu::ParallelFor(terms.map.pairs.total(), width, [&](int64_t pair) {
    const auto [token, slot] = terms.map.pairs.by_k.Divide(pair);
    const int32_t row = terms.map.Row(token, slot);
    if (row == kNoRow && !terms.zero_drops) return;
    const T* out_grad = grad.out_grad + token * width;
    if (grad.weights_grad) {
      grad.weights_grad.Store(terms.WeightIndex(token, slot, row),
                              row == kNoRow ? 0 : Dot(out_grad, grad.rows + row * width, width));
    } else if (row == kNoRow) {
      std::fill_n(grad.weight_terms + pair * width, width, T{});
    } else {
      GroupedGemm(out_grad, grad.rows + row * width, width, grad.weight_terms + pair * width);
    }
  });
}

}  // namespace

template <typename T>
void UnpermuteRows(const CpuContext& ctx, const RowUnpermute<T>& sum) {
  const RowTerms& terms = sum.terms;
  CheckTerms<Acc<T>>(ctx, terms, sum.map_faults);
  cpu::ParallelFor(terms.map.pairs.tokens, terms.map.pairs.k * sum.width, [&](int64_t token) {
    const auto for_each_term = [&](const auto& add) {
      for (int32_t slot = 0; slot < terms.map.Slots(token); ++slot) {
        const int32_t pair = token * terms.map.pairs.k + slot, row = terms.LiveRow<Acc<T>>(pair);
        if (row != kNoRow) add(sum.rows + row * sum.width, terms.FactorOfPair<Acc<T>>(pair, row));
      }
      if (sum.addend) add(sum.addend + token * sum.out_pitch(), Acc<T>{1});
    };
    T* out = sum.out + token * sum.out_pitch();
    const T* last = nullptr;
    int32_t count = 0;
    if (!terms.weights) for_each_term([&](const T* row, Acc<T>) { last = row, ++count; });
    if (count == 1) {
      if (last != out) std::copy_n(last, sum.width, out);
    } else {
      WriteSum(sum.width, out, for_each_term);
    }
  });
}

template <typename T>
void UnpermuteRowsGrad(const CpuContext& ctx, const RowUnpermuteGrad<T>& grad) {
  const RowTerms& terms = grad.terms;
  CheckTerms<Acc<T>>(ctx, terms, grad.map_faults);
  const PairsByRow groups = GroupByRow<Acc<T>>(ctx, terms);
  cpu::ParallelFor(terms.map.num_rows, grad.width, [&](int64_t row) {
    WriteSum(grad.width, grad.rows_grad + row * grad.width, [&](const auto& add) {
      for (int32_t i = row == 0 ? 0 : groups.ends[row - 1]; i < groups.ends[row]; ++i) {
        const int32_t pair = groups.pairs[i];
        add(grad.out_grad + pair / terms.map.pairs.k * grad.width,
            terms.FactorOfPair<Acc<T>>(pair, row));
      }
    });
  });
  if (grad.weights_grad || grad.weight_terms) WriteWeightsGrad(grad);
}

#define INSTANTIATE(T)                                                        \
  template void UnpermuteRows(const CpuContext& ctx, const RowUnpermute<T>&); \
  template void UnpermuteRowsGrad(const CpuContext&, const RowUnpermuteGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
