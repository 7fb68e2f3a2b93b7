#include "bindings/paddle/adapter.h"

#include <algorithm>
#include <utility>

#include "bindings/paddle/errors.h"
#include "bindings/paddle/memory.h"

namespace pmo {
namespace {

constexpr std::pair<DType, paddle::DataType> kDataTypes[] = {
    {DType::kUnknown, paddle::DataType::UNDEFINED},
    {DType::kBool, paddle::DataType::BOOL},
    {DType::kInt32, paddle::DataType::INT32},
    {DType::kInt64, paddle::DataType::INT64},
    {DType::kFloat16, paddle::DataType::FLOAT16},
    {DType::kBFloat16, paddle::DataType::BFLOAT16},
    {DType::kFloat32, paddle::DataType::FLOAT32},
    {DType::kFloat64, paddle::DataType::FLOAT64},
    {DType::kUInt8, paddle::DataType::UINT8},
#if PMO_PADDLE_VERSION >= 300
    {DType::kFloat8E4M3, paddle::DataType::FLOAT8_E4M3FN},
    {DType::kFloat8E5M2, paddle::DataType::FLOAT8_E5M2},
#endif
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
  if (const auto* text = paddle::any_cast<std::string>(&value)) return *text;
  // While it builds a static backward pass, Paddle passes an empty list as one of ints.
  if (const auto* list = paddle::any_cast<std::vector<int>>(&value)) {
    return std::vector<int64_t>(list->begin(), list->end());
  }
  return paddle::any_cast<std::vector<int64_t>>(value);
}

std::vector<Attribute> FromPaddle(const Attributes& values) {
  std::vector<Attribute> attributes;
  for (const paddle::any& value : values) attributes.push_back(FromPaddle(value));
  return attributes;
}

const char* ReportedName(const Binding& binding, const std::vector<Attribute>& attributes) {
  return binding.named_by_caller ? std::get<std::string>(attributes.back()).c_str()
                                 : binding.op.name;
}

Call NewCall(const Binding& binding, const std::vector<Attribute>& attributes) {
  Call call;
  call.inputs.resize(binding.op.inputs.size());
  call.lists.resize(binding.op.inputs.size());
  call.attributes.reserve(binding.attribute_slots.size());
  for (int slot : binding.attribute_slots) call.attributes.push_back(attributes.at(slot));
  return call;
}

// Where item after item of an input goes.
Tensor& NextItem(const Binding& binding, int index, Call& call) {
  return binding.op.inputs[index].is_list ? call.lists[index].emplace_back() : call.inputs[index];
}

// Calls describe(index, what Paddle knows of it, tensor) for each input and each item of a list.
template <typename Known, typename Describe>
void DescribeInputs(const Binding& binding, const std::vector<Known>& inputs,
                    const std::vector<std::vector<Known>>& lists, Call& call,
                    const Describe& describe) {
  for (int i = 0, input = 0, list = 0; i < static_cast<int>(call.inputs.size()); ++i) {
    for (const Known& known : binding.op.inputs[i].is_list
                                  ? lists.at(list++)
                                  : std::vector<Known>(1, inputs.at(input++))) {
      describe(i, known, NextItem(binding, i, call));
    }
  }
}

bool Holds(const std::vector<int>& indices, int index) {
  return std::count(indices.begin(), indices.end(), index);
}

void SetShape(const Binding& binding, int index, std::vector<int64_t> shape, Tensor* input) {
  if (Holds(binding.reads_stand_in, index)) shape.erase(shape.begin());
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

bool IsGiven(const paddle::Tensor& tensor) {
  // A gradient that was not produced has no dtype.
  return tensor.defined() && tensor.dtype() != paddle::DataType::UNDEFINED;
}

// Calls visit(index of the input, item within it if it is a list, tensor) for each that is given.
template <typename Visitor>
void ForEachInput(const Arguments& arguments, const Visitor& visit) {
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    for (size_t item = 0; item < arguments.inputs[i].count; ++item) {
      paddle::Tensor& source = arguments.inputs[i].first[item];
      if (IsGiven(source)) visit(i, item, source);
    }
  }
}

// An input that is updated in place is an output too.
void GiveMemoryToEmptyUpdates(const Binding& binding, const Arguments& arguments,
                              const paddle::Place& place) {
  ForEachInput(arguments, [&](size_t i, size_t, paddle::Tensor& tensor) {
    if (!Holds(binding.updates, i) || tensor.initialized()) return;
    tensor.set_impl(NewTensor(tensor.shape(), tensor.dtype(), place).impl());
  });
}

class PaddleAllocator : public Allocator {
 public:
  PaddleAllocator(const paddle::Place& place, const Call& call, const Arguments& arguments)
      : place_(place), call_(call), arguments_(arguments), scratch_(place) {}

