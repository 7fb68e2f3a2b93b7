// What the steps of an expert layer pass to each other.
#pragma once

#include <algorithm>

#include "core/fp8_recipe.h"
#include "kernels/funcs/activation.h"
#include "kernels/funcs/gemm.h"
#include "kernels/funcs/quant.h"

namespace pmo {

// One projection of all experts. Any part but `values` may be absent or empty.
struct ExpertWeight {
  Tensor values;  // [E, K, N]. Beside FP8 data, only its shape counts, and it may have no memory.
  // Those of the pass at hand: the transposes for the forward one.
  Tensor fp8_data = {}, scales = {};
  Tensor bias = {};                           // [E, N]
  Tensor lora_a = {}, lora_b = {};            // [E, K, r] and [E, r, N]
  const int32_t* matrix_of_expert = nullptr;  // if that is not the expert's own number

  bool has_bias() const { return bias.numel() > 0; }
  bool has_lora() const { return lora_a.present; }
};

struct ExpertLayer {
  ExpertWeight up, down;
  Fp8Recipe recipe;
  ActivationSpec activation = {};

  int64_t experts() const { return up.values.dim(0); }
  int64_t hidden_size() const { return down.values.dim(2); }
  int64_t width() const { return down.values.dim(1); }
};

// Some experts, and which of them each token visits.
struct ChosenExperts {
  ExpertLayer layer;
  Tensor ids;      // [T, K]. If absent, the rows are dense: every token visits the only expert.
  Tensor weights;  // [T, K], or [T, 1] for dense rows. If absent, all are 1.

  bool exist() const { return layer.up.values.present; }
};

// [T, H]: plain values, or FP8 data with row-major scales.
struct Tokens {
  Tensor data;
  Tensor scales = {};

  bool is_fp8() const { return IsFloat8(data.dtype); }
  // Of what is computed from them.
  DType result_dtype() const { return is_fp8() ? DType::kBFloat16 : data.dtype; }
  QuantSource source() const {
    return is_fp8() ? QuantSource::Fp8Data(data, scales, SourceKind::kRoundedFp8)
                    : QuantSource::Plain(data);
  }
};

// A row for each pair, in the forms that its GEMMs need.
struct Operand {
  Tensor data;                        // [R, width], or the tokens if `sources` is set
  Tensor scales = {};                 // of FP8 data
  Tensor data_t = {}, scales_t = {};  // FP8 only, for a wgrad: [width, padded R]
  const int64_t* sources = nullptr;   // each row's token
  bool block_major = true;            // whether `scales` is

  // Without any scales.
  GemmOperand ForGemm(const Groups& groups, bool transposed) const {
    GemmOperand rows = GemmOperand::Of(data, transposed);
    rows.lines = groups.rows;
    rows.sources = sources;
    return rows;
  }

  QuantSource source() const {
    if (!scales.present) return QuantSource::Plain(data);
    QuantSource source = QuantSource::Fp8Data(data, scales, SourceKind::kFp8);
    source.scales = ScaleMatrix::Of(scales, block_major);
    return source;
  }
};

struct OperandUses {
  bool in_gemm;  // with the weights
  bool in_wgrad;
};

// The gradient of the activation's input and, made again, its output.
struct ActivationGrads {
  Operand hidden_grad, activated;
};

// Whether a GPU's GEMMs can gather these matrices' rows, and load them as whole vectors.
inline bool SuitGathering(std::initializer_list<const Tensor*> matrices) {
  return std::all_of(matrices.begin(), matrices.end(), [](const Tensor* rows) {
    return !rows->present || (GemmOperand::Of(*rows, false).IsAligned() &&
                              rows->numel() < GemmOperand::kMostGathered);
  });
}

inline GemmOperand WeightOperand(const Tensor& weight, GemmPass pass) {
  return GemmOperand::Of(weight, pass == GemmPass::kForward);
}

// LoRA's second GEMM, which joins the weight's own. `thin` is the first one's result, [R, r].
inline LowRankTerm LoraTerm(const ExpertWeight& weight, GemmPass pass, const Tensor& thin) {
  if (!weight.has_lora()) return {};
  return {GemmOperand::Of(thin, false),
          WeightOperand(pass == GemmPass::kForward ? weight.lora_b : weight.lora_a, pass)};
}

inline TypedPtr BiasOf(const ExpertWeight& weight, GemmPass pass) {
  return pass == GemmPass::kForward ? TypedPtrOf(weight.bias) : TypedPtr{};
}

}  // namespace pmo
