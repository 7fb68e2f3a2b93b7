// Hopper's clusters and asynchronous barriers.
#pragma once

#include "kernels/gpu/ptx/mma.cuh"

// Code that only sm_90a can run. Other targets compile its kernels empty.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define PMO_WITH_WARPGROUPS 1
#else
#define PMO_WITH_WARPGROUPS 0
#endif

namespace pmo::gpu {

#if PMO_WITH_WARPGROUPS

PMO_DEVICE uint32_t RankInCluster() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
PMO_DEVICE uint32_t MapToBlock(uint32_t rank, uint32_t shared) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared), "r"(rank));
  return address;
}
// Orders nothing but the setting up of barriers.
PMO_DEVICE void SyncCluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

PMO_DEVICE void MbarrierInit(uint32_t barrier, uint32_t arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
PMO_DEVICE void FenceMbarrierInit() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
// These three take an address from MapToBlock, or one of this block's.
PMO_DEVICE void MbarrierArrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
PMO_DEVICE void MbarrierArriveIf(bool wanted, uint32_t barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::
          "r"(barrier),
      "r"(int{wanted})
      : "memory");
}
PMO_DEVICE void MbarrierExpectTx(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}
// Arrives once this thread's CpAsync calls have finished.
PMO_DEVICE void CpAsyncMbarrierArrive(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}
PMO_DEVICE void MbarrierWait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra AGAIN; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}
// Whether MbarrierWait would return at once.
PMO_DEVICE bool MbarrierTest(uint32_t barrier, uint32_t parity) {
  uint32_t passed;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
      "  selp.u32 %0, 1, 0, p; }"
      : "=r"(passed)
      : "r"(barrier), "r"(parity)
      : "memory");
  return passed;
}
// Stores to a block of the cluster, and counts the bytes on its barrier.
PMO_DEVICE void StAsync(uint32_t shared, uint4 words, uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(shared),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(barrier)
      : "memory");
}

#endif

}  // namespace pmo::gpu
