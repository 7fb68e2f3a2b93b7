// The functors that op kernels run on a GPU.
#include "kernels/funcs/gemm_functors.h"
#include "kernels/funcs/group_quant.h"
#include "kernels/funcs/map_functors.h"
#include "kernels/funcs/router_functors.h"
#include "kernels/gpu/common/for_each.cuh"

namespace pmo {

template void ForEach(const GpuContext&, int64_t, const PullValues&, Start);
template void ForEach(const GpuContext&, int64_t, const PushValues&, Start);
template void ForEach(const GpuContext&, int64_t, const CheckedPullValues&, Start);
template void ForEach(const GpuContext&, int64_t, const RouteCheck&, Start);
template void ForEach(const GpuContext&, int64_t, const MaskCheck&, Start);
template void ForEach(const GpuContext&, int64_t, const MapCheck&, Start);
template void ForEach(const GpuContext&, int64_t, const SameCountsCheck&, Start);
template void ForEach(const GpuContext&, int64_t, const LabelCheck&, Start);
template void ForEach(const GpuContext&, int64_t, const GroupMaskedRows&, Start);
template void ForEach(const GpuContext&, int64_t, const KeepPlacedIds&, Start);
template void ForEach(const GpuContext&, int64_t, const ListTokens&, Start);
template void ForEach(const GpuContext&, int64_t, const PushValuesAndTokens&, Start);
template void ForEach(const GpuContext&, int64_t, const SplitLeadingSlots&, Start);
template void ForEach(const GpuContext&, int64_t, const ToMultihot&, Start);
template void ForEach(const GpuContext&, int64_t, const FromMultihot&, Start);
template void ForEach(const GpuContext&, int64_t, const PackChoices&, Start);
template void ForEach(const GpuContext&, int64_t, const ScaleCounts&, Start);
template void ForEach(const GpuContext&, int64_t, const FillOnes&, Start);
template void ForEach(const GpuContext&, int64_t, const ScaleAndCast&, Start);
template void ForEach(const GpuContext&, int64_t, const StoreGroupScales&, Start);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const RouterGrad&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const StepBias&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const GroupSizesCheck&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const ListRowBlocks&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const GroupLabelledRows&);
template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const ClearStrayRows&);

}  // namespace pmo
