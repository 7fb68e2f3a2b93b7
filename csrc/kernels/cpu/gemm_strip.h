// The innermost loop of a GEMM, for each width of vector that a CPU may have.
#pragma once

#include <cstring>

#include "kernels/funcs/common.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace pmo::cpu {

inline constexpr int kStripRows = 6;

// Each has as many vectors in a panel as leaves the accumulators of a strip in registers.
struct PlainVectors {
  using Vector = float __attribute__((vector_size(16)));
  static constexpr int kPanel = 8;
  static void AddProduct(Vector& sum, float a, const Vector& b) { sum += a * b; }
  template <typename Body>
  static void Run(const Body& body) {
    body(PlainVectors{});
  }
};

#if defined(__x86_64__)
struct Avx2Vectors {
  using Vector = float __attribute__((vector_size(32)));
  static constexpr int kPanel = 16;
  __attribute__((target("avx2,fma"))) static void AddProduct(Vector& sum, float a,
                                                             const Vector& b) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(a), b, sum);
  }
  template <typename Body>
  __attribute__((target("avx2,fma"), flatten)) static void Run(const Body& body) {
    body(Avx2Vectors{});
  }
};

struct Avx512Vectors {
  using Vector = float __attribute__((vector_size(64)));
  static constexpr int kPanel = 64;
  __attribute__((target("avx512f"))) static void AddProduct(Vector& sum, float a, const Vector& b) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(a), b, sum);
  }
  template <typename Body>
  __attribute__((target("avx512f,avx512bw,fma"), flatten)) static void Run(const Body& body) {
    body(Avx512Vectors{});
  }
};
#endif

// Calls body(Vectors{}), compiled for the widest that this CPU has.
template <typename Body>
void WithWidestVectors(const Body& body) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw")) return Avx512Vectors::Run(body);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return Avx2Vectors::Run(body);
#endif
  PlainVectors::Run(body);
}

// acc[r, c] = the sum over d of a[r * kRowStep + d * kStepK] * panel[d, c], added to acc if `add`.
template <typename Vectors, int kRowStep, int kStepK>
void StripGemm(const float* a, const float* panel, int k, bool add, float* acc, int pitch) {
  using Vector = typename Vectors::Vector;
  constexpr int kLanes = sizeof(Vector) / sizeof(float), kVectors = Vectors::kPanel / kLanes;
  Vector totals[kStripRows * kVectors] = {};
  for (int r = 0; r < kStripRows; ++r) {
    for (int c = 0; c < Vectors::kPanel; c += 16) __builtin_prefetch(acc + r * pitch + c, 1);
  }
  for (int d = 0; d < k; ++d) {
#pragma GCC unroll 24
    for (int i = 0; i < kStripRows * kVectors; ++i) {
      Vector b;
      std::memcpy(&b, panel + d * Vectors::kPanel + i % kVectors * kLanes, sizeof(b));
      Vectors::AddProduct(totals[i], a[i / kVectors * kRowStep + d * kStepK], b);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kStripRows * kVectors; ++i) {
    float* place = acc + i / kVectors * pitch + i % kVectors * kLanes;
    Vector sum = {};
    if (add) std::memcpy(&sum, place, sizeof(sum));
    sum += totals[i];
    std::memcpy(place, &sum, sizeof(sum));
  }
}

}  // namespace pmo::cpu
