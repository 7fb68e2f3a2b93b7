// Errors that a binding turns into Python exceptions.
#pragma once

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace pmo {

enum class ErrorKind { kNone, kValue, kType, kRuntime, kMemory };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A fault that a GPU met in an earlier call. Its message already names that op.
struct LateError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Failure {
  ErrorKind kind = ErrorKind::kNone;
  std::string message;
};

// Describes the exception being handled.
inline Failure CurrentFailure(const std::string& op) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.kind(), op + ": " + error.what()};
  } catch (const LateError& error) {
    return {ErrorKind::kValue, error.what()};
  } catch (const std::bad_alloc&) {
    return {ErrorKind::kMemory, op + ": out of memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::kRuntime, op + ": " + error.what()};
  }
}

template <typename... Parts>
[[noreturn]] void Fail(ErrorKind kind, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(kind, message.str());
}

// The message names the argument, the rule and the value; the op's name is added on the way out.
template <typename... Parts>
void Require(bool holds, const Parts&... parts) {
  if (!holds) Fail(ErrorKind::kValue, parts...);
}

}  // namespace pmo
