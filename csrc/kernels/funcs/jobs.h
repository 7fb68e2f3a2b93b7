// Small work, written once for both back ends. A job is a struct that is called for each index;
// gpu/jobs.cu lists the jobs that a GPU runs.
#pragma once

#include "kernels/funcs/numbers.h"

#ifndef __CUDACC__
#include "kernels/cpu/loops.h"
#endif

namespace pmo {

// A job that touches nothing that the op's earlier kernels write can run while they finish.
enum class Start { kAfterEarlierKernels, kAtOnce };

// Calls job(index) for each index in [0, count), in any order.
template <typename Job>
void ForEach(const GpuContext& ctx, int64_t count, const Job& job,
             Start start = Start::kAfterEarlierKernels);

// Calls job(team, index) in every member of a team: a warp on a GPU, and one thread on the CPU. An
// index stands for about `elements_each` elements.
template <typename Job>
void ForEachAsTeam(const GpuContext& ctx, int64_t count, int64_t elements_each, const Job& job);

#ifndef __CUDACC__
template <typename Job>
void ForEach(const CpuContext&, int64_t count, const Job& job,
             Start = Start::kAfterEarlierKernels) {
  cpu::ParallelFor(count, 1, job);
}

template <typename Job>
void ForEachAsTeam(const CpuContext&, int64_t count, int64_t elements_each, const Job& job) {
  cpu::ParallelFor(count, elements_each,
                   [&](int64_t index) { cpu::WithFma([&] { job(cpu::Team{}, index); }); });
}
#endif

}  // namespace pmo
