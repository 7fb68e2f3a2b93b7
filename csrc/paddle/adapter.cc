#include "paddle/adapter.h"

#include <algorithm>
#include <utility>

#include "paddle/errors.h"
#include "paddle/phi/api/include/api.h"

namespace pmo {
namespace {

constexpr std::pair<DType, paddle::DataType> kDataTypes[] = {
    {DType::kUnknown, paddle::DataType::UNDEFINED}, {DType::kBool, paddle::DataType::BOOL},
    {DType::kInt32, paddle::DataType::INT32},       {DType::kInt64, paddle::DataType::INT64},
    {DType::kFloat16, paddle::DataType::FLOAT16},   {DType::kBFloat16, paddle::DataType::BFLOAT16},
    {DType::kFloat32, paddle::DataType::FLOAT32},   {DType::kFloat64, paddle::DataType::FLOAT64},
};

DType FromPaddle(paddle::DataType dtype, const char* name) {
  for (const auto& [ours, theirs] : kDataTypes) {
    if (theirs == dtype) return ours;
  }
  Fail(ErrorKind::kType, name, " must have a dtype that this op has a kernel for, but received ",
       phi::DataTypeToString(dtype));
}

paddle::DataType ToPaddle(DType dtype) {
  for (const auto& [ours, theirs] : kDataTypes) {
    if (ours == dtype) return theirs;
  }
  return paddle::DataType::UNDEFINED;
}

Attribute FromPaddle(const paddle::any& value) {
  if (const auto* flag = paddle::any_cast<bool>(&value)) return *flag;
  if (const auto* integer = paddle::any_cast<int64_t>(&value)) return *integer;
  if (const auto* real = paddle::any_cast<float>(&value)) return *real;
  return paddle::any_cast<std::vector<int64_t>>(value);
}

Call NewCall(const Binding& binding, const Attributes& attributes) {
  Call call;
  call.inputs.resize(binding.op.inputs.size());
  for (int slot : binding.attribute_slots)
    call.attributes.push_back(FromPaddle(attributes.at(slot)));
  return call;
}

void SetShape(const Binding& binding, int index, std::vector<int64_t> shape, Tensor* input) {
  const auto& stand_ins = binding.reads_stand_in;
  if (std::count(stand_ins.begin(), stand_ins.end(), index)) shape.erase(shape.begin());
  input->shape = Shape(std::move(shape));
  input->has_shape = true;
}

size_t OutputCount(const Binding& binding) {
  return binding.op.outputs.size() + binding.emits_stand_in.size();
}

std::vector<int64_t> StandInShape(const Tensor& input) {
  std::vector<int64_t> shape = input.shape;
  shape.insert(shape.begin(), 0);
  return shape;
}

class PaddleAllocator : public Allocator {
 public:
  PaddleAllocator(const paddle::Place& place, const Call& call, paddle::CustomOpKernelContext* ctx)
      : place_(place), call_(call), ctx_(ctx) {}

  void* AllocateOutput(const Tensor& output) override {
    return SetOutput(&output - call_.outputs.data(), output.shape, output.dtype);
  }

  void* AllocateScratch(int64_t bytes) override {
    scratch_.push_back(Empty({bytes}, paddle::DataType::UINT8));
    return scratch_.back().data();
  }

  void* SetOutput(size_t index, const std::vector<int64_t>& shape, DType dtype) {
    paddle::Tensor tensor = Empty(shape, ToPaddle(dtype));
    paddle::AssignTensorImpl(tensor, ctx_->MutableOutputAt(index));
    return tensor.data();
  }

 private:
  paddle::Tensor Empty(const std::vector<int64_t>& shape, paddle::DataType dtype) const {
    if (PMO_PADDLE_VERSION >= 303 || !std::count(shape.begin(), shape.end(), 0)) {
      return paddle::experimental::empty(shape, dtype, place_);
    }
    // Older Paddles take an output without memory for one that the op forgot to write.
    return paddle::experimental::as_strided(paddle::experimental::empty({1}, dtype, place_), shape,
                                            std::vector<int64_t>(shape.size(), 1), 0);
  }

