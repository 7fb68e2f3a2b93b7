// One operator as every binding sees it, and the steps of a call.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/context.h"
#include "core/tensor.h"

namespace pmo {

// A DataType travels as its integer value, and an integer left at None as kNoInteger.
using Attribute = std::variant<bool, int64_t, float, std::vector<int64_t>, std::string>;
inline constexpr int64_t kNoInteger = INT64_MIN;

struct Call {
  std::vector<Tensor> inputs;     // a list is represented by its first item
  std::vector<TensorList> lists;  // one for each input; empty unless that is a list
  std::vector<Attribute> attributes;
  std::vector<Tensor> outputs;

  template <typename T>
  const T& Get(int index) const {
    return std::get<T>(attributes.at(index));
  }
  DType GetDType(int index) const { return static_cast<DType>(Get<int64_t>(index)); }
  std::optional<int64_t> GetOptional(int index) const {
    const int64_t value = Get<int64_t>(index);
    return value == kNoInteger ? std::nullopt : std::optional(value);
  }
};

struct InputDef {
  const char* name;
  bool optional;
  bool is_list;
};

struct OpDef {
  const char* name;
  std::vector<InputDef> inputs;
  std::vector<const char*> outputs;  // without the inputs that are updated in place
  void (*infer_meta)(Call&);
  void (*run_cpu)(const CpuContext&, Call&);
  void (*run_gpu)(const GpuContext&, Call&);  // null in a CPU-only build
};

// Checks the call's inputs and attributes, and describes its outputs.
void InferOutputs(const OpDef& op, Call& call);

// InferOutputs, allocation, then the kernel.
void RunOp(const OpDef& op, const CpuContext& ctx, Call& call);
void RunOp(const OpDef& op, const GpuContext& ctx, Call& call);

}  // namespace pmo

#ifdef PMO_WITH_CUDA
#define PMO_IF_CUDA(kernel) kernel
#else
#define PMO_IF_CUDA(kernel) nullptr
#endif
