// Quantising the operands of a grouped GEMM.
#pragma once

#include "kernels/funcs/group_quant.h"

namespace pmo {

template <typename Context>
void QuantiseByRecipe(const Context& ctx, const Tensor& x, const Groups& groups,
                      int64_t row_block_count, Fp8Recipe recipe, bool weights,
                      const Tensor& fp8_data, const Tensor& scales, const Tensor& fp8_data_t,
                      const Tensor& scales_t) {
  const bool by_group = recipe == Fp8Recipe::kTensor;
  const ScaleRule rule{!by_group, 0, fp8_data.dtype == DType::kFloat8E5M2};
  RowBlock* row_blocks = ctx.template Scratch<RowBlock>(row_block_count);
  const int64_t words = int64_t{groups.count} + 1;
  float* amax = by_group ? ctx.template Scratch<float>(words) : nullptr;
  GroupQuantiser args{{QuantSource::Plain(x), rule, weights}, groups, row_blocks,
                      static_cast<int32_t>(row_block_count),  recipe, amax};
  args.WriteTo(fp8_data, scales, fp8_data_t, scales_t);
  ForEachAsTeam(ctx, groups.count + 1, groups.count,
                ListRowBlocks{groups, args.row_block_count, row_blocks});
  if (by_group) {
    ClearWords(ctx, args.amax, words * sizeof(float));
    FindGroupAmax(ctx, args);
    ForEach(ctx, groups.count, StoreGroupScales{args.amax, rule, args.scales, args.scales_t});
  }
  QuantiseGroups(ctx, args);
}

template <typename T, typename Context>
void Fp8GroupedQuantKernel(const Context& ctx, const Tensor& x, const Tensor& group_sizes,
                           const std::vector<int64_t>& listed_sizes, const std::string& recipe,
                           Tensor* fp8_data, Tensor* scales, Tensor* fp8_data_t, Tensor* scales_t) {
  const Groups groups = GroupsOf(ctx, group_sizes, listed_sizes, x.dim(0));
  QuantiseByRecipe(ctx, x, groups, GroupRowBlocks(x.dim(0), groups.count), ParseRecipe(recipe),
                   false, *fp8_data, *scales, *fp8_data_t, *scales_t);
}

template <typename T, typename Context>
void Fp8WeightRefreshKernel(const Context& ctx, const Tensor& weight, const Tensor& fp8_data,
                            const Tensor& scales, const Tensor& fp8_data_t, const Tensor& scales_t,
                            const std::string& recipe) {
  QuantiseByRecipe(ctx, weight, Groups::Even(weight.dim(0), weight.dim(1)),
                   weight.dim(0) * CeilDiv(weight.dim(1), kQuantBlock), ParseRecipe(recipe), true,
                   fp8_data, scales, fp8_data_t, scales_t);
}

template <typename T, typename Context>
void Fp8WeightQuantKernel(const Context& ctx, const Tensor& weight, const std::string& recipe,
                          Tensor* fp8_data, Tensor* scales, Tensor* fp8_data_t, Tensor* scales_t) {
  Fp8WeightRefreshKernel<T>(ctx, weight, *fp8_data, *scales, *fp8_data_t, *scales_t, recipe);
}

}  // namespace pmo
