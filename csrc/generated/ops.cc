// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "generated/ops.h"

#include "generated/infermeta.h"
#include "infermeta/checks.h"
#include "kernels/aux_loss_kernel.h"
#include "kernels/combine_kernel.h"
#include "kernels/dispatch_grad_kernel.h"
#include "kernels/dispatch_kernel.h"
#include "kernels/expert_ids_kernel.h"
#include "kernels/rms_norm_kernel.h"

namespace pmo {

static void InferMoeGateDispatch(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchInferMeta(
      /*x=*/call.inputs[0],
      /*gate_logits=*/call.inputs[1],
      /*corr_bias=*/call.inputs[2],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*use_pad=*/call.Get<bool>(2),
      /*y=*/&call.outputs[0],
      /*combine_weights=*/&call.outputs[1],
      /*scatter_index=*/&call.outputs[2],
      /*expert_offset=*/&call.outputs[3],
      /*expert_id=*/&call.outputs[4]);
}

template <typename Context>
static void RunMoeGateDispatch(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*gate_logits=*/call.inputs[1],
        /*corr_bias=*/call.inputs[2],
        /*k=*/call.Get<int64_t>(0),
        /*capacity=*/call.Get<int64_t>(1),
        /*use_pad=*/call.Get<bool>(2),
        /*y=*/&call.outputs[0],
        /*combine_weights=*/&call.outputs[1],
        /*scatter_index=*/&call.outputs[2],
        /*expert_offset=*/&call.outputs[3],
        /*expert_id=*/&call.outputs[4]);
  });
}

const OpDef kMoeGateDispatch = {
    "moe_gate_dispatch",
    {{"x", false}, {"gate_logits", false}, {"corr_bias", true}},
    {"y", "combine_weights", "scatter_index", "expert_offset", "expert_id"},
    InferMoeGateDispatch,
    RunMoeGateDispatch<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatch<GpuContext>)};

static void InferMoeGateDispatchBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  DispatchBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*gate_logits=*/call.inputs[1],
      /*y_grad=*/call.inputs[5],
      /*combine_weights_grad=*/call.inputs[6],
      /*x_grad=*/&call.outputs[0],
      /*gate_logits_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchBackward(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchGradKernel<decltype(element)>(
        ctx,
        /*combine_weights=*/call.inputs[2],
        /*scatter_index=*/call.inputs[3],
        /*expert_id=*/call.inputs[4],
        /*y_grad=*/call.inputs[5],
        /*combine_weights_grad=*/call.inputs[6],
        /*x_grad=*/&call.outputs[0],
        /*gate_logits_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchBackward = {
    "moe_gate_dispatch_backward",
    {{"x", false}, {"gate_logits", false}, {"combine_weights", false}, {"scatter_index", false}, {"expert_id", false}, {"y_grad", true}, {"combine_weights_grad", true}},
    {"x_grad", "gate_logits_grad"},
    InferMoeGateDispatchBackward,
    RunMoeGateDispatchBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchBackward<GpuContext>)};

static void InferMoeGateDispatchGrad(Call& call) {
  RequireDType(call.inputs[3], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchGradInferMeta(
      /*combine_weights=*/call.inputs[0],
      /*scatter_index=*/call.inputs[1],
      /*expert_id=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*combine_weights_grad=*/call.inputs[4],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*use_pad=*/call.Get<bool>(2),
      /*num_experts=*/call.GetOptional(3),
      /*x_grad=*/&call.outputs[0],
      /*gate_logits_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[3].dtype, [&](auto element) {
    MoeGateDispatchGradKernel<decltype(element)>(
        ctx,
        /*combine_weights=*/call.inputs[0],
        /*scatter_index=*/call.inputs[1],
        /*expert_id=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*combine_weights_grad=*/call.inputs[4],
        /*x_grad=*/&call.outputs[0],
        /*gate_logits_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchGrad = {
    "moe_gate_dispatch_grad",
    {{"combine_weights", false}, {"scatter_index", false}, {"expert_id", false}, {"y_grad", false}, {"combine_weights_grad", true}},
    {"x_grad", "gate_logits_grad"},
    InferMoeGateDispatchGrad,
    RunMoeGateDispatchGrad<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchGrad<GpuContext>)};

static void InferMoeGateDispatchPermute(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchPermuteInferMeta(
      /*x=*/call.inputs[0],
      /*gate_logits=*/call.inputs[1],
      /*corr_bias=*/call.inputs[2],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*world_size=*/call.Get<int64_t>(2),
      /*y=*/&call.outputs[0],
      /*combine_weights=*/&call.outputs[1],
      /*scatter_index=*/&call.outputs[2],
      /*expert_offset=*/&call.outputs[3],
      /*expert_id=*/&call.outputs[4]);
}

