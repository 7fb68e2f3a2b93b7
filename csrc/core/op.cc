#include "core/op.h"

namespace pmo {
namespace {

void PrepareOutputs(const OpDef& op, const Context& ctx, Call& call) {
  InferOutputs(op, call);
  for (Tensor& output : call.outputs) {
    if (output.numel() != kDynamic) ctx.Allocate(&output, output.shape);
  }
}

void CheckList(const char* name, TensorList& list) {
  Require(!list.empty(), name, " must hold at least one tensor, but is empty");
  for (Tensor& item : list) {
    item.name = name;
    Require(item.present, name, " must hold data in every item, but one is uninitialised");
    if (item.dtype == list[0].dtype) continue;
    Fail(ErrorKind::kType, name, " must have one dtype, but holds ", list[0].dtype, " and ",
         item.dtype);
  }
}

}  // namespace

void InferOutputs(const OpDef& op, Call& call) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    Tensor& input = call.inputs.at(i);
    if (op.inputs[i].is_list) {
      CheckList(op.inputs[i].name, call.lists.at(i));
      input = call.lists[i].front();
    }
    input.name = op.inputs[i].name;
    if (!input.present && !op.inputs[i].optional) {
      Fail(ErrorKind::kType, input.name, " must be a Tensor, but received None");
    }
  }
  call.outputs.assign(op.outputs.size(), Tensor());
  for (size_t i = 0; i < op.outputs.size(); ++i) call.outputs[i].name = op.outputs[i];
  op.infer_meta(call);
}

void RunOp(const OpDef& op, const CpuContext& ctx, Call& call) {
  PrepareOutputs(op, ctx, call);
  op.run_cpu(ctx, call);
}

void RunOp(const OpDef& op, const GpuContext& ctx, Call& call) {
  PrepareOutputs(op, ctx, call);
  op.run_gpu(ctx, call);
}

}  // namespace pmo
