// Boxes of a four-dimensional tensor, moved by TMA.
#pragma once

#include <cuda.h>

#include "kernels/gpu/ptx/mbarrier.cuh"

namespace pmo::gpu {

#if PMO_WITH_WARPGROUPS

PMO_DEVICE void TmaLoad(uint32_t shared, const CUtensorMap& map, int4 at, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
      : "memory");
}
// To the same place, and the same barrier, in both blocks of a cluster.
PMO_DEVICE void TmaLoadMulticast(uint32_t shared, const CUtensorMap& map, int4 at,
                                 uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(uint16_t{3})
      : "memory");
}
PMO_DEVICE void TmaStore(const CUtensorMap& map, int4 at, uint32_t shared) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          &map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared)
      : "memory");
}
PMO_DEVICE void TmaPrefetch(const CUtensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w));
}
PMO_DEVICE void TmaReduceAdd(const CUtensorMap& map, int4 at, uint32_t shared) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group [%0, {%1, %2, %3, %4}], "
      "[%5];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared)
      : "memory");
}

#endif

}  // namespace pmo::gpu
