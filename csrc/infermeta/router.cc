// The routers, their balancing losses and the bias update.
#include "core/score_function.h"
#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

// The logits' shape, with another last dimension.
Shape ForEachToken(const MetaTensor& logits, int64_t size) {
  Shape shape = logits.has_shape ? logits.shape : Shape{kDynamic};
  shape.back() = size;
  return shape;
}

// Returns E.
int64_t CheckLogits(const MetaTensor& logits, const MetaTensor& bias, const char* k_name, int64_t k,
                    const std::string& score_function) {
  ParseScoreFunction(score_function);
  Require(!logits.has_shape || logits.rank() >= 1, logits.name,
          " must have shape [..., E], but received ", logits.shape);
  const int64_t experts = logits.dim(-1);
  RequireInt32Count("the number of experts E", experts);
  RequireInRange(k_name, k, 1);
  RequireInRange(k_name, k, 1, experts, "the number of experts E");
  const Shape ids = ForEachToken(logits, k);
  RequireInt32Count("the number of pairs T * K", ids.Product(ids.size()));
  RequireShape(bias, {experts}, "[E]");
  RequireDType(bias, {DType::kFloat32});
  return experts;
}

void CheckGroups(int64_t experts, int64_t num_groups, int64_t group_topk, const char* k_name,
                 int64_t k) {
  RequireInRange("num_groups", num_groups, 1);
  RequireInRange("group_topk", group_topk, 1, num_groups, "num_groups");
  if (experts == kDynamic) return;
  Require(experts % num_groups == 0, "num_groups must divide the number of experts E = ", experts,
          ", but received ", num_groups);
  RequireInRange(k_name, k, 1, experts / num_groups * group_topk, "the experts in the kept groups");
}

void InferRoutingMap(const MetaTensor& logits, bool bitmap, MetaTensor* map) {
  map->Set(ForEachToken(logits, BlocksIn(logits.dim(-1), bitmap ? 8 : 1)),
           bitmap ? DType::kUInt8 : DType::kBool);
  if (bitmap) RequireInt32Count("the number of bytes in the routing map", map->numel());
}

void RequireCountDType(const MetaTensor& counts) {
  RequireDType(counts, {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64});
}

}  // namespace

void MoeRouteInferMeta(const MetaTensor& logits, const MetaTensor& bias, int64_t k,
                       const std::string& score_function, bool /*normalize*/, float norm_min,
                       float scaling_factor, int64_t num_groups, std::optional<int64_t> group_topk,
                       int64_t group_score_k, MetaTensor* ids, MetaTensor* weights,
                       MetaTensor* counts) {
  const int64_t experts = CheckLogits(logits, bias, "k", k, score_function);
  Require(group_topk || num_groups <= 1, "group_topk must be given with num_groups = ", num_groups,
          ", but received None");
  CheckGroups(experts, num_groups, group_topk.value_or(1), "k", k);
  RequireInRange("group_score_k", group_score_k, 1);
  RequireNotNegative("norm_min", norm_min);
  RequireFinite("scaling_factor", scaling_factor);
  ids->Set(ForEachToken(logits, k), DType::kInt32);
  weights->Set(ids->shape, DType::kFloat32);
  counts->Set({experts}, DType::kInt64);
}

void MoeSequenceAuxLossInferMeta(const MetaTensor& logits, int64_t k,
                                 const std::string& score_function, float coeff, MetaTensor* loss,
                                 MetaTensor* counts) {
  Require(!logits.has_shape || logits.rank() >= 2, logits.name,
          " must have shape [..., L, E], but received ", logits.shape);
  const int64_t experts = CheckLogits(logits, {}, "k", k, score_function);
  RequireFinite("coeff", coeff);
  loss->Set({}, DType::kFloat32);
  counts->Set({logits.has_shape ? logits.shape.Product(logits.rank() - 2) : kDynamic, experts},
              DType::kInt64);
}

void MoeUpdateBiasInferMeta(const MetaTensor& bias, const MetaTensor& load, float rate,
                            MetaTensor* out) {
  RequireRank(bias, 1, "[E]");
  RequireInt32Count("the number of experts E", bias.dim(0));
  RequireShape(load, {bias.dim(0)}, "[E]");
  RequireCountDType(load);
  RequireNotNegative("rate", rate);
  RequireFinite("rate", rate);
  out->Set({bias.dim(0)}, DType::kFloat32);
}

void TeTopkInferMeta(const MetaTensor& logits, const MetaTensor& bias, int64_t topk,
                     bool /*use_pre_softmax*/, float scaling_factor,
                     const std::string& score_function, bool bitmap,
                     std::optional<int64_t> num_groups, std::optional<int64_t> group_topk,
                     MetaTensor* probs, MetaTensor* map, MetaTensor* ids) {
  const int64_t experts = CheckLogits(logits, bias, "topk", topk, score_function);
  Require(!bias.present || ParseScoreFunction(score_function) != ScoreFunction::kSoftmax, bias.name,
          " must be None with score_function 'softmax', but received a Tensor");
  if (group_topk) {
    Require(num_groups.has_value(), "num_groups must be given with group_topk = ", *group_topk,
            ", but received None");
    CheckGroups(experts, *num_groups, *group_topk, "topk", topk);
    Require(topk % *group_topk == 0, "group_topk must divide topk = ", topk, ", but received ",
            *group_topk);
  }
  RequireFinite("scaling_factor", scaling_factor);
  probs->Set(ForEachToken(logits, experts), logits.dtype);
  InferRoutingMap(logits, bitmap, map);
  ids->Set(ForEachToken(logits, topk), DType::kInt32);
}

void TeAuxScoresInferMeta(const MetaTensor& logits, int64_t topk, const std::string& score_function,
                          bool bitmap, MetaTensor* map, MetaTensor* scores) {
  const int64_t experts = CheckLogits(logits, {}, "topk", topk, score_function);
  InferRoutingMap(logits, bitmap, map);
  scores->Set(ForEachToken(logits, experts), DType::kFloat32);
}

void TeAuxLossInferMeta(const MetaTensor& probs, const MetaTensor& counts,
                        const MetaTensor& device_tokens, int64_t tokens, int64_t num_experts,
                        int64_t topk, float coeff, MetaTensor* loss, MetaTensor* slopes) {
  RequireRank(probs, 2, "[T, C]");
  const int64_t columns = probs.dim(1);
  RequireInt32Count("the number of columns C", columns);
  RequireInRange("num_experts", num_experts, 1);
  Require(columns == kDynamic || (columns > 0 && columns % num_experts == 0), probs.name,
          " must have a multiple of num_experts = ", num_experts, " columns, but has ", columns);
  RequireShape(counts, {columns}, "[C]");
  RequireDType(counts, {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64,
                        DType::kFloat16, DType::kBFloat16});
  RequireOneElement(device_tokens);
  RequireCountDType(device_tokens);
  RequireInRange("total_num_tokens", tokens, 0, kDynamic);
  RequireInRange("topk", topk, 1);
  RequireFinite("coeff", coeff);
  loss->Set({}, probs.dtype);
  slopes->Set({columns}, DType::kFloat32);
}

}  // namespace pmo