  void* AllocateOutput(const Tensor& output) override {
    const size_t index = &output - call_.outputs.data();
    if (arguments_.outputs[index]) return SetOutput(index, output.shape, output.dtype);
    return scratch_.Allocate(MultiplyDims(output.numel(), SizeOf(output.dtype)));
  }

  void* AllocateScratch(int64_t bytes) override { return scratch_.Allocate(bytes); }

  void* SetOutput(size_t index, const std::vector<int64_t>& shape, DType dtype) {
    return AllocateInto(arguments_.outputs[index], shape, ToPaddle(dtype), place_);
  }

 private:
  paddle::Place place_;
  const Call& call_;
  const Arguments& arguments_;
  ScratchArena scratch_;
};

Tensor& ItemOf(const Binding& binding, Call& call, size_t index, size_t item) {
  return binding.op.inputs[index].is_list ? call.lists[index][item] : call.inputs[index];
}

void ViewInputs(const Binding& binding, const Arguments& arguments, Call& call) {
  for (size_t i = 0; i < call.lists.size(); ++i) {
    if (binding.op.inputs[i].is_list) call.lists[i].resize(arguments.inputs[i].count);
  }
  ForEachInput(arguments, [&](size_t i, size_t item, const paddle::Tensor& source) {
    Tensor& input = ItemOf(binding, call, i, item);
    input.name = binding.op.inputs[i].name;
    Require(source.is_dense_tensor(), input.name,
            " must be a dense tensor, but received a sparse one");
    input.present = true;
    input.dtype = FromPaddle(source.dtype(), input.name);
    SetShape(binding, i, source.shape(), &input);
    if (source.numel() == 0) return;
    Require(source.initialized(), input.name, " must hold data, but its memory has been released");
    input.memory = const_cast<void*>(source.data());
  });
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& t) { return reinterpret_cast<uintptr_t>(t.memory); };
  const auto end = [&](const Tensor& t) { return start(t) + t.numel() * SizeOf(t.dtype); };
  return a.memory && b.memory && start(a) < end(b) && start(b) < end(a);
}

// Paddle gives an op a copy of a strided view, which so overlaps nothing.
void RefuseOverlaps(const Binding& binding, const Arguments& arguments, Call& call) {
  for (size_t index : binding.updates) {
    for (size_t item = 0; item < arguments.inputs[index].count; ++item) {
      const Tensor& updated = ItemOf(binding, call, index, item);
      ForEachInput(arguments, [&](size_t i, size_t other_item, const paddle::Tensor&) {
        const Tensor& other = ItemOf(binding, call, i, other_item);
        Require(i == index || !Overlap(updated, other), updated.name,
                " must not overlap another argument, but shares memory with ", other.name);
      });
    }
  }
}

// As in Paddle's own ops, a GPU wins over the host, and pinned memory asks for the current GPU.
paddle::Place PlaceToRun(const Binding& binding, const Arguments& arguments) {
  const paddle::Tensor* chosen = nullptr;
  // An empty tensor has nothing to read, so its place counts only if all are empty.
  const auto rank = [](const paddle::Tensor& tensor) {
    return 4 * (tensor.numel() != 0) + (tensor.is_cpu() ? 0 : tensor.is_gpu_pinned() ? 1 : 2);
  };
  ForEachInput(arguments, [&](size_t, size_t, const paddle::Tensor& source) {
    if (!chosen || rank(source) > rank(*chosen)) chosen = &source;
  });
  Require(chosen, binding.op.inputs[0].name, " must hold data, but is uninitialised");
#ifdef PMO_WITH_CUDA
  if (chosen->is_gpu_pinned()) return phi::GPUPlace(DeviceGuard::Current());
#endif
  return chosen->place();
}

#ifdef PMO_WITH_CUDA
void RunOnGpu(const Binding& binding, const Arguments& arguments, const paddle::Place& place,
              Allocator& allocator, Call& call) {
  const DeviceGuard guard(place.GetDeviceId());
  // A tensor gives the current stream of the current device. Paddle's other ways need cuDNN's
  // headers.
  void* stream = paddle::Tensor().stream();
  RaiseGpuFault(stream);
  const GpuContext gpu(allocator, ReportedName(binding, arguments.attributes), stream);
  ForEachInput(arguments, [&](size_t i, size_t item, const paddle::Tensor& source) {
    if (source.numel() == 0 || source.place() == place) return;
    Tensor& input = ItemOf(binding, call, i, item);
    Require(source.is_cpu() || source.is_gpu_pinned(), input.name, " must be on the host or on ",
            place, " with the other inputs, but is on ", source.place());
    Require(!Holds(binding.updates, i), input.name, " must be on ", place,
            " with the other inputs, since it is updated in place, but is on ", source.place());
    input.memory = gpu.CopyToDevice(input);
  });
  RunOp(binding.op, gpu, call);
}
#endif

void RunOn(const Binding& binding, const Arguments& arguments, const paddle::Place& place,
           Allocator& allocator, Call& call) {
#ifdef PMO_WITH_CUDA
  if (place.GetType() == phi::AllocationType::GPU)
    return RunOnGpu(binding, arguments, place, allocator, call);
  RaiseGpuFault();
#endif
  Require(place.GetType() == phi::AllocationType::CPU,
          "inputs must be on the CPU or a CUDA GPU, but are on ", place);
  RunOp(binding.op, CpuContext(allocator, ReportedName(binding, arguments.attributes)), call);
}

}  // namespace

