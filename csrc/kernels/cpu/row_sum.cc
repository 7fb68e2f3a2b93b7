#include "kernels/funcs/row_sum.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

using cpu::Narrow;
using cpu::Widen;

template <typename W>
Acc<W> FactorOf(const RowTerms<W>& terms, int64_t pair) {
  return terms.Factor(Widen(terms.weights[pair]));
}

template <typename W>
void CheckIndices(const RowTerms<W>& terms) {
  for (int32_t token = 0; token < terms.pairs.tokens; ++token) {
    for (int32_t j = 0; j < terms.pairs.k; ++j) {
      const int32_t index = terms.Index(token, j);
      if (index >= 0 && (index < terms.num_rows || terms.skips_past_end)) continue;
      Require(FactorOf(terms, token * terms.pairs.k + j) == 0, "scatter_index must lie in [0, ",
              terms.num_rows, ") wherever the weight is not 0, but is ", index, " for choice ", j,
              " of token ", token);
    }
  }
}

template <typename T>
PMO_VECTORIZED void AddScaled(const T* row, Acc<T> factor, int64_t count, Acc<T>* sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * Widen(row[i]);
}

template <typename T>
PMO_VECTORIZED void Round(const Acc<T>* sums, int64_t count, T* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = Narrow<T>(sums[i]);
}

template <typename T>
PMO_VECTORIZED Acc<T> Dot(const T* a, const T* b, int64_t count) {
  return cpu::LaneSum<Acc<T>>(count, [&](int64_t i) { return Widen(a[i]) * Widen(b[i]); });
}

template <typename T>
PMO_VECTORIZED void Multiply(const T* a, const T* b, int64_t count, T* out) {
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

template <typename T>
PairsByRow GroupByRow(const CpuContext& ctx, const RowTerms<T>& terms) {
  const PairsByRow groups{ctx.Scratch<int32_t>(terms.num_rows),
                          ctx.Scratch<int32_t>(terms.pairs.total())};
  const auto for_each_live_pair = [&](const auto& visit) {
    for (int32_t pair = 0; pair < terms.pairs.total(); ++pair) {
      const int32_t row = terms.Row(pair / terms.pairs.k, pair % terms.pairs.k);
      if (row != kNoRow && FactorOf(terms, pair) != 0) visit(pair, row);
    }
  };
  std::fill_n(groups.ends, terms.num_rows, 0);
  for_each_live_pair([&](int32_t, int32_t row) { ++groups.ends[row]; });
  std::exclusive_scan(groups.ends, groups.ends + terms.num_rows, groups.ends, 0);
  for_each_live_pair([&](int32_t pair, int32_t row) { groups.pairs[groups.ends[row]++] = pair; });
  return groups;
}

template <typename T>
void WriteWeightsGrad(const RowSumGrad<T>& grad) {
  const int32_t k = grad.terms.pairs.k;
  const int64_t width = grad.width;
  cpu::ParallelFor(grad.terms.pairs.total(), width, [&](int64_t pair) {
    const int32_t row = grad.terms.Row(pair / k, pair % k);
    const T* out_grad = grad.out_grad + pair / k * width;
    if (grad.weights_grad) {
      grad.weights_grad[pair] =
          Narrow<T>(row == kNoRow ? 0 : Dot(out_grad, grad.rows + row * width, width));
    } else if (row == kNoRow) {
      std::fill_n(grad.weight_terms + pair * width, width, T{});
    } else {
      Multiply(out_grad, grad.rows + row * width, width, grad.weight_terms + pair * width);
    }
  });
}

}  // namespace

template <typename T, typename W>
void SumRows(const CpuContext&, const RowSum<T, W>& sum) {
  const RowTerms<W>& terms = sum.terms;
  CheckIndices(terms);
  cpu::ParallelFor(terms.pairs.tokens, terms.pairs.k * sum.width, [&](int64_t token) {
    WriteSum(sum.width, sum.out + token * sum.width, [&](const auto& add) {
      for (int32_t j = 0; j < terms.pairs.k; ++j) {
        const Acc<W> factor = FactorOf(terms, token * terms.pairs.k + j);
        const int32_t row = terms.Row(token, j);
        if (factor != 0 && row != kNoRow) add(sum.rows + row * sum.width, factor);
      }
    });
  });
}

template <typename T>
void SumRowsGrad(const CpuContext& ctx, const RowSumGrad<T>& grad) {
  const RowTerms<T>& terms = grad.terms;
  CheckIndices(terms);
  const PairsByRow groups = GroupByRow(ctx, terms);
  cpu::ParallelFor(terms.num_rows, grad.width, [&](int64_t row) {
    WriteSum(grad.width, grad.rows_grad + row * grad.width, [&](const auto& add) {
      for (int32_t i = row == 0 ? 0 : groups.ends[row - 1]; i < groups.ends[row]; ++i) {
        const int32_t pair = groups.pairs[i];
        add(grad.out_grad + pair / terms.pairs.k * grad.width, FactorOf(terms, pair));
      }
    });
  });
  if (grad.weights_grad || grad.weight_terms) WriteWeightsGrad(grad);
}

#define INSTANTIATE(T, W) template void SumRows(const CpuContext&, const RowSum<T, W>&);
PMO_FOR_EACH_ROW_SUM(INSTANTIATE)
#define INSTANTIATE_GRAD(T) template void SumRowsGrad(const CpuContext&, const RowSumGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE_GRAD)

}  // namespace pmo
