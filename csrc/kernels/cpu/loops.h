// Threads and vectors for CPU kernels. Neither changes a result's bits.
#pragma once

#include <cfenv>
#include <utility>

#include "kernels/funcs/common.h"

// Compiles a function for AVX2 as well, chosen when the library loads.
#if defined(__x86_64__) && !defined(__clang__)
#define PMO_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define PMO_VECTORIZED
#endif

namespace pmo::cpu {

// OMP_NUM_THREADS, or 1 in a forked process.
int ThreadCount();

// For CheckEach, which is serial.
inline float Exchange(float* place, float value) { return std::exchange(*place, value); }

// Calls body(i) for i in [0, count), on ThreadCount() threads if the work is worth it. The body
// must not throw.
template <typename Body>
void ParallelFor(int64_t count, int64_t elements_each, const Body& body) {
  constexpr int64_t kMinParallelElements = 1 << 16;
  // Out of line, so that it is compiled once for both uses.
  const auto run = [&](int64_t begin, int64_t end) __attribute__((noinline)) {
    for (int64_t i = begin; i < end; ++i) body(i);
  };
  const int threads =
      MultiplyDims(count, elements_each) >= kMinParallelElements ? ThreadCount() : 1;
  // Even a team of one thread costs OpenMP an allocation and a system call.
  if (threads == 1) return run(0, count);
#pragma omp parallel for schedule(static) num_threads(threads)
  for (int i = 0; i < threads; ++i) run(count * i / threads, count * (i + 1) / threads);
}

// Calls body(), compiled so that each std::fma in it is one instruction if this CPU has it.
#if defined(__x86_64__)
template <typename Body>
__attribute__((target("avx2,fma"), flatten)) void WithFmaInstructions(const Body& body) {
  body();
}
template <typename Body>
void WithFma(const Body& body) {
  __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? WithFmaInstructions(body)
                                                                  : body();
}
#else
template <typename Body>
void WithFma(const Body& body) {
  body();
}
#endif

// Paddle's static executor runs ops with subnormals flushed to zero. This undoes that for a scope.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    std::fegetenv(&previous_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~KeepSubnormals() { std::fesetenv(&previous_); }
  KeepSubnormals(const KeepSubnormals&) = delete;
  KeepSubnormals& operator=(const KeepSubnormals&) = delete;

 private:
  std::fenv_t previous_;
};

// A team of one thread, for code that a warp runs on a GPU. A set of members is a bit mask.
struct Team {
  using Total = double;  // one member adds up all the terms of a sum

  static int rank() { return 0; }
  static int size() { return 1; }
  static void Sync() {}
  static uint32_t Where(bool holds) { return holds; }
  static int Count(uint32_t members) { return members; }
  static int CountBelow(uint32_t) { return 0; }
  static int32_t FromFirst(uint32_t, int32_t value) { return value; }
  static float Max(float value) { return value; }
  template <typename Real>
  static Real Sum(Real value) {
    return value;
  }
};

// The sum of term(i) for i in [0, count). The compiler may not reorder a float sum, so the lanes
// that let it vectorise are spelled out.
template <typename Real, typename Term>
__attribute__((always_inline)) inline Real LaneSum(int64_t count, const Term& term) {
  constexpr int kLanes = 32;
  Real lanes[kLanes] = {};
  int64_t start = 0;
  for (; start + kLanes <= count; start += kLanes) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += term(start + lane);
  }
  for (int lane = 0; lane < count - start; ++lane) lanes[lane] += term(start + lane);
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

// Row-wise sums keep this many columns on the stack at a time.
inline constexpr int64_t kColumnTile = 4096;

}  // namespace pmo::cpu
