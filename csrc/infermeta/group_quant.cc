#include "core/fp8_recipe.h"
#include "generated/infermeta.h"
#include "infermeta/group_checks.h"

namespace pmo {
namespace {

int64_t Blocks(int64_t size) { return BlocksIn(size, kQuantBlock); }

// Returns whether each group has one scale.
void SetPair(bool wanted, Shape data_shape, DType dtype, Shape scales_shape, MetaTensor* fp8_data,
             MetaTensor* scales) {
  fp8_data->Set(wanted ? data_shape : Shape{0}, dtype);
  scales->Set(wanted ? scales_shape : Shape{0}, DType::kFloat32);
  RequireInt32Count("the number of scales", scales->numel());
}

}  // namespace

void Fp8GroupedQuantInferMeta(const MetaTensor& x, const MetaTensor& group_sizes,
                              const std::vector<int64_t>& listed_sizes, const std::string& recipe,
                              const std::string& output_type, bool rowwise, bool columnwise,
                              MetaTensor* fp8_data, MetaTensor* scales, MetaTensor* fp8_data_t,
                              MetaTensor* scales_t) {
  CheckMatrices(x, 2, "[M, K]");
  const int64_t rows = x.dim(0), columns = x.dim(1),
                groups = CheckGroups(group_sizes, listed_sizes, rows);
  const bool by_group = ParseRecipe(recipe) == Fp8Recipe::kTensor;
  Require(output_type == "e4m3" || output_type == "e5m2",
          "output_type must be 'e4m3' or 'e5m2', but received '", output_type, "'");
  Require(rowwise || columnwise, "rowwise or columnwise must be set, but neither is");
  const DType dtype = output_type == "e5m2" ? DType::kFloat8E5M2 : DType::kFloat8E4M3;
  const int64_t row_blocks = GroupRowBlocks(rows, groups);
  const int64_t padded = MultiplyDims(row_blocks, kQuantBlock);
  Require(padded < kGemmLimit, "M + 128 * E must be below 2^30, but is about ", padded);
  SetPair(rowwise, {rows, columns}, dtype, by_group ? Shape{groups} : Shape{Blocks(columns), rows},
          fp8_data, scales);
  SetPair(columnwise, {columns, padded}, dtype,
          by_group ? Shape{groups} : Shape{row_blocks, columns}, fp8_data_t, scales_t);
}

void Fp8WeightQuantInferMeta(const MetaTensor& weight, const std::string& recipe,
                             MetaTensor* fp8_data, MetaTensor* scales, MetaTensor* fp8_data_t,
                             MetaTensor* scales_t) {
  CheckMatrices(weight, 3, "[E, N, K]");
  const int64_t groups = weight.dim(0), rows = weight.dim(1), columns = weight.dim(2);
  const bool by_group = ParseRecipe(recipe) == Fp8Recipe::kTensor;
  const auto set = [&](int64_t down, int64_t across, MetaTensor* fp8_data, MetaTensor* scales) {
    SetPair(true, {groups, down, across}, DType::kFloat8E4M3,
            by_group ? Shape{groups} : Shape{groups, Blocks(down), Blocks(across)}, fp8_data,
            scales);
  };
  set(rows, columns, fp8_data, scales);
  set(columns, rows, fp8_data_t, scales_t);
}

void Fp8WeightRefreshInferMeta(const MetaTensor& weight, const MetaTensor& digests,
                               const MetaTensor& fp8_data, const MetaTensor& scales,
                               const MetaTensor& fp8_data_t, const MetaTensor& scales_t,
                               const std::string& recipe) {
  const MetaTensor* given[] = {&fp8_data, &scales, &fp8_data_t, &scales_t};
  MetaTensor wanted[] = {fp8_data, scales, fp8_data_t, scales_t};
  Fp8WeightQuantInferMeta(weight, recipe, wanted, wanted + 1, wanted + 2, wanted + 3);
  for (int i = 0; i < 4; ++i) {
    RequireDType(*given[i], {wanted[i].dtype});
    RequireShape(*given[i], wanted[i].shape, "that fp8_weight_quant gives");
  }
  RequireDType(digests, {DType::kInt64});
  RequireShape(digests, {weight.dim(0), Blocks(weight.dim(1)), Blocks(weight.dim(2))},
               "[E, ceil(N / 128), ceil(K / 128)]");
}

}  // namespace pmo
