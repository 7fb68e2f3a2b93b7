// From a router's logits to scores and ranking keys.
//
// Every step is an IEEE operation that both back ends round alike, the exponential and the
// logarithm included, so that the CPU and a GPU choose the same experts even among near ties.
#pragma once

#include <cmath>

#include "core/score_function.h"
#include "kernels/funcs/typed_ptr.h"

namespace pmo {

// Orders floats as unsigned integers, with NaN highest and -0 equal to 0. No float maps to 0, which
// is left to mean "no expert".
PMO_ELEMENT uint32_t RankingKey(float value) {
  const int32_t bits = BitCast<int32_t>(backend::Canonical(value));
  return bits ^ (bits >> 31 | INT32_MIN);
}
PMO_ELEMENT float ValueOfKey(uint32_t key) {
  return BitCast<float>(key ^ (~static_cast<int32_t>(key) >> 31 | INT32_MIN));
}

// Exp, for an x that is at most 88.8.
PMO_ELEMENT float BoundedExp(float x) {
  constexpr float kLog2E = 1.44269502f, kLn2High = 0.693145752f, kLn2Low = 1.42860677e-6f;
  // Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = x < -88.f ? -88.f : x;
  const float rounded = fmaf(x, kLog2E, kRounder), n = rounded - kRounder;
  const float r = fmaf(n, -kLn2Low, fmaf(n, -kLn2High, x));
  float series = 1.f / 5040;
  series = fmaf(series, r, 1.f / 720);
  series = fmaf(series, r, 1.f / 120);
  series = fmaf(series, r, 1.f / 24);
  series = fmaf(series, r, 1.f / 6);
  series = fmaf(series, r, 0.5f);
  series = fmaf(fmaf(series, r, 1.f), r, 1.f);
  return backend::MulNoFma(series, BitCast<float>(BitCast<uint32_t>(rounded) << 23));
}

// Within 2 ulp. It is 0 below -87.7 and infinite above 88.4.
PMO_ELEMENT float Exp(float x) { return BoundedExp(x > 88.8f ? 88.8f : x); }

// log(1 + u) for a finite u >= 0: 1 + u = 2^n * m with m near 1, and log m = 2 atanh((m-1) /
// (m+1)).
PMO_ELEMENT float Log1p(float u) {
  constexpr float kLn2 = 0.693147182f;
  constexpr int32_t kRootHalfBits = 0x3f3504f3;
  const float sum = 1 + u;
  const int32_t n = (BitCast<int32_t>(sum) - kRootHalfBits) >> 23;
  const float m = BitCast<float>(BitCast<int32_t>(sum) - (n << 23));
  const float t = (m - 1) / (m + 1), square = backend::MulNoFma(t, t);
  float series = 2.f / 9;
  series = fmaf(series, square, 2.f / 7);
  series = fmaf(series, square, 2.f / 5);
  series = fmaf(series, square, 2.f / 3);
  series = fmaf(series, square, 2.f);
  const float lost_in_sum = (u - (sum - 1)) / sum;
  return fmaf(static_cast<float>(n), kLn2, fmaf(series, t, lost_in_sum));
}

// 0 below -86, where it nears the smallest normal float.
PMO_ELEMENT float Sigmoid(float z) {
  const float value = backend::Reciprocal(1 + Exp(-z));
  return z < -86.f ? 0 : value;
}

inline constexpr float kSoftplusLinearAbove = 20;

// The score before any normalisation. A softmax takes the largest logit as its `shift`.
PMO_ELEMENT float RawScore(ScoreFunction function, float z, float shift) {
  if (function == ScoreFunction::kIdentity) return z;
  if (function == ScoreFunction::kSoftmax) return Exp(z - shift);
  if (function == ScoreFunction::kSigmoid) return Sigmoid(z);
  return sqrtf(z <= kSoftplusLinearAbove ? Log1p(Exp(z)) : z);
}

// The derivative of RawScore, given its value.
PMO_ELEMENT float RawScoreSlope(ScoreFunction function, float z, float score) {
  if (function == ScoreFunction::kSoftmax) return score;
  if (function == ScoreFunction::kSigmoid) return score * Sigmoid(-z);
  if (score == 0) return 0;
  return (z > kSoftplusLinearAbove ? 1 : Sigmoid(z)) / (2 * score);
}

// weight = scale * score / max(sum of the chosen scores + epsilon, floor), if `over_chosen`.
struct Scoring {
  ScoreFunction function = ScoreFunction::kIdentity;
  bool over_all = false;  // scores are divided by their sum over all experts, plus epsilon
  bool over_chosen = false;
  float epsilon = 0;
  float floor = 0;
  float scale = 1;

  // A NaN stays one.
  PMO_HOST_DEVICE float Denominator(float sum) const { return Max(sum + epsilon, floor); }
};

}  // namespace pmo