template <typename Context>
static void RunMoeGateDispatchPermute(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchPermuteKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*gate_logits=*/call.inputs[1],
        /*corr_bias=*/call.inputs[2],
        /*k=*/call.Get<int64_t>(0),
        /*capacity=*/call.Get<int64_t>(1),
        /*world_size=*/call.Get<int64_t>(2),
        /*y=*/&call.outputs[0],
        /*combine_weights=*/&call.outputs[1],
        /*scatter_index=*/&call.outputs[2],
        /*expert_offset=*/&call.outputs[3],
        /*expert_id=*/&call.outputs[4]);
  });
}

const OpDef kMoeGateDispatchPermute = {
    "moe_gate_dispatch_permute",
    {{"x", false}, {"gate_logits", false}, {"corr_bias", true}},
    {"y", "combine_weights", "scatter_index", "expert_offset", "expert_id"},
    InferMoeGateDispatchPermute,
    RunMoeGateDispatchPermute<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPermute<GpuContext>)};

static void InferMoeGateDispatchPermuteBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  DispatchBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*gate_logits=*/call.inputs[1],
      /*y_grad=*/call.inputs[5],
      /*combine_weights_grad=*/call.inputs[6],
      /*x_grad=*/&call.outputs[0],
      /*gate_logits_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchPermuteBackward(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchPermuteGradKernel<decltype(element)>(
        ctx,
        /*combine_weights=*/call.inputs[2],
        /*scatter_index=*/call.inputs[3],
        /*expert_id=*/call.inputs[4],
        /*y_grad=*/call.inputs[5],
        /*combine_weights_grad=*/call.inputs[6],
        /*capacity=*/call.Get<int64_t>(0),
        /*world_size=*/call.Get<int64_t>(1),
        /*x_grad=*/&call.outputs[0],
        /*gate_logits_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchPermuteBackward = {
    "moe_gate_dispatch_permute_backward",
    {{"x", false}, {"gate_logits", false}, {"combine_weights", false}, {"scatter_index", false}, {"expert_id", false}, {"y_grad", true}, {"combine_weights_grad", true}},
    {"x_grad", "gate_logits_grad"},
    InferMoeGateDispatchPermuteBackward,
    RunMoeGateDispatchPermuteBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPermuteBackward<GpuContext>)};

static void InferMoeGateDispatchPermuteGrad(Call& call) {
  RequireDType(call.inputs[3], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchPermuteGradInferMeta(
      /*combine_weights=*/call.inputs[0],
      /*scatter_index=*/call.inputs[1],
      /*expert_id=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*combine_weights_grad=*/call.inputs[4],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*world_size=*/call.Get<int64_t>(2),
      /*x_grad=*/&call.outputs[0],
      /*gate_logits_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchPermuteGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[3].dtype, [&](auto element) {
    MoeGateDispatchPermuteGradKernel<decltype(element)>(
        ctx,
        /*combine_weights=*/call.inputs[0],
        /*scatter_index=*/call.inputs[1],
        /*expert_id=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*combine_weights_grad=*/call.inputs[4],
        /*capacity=*/call.Get<int64_t>(1),
        /*world_size=*/call.Get<int64_t>(2),
        /*x_grad=*/&call.outputs[0],
        /*gate_logits_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchPermuteGrad = {
    "moe_gate_dispatch_permute_grad",
    {{"combine_weights", false}, {"scatter_index", false}, {"expert_id", false}, {"y_grad", false}, {"combine_weights_grad", true}},
    {"x_grad", "gate_logits_grad"},
    InferMoeGateDispatchPermuteGrad,
    RunMoeGateDispatchPermuteGrad<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPermuteGrad<GpuContext>)};

static void InferMoeGateDispatchPartialNosoftmaxtopk(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchPartialInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weights=*/call.inputs[1],
      /*expert_id=*/call.inputs[2],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*num_experts=*/call.Get<int64_t>(2),
      /*use_pad=*/call.Get<bool>(3),
      /*expert_start_index=*/call.Get<int64_t>(4),
      /*expert_end_index=*/call.Get<int64_t>(5),
      /*reverse_token_drop=*/call.Get<bool>(6),
      /*y=*/&call.outputs[0],
      /*combine_weights_out=*/&call.outputs[1],
      /*scatter_index=*/&call.outputs[2],
      /*scatter_index_rev=*/&call.outputs[3],
      /*expert_offset=*/&call.outputs[4],
      /*expert_nums_local=*/&call.outputs[5]);
}

