// With this macro, Paddle's error header would need the headers of cuBLAS and cuDNN.
#undef PADDLE_WITH_CUDA

#include "bindings/paddle/errors.h"

#include <string>
#include <utility>

#include "core/op.h"
#include "paddle/phi/core/enforce.h"

namespace pmo {
namespace {

// Paddle 2 has no error that reaches Python as a TypeError.
#if PMO_PADDLE_VERSION >= 300
using PaddleError = common::enforce::EnforceNotMet;
#define PMO_TYPE_ERROR phi::errors::InvalidType
#else
using PaddleError = phi::enforce::EnforceNotMet;
#define PMO_TYPE_ERROR phi::errors::InvalidArgument
#endif

thread_local Failure inference_failure;

}  // namespace

void RethrowAsPaddleError(const char* op) {
  try {
    throw;
  } catch (const PaddleError&) {
    throw;
  } catch (...) {
    const auto [kind, message] = CurrentFailure(op);
    if (kind == ErrorKind::kValue) PADDLE_THROW(phi::errors::InvalidArgument("%s", message));
    if (kind == ErrorKind::kType) PADDLE_THROW(PMO_TYPE_ERROR("%s", message));
    if (kind == ErrorKind::kMemory) PADDLE_THROW(phi::errors::ResourceExhausted("%s", message));
    PADDLE_THROW(phi::errors::Unavailable("%s", message));
  }
}

void RethrowAsOutOfMemory() {
  try {
    throw;
  } catch (const PaddleError&) {
    throw;
  } catch (const std::exception& error) {
    Fail(ErrorKind::kMemory, error.what());
  }
}

void KeepInferenceError(const char* op) { inference_failure = CurrentFailure(op); }

// Returns the ErrorKind of this thread's last failed inference and forgets it, or returns 0.
PMO_EXPORT int32_t pmo_take_inference_error(const char** message) {
  *message = inference_failure.message.c_str();
  return static_cast<int32_t>(std::exchange(inference_failure.kind, ErrorKind::kNone));
}

}  // namespace pmo
