#include "kernels/funcs/padding.h"
#include "kernels/gpu/common/for_each.cuh"

namespace pmo {

template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const DropPadding&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const SlopesOfSequence&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const FinishLoss&);

}  // namespace pmo