template <typename Context>
static void RunMoeGateDispatchPartialNosoftmaxtopk(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchPartialKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*combine_weights=*/call.inputs[1],
        /*expert_id=*/call.inputs[2],
        /*k=*/call.Get<int64_t>(0),
        /*capacity=*/call.Get<int64_t>(1),
        /*num_experts=*/call.Get<int64_t>(2),
        /*use_pad=*/call.Get<bool>(3),
        /*expert_start_index=*/call.Get<int64_t>(4),
        /*expert_end_index=*/call.Get<int64_t>(5),
        /*reverse_token_drop=*/call.Get<bool>(6),
        /*y=*/&call.outputs[0],
        /*combine_weights_out=*/&call.outputs[1],
        /*scatter_index=*/&call.outputs[2],
        /*scatter_index_rev=*/&call.outputs[3],
        /*expert_offset=*/&call.outputs[4],
        /*expert_nums_local=*/&call.outputs[5]);
  });
}

const OpDef kMoeGateDispatchPartialNosoftmaxtopk = {
    "moe_gate_dispatch_partial_nosoftmaxtopk",
    {{"x", false}, {"combine_weights", false}, {"expert_id", false}},
    {"y", "combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local"},
    InferMoeGateDispatchPartialNosoftmaxtopk,
    RunMoeGateDispatchPartialNosoftmaxtopk<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPartialNosoftmaxtopk<GpuContext>)};

static void InferMoeGateDispatchPartialBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  DispatchBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weights_out=*/call.inputs[1],
      /*y_grad=*/call.inputs[3],
      /*combine_weights_out_grad=*/call.inputs[4],
      /*x_grad=*/&call.outputs[0],
      /*combine_weights_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchPartialBackward(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeGateDispatchPartialGradKernel<decltype(element)>(
        ctx,
        /*combine_weights_out=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*combine_weights_out_grad=*/call.inputs[4],
        /*x_grad=*/&call.outputs[0],
        /*combine_weights_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchPartialBackward = {
    "moe_gate_dispatch_partial_backward",
    {{"x", false}, {"combine_weights_out", false}, {"scatter_index", false}, {"y_grad", true}, {"combine_weights_out_grad", true}},
    {"x_grad", "combine_weights_grad"},
    InferMoeGateDispatchPartialBackward,
    RunMoeGateDispatchPartialBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPartialBackward<GpuContext>)};

static void InferMoeGateDispatchPartialNosoftmaxtopkGrad(Call& call) {
  RequireDType(call.inputs[5], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeGateDispatchPartialGradInferMeta(
      /*combine_weights_out=*/call.inputs[0],
      /*scatter_index=*/call.inputs[1],
      /*y_grad=*/call.inputs[5],
      /*combine_weights_out_grad=*/call.inputs[6],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*use_pad=*/call.Get<bool>(2),
      /*expert_start_index=*/call.Get<int64_t>(3),
      /*expert_end_index=*/call.Get<int64_t>(4),
      /*x_grad=*/&call.outputs[0],
      /*combine_weights_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeGateDispatchPartialNosoftmaxtopkGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[5].dtype, [&](auto element) {
    MoeGateDispatchPartialGradKernel<decltype(element)>(
        ctx,
        /*combine_weights_out=*/call.inputs[0],
        /*scatter_index=*/call.inputs[1],
        /*y_grad=*/call.inputs[5],
        /*combine_weights_out_grad=*/call.inputs[6],
        /*x_grad=*/&call.outputs[0],
        /*combine_weights_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeGateDispatchPartialNosoftmaxtopkGrad = {
    "moe_gate_dispatch_partial_nosoftmaxtopk_grad",
    {{"combine_weights_out", false}, {"scatter_index", false}, {"scatter_index_rev", false}, {"expert_offset", false}, {"expert_nums_local", false}, {"y_grad", false}, {"combine_weights_out_grad", true}},
    {"x_grad", "combine_weights_grad"},
    InferMoeGateDispatchPartialNosoftmaxtopkGrad,
    RunMoeGateDispatchPartialNosoftmaxtopkGrad<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchPartialNosoftmaxtopkGrad<GpuContext>)};

static void InferMoeCombine(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeCombineInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weights=*/call.inputs[1],
      /*scatter_index=*/call.inputs[2],
      /*y=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeCombine(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeCombineKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*combine_weights=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*y=*/&call.outputs[0]);
  });
}

