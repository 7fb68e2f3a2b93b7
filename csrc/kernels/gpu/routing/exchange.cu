#include "kernels/funcs/exchange.h"
#include "kernels/gpu/common/for_each.cuh"

namespace pmo {

template void ForEach(const GpuContext&, int64_t, const FindRanks<int32_t>&, Start);
template void ForEach(const GpuContext&, int64_t, const FindRanks<int64_t>&, Start);
template void ForEach(const GpuContext&, int64_t, const PackRouting<int32_t>&, Start);
template void ForEach(const GpuContext&, int64_t, const PackRouting<int64_t>&, Start);

}  // namespace pmo
