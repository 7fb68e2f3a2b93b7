// What is registered with Paddle, and when.
//
// Paddle copies its whole table of custom ops on every eager call of any of them, whoever's it is.
// So all eager calls go through two entries, pmo_run and pmo_train, and an op gets an entry under
// its own name only when a static graph needs it.
#pragma once

#include <string_view>
#include <unordered_map>

#include "bindings/paddle/adapter.h"

namespace pmo {

struct Operator {
  // A letter for each attribute: b bool, i integer, l list of integers, f float, s string.
  std::string_view attribute_types;
  const Binding* forward;
  const Binding* gradient;  // null if it has none
  void (*add_named_entry)();
};

// By registered name.
extern const std::unordered_map<std::string_view, Operator> kOperators;

// Paddle takes plain function pointers, so each binding needs its own three.
template <const Binding& kBinding>
struct Callbacks {
  static void Kernel(paddle::CustomOpKernelContext* ctx) { RunNamedKernel(kBinding, ctx); }
  static Shapes Shape(const Shapes& inputs, const std::vector<Shapes>& lists,
                      const Attributes& values) {
    return InferShapes(kBinding, inputs, lists, values);
  }
  static DataTypes DataType(const DataTypes& inputs, const std::vector<DataTypes>& lists,
                            const Attributes& values) {
    return InferDataTypes(kBinding, inputs, lists, values);
  }
};

}  // namespace pmo

// As PD_BUILD_OP and PD_BUILD_GRAD_OP, but inside a function.
#define PMO_BUILD_OP(name) paddle::OpMetaInfoBuilder(#name, 0)
#define PMO_BUILD_GRAD_OP(name) paddle::OpMetaInfoBuilder(#name, 1)

#define PMO_SET_CALLBACKS(binding)                     \
  SetKernelFn(pmo::Callbacks<binding>::Kernel)         \
      .SetInferShapeFn(pmo::Callbacks<binding>::Shape) \
      .SetInferDtypeFn(pmo::Callbacks<binding>::DataType)
