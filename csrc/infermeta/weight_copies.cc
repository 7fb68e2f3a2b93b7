#include "generated/infermeta.h"
#include "infermeta/group_checks.h"

namespace pmo {
namespace {

void RequireCount(const TensorList& list, size_t each, const TensorList& weights) {
  Require(list.size() == each * weights.size(), list[0].name, " must have ", each,
          " for each of the ", weights.size(), " weights, but has ", list.size());
}

void CheckSampled(const TensorList& weights, const TensorList& digests,
                  const std::vector<int64_t>& samples) {
  Require(samples.size() == weights.size(), "samples must have a count for each of the ",
          weights.size(), " weights, but has ", samples.size());
  RequireCount(digests, 1, weights);
  for (size_t i = 0; i < weights.size(); ++i) {
    RequireInRange("samples", samples[i], 0);
    CheckMatrices(weights[i], 3, "[E, N, K]");
    Require(weights[i].numel() != 0, "weights must not be empty, but item ", i, " has shape ",
            weights[i].shape);
    RequireDType(digests[i], {DType::kInt64});
    RequireShape(digests[i], {256}, "[256]");
  }
}

}  // namespace

void Fp8WeightsRefreshInferMeta(const TensorList& weights, const TensorList& digests,
                                const TensorList& data, const TensorList& scales,
                                const std::string& recipe, const std::vector<int64_t>& samples) {
  CheckSampled(weights, digests, samples);
  RequireCount(data, 2, weights);
  RequireCount(scales, 2, weights);
  for (size_t i = 0; i < weights.size(); ++i) {
    MetaTensor wanted[4];
    Fp8WeightQuantInferMeta(weights[i], recipe, wanted, wanted + 1, wanted + 2, wanted + 3);
    for (int part = 0; part < 4; ++part) {
      const Tensor& given = (part % 2 ? scales : data)[2 * i + part / 2];
      RequireDType(given, {wanted[part].dtype});
      RequireShape(given, wanted[part].shape, "that fp8_weight_quant gives");
    }
  }
}

void RoundedWeightsRefreshInferMeta(const TensorList& weights, const TensorList& digests,
                                    const TensorList& rounded,
                                    const std::vector<int64_t>& samples) {
  CheckSampled(weights, digests, samples);
  RequireCount(rounded, 1, weights);
  for (size_t i = 0; i < weights.size(); ++i) {
    RequireDType(rounded[i], {DType::kBFloat16, DType::kFloat16});
    RequireShape(rounded[i], weights[i].shape, "of its weight");
  }
}

void AsCastOfInferMeta(const MetaTensor& master, const MetaTensor& rounded) {
  RequireDType(master, {DType::kFloat32});
  RequireShape(rounded, master.shape, "of master");
}

void AsCastOfBackwardInferMeta(const MetaTensor& out_grad, MetaTensor* master_grad) {
  master_grad->Set(out_grad.shape, DType::kFloat32);
}

void Fp8TransposeInferMeta(const MetaTensor& data, MetaTensor* out) {
  CheckMatrices(data, 3, "[E, N, K]");
  out->Set({data.dim(0), data.dim(2), data.dim(1)}, DType::kUInt8);
}

}  // namespace pmo
