// Words from the host that travel as a kernel's argument.
#pragma once

#include <cstring>

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

struct HostWords {
  static constexpr int kMost = 256;
  uint32_t* destination = nullptr;
  int count = 0;
  uint32_t words[kMost] = {};

  HostWords() = default;
  HostWords(void* to, const void* from, int size)
      : destination(static_cast<uint32_t*>(to)), count(size) {
    std::memcpy(words, from, count * sizeof(uint32_t));
  }

  // By a block of kMost threads or more. The destination is new memory, so there is no need to
  // wait.
  PMO_DEVICE void Store() const {
    if (threadIdx.x < count) destination[threadIdx.x] = words[threadIdx.x];
  }
};

}  // namespace pmo::gpu