void RunKernel(const Binding& binding, const Arguments& arguments) try {
  Call call = NewCall(binding, arguments.attributes);
  ViewInputs(binding, arguments, call);
  if (arguments.refuse_overlaps) RefuseOverlaps(binding, arguments, call);
  const paddle::Place place = PlaceToRun(binding, arguments);
  PaddleAllocator allocator(place, call, arguments);
  RunOn(binding, arguments, place, allocator, call);
  for (size_t i = call.outputs.size(); i < arguments.outputs.size(); ++i) {
    const Tensor& input = call.inputs[binding.emits_stand_in[i - call.outputs.size()]];
    allocator.SetOutput(i, StandInShape(input), input.dtype);
  }
  if (kEmptyOutputsNeedMemory && !binding.updates.empty()) {
    GiveMemoryToEmptyUpdates(binding, arguments, place);
  }
} catch (...) {
  RethrowAsPaddleError(ReportedName(binding, arguments.attributes));
}

void RunNamedKernel(const Binding& binding, paddle::CustomOpKernelContext* ctx) {
  Arguments arguments;
  arguments.attributes = FromPaddle(ctx->Attrs());
  for (size_t i = 0; i < binding.op.inputs.size(); ++i) {
    const auto [first, end] = ctx->InputRangeAt(i);
    arguments.inputs.push_back({ctx->AllMutableInput()->data() + first, end - first});
  }
  for (size_t i = 0; i < OutputCount(binding); ++i) {
    arguments.outputs.push_back(ctx->MutableOutputAt(i));
  }
  RunKernel(binding, arguments);
}

Shapes InferShapes(const Binding& binding, const Shapes& inputs, const std::vector<Shapes>& lists,
                   const Attributes& attributes) try {
  Call call = NewCall(binding, FromPaddle(attributes));
  DescribeInputs(binding, inputs, lists, call, [&](int i, const auto& shape, Tensor& input) {
    // None and a 0-D tensor look alike here.
    input.present = !binding.op.inputs[i].optional || !shape.empty();
    if (input.present) SetShape(binding, i, shape, &input);
  });
  InferOutputs(binding.op, call);
  Shapes shapes;
  for (const Tensor& output : call.outputs) shapes.push_back(output.shape);
  for (int i : binding.emits_stand_in) shapes.push_back(StandInShape(call.inputs[i]));
  return shapes;
} catch (...) {
  KeepInferenceError(ReportedName(binding, FromPaddle(attributes)));
  return Shapes(OutputCount(binding), {0});
}

DataTypes InferDataTypes(const Binding& binding, const DataTypes& inputs,
                         const std::vector<DataTypes>& lists, const Attributes& attributes) try {
  Call call = NewCall(binding, FromPaddle(attributes));
  DescribeInputs(binding, inputs, lists, call, [&](int i, auto dtype, Tensor& input) {
    input.dtype = FromPaddle(dtype, binding.op.inputs[i].name);
    input.present = !binding.op.inputs[i].optional || input.dtype != DType::kUnknown;
  });
  InferOutputs(binding.op, call);
  DataTypes dtypes;
  for (const Tensor& output : call.outputs) dtypes.push_back(ToPaddle(output.dtype));
  for (int i : binding.emits_stand_in) dtypes.push_back(ToPaddle(call.inputs[i].dtype));
  return dtypes;
} catch (...) {
  KeepInferenceError(ReportedName(binding, FromPaddle(attributes)));
  return DataTypes(OutputCount(binding), paddle::DataType::FLOAT32);
}

}  // namespace pmo
