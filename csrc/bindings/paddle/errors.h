// How exceptions reach Python. Each is called from a catch block.
#pragma once

namespace pmo {

// From a running kernel. Any exception but Paddle's own would abort the interpreter.
[[noreturn]] void RethrowAsPaddleError(const char* op);

// From an allocation. Paddle's GPU allocator throws a type that its older headers do not declare.
[[noreturn]] void RethrowAsOutOfMemory();

// From shape or dtype inference. While it builds a static graph, Paddle catches nothing, not even
// its own errors, so the Python function collects this one afterwards. When the graph runs, the
// kernel repeats the checks and can throw.
void KeepInferenceError(const char* op);

}  // namespace pmo
