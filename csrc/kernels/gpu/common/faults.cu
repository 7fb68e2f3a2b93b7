// Each GPU's first fault, in host memory that kernels write and the host reads without waiting.
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using gpu::Check;

constexpr int kMaxDevices = 256;

std::mutex mutex;
// Null until an op has run on that device. Never freed: a captured graph holds the address.
std::atomic<FaultRecord*> records[kMaxDevices];
std::atomic<int> device_end;

FaultRecord* NewRecord() {
  // Otherwise a graph that is being captured would forbid the allocation.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  Check(cudaThreadExchangeStreamCaptureMode(&mode));
  FaultRecord* record = nullptr;
  const cudaError_t status = cudaHostAlloc(&record, sizeof(FaultRecord), cudaHostAllocMapped);
  Check(cudaThreadExchangeStreamCaptureMode(&mode));
  Check(status);
  *record = {};
  return record;
}

bool IsWritten(const FaultRecord* record) {
  return record && __atomic_load_n(&record->state, __ATOMIC_ACQUIRE) == FaultRecord::kWritten;
}

void WaitFor(int device) {
  const DeviceGuard guard(device);
  Check(cudaDeviceSynchronize());
}

// Empty if there is none.
std::string TakeMessage(int device) {
  const std::lock_guard lock(mutex);
  FaultRecord* record = records[device];
  if (!IsWritten(record)) return "";
  const std::string message = std::string(record->op) + ": " + MessageOf(*record) +
                              ". gpu:" + std::to_string(device) +
                              " found this after that call had returned";
  __atomic_store_n(&record->state, FaultRecord::kFree, __ATOMIC_RELEASE);
  return message;
}

// A forked child does not inherit pinned memory.
[[maybe_unused]] const int kForgetsInChild =
    pthread_atfork(nullptr, nullptr, [] { device_end = 0; });

}  // namespace

FaultRecord* GpuContext::RecordOf(int device) {
  if (device >= kMaxDevices) Fail(ErrorKind::kRuntime, "gpu:", device, " is past the last GPU");
  if (FaultRecord* record = records[device]) return record;
  const std::lock_guard lock(mutex);
  if (!records[device]) records[device] = NewRecord();
  device_end = Max(device_end.load(), device + 1);
  return records[device];
}

FaultSink GpuContext::Faults(const char* argument) const {
  // The caller's name may be a temporary, and the fault outlives the call.
  static auto* const names = new std::unordered_set<std::string>;
  const std::lock_guard lock(mutex);
  return {argument, names->insert(op()).first->c_str(), fault_record_};
}

void RaiseGpuFault(void* stream) {
  for (int device = 0; device < device_end; ++device) {
    if (!IsWritten(records[device])) continue;
    if (stream && gpu::IsCapturing(static_cast<cudaStream_t>(stream))) return;
    // Work that is still queued may meet the same value, which must not raise a second time.
    WaitFor(device);
    if (const std::string message = TakeMessage(device); !message.empty()) throw LateError(message);
  }
}

// Returns the ErrorKind of a recorded fault and forgets it, or returns 0. With `wait`, it first
// waits for every GPU that an op has run on.
PMO_EXPORT int32_t pmo_take_gpu_fault(bool wait, const char** message) {
  thread_local Failure failure;
  failure = {};
  try {
    for (int device = 0; wait && device < device_end; ++device) {
      if (records[device]) WaitFor(device);
    }
    for (int device = 0; failure.message.empty() && device < device_end; ++device) {
      failure.message = TakeMessage(device);
    }
    if (!failure.message.empty()) failure.kind = ErrorKind::kValue;
  } catch (...) {
    failure = CurrentFailure("synchronize");
  }
  *message = failure.message.c_str();
  return static_cast<int32_t>(failure.kind);
}

}  // namespace pmo