const OpDef kMoeCombine = {
    "moe_combine",
    {{"x", false}, {"combine_weights", false}, {"scatter_index", false}},
    {"y"},
    InferMoeCombine,
    RunMoeCombine<CpuContext>,
    PMO_IF_CUDA(RunMoeCombine<GpuContext>)};

static void InferMoeCombineBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeCombineBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weights=*/call.inputs[1],
      /*scatter_index=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*x_grad=*/&call.outputs[0],
      /*combine_weights_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeCombineBackward(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeCombineBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*combine_weights=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*x_grad=*/&call.outputs[0],
        /*combine_weights_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeCombineBackward = {
    "moe_combine_backward",
    {{"x", false}, {"combine_weights", false}, {"scatter_index", false}, {"y_grad", false}},
    {"x_grad", "combine_weights_grad"},
    InferMoeCombineBackward,
    RunMoeCombineBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeCombineBackward<GpuContext>)};

static void InferMoeCombineGrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeCombineGradInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weights=*/call.inputs[1],
      /*scatter_index=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*x_grad=*/&call.outputs[0],
      /*weight_terms=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeCombineGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeCombineGradKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*combine_weights=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*x_grad=*/&call.outputs[0],
        /*weight_terms=*/&call.outputs[1]);
  });
}

const OpDef kMoeCombineGrad = {
    "moe_combine_grad",
    {{"x", false}, {"combine_weights", false}, {"scatter_index", false}, {"y_grad", false}},
    {"x_grad", "weight_terms"},
    InferMoeCombineGrad,
    RunMoeCombineGrad<CpuContext>,
    PMO_IF_CUDA(RunMoeCombineGrad<GpuContext>)};

static void InferMoeCombineNoWeight(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeCombineNoWeightInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weight=*/call.inputs[1],
      /*scatter_index=*/call.inputs[2],
      /*epsilon=*/call.Get<float>(0),
      /*y=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeCombineNoWeight(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeCombineNoWeightKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*combine_weight=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*epsilon=*/call.Get<float>(0),
        /*y=*/&call.outputs[0]);
  });
}

const OpDef kMoeCombineNoWeight = {
    "moe_combine_no_weight",
    {{"x", false}, {"combine_weight", false}, {"scatter_index", false}},
    {"y"},
    InferMoeCombineNoWeight,
    RunMoeCombineNoWeight<CpuContext>,
    PMO_IF_CUDA(RunMoeCombineNoWeight<GpuContext>)};

static void InferMoeCombineNoWeightGrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeCombineNoWeightGradInferMeta(
      /*x=*/call.inputs[0],
      /*combine_weight=*/call.inputs[1],
      /*scatter_index=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*epsilon=*/call.Get<float>(0),
      /*x_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeCombineNoWeightGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeCombineNoWeightGradKernel<decltype(element)>(
        ctx,
        /*combine_weight=*/call.inputs[1],
        /*scatter_index=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*epsilon=*/call.Get<float>(0),
        /*x_grad=*/&call.outputs[0]);
  });
}

const OpDef kMoeCombineNoWeightGrad = {
    "moe_combine_no_weight_grad",
    {{"x", false}, {"combine_weight", false}, {"scatter_index", false}, {"y_grad", false}},
    {"x_grad"},
    InferMoeCombineNoWeightGrad,
    RunMoeCombineNoWeightGrad<CpuContext>,
    PMO_IF_CUDA(RunMoeCombineNoWeightGrad<GpuContext>)};

