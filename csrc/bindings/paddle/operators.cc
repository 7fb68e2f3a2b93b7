// The two entries that serve every eager call. _runtime/op_call.py packs their arguments.
//
// Paddle lets an op have a list of outputs only if it updates a list of inputs, so the caller
// passes a None for each new output, followed by the tensors that really are updated. Attributes
// travel by type: `integers` (a list as its length, then its items), `reals`, and `texts`, whose
// first is the op's registered name. Names are short, since Paddle copies them on every call.
#include "bindings/paddle/operators.h"

#include <utility>

namespace pmo {
namespace {

using KernelContext = paddle::CustomOpKernelContext;

template <typename T>
const T* Packed(const KernelContext& ctx, int index) {
  return paddle::any_cast<std::vector<T>>(&ctx.Attrs()[index])->data();
}

class PackedCall {
 public:
  explicit PackedCall(const KernelContext& ctx)
      : integers_(Packed<int64_t>(ctx, 0)),
        reals_(Packed<float>(ctx, 1)),
        texts_(Packed<std::string>(ctx, 2)),
        op_(kOperators.at(*texts_++)) {}

  const Operator& op() const { return op_; }
  int64_t NextInteger() { return *integers_++; }

  std::vector<Attribute> TakeAttributes() {
    std::vector<Attribute> attributes;
    attributes.reserve(op_.attribute_types.size());
    for (char type : op_.attribute_types) attributes.push_back(Next(type));
    return attributes;
  }

 private:
  Attribute Next(char type) {
    if (type == 'b') return NextInteger() != 0;
    if (type == 'i') return NextInteger();
    if (type == 'f') return *reals_++;
    if (type == 's') return *texts_++;
    const int64_t count = NextInteger();
    integers_ += count;
    return std::vector<int64_t>(integers_ - count, integers_);
  }

  const int64_t* integers_;
  const float* reals_;
  const std::string* texts_;
  const Operator& op_;
};

// Records no gradient. `integers` starts with the length of each input that is a list.
void Run(KernelContext* ctx) {
  PackedCall packed(*ctx);
  const Binding& binding = *packed.op().forward;
  Arguments arguments;
  arguments.inputs.reserve(binding.op.inputs.size());
  for (const InputDef& input : binding.op.inputs) {
    arguments.inputs.push_back({nullptr, input.is_list ? size_t(packed.NextInteger()) : 1});
  }
  arguments.attributes = packed.TakeAttributes();
  paddle::Tensor* next = ctx->AllMutableInput()->data() + binding.op.outputs.size();
  const auto take = [&](Items& items) { items.first = std::exchange(next, next + items.count); };
  for (int i : binding.updates) take(arguments.inputs[i]);
  for (Items& items : arguments.inputs) {
    if (!items.first) take(items);
  }
  arguments.outputs.resize(binding.op.outputs.size());
  for (size_t i = 0; i < arguments.outputs.size(); ++i) {
    arguments.outputs[i] = ctx->MutableOutputAt(i);
  }
  arguments.refuse_overlaps = true;
  RunKernel(binding, arguments);
}

// Inputs and outputs each come as two lists: those that Paddle may free, and those that it keeps
// for the gradient. In that order, since paddle.grad can end only at an op's very first output.
template <const Binding* Operator::* kPass>
void Train(KernelContext* ctx) {
  PackedCall packed(*ctx);
  const Binding& binding = *(packed.op().*kPass);
  Arguments arguments;
  arguments.attributes = packed.TakeAttributes();
  arguments.inputs.reserve(binding.train_inputs.size());
  for (int i : binding.train_inputs) arguments.inputs.push_back({&ctx->MutableInputAt(i), 1});
  arguments.outputs.reserve(binding.train_outputs.size());
  for (int i : binding.train_outputs) arguments.outputs.push_back(ctx->MutableOutputAt(i));
  arguments.refuse_overlaps = true;
  RunKernel(binding, arguments);
}

std::vector<std::string> PackedAttributes() {
  return {"i: std::vector<int64_t>", "r: std::vector<float>", "t: std::vector<std::string>"};
}

}  // namespace

// Adds the entry of the op of that name, or of every op if it is null. Returns whether any is new;
// Paddle learns of those when it next loads this library.
PMO_EXPORT bool pmo_add_named_entries(const char* wanted) {
  const auto& entries = paddle::OpMetaInfoMap::Instance().GetMap();
  const size_t before = entries.size();
  for (const auto& [name, op] : kOperators) {
    if ((!wanted || name == wanted) && !entries.count(std::string(name))) op.add_named_entry();
  }
  return entries.size() != before;
}

}  // namespace pmo

// s: the slots for outputs y. x: the other inputs. A leading k: kept for the gradient.
PD_BUILD_OP(pmo_run)
    .Inputs({"s@VECTOR", "x@VECTOR"})
    .Outputs({"y@VECTOR"})
    .Attrs(pmo::PackedAttributes())
    .SetInplaceMap({{"s@VECTOR", "y@VECTOR"}})
    .SetKernelFn(pmo::Run);

// OPTIONAL lets the gradient leave out the inputs that get none.
PD_BUILD_OP(pmo_train)
    .Inputs({"s@VECTOR", "ks@VECTOR", "x@VECTOR@OPTIONAL", "kx@VECTOR@OPTIONAL"})
    .Outputs({"y@VECTOR", "ky@VECTOR"})
    .Attrs(pmo::PackedAttributes())
    .SetInplaceMap({{"ks@VECTOR", "ky@VECTOR"}, {"s@VECTOR", "y@VECTOR"}})
    .SetKernelFn(pmo::Train<&pmo::Operator::forward>);

PD_BUILD_GRAD_OP(pmo_train)
    .Inputs({"kx@VECTOR@OPTIONAL", "ky@VECTOR", "y@VECTOR@GRAD", "ky@VECTOR@GRAD"})
    .Outputs({"x@VECTOR@OPTIONAL@GRAD", "kx@VECTOR@OPTIONAL@GRAD"})
    .Attrs(pmo::PackedAttributes())
    .SetKernelFn(pmo::Train<&pmo::Operator::gradient>);
