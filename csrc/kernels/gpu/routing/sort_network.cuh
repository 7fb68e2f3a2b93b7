// Eight keys in registers, highest first, kept sorted without branches.
#pragma once

#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

using EightKeys = Array<uint32_t, 8>;

template <int kHigh, int kLow>
PMO_DEVICE void Order(EightKeys& keys) {
  const uint32_t high = Max(keys[kHigh], keys[kLow]);
  keys[kLow] = Min(keys[kHigh], keys[kLow]);
  keys[kHigh] = high;
}

// Batcher's odd-even merge sort.
PMO_DEVICE void Sort(EightKeys& k) {
  Order<0, 1>(k), Order<2, 3>(k), Order<4, 5>(k), Order<6, 7>(k);
  Order<0, 2>(k), Order<1, 3>(k), Order<4, 6>(k), Order<5, 7>(k);
  Order<1, 2>(k), Order<5, 6>(k);
  Order<0, 4>(k), Order<1, 5>(k), Order<2, 6>(k), Order<3, 7>(k);
  Order<2, 4>(k), Order<3, 5>(k);
  Order<1, 2>(k), Order<3, 4>(k), Order<5, 6>(k);
}

// Leaves in `k` the highest eight of two sorted lists: a bitonic merge.
PMO_DEVICE void KeepHighest(EightKeys& k, const EightKeys& other) {
#pragma unroll
  for (int i = 0; i < 8; ++i) k[i] = Max(k[i], other[7 - i]);
  Order<0, 4>(k), Order<1, 5>(k), Order<2, 6>(k), Order<3, 7>(k);
  Order<0, 2>(k), Order<1, 3>(k), Order<4, 6>(k), Order<5, 7>(k);
  Order<0, 1>(k), Order<2, 3>(k), Order<4, 5>(k), Order<6, 7>(k);
}

}  // namespace pmo::gpu