static void InferCalAuxLoss(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  CalAuxLossInferMeta(
      /*gate_prob=*/call.inputs[0],
      /*dispatch_mask=*/call.inputs[1],
      /*tokens_mask=*/call.inputs[2],
      /*dispatch_tokens_mask=*/call.inputs[3],
      /*num_experts=*/call.Get<int64_t>(0),
      /*use_group=*/call.Get<bool>(1),
      /*moe_k=*/call.Get<int64_t>(2),
      /*clip_min=*/call.Get<float>(3),
      /*l_aux_loss=*/&call.outputs[0],
      /*seqlen_float=*/&call.outputs[1],
      /*ce=*/&call.outputs[2]);
}

template <typename Context>
static void RunCalAuxLoss(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    CalAuxLossKernel<decltype(element)>(
        ctx,
        /*gate_prob=*/call.inputs[0],
        /*dispatch_mask=*/call.inputs[1],
        /*tokens_mask=*/call.inputs[2],
        /*dispatch_tokens_mask=*/call.inputs[3],
        /*num_experts=*/call.Get<int64_t>(0),
        /*use_group=*/call.Get<bool>(1),
        /*moe_k=*/call.Get<int64_t>(2),
        /*clip_min=*/call.Get<float>(3),
        /*l_aux_loss=*/&call.outputs[0],
        /*seqlen_float=*/&call.outputs[1],
        /*ce=*/&call.outputs[2]);
  });
}

const OpDef kCalAuxLoss = {
    "cal_aux_loss",
    {{"gate_prob", false}, {"dispatch_mask", false}, {"tokens_mask", true}, {"dispatch_tokens_mask", true}},
    {"l_aux_loss", "seqlen_float", "ce"},
    InferCalAuxLoss,
    RunCalAuxLoss<CpuContext>,
    PMO_IF_CUDA(RunCalAuxLoss<GpuContext>)};

static void InferCalAuxLossGrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  CalAuxLossGradInferMeta(
      /*gate_prob=*/call.inputs[0],
      /*seqlen_float=*/call.inputs[1],
      /*ce=*/call.inputs[2],
      /*l_aux_loss_grad=*/call.inputs[3],
      /*num_experts=*/call.Get<int64_t>(0),
      /*use_group=*/call.Get<bool>(1),
      /*moe_k=*/call.Get<int64_t>(2),
      /*gate_prob_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunCalAuxLossGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    CalAuxLossGradKernel<decltype(element)>(
        ctx,
        /*seqlen_float=*/call.inputs[1],
        /*ce=*/call.inputs[2],
        /*l_aux_loss_grad=*/call.inputs[3],
        /*num_experts=*/call.Get<int64_t>(0),
        /*use_group=*/call.Get<bool>(1),
        /*moe_k=*/call.Get<int64_t>(2),
        /*gate_prob_grad=*/&call.outputs[0]);
  });
}

const OpDef kCalAuxLossGrad = {
    "cal_aux_loss_grad",
    {{"gate_prob", false}, {"seqlen_float", false}, {"ce", false}, {"l_aux_loss_grad", false}},
    {"gate_prob_grad"},
    InferCalAuxLossGrad,
    RunCalAuxLossGrad<CpuContext>,
    PMO_IF_CUDA(RunCalAuxLossGrad<GpuContext>)};

static void InferFusedRmsNormExt(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  RmsNormInferMeta(
      /*x=*/call.inputs[0],
      /*scale=*/call.inputs[1],
      /*epsilon=*/call.Get<float>(0),
      /*y=*/&call.outputs[0],
      /*invvar=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedRmsNormExt(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    RmsNormKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*scale=*/call.inputs[1],
        /*epsilon=*/call.Get<float>(0),
        /*y=*/&call.outputs[0],
        /*invvar=*/&call.outputs[1]);
  });
}

const OpDef kFusedRmsNormExt = {
    "fused_rms_norm_ext",
    {{"x", false}, {"scale", false}},
    {"y", "invvar"},
    InferFusedRmsNormExt,
    RunFusedRmsNormExt<CpuContext>,
    PMO_IF_CUDA(RunFusedRmsNormExt<GpuContext>)};

static void InferFusedRmsNormExtGrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<double>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  RmsNormGradInferMeta(
      /*x=*/call.inputs[0],
      /*scale=*/call.inputs[1],
      /*invvar=*/call.inputs[2],
      /*y_grad=*/call.inputs[3],
      /*x_grad=*/&call.outputs[0],
      /*scale_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedRmsNormExtGrad(const Context& ctx, Call& call) {
  VisitDType<float, double, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    RmsNormGradKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*scale=*/call.inputs[1],
        /*invvar=*/call.inputs[2],
        /*y_grad=*/call.inputs[3],
        /*x_grad=*/&call.outputs[0],
        /*scale_grad=*/&call.outputs[1]);
  });
}

