// The two entries that serve every eager call. _runtime/op_call.py packs their arguments.
//
// Paddle lets an op have a list of outputs only if it updates a list of inputs, so the caller
// passes a None for each new output, followed by the tensors that really are updated. Attributes
// travel by type: `integers` (a list as its length, then its items), `reals`, and `texts`, whose
// first is the op's registered name. Names are short, since Paddle copies them on every call.
#include "bindings/paddle/operators.h"

#include <algorithm>
#include <utility>

namespace pmo {
namespace {

using KernelContext = paddle::CustomOpKernelContext;

template <typename T>
const std::vector<T>& Packed(const KernelContext& ctx, int index) {
  return *paddle::any_cast<std::vector<T>>(&ctx.Attrs()[index]);
}

// The places that have been left out of a list: a bit for each of the first 63.
class Gaps {
 public:
  // The `from_end`-th last of the integers.
  Gaps(const KernelContext& ctx, int from_end) : bits_(Packed<int64_t>(ctx, 0).end()[-from_end]) {}

  bool Has(int place) const { return place < kMost && bits_ >> place & 1; }
  // Where the item is in what is left of the list.
  int Closed(int place) const {
    return place - __builtin_popcountll(bits_ & ((uint64_t{1} << std::min(place, kMost)) - 1));
  }

 private:
  static constexpr int kMost = 63;
  const uint64_t bits_;
};

class PackedCall {
 public:
  explicit PackedCall(const KernelContext& ctx)
      : integers_(Packed<int64_t>(ctx, 0).data()),
        reals_(Packed<float>(ctx, 1).data()),
        texts_(Packed<std::string>(ctx, 2).data()),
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
// Inputs that are None are left out, since Paddle would keep each, and make it a gradient. So
// `integers` ends with the gaps among the inputs, the gradient's inputs and the gradient's outputs.
template <const Binding* Operator::* kPass>
void Train(KernelContext* ctx) {
  PackedCall packed(*ctx);
  const Binding& binding = *(packed.op().*kPass);
  Arguments arguments;
  arguments.attributes = packed.TakeAttributes();
  constexpr bool kIsForward = kPass == &Operator::forward;
  const Gaps input_gaps(*ctx, kIsForward ? 3 : 2), gradient_gaps(*ctx, 1);
  arguments.inputs.reserve(binding.train_inputs.size());
  for (int i : binding.train_inputs) {
    arguments.inputs.push_back(
        input_gaps.Has(i) ? Items{} : Items{&ctx->MutableInputAt(input_gaps.Closed(i)), 1});
  }
  arguments.outputs.reserve(binding.train_outputs.size());
  for (int i : binding.train_outputs) {
    if (kIsForward) {
      arguments.outputs.push_back(ctx->MutableOutputAt(i));
    } else {
      arguments.outputs.push_back(
          gradient_gaps.Has(i) ? nullptr : ctx->MutableOutputAt(gradient_gaps.Closed(i)));
    }
  }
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
