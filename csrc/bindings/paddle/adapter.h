// Runs an OpDef on Paddle's tensors. Only this folder includes Paddle's headers.
#pragma once

#include <string>
#include <vector>

#include "core/op.h"
#include "paddle/phi/api/ext/op_meta_info.h"

namespace pmo {

// How the arguments of an op, or of its gradient, map to its OpDef's.
//
// Paddle keeps alive every forward tensor that a gradient op names. Where the gradient needs only a
// shape and dtype (no_need_buffer), the forward op emits a hidden, empty stand-in of shape
// [0, ...shape], and the gradient op names that instead.
struct Binding {
  const OpDef& op;
  std::vector<int> attribute_slots;  // Paddle hands a gradient op all of the forward's attributes
  std::vector<int> emits_stand_in;   // inputs, each adding one output after the op's own
  std::vector<int> reads_stand_in;   // inputs that arrive as stand-ins
  std::vector<int> updates;          // inputs that are written in place, in the outputs' order
  bool named_by_caller;              // the last attribute is the name to report errors under
  // Where each input, and each new output or stand-in, is among those of pmo_train or its gradient.
  std::vector<int> train_inputs;
  std::vector<int> train_outputs;
};

// One input: a tensor, which may be undefined, or the items of a list.
struct Items {
  paddle::Tensor* first = nullptr;
  size_t count = 0;
};

struct Arguments {
  std::vector<Attribute> attributes;  // the forward op's
  std::vector<Items> inputs;
  // The new ones, then the stand-ins if they are wanted. An absent input's gradient is null.
  std::vector<paddle::Tensor*> outputs;
  bool refuse_overlaps = false;
};

void RunKernel(const Binding& binding, const Arguments& arguments);

// For an op that is registered under its own name.
using Shapes = std::vector<std::vector<int64_t>>;
using DataTypes = std::vector<paddle::DataType>;
using Attributes = std::vector<paddle::any>;

void RunNamedKernel(const Binding& binding, paddle::CustomOpKernelContext* ctx);
// Paddle passes the inputs that are lists apart from the others.
Shapes InferShapes(const Binding& binding, const Shapes& inputs, const std::vector<Shapes>& lists,
                   const Attributes& attributes);
DataTypes InferDataTypes(const Binding& binding, const DataTypes& inputs,
                         const std::vector<DataTypes>& lists, const Attributes& attributes);

}  // namespace pmo
