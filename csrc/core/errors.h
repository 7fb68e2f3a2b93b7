// Errors that a binding turns into Python exceptions.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace pmo {

enum class ErrorKind { kValue = 1, kType = 2, kRuntime = 3 };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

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
