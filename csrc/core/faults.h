// Bad values in tensors: an id, an index or a size that only a kernel can see.
//
// A check is written once, and calls FaultSink::Report. On the CPU that throws. On a GPU it records
// the first fault in host memory, the kernel goes on inside its buffers, and a later call raises
// it. A new rule is one entry of Fault, and its message in faults.cc.
#pragma once

#include <cstdint>
#include <string>

#include "core/host_device.h"

namespace pmo {

enum class Fault : int32_t {
  kNone,
  kExpertId,
  kRepeatedExpert,
  kMaskValue,
  kDeclaredCount,
  kBufferSize,
  kUnzippedRows,
  kRowsPerExpert,
  kMaxRows,
  kNoOutTokens,
  kSlotCount,
  kListedExpert,
  kMapRow,
  kPaddedMapRow,
  kRepeatedRow,
  kLiveIndex,
  kZippedRow,
  kGroupSize,
  kGroupTotal,
  kPaddedGroupTotal,
  kLabel,
  kLabelBlock,
  kSplitSize,
  kChunkOrder,
  kModalityId,
  kCountMismatch,
};

// The strings are host addresses that stay valid, and that a GPU only copies.
struct FaultRecord {
  enum State : uint32_t { kFree, kClaimed, kWritten };
  uint32_t state;
  Fault fault;
  const char* op;
  const char* argument;
  int64_t values[4];
};

// Without the op's name.
std::string MessageOf(const FaultRecord& record);
[[noreturn]] void ThrowFault(const FaultRecord& record);

// From a context's Faults(). One that names no argument is off.
struct FaultSink {
  const char* argument = nullptr;
  const char* op = nullptr;
  FaultRecord* record = nullptr;

  PMO_HOST_DEVICE explicit operator bool() const { return argument != nullptr; }

  // The values fill {0} to {3} of the fault's message. On the CPU, call it from one thread only.
  PMO_HOST_DEVICE void Report(Fault fault, int64_t a, int64_t b = 0, int64_t c = 0,
                              int64_t d = 0) const {
#ifdef __CUDA_ARCH__
    volatile FaultRecord* first = record;
    // Reading first spares the bus an atomic for each of many bad values.
    if (first->state != FaultRecord::kFree) return;
    if (atomicCAS(&record->state, FaultRecord::kFree, FaultRecord::kClaimed)) return;
    first->fault = fault;
    first->op = op;
    first->argument = argument;
    first->values[0] = a;
    first->values[1] = b;
    first->values[2] = c;
    first->values[3] = d;
    __threadfence_system();
    first->state = FaultRecord::kWritten;
#else
    ThrowFault({FaultRecord::kWritten, fault, op, argument, {a, b, c, d}});
#endif
  }
};

// Throws a fault that a GPU has recorded, if any. With none it waits for nothing. It does nothing
// while `stream`, if given, is being captured in a graph.
void RaiseGpuFault(void* stream = nullptr);

}  // namespace pmo
