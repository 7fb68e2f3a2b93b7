// The C boundary that tests and benchmarks call where there is no Paddle. Not a public API.
// tools/c_api.py mirrors these structs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "core/op.h"

extern "C" {

struct PmoTensor {
  void* data;
  const int64_t* shape;
  int32_t rank;
  int32_t dtype;
};

struct PmoRuntime {
  int32_t device;  // a CUDA device, or -1 for the CPU
  int32_t act_as;  // the compute capability of an older GPU, or 0
  void* stream;
  // Each returns null when it cannot allocate. The caller keeps the outputs that it hands out.
  void* (*allocate_output)(int32_t index, const PmoTensor* description);
  void* (*allocate_scratch)(int64_t bytes);
  char error[1024];
};
}

namespace pmo {

// One tensor, which is absent if null, or a list of `count`.
struct CInput {
  const PmoTensor* first;
  int64_t count = 0;
};

// Returns 0, or an ErrorKind with its message in runtime->error.
int32_t CallFromC(const OpDef& op, PmoRuntime* runtime, std::initializer_list<CInput> inputs,
                  std::vector<Attribute> attributes) noexcept;

}  // namespace pmo