  paddle::Place place_;
  const Call& call_;
  paddle::CustomOpKernelContext* ctx_;
  std::vector<paddle::Tensor> scratch_;
};

// Fills call.inputs, and returns an input on the device where the op will run.
const paddle::Tensor& ViewInputs(const Binding& binding, const paddle::CustomOpKernelContext& ctx,
                                 Call& call) {
  int anchor = -1;
  for (int i = 0; i < static_cast<int>(call.inputs.size()); ++i) {
    const paddle::Tensor& source = ctx.InputAt(i);
    const char* name = binding.op.inputs[i].name;
    if (!source.defined() || source.dtype() == paddle::DataType::UNDEFINED) continue;
    Require(source.is_dense_tensor(), name, " must be a dense tensor, but received a sparse one");
    Tensor& input = call.inputs[i];
    input.present = true;
    input.dtype = FromPaddle(source.dtype(), name);
    SetShape(binding, i, source.shape(), &input);
    if (anchor < 0) anchor = i;
    // An empty tensor has nothing to read, so its device does not matter.
    if (source.numel() == 0) continue;
    Require(source.initialized(), name, " must hold data, but its memory has been released");
    if (ctx.InputAt(anchor).numel() == 0) anchor = i;
    Require(source.place() == ctx.InputAt(anchor).place(), name, " must be on the same device as ",
            binding.op.inputs[anchor].name, ", ", ctx.InputAt(anchor).place(),
            ", but received one on ", source.place());
    input.memory = const_cast<void*>(source.data());
  }
  Require(anchor >= 0, binding.op.inputs[0].name, " must hold data, but is uninitialised");
  return ctx.InputAt(anchor);
}

void RunOnDevice(const OpDef& op, const paddle::Tensor& anchor, Allocator& allocator, Call& call) {
  if (anchor.is_cpu()) return RunOp(op, CpuContext(allocator), call);
#ifdef PMO_WITH_CUDA
  if (anchor.is_gpu()) {
    // stream() answers for the current device, so the guard comes first.
    const DeviceGuard guard(anchor.place().GetDeviceId());
    return RunOp(op, GpuContext(allocator, anchor.stream()), call);
  }
#endif
  Fail(ErrorKind::kValue, "inputs must be on the CPU or a CUDA GPU, but are on ", anchor.place());
}

}  // namespace

void RunKernel(const Binding& binding, paddle::CustomOpKernelContext* ctx) try {
  Call call = NewCall(binding, ctx->Attrs());
  const paddle::Tensor& anchor = ViewInputs(binding, *ctx, call);
  PaddleAllocator allocator(anchor.place(), call, ctx);
  RunOnDevice(binding.op, anchor, allocator, call);
  size_t index = call.outputs.size();
  for (int i : binding.emits_stand_in) {
    allocator.SetOutput(index++, StandInShape(call.inputs[i]), call.inputs[i].dtype);
  }
} catch (...) {
  RethrowAsPaddleError(binding.op.name);
}

Shapes InferShapes(const Binding& binding, const Shapes& inputs, const Attributes& attributes) try {
  Call call = NewCall(binding, attributes);
  for (int i = 0; i < static_cast<int>(call.inputs.size()); ++i) {
    // None and a 0-D tensor look alike here.
    call.inputs[i].present = !binding.op.inputs[i].optional || !inputs.at(i).empty();
    if (call.inputs[i].present) SetShape(binding, i, inputs.at(i), &call.inputs[i]);
  }
  InferOutputs(binding.op, call);
  Shapes shapes;
  for (const Tensor& output : call.outputs) shapes.push_back(output.shape);
  for (int i : binding.emits_stand_in) shapes.push_back(StandInShape(call.inputs[i]));
  return shapes;
} catch (...) {
  KeepInferenceError(binding.op.name);
  return Shapes(OutputCount(binding), {0});
}

DataTypes InferDataTypes(const Binding& binding, const DataTypes& inputs,
                         const Attributes& attributes) try {
  Call call = NewCall(binding, attributes);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Tensor& input = call.inputs[i];
    input.dtype = FromPaddle(inputs.at(i), binding.op.inputs[i].name);
    input.present = !binding.op.inputs[i].optional || input.dtype != DType::kUnknown;
  }
  InferOutputs(binding.op, call);
  DataTypes dtypes;
  for (const Tensor& output : call.outputs) dtypes.push_back(ToPaddle(output.dtype));
  for (int i : binding.emits_stand_in) dtypes.push_back(inputs[i]);
  return dtypes;
} catch (...) {
  KeepInferenceError(binding.op.name);
  return DataTypes(OutputCount(binding), paddle::DataType::FLOAT32);
}

}  // namespace pmo
