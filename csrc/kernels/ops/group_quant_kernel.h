// Quantising the operands of a grouped product.
#pragma once

#include "kernels/funcs/group_quant.h"

namespace pmo {

template <typename Context>
void QuantiseByRecipe(const Context& ctx, const Tensor& x, const Groups& groups, int64_t band_count,
                      const std::string& recipe, bool weights, const Tensor& codes,
                      const Tensor& scales, const Tensor& codes_t, const Tensor& scales_t,
                      uint64_t* digests = nullptr) {
  const bool by_group = recipe == "tensor";
  const ScaleRule rule{!by_group, 0, codes.dtype == DType::kFloat8E5M2};
  Band* bands = ctx.template Scratch<Band>(band_count);
  // The maxima and the flags are cleared together.
  const int64_t words = int64_t{groups.count} * 2 + 1;
  float* maxima = by_group ? ctx.template Scratch<float>(words) : nullptr;
  GroupQuantiser job{{QuantSource::Plain(x), rule, weights},    groups, bands,
                     static_cast<int32_t>(band_count),          maxima, digests,
                     by_group ? maxima + groups.count : nullptr};
  job.WriteTo(codes, scales, codes_t, scales_t);
  ForEach(ctx, band_count, ListBands{groups, bands});
  if (by_group) {
    ClearWords(ctx, job.maxima, words * sizeof(float));
    FindGroupMaxima(ctx, job);
    ForEach(ctx, groups.count, StoreGroupScales{job.maxima, rule, job.scales, job.scales_t});
  }
  QuantiseGroups(ctx, job);
}

template <typename T, typename Context>
void Fp8GroupedQuantKernel(const Context& ctx, const Tensor& x, const Tensor& group_sizes,
                           const std::vector<int64_t>& listed_sizes, const std::string& recipe,
                           Tensor* codes, Tensor* scales, Tensor* codes_t, Tensor* scales_t) {
  const Groups groups = GroupsOf(ctx, group_sizes, listed_sizes, x.dim(0));
  QuantiseByRecipe(ctx, x, groups, GroupBands(x.dim(0), groups.count), recipe, false, *codes,
                   *scales, *codes_t, *scales_t);
}

template <typename T, typename Context>
void Fp8WeightRefreshKernel(const Context& ctx, const Tensor& weight, const Tensor& digests,
                            const Tensor& codes, const Tensor& scales, const Tensor& codes_t,
                            const Tensor& scales_t, const std::string& recipe) {
  QuantiseByRecipe(ctx, weight, Groups::Even(weight.dim(0), weight.dim(1)),
                   weight.dim(0) * CeilDiv(weight.dim(1), kQuantBlock), recipe, true, codes, scales,
                   codes_t, scales_t, NumbersOf(digests).As<uint64_t>());
}

template <typename T, typename Context>
void Fp8WeightQuantKernel(const Context& ctx, const Tensor& weight, const std::string& recipe,
                          Tensor* codes, Tensor* scales, Tensor* codes_t, Tensor* scales_t) {
  Fp8WeightRefreshKernel<T>(ctx, weight, Tensor{}, *codes, *scales, *codes_t, *scales_t, recipe);
}

}  // namespace pmo
