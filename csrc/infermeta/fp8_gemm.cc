#include <algorithm>

#include "generated/infermeta.h"
#include "infermeta/gemm_checks.h"

namespace pmo {
namespace {

using Sizes = std::vector<int64_t>;

constexpr std::initializer_list<DType> kOutDTypes = {DType::kBFloat16, DType::kFloat16,
                                                     DType::kFloat32};

int64_t Blocks(int64_t size) { return BlocksIn(size, kQuantBlock); }

void CheckScales(const MetaTensor& scales, const Shape& shape, const std::string& layout) {
  RequireDType(scales, {DType::kFloat32});
  RequireShape(scales, shape, layout.c_str());
  RequireInt32Count("the number of scales", scales.numel());
}

// Scales of 1x128 blocks may have rows to spare, as the quantisers pad them.
void CheckRunScales(const MetaTensor& scales, const MetaTensor& fp8_data, bool block_major,
                    const std::string& rows, const std::string& k) {
  const std::string blocks = "ceil(" + k + " / 128)", spare = rows + " or more";
  const std::string layout =
      "[" + (block_major ? blocks + ", " + spare : spare + ", " + blocks) + "]";
  RequireRank(scales, 2, layout.c_str());
  const int64_t given = scales.dim(block_major),
                count = given == kDynamic ? given : std::max(given, fp8_data.dim(0));
  CheckScales(
      scales,
      block_major ? Shape{Blocks(fp8_data.dim(1)), count} : Shape{count, Blocks(fp8_data.dim(1))},
      layout);
}

// Returns whether there is one scale for each group.
bool CheckGroupScales(const MetaTensor& scales, int64_t groups) {
  if (scales.rank() != 1) return false;
  CheckScales(scales, {groups}, "[E]");
  return true;
}

void CheckWeightScales(const MetaTensor& scales, const MetaTensor& b) {
  RequireDType(b, {DType::kFloat8E4M3});
  if (CheckGroupScales(scales, b.dim(0))) return;
  CheckScales(scales, {b.dim(0), Blocks(b.dim(1)), Blocks(b.dim(2))},
              "[E, ceil(N / 128), ceil(K / 128)]");
}

// For a of [M, K] and b of [N, K].
void CheckPair(const MetaTensor& a, const MetaTensor& b, const char* a_layout,
               const char* b_layout) {
  CheckMatrices(a, 2, a_layout);
  CheckMatrices(b, 2, b_layout);
  RequireShape(b, {b.dim(0), a.dim(1)}, b_layout);
  RequireDType(b, {DType::kFloat8E4M3});
  Require(a.dim(1) == kDynamic || a.dim(1) % kQuantBlock == 0, a.name,
          " must have a last size that is a multiple of 128, but received shape ", a.shape);
}

}  // namespace

void Fp8GroupedLinearInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                               const MetaTensor& b_scale, const MetaTensor& bias,
                               const MetaTensor& group_sizes, const Sizes& listed_sizes,
                               bool a_scale_transposed, DType out_dtype, MetaTensor* out) {
  CheckMatrices(a, 2, "[M, K]");
  const int64_t groups = CheckGroups(group_sizes, listed_sizes, a.dim(0));
  out->Set(CheckRowGemm(a, b, groups, true),
           CheckOutDType(out_dtype, DType::kBFloat16, kOutDTypes));
  if (!CheckGroupScales(a_scale, groups)) CheckRunScales(a_scale, a, a_scale_transposed, "M", "K");
  CheckWeightScales(b_scale, b);
  RequireShape(bias, {groups, out->dim(1)}, "[E, N]");
  RequireDType(bias, {DType::kFloat32});
}

void Fp8GroupedLinearIntoInferMeta(const MetaTensor& a, const MetaTensor& a_scale,
                                   const MetaTensor& b, const MetaTensor& b_scale,
                                   const MetaTensor& bias, const MetaTensor& group_sizes,
                                   const MetaTensor& out, const Sizes& listed_sizes,
                                   bool a_scale_transposed) {
  MetaTensor result;
  Fp8GroupedLinearInferMeta(a, a_scale, b, b_scale, bias, group_sizes, listed_sizes,
                            a_scale_transposed, DType::kUnknown, &result);
  CheckOut(out, result.shape, kOutDTypes);
}

