#include "kernels/funcs/masked_capacity.h"
#include "kernels/gpu/common/for_each.cuh"

template void pmo::ForEach(const GpuContext&, int64_t, const KeepWithinCapacity&, Start);
