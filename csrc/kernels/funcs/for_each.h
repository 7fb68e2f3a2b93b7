// Small work, written once for both back ends. A functor is a struct that is called for each index;
// gpu/common/for_each.cu lists the functors that a GPU runs.
#pragma once

#include "kernels/funcs/typed_ptr.h"

#ifndef __CUDACC__
#include "kernels/cpu/loops.h"
#endif

namespace pmo {

// A functor that touches nothing that the op's earlier kernels write can run while they finish.
enum class Start { kAfterEarlierKernels, kAtOnce };

// Calls functor(index) for each index in [0, count), in any order.
template <typename Functor>
void ForEach(const GpuContext& ctx, int64_t count, const Functor& functor,
             Start start = Start::kAfterEarlierKernels);

// Calls functor(team, index) in every member of a team: a warp on a GPU, and one thread on the CPU.
// An index stands for about `elements_each` elements.
template <typename Functor>
void ForEachAsTeam(const GpuContext& ctx, int64_t count, int64_t elements_each,
                   const Functor& functor);

// ForEach, for a functor that may report a fault. The CPU throws, so there it runs in order.
template <typename Functor>
void CheckEach(const GpuContext& ctx, int64_t count, const Functor& functor,
               Start start = Start::kAfterEarlierKernels) {
  ForEach(ctx, count, functor, start);
}
template <typename Functor>
void CheckAsTeam(const GpuContext& ctx, const Functor& functor) {
  ForEachAsTeam(ctx, 1, 1, functor);
}

#ifndef __CUDACC__
template <typename Functor>
void CheckAsTeam(const CpuContext&, const Functor& functor) {
  functor(cpu::Team{}, 0);
}

template <typename Functor>
void CheckEach(const CpuContext&, int64_t count, const Functor& functor,
               Start = Start::kAfterEarlierKernels) {
  for (int64_t index = 0; index < count; ++index) functor(index);
}

template <typename Functor>
void ForEach(const CpuContext&, int64_t count, const Functor& functor,
             Start = Start::kAfterEarlierKernels) {
  cpu::ParallelFor(count, 1, functor);
}

template <typename Functor>
void ForEachAsTeam(const CpuContext&, int64_t count, int64_t elements_each,
                   const Functor& functor) {
  cpu::ParallelFor(count, elements_each,
                   [&](int64_t index) { cpu::WithFma([&] { functor(cpu::Team{}, index); }); });
}
#endif

}  // namespace pmo
