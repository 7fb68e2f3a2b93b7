#include "bindings/c_api/runtime.h"

#include <cstdio>
#include <utility>

namespace pmo {
namespace {

class CallbackAllocator : public Allocator {
 public:
  CallbackAllocator(const PmoRuntime& runtime, const Call& call) : runtime_(runtime), call_(call) {}

  void* AllocateOutput(const Tensor& output) override {
    const PmoTensor description{nullptr, output.shape.data(), output.rank(),
                                static_cast<int32_t>(output.dtype)};
    const auto index = static_cast<int32_t>(&output - call_.outputs.data());
    return Checked(runtime_.allocate_output(index, &description), output.numel());
  }

  void* AllocateScratch(int64_t bytes) override {
    return Checked(runtime_.allocate_scratch(bytes), bytes);
  }

 private:
  static void* Checked(void* memory, int64_t size) {
    if (memory == nullptr && size > 0) Fail(ErrorKind::kMemory, "out of memory");
    return memory;
  }

  const PmoRuntime& runtime_;
  const Call& call_;
};

Tensor View(const PmoTensor* source) {
  Tensor view;
  if (source == nullptr) return view;
  view.Set(Shape(std::vector<int64_t>(source->shape, source->shape + source->rank)),
           static_cast<DType>(source->dtype));
  view.memory = source->data;
  return view;
}

void Run(const OpDef& op, const PmoRuntime& runtime, Call& call) {
  CallbackAllocator allocator(runtime, call);
#ifdef PMO_WITH_CUDA
  RaiseGpuFault(runtime.stream);
#endif
  if (runtime.device < 0) return RunOp(op, CpuContext(allocator, op.name), call);
#ifdef PMO_WITH_CUDA
  const DeviceGuard guard(runtime.device);
  RunOp(op, GpuContext(allocator, op.name, runtime.stream, runtime.act_as), call);
#else
  Fail(ErrorKind::kRuntime, "this library was built without CUDA");
#endif
}

}  // namespace

int32_t CallFromC(const OpDef& op, PmoRuntime* runtime, std::initializer_list<CInput> inputs,
                  std::vector<Attribute> attributes) noexcept {
  try {
    Call call;
    for (const auto& [first, count] : inputs) {
      call.inputs.push_back(View(first));
      TensorList& list = call.lists.emplace_back();
      for (int64_t i = 0; i < count; ++i) list.push_back(View(first + i));
    }
    call.attributes = std::move(attributes);
    Run(op, *runtime, call);
    return 0;
  } catch (...) {
    const auto [kind, message] = CurrentFailure(op.name);
    std::snprintf(runtime->error, sizeof(runtime->error), "%s", message.c_str());
    return static_cast<int32_t>(kind);
  }
}

}  // namespace pmo
