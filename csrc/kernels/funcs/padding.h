// What the router's inference op does about padding and the z-loss. The host never learns which
// tokens are real.
#pragma once

#include <cmath>

#include "kernels/funcs/for_each.h"

namespace pmo {

// The index is a token. Any pointer but `ids` and `weights` may be null.
struct DropPadding {
  TypedPtr mask;  // 0 for padding
  int32_t k, experts;
  int32_t* ids;  // padding gets -1 in these, and 0 in the floats
  int32_t* shared_ids;
  float *weights, *shared_weights, *logits;
  // The balancing loss's own choices and shares. A real token's ids become its sequence's bins.
  int32_t* loss_ids = nullptr;
  float* shares = nullptr;
  int32_t sequence_length = 1;
  float* z_terms = nullptr;  // gets the square of logsumexp, or -1 for padding

  PMO_ELEMENT bool IsReal(int64_t token) const {
    if (mask.dtype == DType::kInt32 || mask.dtype == DType::kInt64) return mask.LoadInteger(token);
    return mask.As<uint8_t>()[token];
  }

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t token) const {
    const auto each = [&](auto* table, int32_t width, const auto& visit) {
      for (int32_t i = team.rank(); table && i < width; i += team.size())
        visit(table[token * width + i]);
    };
    const auto fill = [&](auto* table, int32_t width, auto value) {
      each(table, width, [&](auto& cell) { cell = value; });
    };
    if (mask && !IsReal(token)) {
      fill(ids, k, -1), fill(loss_ids, k, -1), fill(shared_ids, 1, -1), fill(z_terms, 1, -1.f);
      fill(weights, k, 0.f), fill(shared_weights, 1, 0.f);
      fill(logits, experts, 0.f), fill(shares, experts, 0.f);
      return;
    }
    fill(shared_ids, 1, 0);
    each(loss_ids, k, [&](int32_t& id) { id += token / sequence_length * experts; });
    if (!z_terms) return;
    float highest = -INFINITY;
    each(logits, experts, [&](float logit) { highest = fmaxf(highest, logit); });
    highest = team.Max(highest);
    typename Team::Total sum = 0;
    each(logits, experts, [&](float logit) { sum += expf(logit - highest); });
    const float log_sum = highest + logf(team.Sum(sum));
    fill(z_terms, 1, log_sum * log_sum);
  }
};

// The index is a sequence. slopes = gain * counts / tokens^2, over its real tokens.
struct SlopesOfSequence {
  const int64_t* counts;
  int32_t k, experts;
  double gain;
  float* slopes;
  int32_t* has_tokens;

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t sequence) const {
    const int64_t first = sequence * experts;
    double pairs = 0;
    for (int32_t e = team.rank(); e < experts; e += team.size()) pairs += counts[first + e];
    const double tokens = team.Sum(pairs) / k;
    for (int32_t e = team.rank(); e < experts; e += team.size())
      slopes[first + e] = tokens == 0 ? 0 : gain * counts[first + e] / (tokens * tokens);
    if (team.rank() == 0) has_tokens[sequence] = tokens > 0;
  }
};

// For one team. Averages the loss over the sequences that have tokens, and adds the z-loss. Either
// count is 0 if that part is not wanted.
struct FinishLoss {
  float* loss;
  const int32_t* has_tokens = nullptr;
  int32_t sequences = 0;
  const float* z_terms = nullptr;
  int32_t tokens = 0;
  float z_coeff = 0;

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t) const {
    double present = 0, real = 0, z_sum = 0;
    for (int64_t i = team.rank(); i < sequences; i += team.size()) present += has_tokens[i];
    for (int64_t i = team.rank(); i < tokens; i += team.size()) {
      if (z_terms[i] != -1) real += 1, z_sum += z_terms[i];
    }
    present = team.Sum(present), real = team.Sum(real), z_sum = team.Sum(z_sum);
    if (team.rank() == 0) *loss = *loss / Max(present, 1.) + z_coeff * z_sum / Max(real, 1.);
  }
};

}  // namespace pmo
