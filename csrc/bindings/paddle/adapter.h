// Runs an OpDef as a Paddle custom op. Only this folder includes Paddle's headers.
#pragma once

#include <vector>

#include "core/op.h"
#include "paddle/phi/api/ext/op_meta_info.h"

namespace pmo {

// How one registration's arguments map to its OpDef's.
//
// Paddle keeps alive every forward tensor that a gradient op names. Where the gradient needs only a
// shape and dtype (no_need_buffer), the forward op emits a hidden, empty stand-in of shape
// [0, ...shape], and the gradient op names that instead.
struct Binding {
  const OpDef& op;
  std::vector<int> attribute_slots;  // Paddle hands a gradient op all of the forward's attributes
  std::vector<int> emits_stand_in;   // inputs, each adding one output after the op's own
  std::vector<int> reads_stand_in;   // inputs that arrive as stand-ins
  bool named_by_caller;              // the last attribute is the name to report errors under
};

using Shapes = std::vector<std::vector<int64_t>>;
using DataTypes = std::vector<paddle::DataType>;
using Attributes = std::vector<paddle::any>;

void RunKernel(const Binding& binding, paddle::CustomOpKernelContext* ctx);
// Paddle passes the inputs that are lists apart from the others.
Shapes InferShapes(const Binding& binding, const Shapes& inputs, const std::vector<Shapes>& lists,
                   const Attributes& attributes);
DataTypes InferDataTypes(const Binding& binding, const DataTypes& inputs,
                         const std::vector<DataTypes>& lists, const Attributes& attributes);

// Paddle takes plain function pointers, so each binding needs its own three.
template <const Binding& kBinding>
struct Callbacks {
  static void Kernel(paddle::CustomOpKernelContext* ctx) { RunKernel(kBinding, ctx); }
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

#define PMO_SET_CALLBACKS(binding)                     \
  SetKernelFn(pmo::Callbacks<binding>::Kernel)         \
      .SetInferShapeFn(pmo::Callbacks<binding>::Shape) \
      .SetInferDtypeFn(pmo::Callbacks<binding>::DataType)