void Fp8GroupedWgradInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                              const MetaTensor& b_scale, const MetaTensor& group_sizes,
                              const Sizes& listed_sizes, DType out_dtype, MetaTensor* out) {
  CheckPair(a, b, "[P, M']", "[Q, M']");
  const int64_t groups = CheckGroups(group_sizes, listed_sizes, a.dim(1), kQuantBlock);
  if (!CheckGroupScales(a_scale, groups)) CheckRunScales(a_scale, a, true, "P", "M'");
  if (!CheckGroupScales(b_scale, groups)) CheckRunScales(b_scale, b, true, "Q", "M'");
  out->Set(StackedShape(groups, a.dim(0), b.dim(0)),
           CheckOutDType(out_dtype, DType::kBFloat16, kOutDTypes));
}

void Fp8GroupedWgradIntoInferMeta(const MetaTensor& a, const MetaTensor& a_scale,
                                  const MetaTensor& b, const MetaTensor& b_scale,
                                  const MetaTensor& group_sizes, const MetaTensor& out,
                                  const Sizes& listed_sizes) {
  MetaTensor result;
  Fp8GroupedWgradInferMeta(a, a_scale, b, b_scale, group_sizes, listed_sizes, DType::kUnknown,
                           &result);
  CheckOut(out, result.shape, kOutDTypes);
}

void Fp8GemmInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                      const MetaTensor& b_scale, bool is_a_1d_scaled, bool is_b_1d_scaled,
                      DType out_dtype, MetaTensor* out) {
  Require(is_a_1d_scaled || is_b_1d_scaled,
          "is_a_1d_scaled or is_b_1d_scaled must be set, but neither is");
  CheckPair(a, b, "[M, K]", "[N, K]");
  const auto check = [](const MetaTensor& scales, const MetaTensor& fp8_data, bool runs,
                        const std::string& rows) {
    if (runs) return CheckRunScales(scales, fp8_data, true, rows, "K");
    CheckScales(scales, {Blocks(fp8_data.dim(0)), Blocks(fp8_data.dim(1))},
                "[ceil(" + rows + " / 128), K / 128]");
  };
  check(a_scale, a, is_a_1d_scaled, "M");
  check(b_scale, b, is_b_1d_scaled, "N");
  out->Set({a.dim(0), b.dim(0)}, CheckOutDType(out_dtype, DType::kBFloat16, kOutDTypes));
}

void Fp8GemmIntoInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                          const MetaTensor& b_scale, const MetaTensor& out, bool is_a_1d_scaled,
                          bool is_b_1d_scaled) {
  MetaTensor result;
  Fp8GemmInferMeta(a, a_scale, b, b_scale, is_a_1d_scaled, is_b_1d_scaled, DType::kUnknown,
                   &result);
  CheckOut(out, result.shape, kOutDTypes);
}

void Fp8LabelledGemmInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                              const MetaTensor& b_scale, const MetaTensor& m_indices,
                              const MetaTensor& out) {
  CheckMatrices(a, 2, "[M, K]");
  CheckMatrices(b, 3, "[E, N, K]");
  CheckOut(out, CheckRowGemm(a, b, b.dim(0), true), kOutDTypes);
  CheckRunScales(a_scale, a, true, "M", "K");
  CheckWeightScales(b_scale, b);
  RequireShape(m_indices, {a.dim(0)}, "[M]");
  RequireDType(m_indices, {DType::kInt32});
}

void Fp8MaskedGemmInferMeta(const MetaTensor& a, const MetaTensor& a_scale, const MetaTensor& b,
                            const MetaTensor& b_scale, const MetaTensor& masked_m,
                            const MetaTensor& out) {
  CheckMatrices(a, 3, "[E, M, K]");
  CheckMatrices(b, 3, "[E, N, K]");
  RequireShape(b, {a.dim(0), b.dim(1), a.dim(2)}, "[E, N, K]");
  RequireShape(out, {a.dim(0), a.dim(1), b.dim(1)}, "[E, M, N]");
  RequireDType(out, kOutDTypes);
  CheckScales(a_scale, {Blocks(a.dim(2)), a.dim(0), a.dim(1)}, "[ceil(K / 128), E, M]");
  CheckWeightScales(b_scale, b);
  RequireShape(masked_m, {a.dim(0)}, "[E]");
  RequireDType(masked_m, {DType::kInt32});
}

}  // namespace pmo
