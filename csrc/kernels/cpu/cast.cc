#include "kernels/funcs/cast.h"

#include <algorithm>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

template <typename From, typename To>
PMO_VECTORIZED void CastRun(const From* source, int64_t count, To* destination) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(source, count, destination);
  } else {
    for (int64_t i = 0; i < count; ++i) destination[i] = cpu::Narrow<To>(cpu::Widen(source[i]));
  }
}

}  // namespace

template <typename From, typename To>
void CastElements(const CpuContext&, const From* source, int64_t count, To* destination) {
  cpu::ParallelFor(CeilDiv(count, cpu::kColumnTile), cpu::kColumnTile, [&](int64_t tile) {
    const int64_t first = tile * cpu::kColumnTile;
    CastRun(source + first, Min(cpu::kColumnTile, count - first), destination + first);
  });
}

#define INSTANTIATE(From, To) \
  template void CastElements(const CpuContext&, const From*, int64_t, To*);
PMO_FOR_EACH_CAST(INSTANTIATE)

}  // namespace pmo