const OpDef kFusedRmsNormExtGrad = {
    "fused_rms_norm_ext_grad",
    {{"x", false}, {"scale", false}, {"invvar", false}, {"y_grad", false}},
    {"x_grad", "scale_grad"},
    InferFusedRmsNormExtGrad,
    RunFusedRmsNormExtGrad<CpuContext>,
    PMO_IF_CUDA(RunFusedRmsNormExtGrad<GpuContext>)};

static void InferExpandModalityExpertId(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>, kDTypeOf<int64_t>});
  ExpandModalityExpertIdInferMeta(
      /*expert_id=*/call.inputs[0],
      /*num_expert_per_modality=*/call.Get<int64_t>(0),
      /*group_size=*/call.Get<int64_t>(1),
      /*modality_offset=*/call.Get<int64_t>(2),
      /*is_group_expert=*/call.Get<bool>(3),
      /*expert_id_out=*/&call.outputs[0]);
}

template <typename Context>
static void RunExpandModalityExpertId(const Context& ctx, Call& call) {
  VisitDType<int32_t, int64_t>(call.inputs[0].dtype, [&](auto element) {
    ExpandModalityExpertIdKernel<decltype(element)>(
        ctx,
        /*expert_id=*/call.inputs[0],
        /*num_expert_per_modality=*/call.Get<int64_t>(0),
        /*group_size=*/call.Get<int64_t>(1),
        /*modality_offset=*/call.Get<int64_t>(2),
        /*is_group_expert=*/call.Get<bool>(3),
        /*expert_id_out=*/&call.outputs[0]);
  });
}

const OpDef kExpandModalityExpertId = {
    "expand_modality_expert_id",
    {{"expert_id", false}},
    {"expert_id_out"},
    InferExpandModalityExpertId,
    RunExpandModalityExpertId<CpuContext>,
    PMO_IF_CUDA(RunExpandModalityExpertId<GpuContext>)};

static void InferBuildSrcRankAndLocalExpertId(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int64_t>});
  BuildSrcRankAndLocalExpertIdInferMeta(
      /*expert_num_global_tensor=*/call.inputs[0],
      /*expert_num_global=*/call.Get<std::vector<int64_t>>(0),
      /*num_local_experts=*/call.Get<int64_t>(1),
      /*src_rank=*/&call.outputs[0],
      /*local_expert_id=*/&call.outputs[1]);
}

template <typename Context>
static void RunBuildSrcRankAndLocalExpertId(const Context& ctx, Call& call) {
  VisitDType<int64_t>(call.inputs[0].dtype, [&](auto element) {
    BuildSrcRankAndLocalExpertIdKernel<decltype(element)>(
        ctx,
        /*expert_num_global_tensor=*/call.inputs[0],
        /*expert_num_global=*/call.Get<std::vector<int64_t>>(0),
        /*num_local_experts=*/call.Get<int64_t>(1),
        /*src_rank=*/&call.outputs[0],
        /*local_expert_id=*/&call.outputs[1]);
  });
}

const OpDef kBuildSrcRankAndLocalExpertId = {
    "build_src_rank_and_local_expert_id",
    {{"expert_num_global_tensor", false}},
    {"src_rank", "local_expert_id"},
    InferBuildSrcRankAndLocalExpertId,
    RunBuildSrcRankAndLocalExpertId<CpuContext>,
    PMO_IF_CUDA(RunBuildSrcRankAndLocalExpertId<GpuContext>)};

static void InferIntBincount(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>, kDTypeOf<int64_t>});
  IntBincountInferMeta(
      /*x=*/call.inputs[0],
      /*low=*/call.Get<int64_t>(0),
      /*high=*/call.Get<int64_t>(1),
      /*dtype=*/call.GetDType(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunIntBincount(const Context& ctx, Call& call) {
  VisitDType<int32_t, int64_t>(call.inputs[0].dtype, [&](auto element) {
    IntBincountKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*low=*/call.Get<int64_t>(0),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kIntBincount = {
    "int_bincount",
    {{"x", false}},
    {"out"},
    InferIntBincount,
    RunIntBincount<CpuContext>,
    PMO_IF_CUDA(RunIntBincount<GpuContext>)};

}  // namespace pmo
