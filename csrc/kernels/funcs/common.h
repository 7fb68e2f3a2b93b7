// This folder declares the primitives that op kernels are composed of, once for each back end, with
// the element maths that both share.
#pragma once

#include <cstdint>

#include "core/context.h"

namespace pmo {

template <typename T>
PMO_HOST_DEVICE constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
PMO_HOST_DEVICE constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

PMO_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

PMO_HOST_DEVICE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

template <typename To, typename From>
PMO_HOST_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// Drops the low `kShift` bits, to nearest with ties to even.
template <int kShift>
PMO_HOST_DEVICE uint32_t RoundShift(uint32_t bits) {
  return (bits + (1u << (kShift - 1)) - 1 + (bits >> kShift & 1)) >> kShift;
}

// Divides numbers in [0, 2^31) by a fixed one with a multiplication, since a GPU has no integer
// division. The method is Granlund and Montgomery's. A divisor of 0 acts as 1.
class Divisor {
 public:
  struct Result {
    int32_t quotient;
    int32_t remainder;
  };

  PMO_HOST_DEVICE constexpr explicit Divisor(int32_t divisor = 1) : divisor_(Max(divisor, 1)) {
    while ((int64_t{1} << shift_) < divisor_) ++shift_;
    multiplier_ = (((uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1;
  }

  PMO_HOST_DEVICE constexpr int32_t value() const { return divisor_; }
  PMO_HOST_DEVICE Result Divide(uint32_t number) const {
    const uint32_t high = uint64_t{number} * multiplier_ >> 32;
    const int32_t quotient = (high + number) >> shift_;
    return {quotient, static_cast<int32_t>(number) - quotient * divisor_};
  }

 private:
  int32_t divisor_;
  uint32_t multiplier_ = 0;
  int32_t shift_ = 0;
};

// Size of a pair table, [tokens, k]. Pair s * k + j is choice j of token s.
struct PairCount {
  int32_t tokens = 0;
  int32_t k = 0;
  Divisor by_tokens{tokens};
  Divisor by_k{k};

  PMO_HOST_DEVICE int32_t total() const { return tokens * k; }
  // From a pair's place in [tokens, k] to its place in [k, tokens], and back.
  PMO_HOST_DEVICE int32_t ToChoiceMajor(int32_t pair) const {
    const auto [token, choice] = by_k.Divide(pair);
    return choice * tokens + token;
  }
  PMO_HOST_DEVICE int32_t FromChoiceMajor(int32_t place) const {
    const auto [choice, token] = by_tokens.Divide(place);
    return token * k + choice;
  }
};

inline PairCount PairsOf(const MetaTensor& table) {
  return {static_cast<int32_t>(table.dim(0)), static_cast<int32_t>(table.dim(1))};
}

// Moves expert e's block of rows from place e to place [e % experts_per_rank, e /
// experts_per_rank].
struct RankInterleave {
  int32_t world_size = 1;
  Divisor experts_per_rank{};
  Divisor block_rows{};

  PMO_HOST_DEVICE int32_t operator()(int32_t row) const {
    if (world_size == 1) return row;
    const auto [expert, slot] = block_rows.Divide(row);
    const auto [rank, local_expert] = experts_per_rank.Divide(expert);
    return (local_expert * world_size + rank) * block_rows.value() + slot;
  }
};

}  // namespace pmo
