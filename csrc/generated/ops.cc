// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "generated/ops.h"

#include "generated/infermeta.h"
#include "infermeta/checks.h"
#include "kernels/ops/aux_loss_kernel.h"
#include "kernels/ops/combine_kernel.h"
#include "kernels/ops/deep_gemm_kernel.h"
#include "kernels/ops/dispatch_grad_kernel.h"
#include "kernels/ops/dispatch_kernel.h"
#include "kernels/ops/exchange_kernel.h"
#include "kernels/ops/expert_ids_kernel.h"
#include "kernels/ops/experts_kernel.h"
#include "kernels/ops/fp8_gemm_kernel.h"
#include "kernels/ops/gemm_kernel.h"
#include "kernels/ops/group_quant_kernel.h"
#include "kernels/ops/masked_capacity_kernel.h"
#include "kernels/ops/moe_router_kernel.h"
#include "kernels/ops/pair_values_kernel.h"
#include "kernels/ops/permute_kernel.h"
#include "kernels/ops/quant_kernel.h"
#include "kernels/ops/rms_norm_kernel.h"
#include "kernels/ops/router_kernel.h"
#include "kernels/ops/subbatch_kernel.h"
#include "kernels/ops/swiglu_kernel.h"
#include "kernels/ops/te_permute_kernel.h"
#include "kernels/ops/te_router_kernel.h"
#include "kernels/ops/unpermute_kernel.h"
#include "kernels/ops/weight_copies_kernel.h"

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
    {{"x", false, false}, {"gate_logits", false, false}, {"corr_bias", true, false}},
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
    {{"x", false, false}, {"gate_logits", false, false}, {"combine_weights", false, false}, {"scatter_index", false, false}, {"expert_id", false, false}, {"y_grad", true, false}, {"combine_weights_grad", true, false}},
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
    {{"combine_weights", false, false}, {"scatter_index", false, false}, {"expert_id", false, false}, {"y_grad", false, false}, {"combine_weights_grad", true, false}},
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
    {{"x", false, false}, {"gate_logits", false, false}, {"corr_bias", true, false}},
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
    {{"x", false, false}, {"gate_logits", false, false}, {"combine_weights", false, false}, {"scatter_index", false, false}, {"expert_id", false, false}, {"y_grad", true, false}, {"combine_weights_grad", true, false}},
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
    {{"combine_weights", false, false}, {"scatter_index", false, false}, {"expert_id", false, false}, {"y_grad", false, false}, {"combine_weights_grad", true, false}},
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
    {{"x", false, false}, {"combine_weights", false, false}, {"expert_id", false, false}},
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
    {{"x", false, false}, {"combine_weights_out", false, false}, {"scatter_index", false, false}, {"y_grad", true, false}, {"combine_weights_out_grad", true, false}},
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
    {{"combine_weights_out", false, false}, {"scatter_index", false, false}, {"scatter_index_rev", false, false}, {"expert_offset", false, false}, {"expert_nums_local", false, false}, {"y_grad", false, false}, {"combine_weights_out_grad", true, false}},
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
    {{"x", false, false}, {"combine_weights", false, false}, {"scatter_index", false, false}},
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
    {{"x", false, false}, {"combine_weights", false, false}, {"scatter_index", false, false}, {"y_grad", false, false}},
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
    {{"x", false, false}, {"combine_weights", false, false}, {"scatter_index", false, false}, {"y_grad", false, false}},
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
    {{"x", false, false}, {"combine_weight", false, false}, {"scatter_index", false, false}},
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
    {{"x", false, false}, {"combine_weight", false, false}, {"scatter_index", false, false}, {"y_grad", false, false}},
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
    {{"gate_prob", false, false}, {"dispatch_mask", false, false}, {"tokens_mask", true, false}, {"dispatch_tokens_mask", true, false}},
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
    {{"gate_prob", false, false}, {"seqlen_float", false, false}, {"ce", false, false}, {"l_aux_loss_grad", false, false}},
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
    {{"x", false, false}, {"scale", false, false}},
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
    {{"x", false, false}, {"scale", false, false}, {"invvar", false, false}, {"y_grad", false, false}},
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
    {{"expert_id", false, false}},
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
    {{"expert_num_global_tensor", false, false}},
    {"src_rank", "local_expert_id"},
    InferBuildSrcRankAndLocalExpertId,
    RunBuildSrcRankAndLocalExpertId<CpuContext>,
    PMO_IF_CUDA(RunBuildSrcRankAndLocalExpertId<GpuContext>)};

static void InferMoeLimitCapacity(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>});
  MoeLimitCapacityInferMeta(
      /*expert_ids=*/call.inputs[0],
      /*num_experts=*/call.Get<int64_t>(0),
      /*capacity_factor=*/call.Get<float>(1),
      /*kept_ids=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeLimitCapacity(const Context& ctx, Call& call) {
  VisitDType<int32_t>(call.inputs[0].dtype, [&](auto element) {
    MoeLimitCapacityKernel<decltype(element)>(
        ctx,
        /*expert_ids=*/call.inputs[0],
        /*num_experts=*/call.Get<int64_t>(0),
        /*capacity_factor=*/call.Get<float>(1),
        /*kept_ids=*/&call.outputs[0]);
  });
}

const OpDef kMoeLimitCapacity = {
    "moe_limit_capacity",
    {{"expert_ids", false, false}},
    {"kept_ids"},
    InferMoeLimitCapacity,
    RunMoeLimitCapacity<CpuContext>,
    PMO_IF_CUDA(RunMoeLimitCapacity<GpuContext>)};

static void InferMoeLimitMaskedCapacity(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>});
  MoeLimitMaskedCapacityInferMeta(
      /*expert_ids=*/call.inputs[0],
      /*num_tokens=*/call.inputs[1],
      /*num_experts=*/call.Get<int64_t>(0),
      /*capacity_factor=*/call.Get<float>(1),
      /*kept_ids=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeLimitMaskedCapacity(const Context& ctx, Call& call) {
  VisitDType<int32_t>(call.inputs[0].dtype, [&](auto element) {
    MoeLimitMaskedCapacityKernel<decltype(element)>(
        ctx,
        /*expert_ids=*/call.inputs[0],
        /*num_tokens=*/call.inputs[1],
        /*num_experts=*/call.Get<int64_t>(0),
        /*capacity_factor=*/call.Get<float>(1),
        /*kept_ids=*/&call.outputs[0]);
  });
}

const OpDef kMoeLimitMaskedCapacity = {
    "moe_limit_masked_capacity",
    {{"expert_ids", false, false}, {"num_tokens", false, false}},
    {"kept_ids"},
    InferMoeLimitMaskedCapacity,
    RunMoeLimitMaskedCapacity<CpuContext>,
    PMO_IF_CUDA(RunMoeLimitMaskedCapacity<GpuContext>)};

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
    {{"x", false, false}},
    {"out"},
    InferIntBincount,
    RunIntBincount<CpuContext>,
    PMO_IF_CUDA(RunIntBincount<GpuContext>)};

static void InferMoeRoute(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeRouteInferMeta(
      /*logits=*/call.inputs[0],
      /*bias=*/call.inputs[1],
      /*k=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*normalize=*/call.Get<bool>(2),
      /*norm_min=*/call.Get<float>(3),
      /*scaling_factor=*/call.Get<float>(4),
      /*num_groups=*/call.Get<int64_t>(5),
      /*group_topk=*/call.GetOptional(6),
      /*group_score_k=*/call.Get<int64_t>(7),
      /*expert_ids=*/&call.outputs[0],
      /*weights=*/&call.outputs[1],
      /*counts=*/&call.outputs[2]);
}

template <typename Context>
static void RunMoeRoute(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouteKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*bias=*/call.inputs[1],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*normalize=*/call.Get<bool>(2),
        /*norm_min=*/call.Get<float>(3),
        /*scaling_factor=*/call.Get<float>(4),
        /*num_groups=*/call.Get<int64_t>(5),
        /*group_topk=*/call.GetOptional(6),
        /*group_score_k=*/call.Get<int64_t>(7),
        /*expert_ids=*/&call.outputs[0],
        /*weights=*/&call.outputs[1],
        /*counts=*/&call.outputs[2]);
  });
}

const OpDef kMoeRoute = {
    "moe_route",
    {{"logits", false, false}, {"bias", true, false}},
    {"expert_ids", "weights", "counts"},
    InferMoeRoute,
    RunMoeRoute<CpuContext>,
    PMO_IF_CUDA(RunMoeRoute<GpuContext>)};

static void InferMoeRouteBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  ChosenWeightsGradInferMeta(
      /*logits=*/call.inputs[0],
      /*expert_ids=*/call.inputs[1],
      /*weights_grad=*/call.inputs[2],
      /*logits_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeRouteBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouteBackwardKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*expert_ids=*/call.inputs[1],
        /*weights_grad=*/call.inputs[2],
        /*score_function=*/call.Get<std::string>(0),
        /*normalize=*/call.Get<bool>(1),
        /*norm_min=*/call.Get<float>(2),
        /*scaling_factor=*/call.Get<float>(3),
        /*logits_grad=*/&call.outputs[0]);
  });
}

const OpDef kMoeRouteBackward = {
    "moe_route_backward",
    {{"logits", false, false}, {"expert_ids", false, false}, {"weights_grad", false, false}},
    {"logits_grad"},
    InferMoeRouteBackward,
    RunMoeRouteBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeRouteBackward<GpuContext>)};

static void InferMoeSequenceAuxLoss(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeSequenceAuxLossInferMeta(
      /*logits=*/call.inputs[0],
      /*k=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*coeff=*/call.Get<float>(2),
      /*loss=*/&call.outputs[0],
      /*counts=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeSequenceAuxLoss(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeSequenceAuxLossKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*coeff=*/call.Get<float>(2),
        /*loss=*/&call.outputs[0],
        /*counts=*/&call.outputs[1]);
  });
}

const OpDef kMoeSequenceAuxLoss = {
    "moe_sequence_aux_loss",
    {{"logits", false, false}},
    {"loss", "counts"},
    InferMoeSequenceAuxLoss,
    RunMoeSequenceAuxLoss<CpuContext>,
    PMO_IF_CUDA(RunMoeSequenceAuxLoss<GpuContext>)};

static void InferMoeSequenceAuxLossBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeSequenceAuxLossBackwardInferMeta(
      /*logits=*/call.inputs[0],
      /*loss_grad=*/call.inputs[2],
      /*logits_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeSequenceAuxLossBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeSequenceAuxLossBackwardKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*counts=*/call.inputs[1],
        /*loss_grad=*/call.inputs[2],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*coeff=*/call.Get<float>(2),
        /*logits_grad=*/&call.outputs[0]);
  });
}

const OpDef kMoeSequenceAuxLossBackward = {
    "moe_sequence_aux_loss_backward",
    {{"logits", false, false}, {"counts", false, false}, {"loss_grad", false, false}},
    {"logits_grad"},
    InferMoeSequenceAuxLossBackward,
    RunMoeSequenceAuxLossBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeSequenceAuxLossBackward<GpuContext>)};

static void InferMoeRouter(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeRouterInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*logit_bias=*/call.inputs[2],
      /*bias=*/call.inputs[3],
      /*load=*/call.inputs[4],
      /*k=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*normalize=*/call.Get<bool>(2),
      /*norm_min=*/call.Get<float>(3),
      /*scaling_factor=*/call.Get<float>(4),
      /*num_groups=*/call.Get<int64_t>(5),
      /*group_topk=*/call.GetOptional(6),
      /*group_score_k=*/call.Get<int64_t>(7),
      /*rank_by_logits=*/call.Get<bool>(8),
      /*loss_coeff=*/call.Get<float>(9),
      /*sequence_loss=*/call.Get<bool>(10),
      /*expert_ids=*/&call.outputs[0],
      /*weights=*/&call.outputs[1],
      /*loss=*/&call.outputs[2],
      /*logits=*/&call.outputs[3],
      /*loss_counts=*/&call.outputs[4],
      /*x_link=*/&call.outputs[5]);
}

template <typename Context>
static void RunMoeRouter(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouterKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*logit_bias=*/call.inputs[2],
        /*bias=*/call.inputs[3],
        /*load=*/call.inputs[4],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*normalize=*/call.Get<bool>(2),
        /*norm_min=*/call.Get<float>(3),
        /*scaling_factor=*/call.Get<float>(4),
        /*num_groups=*/call.Get<int64_t>(5),
        /*group_topk=*/call.GetOptional(6),
        /*group_score_k=*/call.Get<int64_t>(7),
        /*rank_by_logits=*/call.Get<bool>(8),
        /*loss_coeff=*/call.Get<float>(9),
        /*sequence_loss=*/call.Get<bool>(10),
        /*expert_ids=*/&call.outputs[0],
        /*weights=*/&call.outputs[1],
        /*loss=*/&call.outputs[2],
        /*logits=*/&call.outputs[3],
        /*loss_counts=*/&call.outputs[4],
        /*x_link=*/&call.outputs[5]);
  });
}

const OpDef kMoeRouter = {
    "moe_router",
    {{"x", false, false}, {"weight", false, false}, {"logit_bias", true, false}, {"bias", true, false}, {"load", false, false}},
    {"expert_ids", "weights", "loss", "logits", "loss_counts", "x_link"},
    InferMoeRouter,
    RunMoeRouter<CpuContext>,
    PMO_IF_CUDA(RunMoeRouter<GpuContext>)};

static void InferMoeRouterBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeRouterBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*logit_bias=*/call.inputs[2],
      /*expert_ids=*/call.inputs[3],
      /*weights_grad=*/call.inputs[6],
      /*loss_grad=*/call.inputs[7],
      /*logits_grad=*/call.inputs[8],
      /*x_link_grad=*/call.inputs[9],
      /*x_trains=*/call.Get<bool>(6),
      /*weight_trains=*/call.Get<bool>(7),
      /*x_grad=*/&call.outputs[0],
      /*weight_grad=*/&call.outputs[1],
      /*logit_bias_grad=*/&call.outputs[2]);
}

template <typename Context>
static void RunMoeRouterBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouterBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*expert_ids=*/call.inputs[3],
        /*logits=*/call.inputs[4],
        /*loss_counts=*/call.inputs[5],
        /*weights_grad=*/call.inputs[6],
        /*loss_grad=*/call.inputs[7],
        /*logits_grad=*/call.inputs[8],
        /*x_link_grad=*/call.inputs[9],
        /*score_function=*/call.Get<std::string>(0),
        /*normalize=*/call.Get<bool>(1),
        /*norm_min=*/call.Get<float>(2),
        /*scaling_factor=*/call.Get<float>(3),
        /*loss_coeff=*/call.Get<float>(4),
        /*sequence_loss=*/call.Get<bool>(5),
        /*x_grad=*/&call.outputs[0],
        /*weight_grad=*/&call.outputs[1],
        /*logit_bias_grad=*/&call.outputs[2]);
  });
}

const OpDef kMoeRouterBackward = {
    "moe_router_backward",
    {{"x", false, false}, {"weight", false, false}, {"logit_bias", true, false}, {"expert_ids", false, false}, {"logits", false, false}, {"loss_counts", false, false}, {"weights_grad", true, false}, {"loss_grad", true, false}, {"logits_grad", true, false}, {"x_link_grad", true, false}},
    {"x_grad", "weight_grad", "logit_bias_grad"},
    InferMoeRouterBackward,
    RunMoeRouterBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeRouterBackward<GpuContext>)};

static void InferMoeRouterInfer(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeRouterInferenceInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*logit_bias=*/call.inputs[2],
      /*bias=*/call.inputs[3],
      /*k=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*normalize=*/call.Get<bool>(2),
      /*norm_min=*/call.Get<float>(3),
      /*scaling_factor=*/call.Get<float>(4),
      /*num_groups=*/call.Get<int64_t>(5),
      /*group_topk=*/call.GetOptional(6),
      /*group_score_k=*/call.Get<int64_t>(7),
      /*rank_by_logits=*/call.Get<bool>(8),
      /*loss_coeff=*/call.Get<float>(9),
      /*sequence_loss=*/call.Get<bool>(10),
      /*expert_ids=*/&call.outputs[0],
      /*weights=*/&call.outputs[1],
      /*loss=*/&call.outputs[2]);
}

template <typename Context>
static void RunMoeRouterInfer(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouterInferKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*logit_bias=*/call.inputs[2],
        /*bias=*/call.inputs[3],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*normalize=*/call.Get<bool>(2),
        /*norm_min=*/call.Get<float>(3),
        /*scaling_factor=*/call.Get<float>(4),
        /*num_groups=*/call.Get<int64_t>(5),
        /*group_topk=*/call.GetOptional(6),
        /*group_score_k=*/call.Get<int64_t>(7),
        /*rank_by_logits=*/call.Get<bool>(8),
        /*loss_coeff=*/call.Get<float>(9),
        /*sequence_loss=*/call.Get<bool>(10),
        /*expert_ids=*/&call.outputs[0],
        /*weights=*/&call.outputs[1],
        /*loss=*/&call.outputs[2]);
  });
}

const OpDef kMoeRouterInfer = {
    "moe_router_infer",
    {{"x", false, false}, {"weight", false, false}, {"logit_bias", true, false}, {"bias", true, false}},
    {"expert_ids", "weights", "loss"},
    InferMoeRouterInfer,
    RunMoeRouterInfer<CpuContext>,
    PMO_IF_CUDA(RunMoeRouterInfer<GpuContext>)};

static void InferMoeUpdateBias(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>});
  MoeUpdateBiasInferMeta(
      /*bias=*/call.inputs[0],
      /*load=*/call.inputs[1],
      /*rate=*/call.Get<float>(0),
      /*new_bias=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeUpdateBias(const Context& ctx, Call& call) {
  VisitDType<float>(call.inputs[0].dtype, [&](auto element) {
    MoeUpdateBiasKernel<decltype(element)>(
        ctx,
        /*bias=*/call.inputs[0],
        /*load=*/call.inputs[1],
        /*rate=*/call.Get<float>(0),
        /*new_bias=*/&call.outputs[0]);
  });
}

const OpDef kMoeUpdateBias = {
    "moe_update_bias",
    {{"bias", false, false}, {"load", false, false}},
    {"new_bias"},
    InferMoeUpdateBias,
    RunMoeUpdateBias<CpuContext>,
    PMO_IF_CUDA(RunMoeUpdateBias<GpuContext>)};

static void InferMoePermute(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  MoePermuteInferMeta(
      /*hidden_states=*/call.inputs[0],
      /*scale=*/call.inputs[1],
      /*expert_routemap_topk=*/call.inputs[2],
      /*expert_prob_topk=*/call.inputs[3],
      /*num_experts=*/call.Get<int64_t>(0),
      /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(1),
      /*padding_alignment=*/call.Get<int64_t>(2),
      /*do_gather=*/call.Get<bool>(3),
      /*using_ue8m0_scale=*/call.Get<bool>(4),
      /*return_expert_indices=*/call.Get<bool>(5),
      /*override_buffer_size=*/call.Get<int64_t>(6),
      /*rows=*/&call.outputs[0],
      /*rowmap=*/&call.outputs[1],
      /*row_probs=*/&call.outputs[2],
      /*row_scales=*/&call.outputs[3],
      /*row_experts=*/&call.outputs[4]);
}

template <typename Context>
static void RunMoePermute(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    MoePermuteKernel<decltype(element)>(
        ctx,
        /*hidden_states=*/call.inputs[0],
        /*scale=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*expert_prob_topk=*/call.inputs[3],
        /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(1),
        /*padding_alignment=*/call.Get<int64_t>(2),
        /*override_buffer_size=*/call.Get<int64_t>(6),
        /*rows=*/&call.outputs[0],
        /*rowmap=*/&call.outputs[1],
        /*row_probs=*/&call.outputs[2],
        /*row_scales=*/&call.outputs[3],
        /*row_experts=*/&call.outputs[4]);
  });
}

const OpDef kMoePermute = {
    "moe_permute",
    {{"hidden_states", false, false}, {"scale", true, false}, {"expert_routemap_topk", false, false}, {"expert_prob_topk", false, false}},
    {"rows", "rowmap", "row_probs", "row_scales", "row_experts"},
    InferMoePermute,
    RunMoePermute<CpuContext>,
    PMO_IF_CUDA(RunMoePermute<GpuContext>)};

static void InferMoePermuteBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  CopiedRowsAndProbsGradInferMeta(
      /*hidden_states=*/call.inputs[0],
      /*expert_prob_topk=*/call.inputs[2],
      /*rows_grad=*/call.inputs[4],
      /*row_probs_grad=*/call.inputs[5],
      /*hidden_states_grad=*/&call.outputs[0],
      /*expert_prob_topk_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoePermuteBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    MoePermuteBackwardKernel<decltype(element)>(
        ctx,
        /*expert_routemap_topk=*/call.inputs[1],
        /*rowmap=*/call.inputs[3],
        /*rows_grad=*/call.inputs[4],
        /*row_probs_grad=*/call.inputs[5],
        /*hidden_states_grad=*/&call.outputs[0],
        /*expert_prob_topk_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoePermuteBackward = {
    "moe_permute_backward",
    {{"hidden_states", false, false}, {"expert_routemap_topk", false, false}, {"expert_prob_topk", false, false}, {"rowmap", false, false}, {"rows_grad", true, false}, {"row_probs_grad", true, false}},
    {"hidden_states_grad", "expert_prob_topk_grad"},
    InferMoePermuteBackward,
    RunMoePermuteBackward<CpuContext>,
    PMO_IF_CUDA(RunMoePermuteBackward<GpuContext>)};

static void InferMoeUnpermute(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeUnpermuteInferMeta(
      /*hidden_states_unzipped=*/call.inputs[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*expert_routemap_topk=*/call.inputs[2],
      /*token_prob_unzipped=*/call.inputs[3],
      /*total_zipped_tokens=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*tokens=*/&call.outputs[0],
      /*probs=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeUnpermute(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeUnpermuteKernel<decltype(element)>(
        ctx,
        /*hidden_states_unzipped=*/call.inputs[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*token_prob_unzipped=*/call.inputs[3],
        /*tokens=*/&call.outputs[0],
        /*probs=*/&call.outputs[1]);
  });
}

const OpDef kMoeUnpermute = {
    "moe_unpermute",
    {{"hidden_states_unzipped", false, false}, {"zipped_expertwise_rowmap", false, false}, {"expert_routemap_topk", false, false}, {"token_prob_unzipped", false, false}},
    {"tokens", "probs"},
    InferMoeUnpermute,
    RunMoeUnpermute<CpuContext>,
    PMO_IF_CUDA(RunMoeUnpermute<GpuContext>)};

static void InferMoeUnpermuteBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeUnpermuteBackwardInferMeta(
      /*hidden_states_unzipped=*/call.inputs[0],
      /*expert_routemap_topk=*/call.inputs[2],
      /*token_prob_unzipped=*/call.inputs[3],
      /*tokens_grad=*/call.inputs[4],
      /*probs_grad=*/call.inputs[5],
      /*hidden_states_unzipped_grad=*/&call.outputs[0],
      /*token_prob_unzipped_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeUnpermuteBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeUnpermuteBackwardKernel<decltype(element)>(
        ctx,
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*tokens_grad=*/call.inputs[4],
        /*probs_grad=*/call.inputs[5],
        /*hidden_states_unzipped_grad=*/&call.outputs[0],
        /*token_prob_unzipped_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeUnpermuteBackward = {
    "moe_unpermute_backward",
    {{"hidden_states_unzipped", false, false}, {"zipped_expertwise_rowmap", false, false}, {"expert_routemap_topk", false, false}, {"token_prob_unzipped", false, false}, {"tokens_grad", true, false}, {"probs_grad", true, false}},
    {"hidden_states_unzipped_grad", "token_prob_unzipped_grad"},
    InferMoeUnpermuteBackward,
    RunMoeUnpermuteBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeUnpermuteBackward<GpuContext>)};

static void InferMoeUnpermuteWeighted(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeUnpermuteInferMeta(
      /*hidden_states_unzipped=*/call.inputs[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*expert_routemap_topk=*/call.inputs[2],
      /*token_prob_unzipped=*/call.inputs[3],
      /*total_zipped_tokens=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*tokens=*/&call.outputs[0],
      /*probs=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeUnpermuteWeighted(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeUnpermuteWeightedKernel<decltype(element)>(
        ctx,
        /*hidden_states_unzipped=*/call.inputs[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*token_prob_unzipped=*/call.inputs[3],
        /*tokens=*/&call.outputs[0],
        /*probs=*/&call.outputs[1]);
  });
}

const OpDef kMoeUnpermuteWeighted = {
    "moe_unpermute_weighted",
    {{"hidden_states_unzipped", false, false}, {"zipped_expertwise_rowmap", false, false}, {"expert_routemap_topk", false, false}, {"token_prob_unzipped", false, false}},
    {"tokens", "probs"},
    InferMoeUnpermuteWeighted,
    RunMoeUnpermuteWeighted<CpuContext>,
    PMO_IF_CUDA(RunMoeUnpermuteWeighted<GpuContext>)};

static void InferMoeUnpermuteWeightedBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeUnpermuteBackwardInferMeta(
      /*hidden_states_unzipped=*/call.inputs[0],
      /*expert_routemap_topk=*/call.inputs[2],
      /*token_prob_unzipped=*/call.inputs[3],
      /*tokens_grad=*/call.inputs[4],
      /*probs_grad=*/call.inputs[5],
      /*hidden_states_unzipped_grad=*/&call.outputs[0],
      /*token_prob_unzipped_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunMoeUnpermuteWeightedBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeUnpermuteWeightedBackwardKernel<decltype(element)>(
        ctx,
        /*hidden_states_unzipped=*/call.inputs[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*token_prob_unzipped=*/call.inputs[3],
        /*tokens_grad=*/call.inputs[4],
        /*probs_grad=*/call.inputs[5],
        /*hidden_states_unzipped_grad=*/&call.outputs[0],
        /*token_prob_unzipped_grad=*/&call.outputs[1]);
  });
}

const OpDef kMoeUnpermuteWeightedBackward = {
    "moe_unpermute_weighted_backward",
    {{"hidden_states_unzipped", false, false}, {"zipped_expertwise_rowmap", false, false}, {"expert_routemap_topk", false, false}, {"token_prob_unzipped", false, false}, {"tokens_grad", true, false}, {"probs_grad", true, false}},
    {"hidden_states_unzipped_grad", "token_prob_unzipped_grad"},
    InferMoeUnpermuteWeightedBackward,
    RunMoeUnpermuteWeightedBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeUnpermuteWeightedBackward<GpuContext>)};

static void InferTokensUnzipStable(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  TokensUnzipStableInferMeta(
      /*x=*/call.inputs[0],
      /*xscale=*/call.inputs[1],
      /*expert_routemap_topk=*/call.inputs[2],
      /*expert_prob_topk=*/call.inputs[3],
      /*topk=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(2),
      /*padding_multiplex=*/call.Get<int64_t>(3),
      /*fill_output=*/call.Get<bool>(4),
      /*rows=*/&call.outputs[0],
      /*rowmap=*/&call.outputs[1],
      /*row_probs=*/&call.outputs[2],
      /*row_scales=*/&call.outputs[3]);
}

template <typename Context>
static void RunTokensUnzipStable(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    TokensUnzipStableKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*xscale=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*expert_prob_topk=*/call.inputs[3],
        /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(2),
        /*padding_multiplex=*/call.Get<int64_t>(3),
        /*rows=*/&call.outputs[0],
        /*rowmap=*/&call.outputs[1],
        /*row_probs=*/&call.outputs[2],
        /*row_scales=*/&call.outputs[3]);
  });
}

const OpDef kTokensUnzipStable = {
    "tokens_unzip_stable",
    {{"x", false, false}, {"xscale", true, false}, {"expert_routemap_topk", false, false}, {"expert_prob_topk", false, false}},
    {"rows", "rowmap", "row_probs", "row_scales"},
    InferTokensUnzipStable,
    RunTokensUnzipStable<CpuContext>,
    PMO_IF_CUDA(RunTokensUnzipStable<GpuContext>)};

static void InferTokensUnzip(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  TokensUnzipInferMeta(
      /*x=*/call.inputs[0],
      /*expert_routemap_topk=*/call.inputs[1],
      /*expert_prob_topk=*/call.inputs[2],
      /*total_unzipped_tokens_num=*/call.Get<int64_t>(0),
      /*topk=*/call.Get<int64_t>(1),
      /*num_experts=*/call.Get<int64_t>(2),
      /*rows=*/&call.outputs[0],
      /*rowmap=*/&call.outputs[1],
      /*row_probs=*/&call.outputs[2],
      /*row_experts=*/&call.outputs[3]);
}

template <typename Context>
static void RunTokensUnzip(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    TokensUnzipKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*expert_routemap_topk=*/call.inputs[1],
        /*expert_prob_topk=*/call.inputs[2],
        /*rows=*/&call.outputs[0],
        /*rowmap=*/&call.outputs[1],
        /*row_probs=*/&call.outputs[2],
        /*row_experts=*/&call.outputs[3]);
  });
}

const OpDef kTokensUnzip = {
    "tokens_unzip",
    {{"x", false, false}, {"expert_routemap_topk", false, false}, {"expert_prob_topk", false, false}},
    {"rows", "rowmap", "row_probs", "row_experts"},
    InferTokensUnzip,
    RunTokensUnzip<CpuContext>,
    PMO_IF_CUDA(RunTokensUnzip<GpuContext>)};

static void InferTokensGuidedUnzip(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>, kDTypeOf<Float8E4M3>});
  TokensGuidedUnzipInferMeta(
      /*x=*/call.inputs[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*total_unzipped_token_num=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*rows=*/&call.outputs[0]);
}

template <typename Context>
static void RunTokensGuidedUnzip(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    TokensGuidedUnzipKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*rows=*/&call.outputs[0]);
  });
}

const OpDef kTokensGuidedUnzip = {
    "tokens_guided_unzip",
    {{"x", false, false}, {"zipped_expertwise_rowmap", false, false}},
    {"rows"},
    InferTokensGuidedUnzip,
    RunTokensGuidedUnzip<CpuContext>,
    PMO_IF_CUDA(RunTokensGuidedUnzip<GpuContext>)};

static void InferProbsTopkGuidedUnzip(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  ProbsTopkGuidedUnzipInferMeta(
      /*probs_topk=*/call.inputs[0],
      /*expert_routemap_topk=*/call.inputs[1],
      /*zipped_expertwise_rowmap=*/call.inputs[2],
      /*total_unzipped_token_num=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*topk=*/call.Get<int64_t>(2),
      /*row_probs=*/&call.outputs[0]);
}

template <typename Context>
static void RunProbsTopkGuidedUnzip(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    ProbsTopkGuidedUnzipKernel<decltype(element)>(
        ctx,
        /*probs_topk=*/call.inputs[0],
        /*expert_routemap_topk=*/call.inputs[1],
        /*zipped_expertwise_rowmap=*/call.inputs[2],
        /*row_probs=*/&call.outputs[0]);
  });
}

const OpDef kProbsTopkGuidedUnzip = {
    "probs_topk_guided_unzip",
    {{"probs_topk", false, false}, {"expert_routemap_topk", false, false}, {"zipped_expertwise_rowmap", false, false}},
    {"row_probs"},
    InferProbsTopkGuidedUnzip,
    RunProbsTopkGuidedUnzip<CpuContext>,
    PMO_IF_CUDA(RunProbsTopkGuidedUnzip<GpuContext>)};

static void InferTokensUnzipGather(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  TokensUnzipGatherInferMeta(
      /*x=*/call.inputs[0],
      /*x_scale=*/call.inputs[1],
      /*zipped_expertwise_rowmap=*/call.inputs[2],
      /*expert_id=*/call.Get<int64_t>(0),
      /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(1),
      /*padding_multiplex=*/call.Get<int64_t>(2),
      /*rows=*/&call.outputs[0],
      /*row_scales=*/&call.outputs[1],
      /*row_tokens=*/&call.outputs[2]);
}

template <typename Context>
static void RunTokensUnzipGather(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    TokensUnzipGatherKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scale=*/call.inputs[1],
        /*zipped_expertwise_rowmap=*/call.inputs[2],
        /*expert_id=*/call.Get<int64_t>(0),
        /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(1),
        /*padding_multiplex=*/call.Get<int64_t>(2),
        /*rows=*/&call.outputs[0],
        /*row_scales=*/&call.outputs[1],
        /*row_tokens=*/&call.outputs[2]);
  });
}

const OpDef kTokensUnzipGather = {
    "tokens_unzip_gather",
    {{"x", false, false}, {"x_scale", true, false}, {"zipped_expertwise_rowmap", false, false}},
    {"rows", "row_scales", "row_tokens"},
    InferTokensUnzipGather,
    RunTokensUnzipGather<CpuContext>,
    PMO_IF_CUDA(RunTokensUnzipGather<GpuContext>)};

static void InferRegroupTokens(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  RegroupTokensInferMeta(
      /*x=*/call.inputs[0],
      /*dout=*/call.inputs[1],
      /*expert_idx=*/call.inputs[2],
      /*expert_num=*/call.Get<int64_t>(0),
      /*token_max_per_expert=*/call.Get<int64_t>(1),
      /*x_grouped=*/&call.outputs[0],
      /*dout_grouped=*/&call.outputs[1]);
}

template <typename Context>
static void RunRegroupTokens(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    RegroupTokensKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*dout=*/call.inputs[1],
        /*expert_idx=*/call.inputs[2],
        /*expert_num=*/call.Get<int64_t>(0),
        /*token_max_per_expert=*/call.Get<int64_t>(1),
        /*x_grouped=*/&call.outputs[0],
        /*dout_grouped=*/&call.outputs[1]);
  });
}

const OpDef kRegroupTokens = {
    "regroup_tokens",
    {{"x", false, false}, {"dout", false, false}, {"expert_idx", false, false}},
    {"x_grouped", "dout_grouped"},
    InferRegroupTokens,
    RunRegroupTokens<CpuContext>,
    PMO_IF_CUDA(RunRegroupTokens<GpuContext>)};

static void InferTokensZip(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  TokensZipInferMeta(
      /*unzipped_tokens=*/call.inputs[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*expert_routemap_topk=*/call.inputs[2],
      /*unzipped_token_probs=*/call.inputs[3],
      /*total_zipped_tokens=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*tokens=*/&call.outputs[0],
      /*probs=*/&call.outputs[1]);
}

template <typename Context>
static void RunTokensZip(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    MoeUnpermuteKernel<decltype(element)>(
        ctx,
        /*unzipped_tokens=*/call.inputs[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*expert_routemap_topk=*/call.inputs[2],
        /*unzipped_token_probs=*/call.inputs[3],
        /*tokens=*/&call.outputs[0],
        /*probs=*/&call.outputs[1]);
  });
}

const OpDef kTokensZip = {
    "tokens_zip",
    {{"unzipped_tokens", false, false}, {"zipped_expertwise_rowmap", false, false}, {"expert_routemap_topk", false, false}, {"unzipped_token_probs", false, false}},
    {"tokens", "probs"},
    InferTokensZip,
    RunTokensZip<CpuContext>,
    PMO_IF_CUDA(RunTokensZip<GpuContext>)};

static void InferTokensWeightedZip(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  TokensWeightedZipInferMeta(
      /*unzipped_tokens=*/call.inputs[0],
      /*unzipped_token_probs=*/call.inputs[1],
      /*zipped_expertwise_rowmap=*/call.inputs[2],
      /*total_zipped_tokens=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*tokens=*/&call.outputs[0]);
}

template <typename Context>
static void RunTokensWeightedZip(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TokensWeightedZipKernel<decltype(element)>(
        ctx,
        /*unzipped_tokens=*/call.inputs[0],
        /*unzipped_token_probs=*/call.inputs[1],
        /*zipped_expertwise_rowmap=*/call.inputs[2],
        /*tokens=*/&call.outputs[0]);
  });
}

const OpDef kTokensWeightedZip = {
    "tokens_weighted_zip",
    {{"unzipped_tokens", false, false}, {"unzipped_token_probs", false, false}, {"zipped_expertwise_rowmap", false, false}},
    {"tokens"},
    InferTokensWeightedZip,
    RunTokensWeightedZip<CpuContext>,
    PMO_IF_CUDA(RunTokensWeightedZip<GpuContext>)};

static void InferTokensZipUniqueAdd(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  TokensZipUniqueAddInferMeta(
      /*x_zipped=*/call.lists[0],
      /*x_unzipped=*/call.inputs[1],
      /*idx_unzipped=*/call.inputs[2],
      /*zipped_rows=*/call.Get<int64_t>(0),
      /*subbatch_rows=*/call.Get<int64_t>(1));
}

template <typename Context>
static void RunTokensZipUniqueAdd(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    TokensZipUniqueAddKernel<decltype(element)>(
        ctx,
        /*x_zipped=*/call.lists[0],
        /*x_unzipped=*/call.inputs[1],
        /*idx_unzipped=*/call.inputs[2],
        /*zipped_rows=*/call.Get<int64_t>(0));
  });
}

const OpDef kTokensZipUniqueAdd = {
    "tokens_zip_unique_add",
    {{"x_zipped", false, true}, {"x_unzipped", false, false}, {"idx_unzipped", false, false}},
    {},
    InferTokensZipUniqueAdd,
    RunTokensZipUniqueAdd<CpuContext>,
    PMO_IF_CUDA(RunTokensZipUniqueAdd<GpuContext>)};

static void InferTokensZipProb(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  TokensZipProbInferMeta(
      /*unzipped_prob=*/call.lists[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*dispatched_indices=*/call.inputs[2],
      /*probs=*/&call.outputs[0]);
}

template <typename Context>
static void RunTokensZipProb(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    TokensZipProbKernel<decltype(element)>(
        ctx,
        /*unzipped_prob=*/call.lists[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*dispatched_indices=*/call.inputs[2],
        /*probs=*/&call.outputs[0]);
  });
}

const OpDef kTokensZipProb = {
    "tokens_zip_prob",
    {{"unzipped_prob", false, true}, {"zipped_expertwise_rowmap", false, false}, {"dispatched_indices", false, false}},
    {"probs"},
    InferTokensZipProb,
    RunTokensZipProb<CpuContext>,
    PMO_IF_CUDA(RunTokensZipProb<GpuContext>)};

static void InferTokensZipProbSeqSubbatch(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  TokensZipProbSeqSubbatchInferMeta(
      /*unzipped_prob=*/call.lists[0],
      /*zipped_expertwise_rowmap=*/call.inputs[1],
      /*dispatched_indices=*/call.inputs[2],
      /*subbatch_rows=*/call.Get<int64_t>(0),
      /*probs=*/&call.outputs[0]);
}

template <typename Context>
static void RunTokensZipProbSeqSubbatch(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    TokensZipProbKernel<decltype(element)>(
        ctx,
        /*unzipped_prob=*/call.lists[0],
        /*zipped_expertwise_rowmap=*/call.inputs[1],
        /*dispatched_indices=*/call.inputs[2],
        /*probs=*/&call.outputs[0]);
  });
}

const OpDef kTokensZipProbSeqSubbatch = {
    "tokens_zip_prob_seq_subbatch",
    {{"unzipped_prob", false, true}, {"zipped_expertwise_rowmap", false, false}, {"dispatched_indices", false, false}},
    {"probs"},
    InferTokensZipProbSeqSubbatch,
    RunTokensZipProbSeqSubbatch<CpuContext>,
    PMO_IF_CUDA(RunTokensZipProbSeqSubbatch<GpuContext>)};

static void InferTokensUnzipSlice(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>});
  TokensUnzipSliceInferMeta(
      /*zipped_expertwise_rowmap=*/call.inputs[0],
      /*num_experts=*/call.Get<int64_t>(0),
      /*total_unzipped_rows=*/call.Get<int64_t>(1),
      /*start_idx=*/call.Get<int64_t>(2),
      /*end_idx=*/call.Get<int64_t>(3),
      /*num_tokens=*/call.GetOptional(4),
      /*row_tokens=*/&call.outputs[0]);
}

template <typename Context>
static void RunTokensUnzipSlice(const Context& ctx, Call& call) {
  VisitDType<int32_t>(call.inputs[0].dtype, [&](auto element) {
    TokensUnzipSliceKernel<decltype(element)>(
        ctx,
        /*zipped_expertwise_rowmap=*/call.inputs[0],
        /*start_idx=*/call.Get<int64_t>(2),
        /*end_idx=*/call.Get<int64_t>(3),
        /*row_tokens=*/&call.outputs[0]);
  });
}

const OpDef kTokensUnzipSlice = {
    "tokens_unzip_slice",
    {{"zipped_expertwise_rowmap", false, false}},
    {"row_tokens"},
    InferTokensUnzipSlice,
    RunTokensUnzipSlice<CpuContext>,
    PMO_IF_CUDA(RunTokensUnzipSlice<GpuContext>)};

static void InferMergeSubbatchCast(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<float>});
  MergeSubbatchCastInferMeta(
      /*x=*/call.lists[0],
      /*dtype=*/call.GetDType(0),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunMergeSubbatchCast(const Context& ctx, Call& call) {
  VisitDType<BFloat16, float>(call.inputs[0].dtype, [&](auto element) {
    MergeSubbatchCastKernel<decltype(element)>(
        ctx,
        /*x=*/call.lists[0],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kMergeSubbatchCast = {
    "merge_subbatch_cast",
    {{"x", false, true}},
    {"out"},
    InferMergeSubbatchCast,
    RunMergeSubbatchCast<CpuContext>,
    PMO_IF_CUDA(RunMergeSubbatchCast<GpuContext>)};

static void InferFusedTopkToMultihot(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>});
  FusedTopkToMultihotInferMeta(
      /*expert_routemap_topk=*/call.inputs[0],
      /*expert_probability_topk=*/call.inputs[1],
      /*seqlen=*/call.Get<int64_t>(0),
      /*topk=*/call.Get<int64_t>(1),
      /*num_experts=*/call.Get<int64_t>(2),
      /*hot=*/&call.outputs[0],
      /*hot_probs=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedTopkToMultihot(const Context& ctx, Call& call) {
  VisitDType<int32_t>(call.inputs[0].dtype, [&](auto element) {
    FusedTopkToMultihotKernel<decltype(element)>(
        ctx,
        /*expert_routemap_topk=*/call.inputs[0],
        /*expert_probability_topk=*/call.inputs[1],
        /*hot=*/&call.outputs[0],
        /*hot_probs=*/&call.outputs[1]);
  });
}

const OpDef kFusedTopkToMultihot = {
    "fused_topk_to_multihot",
    {{"expert_routemap_topk", false, false}, {"expert_probability_topk", true, false}},
    {"hot", "hot_probs"},
    InferFusedTopkToMultihot,
    RunFusedTopkToMultihot<CpuContext>,
    PMO_IF_CUDA(RunFusedTopkToMultihot<GpuContext>)};

static void InferFusedMultihotProbBacktoTopk(Call& call) {
  RequireDType(call.inputs[1], {kDTypeOf<float>});
  FusedMultihotProbBacktoTopkInferMeta(
      /*expert_routemap_topk=*/call.inputs[0],
      /*expert_probability_multihot=*/call.inputs[1],
      /*seqlen=*/call.Get<int64_t>(0),
      /*topk=*/call.Get<int64_t>(1),
      /*num_experts=*/call.Get<int64_t>(2),
      /*probs=*/&call.outputs[0]);
}

template <typename Context>
static void RunFusedMultihotProbBacktoTopk(const Context& ctx, Call& call) {
  VisitDType<float>(call.inputs[1].dtype, [&](auto element) {
    FusedMultihotProbBacktoTopkKernel<decltype(element)>(
        ctx,
        /*expert_routemap_topk=*/call.inputs[0],
        /*expert_probability_multihot=*/call.inputs[1],
        /*probs=*/&call.outputs[0]);
  });
}

const OpDef kFusedMultihotProbBacktoTopk = {
    "fused_multihot_prob_backto_topk",
    {{"expert_routemap_topk", false, false}, {"expert_probability_multihot", false, false}},
    {"probs"},
    InferFusedMultihotProbBacktoTopk,
    RunFusedMultihotProbBacktoTopk<CpuContext>,
    PMO_IF_CUDA(RunFusedMultihotProbBacktoTopk<GpuContext>)};

static void InferTePermuteByIndex(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TePermuteByIndexInferMeta(
      /*inp=*/call.inputs[0],
      /*routing_map=*/call.inputs[1],
      /*num_out_tokens=*/call.Get<int64_t>(0),
      /*rows=*/&call.outputs[0],
      /*row_id_map=*/&call.outputs[1]);
}

template <typename Context>
static void RunTePermuteByIndex(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TePermuteByIndexKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*routing_map=*/call.inputs[1],
        /*rows=*/&call.outputs[0],
        /*row_id_map=*/&call.outputs[1]);
  });
}

const OpDef kTePermuteByIndex = {
    "te_permute_by_index",
    {{"inp", false, false}, {"routing_map", false, false}},
    {"rows", "row_id_map"},
    InferTePermuteByIndex,
    RunTePermuteByIndex<CpuContext>,
    PMO_IF_CUDA(RunTePermuteByIndex<GpuContext>)};

static void InferTePermuteByIndexBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  CopiedRowsGradInferMeta(
      /*inp=*/call.inputs[0],
      /*rows_grad=*/call.inputs[2],
      /*inp_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunTePermuteByIndexBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TePermuteByIndexBackwardKernel<decltype(element)>(
        ctx,
        /*row_id_map=*/call.inputs[1],
        /*rows_grad=*/call.inputs[2],
        /*inp_grad=*/&call.outputs[0]);
  });
}

const OpDef kTePermuteByIndexBackward = {
    "te_permute_by_index_backward",
    {{"inp", false, false}, {"row_id_map", false, false}, {"rows_grad", false, false}},
    {"inp_grad"},
    InferTePermuteByIndexBackward,
    RunTePermuteByIndexBackward<CpuContext>,
    PMO_IF_CUDA(RunTePermuteByIndexBackward<GpuContext>)};

static void InferTePermuteByMask(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  TePermuteByMaskInferMeta(
      /*inp=*/call.inputs[0],
      /*routing_map=*/call.inputs[1],
      /*probs=*/call.inputs[2],
      /*scale_inv=*/call.inputs[3],
      /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(0),
      /*align_size=*/call.Get<int64_t>(1),
      /*num_out_tokens=*/call.GetOptional(2),
      /*rows=*/&call.outputs[0],
      /*row_probs=*/&call.outputs[1],
      /*row_id_map=*/&call.outputs[2],
      /*row_scales=*/&call.outputs[3],
      /*pad_offsets=*/&call.outputs[4],
      /*padded_counts=*/&call.outputs[5]);
}

template <typename Context>
static void RunTePermuteByMask(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    TePermuteByMaskKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*routing_map=*/call.inputs[1],
        /*probs=*/call.inputs[2],
        /*scale_inv=*/call.inputs[3],
        /*tokens_per_expert=*/call.Get<std::vector<int64_t>>(0),
        /*align_size=*/call.Get<int64_t>(1),
        /*rows=*/&call.outputs[0],
        /*row_probs=*/&call.outputs[1],
        /*row_id_map=*/&call.outputs[2],
        /*row_scales=*/&call.outputs[3],
        /*pad_offsets=*/&call.outputs[4],
        /*padded_counts=*/&call.outputs[5]);
  });
}

const OpDef kTePermuteByMask = {
    "te_permute_by_mask",
    {{"inp", false, false}, {"routing_map", false, false}, {"probs", true, false}, {"scale_inv", true, false}},
    {"rows", "row_probs", "row_id_map", "row_scales", "pad_offsets", "padded_counts"},
    InferTePermuteByMask,
    RunTePermuteByMask<CpuContext>,
    PMO_IF_CUDA(RunTePermuteByMask<GpuContext>)};

static void InferTePermuteByMaskBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  CopiedRowsAndProbsGradInferMeta(
      /*inp=*/call.inputs[0],
      /*probs=*/call.inputs[1],
      /*rows_grad=*/call.inputs[4],
      /*row_probs_grad=*/call.inputs[5],
      /*inp_grad=*/&call.outputs[0],
      /*probs_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunTePermuteByMaskBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    TePermuteByMaskBackwardKernel<decltype(element)>(
        ctx,
        /*row_id_map=*/call.inputs[2],
        /*pad_offsets=*/call.inputs[3],
        /*rows_grad=*/call.inputs[4],
        /*row_probs_grad=*/call.inputs[5],
        /*inp_grad=*/&call.outputs[0],
        /*probs_grad=*/&call.outputs[1]);
  });
}

const OpDef kTePermuteByMaskBackward = {
    "te_permute_by_mask_backward",
    {{"inp", false, false}, {"probs", true, false}, {"row_id_map", false, false}, {"pad_offsets", false, false}, {"rows_grad", true, false}, {"row_probs_grad", true, false}},
    {"inp_grad", "probs_grad"},
    InferTePermuteByMaskBackward,
    RunTePermuteByMaskBackward<CpuContext>,
    PMO_IF_CUDA(RunTePermuteByMaskBackward<GpuContext>)};

static void InferTePermuteByMap(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  TePermuteByMapInferMeta(
      /*out_grad=*/call.inputs[0],
      /*row_id_map=*/call.inputs[1],
      /*pad_offsets=*/call.inputs[2],
      /*scale_inv=*/call.inputs[3],
      /*num_out_tokens=*/call.Get<int64_t>(0),
      /*rows=*/&call.outputs[0],
      /*row_scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunTePermuteByMap(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    TePermuteByMapKernel<decltype(element)>(
        ctx,
        /*out_grad=*/call.inputs[0],
        /*row_id_map=*/call.inputs[1],
        /*pad_offsets=*/call.inputs[2],
        /*scale_inv=*/call.inputs[3],
        /*rows=*/&call.outputs[0],
        /*row_scales=*/&call.outputs[1]);
  });
}

const OpDef kTePermuteByMap = {
    "te_permute_by_map",
    {{"out_grad", false, false}, {"row_id_map", false, false}, {"pad_offsets", true, false}, {"scale_inv", true, false}},
    {"rows", "row_scales"},
    InferTePermuteByMap,
    RunTePermuteByMap<CpuContext>,
    PMO_IF_CUDA(RunTePermuteByMap<GpuContext>)};

static void InferTeUnpermute(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeUnpermuteInferMeta(
      /*inp=*/call.inputs[0],
      /*row_id_map=*/call.inputs[1],
      /*pad_offsets=*/call.inputs[2],
      /*restore_shape=*/call.Get<std::vector<int64_t>>(0),
      /*by_index=*/call.Get<bool>(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeUnpermute(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeUnpermuteKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*row_id_map=*/call.inputs[1],
        /*pad_offsets=*/call.inputs[2],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kTeUnpermute = {
    "te_unpermute",
    {{"inp", false, false}, {"row_id_map", false, false}, {"pad_offsets", true, false}},
    {"out"},
    InferTeUnpermute,
    RunTeUnpermute<CpuContext>,
    PMO_IF_CUDA(RunTeUnpermute<GpuContext>)};

static void InferTeUnpermuteBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeUnpermuteBackwardInferMeta(
      /*inp=*/call.inputs[0],
      /*row_id_map=*/call.inputs[1],
      /*out_grad=*/call.inputs[3],
      /*inp_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeUnpermuteBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeUnpermuteBackwardKernel<decltype(element)>(
        ctx,
        /*row_id_map=*/call.inputs[1],
        /*pad_offsets=*/call.inputs[2],
        /*out_grad=*/call.inputs[3],
        /*inp_grad=*/&call.outputs[0]);
  });
}

const OpDef kTeUnpermuteBackward = {
    "te_unpermute_backward",
    {{"inp", false, false}, {"row_id_map", false, false}, {"pad_offsets", true, false}, {"out_grad", false, false}},
    {"inp_grad"},
    InferTeUnpermuteBackward,
    RunTeUnpermuteBackward<CpuContext>,
    PMO_IF_CUDA(RunTeUnpermuteBackward<GpuContext>)};

static void InferTeUnpermuteWeighted(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeUnpermuteWeightedInferMeta(
      /*inp=*/call.inputs[0],
      /*row_id_map=*/call.inputs[1],
      /*merging_probs=*/call.inputs[2],
      /*pad_offsets=*/call.inputs[3],
      /*restore_shape=*/call.Get<std::vector<int64_t>>(0),
      /*by_index=*/call.Get<bool>(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeUnpermuteWeighted(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeUnpermuteWeightedKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*row_id_map=*/call.inputs[1],
        /*merging_probs=*/call.inputs[2],
        /*pad_offsets=*/call.inputs[3],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kTeUnpermuteWeighted = {
    "te_unpermute_weighted",
    {{"inp", false, false}, {"row_id_map", false, false}, {"merging_probs", false, false}, {"pad_offsets", true, false}},
    {"out"},
    InferTeUnpermuteWeighted,
    RunTeUnpermuteWeighted<CpuContext>,
    PMO_IF_CUDA(RunTeUnpermuteWeighted<GpuContext>)};

static void InferTeUnpermuteWeightedBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeUnpermuteWeightedBackwardInferMeta(
      /*inp=*/call.inputs[0],
      /*merging_probs=*/call.inputs[2],
      /*out_grad=*/call.inputs[4],
      /*inp_grad=*/&call.outputs[0],
      /*merging_probs_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunTeUnpermuteWeightedBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeUnpermuteWeightedBackwardKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*row_id_map=*/call.inputs[1],
        /*merging_probs=*/call.inputs[2],
        /*pad_offsets=*/call.inputs[3],
        /*out_grad=*/call.inputs[4],
        /*inp_grad=*/&call.outputs[0],
        /*merging_probs_grad=*/&call.outputs[1]);
  });
}

const OpDef kTeUnpermuteWeightedBackward = {
    "te_unpermute_weighted_backward",
    {{"inp", false, false}, {"row_id_map", false, false}, {"merging_probs", false, false}, {"pad_offsets", true, false}, {"out_grad", false, false}},
    {"inp_grad", "merging_probs_grad"},
    InferTeUnpermuteWeightedBackward,
    RunTeUnpermuteWeightedBackward<CpuContext>,
    PMO_IF_CUDA(RunTeUnpermuteWeightedBackward<GpuContext>)};

static void InferTeSortChunks(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  TeSortChunksInferMeta(
      /*inp=*/call.inputs[0],
      /*split_sizes=*/call.inputs[1],
      /*sorted_index=*/call.inputs[2],
      /*probs=*/call.inputs[3],
      /*rows=*/&call.outputs[0],
      /*row_probs=*/&call.outputs[1],
      /*row_id_map=*/&call.outputs[2]);
}

template <typename Context>
static void RunTeSortChunks(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    TeSortChunksKernel<decltype(element)>(
        ctx,
        /*inp=*/call.inputs[0],
        /*split_sizes=*/call.inputs[1],
        /*sorted_index=*/call.inputs[2],
        /*probs=*/call.inputs[3],
        /*rows=*/&call.outputs[0],
        /*row_probs=*/&call.outputs[1],
        /*row_id_map=*/&call.outputs[2]);
  });
}

const OpDef kTeSortChunks = {
    "te_sort_chunks",
    {{"inp", false, false}, {"split_sizes", false, false}, {"sorted_index", false, false}, {"probs", true, false}},
    {"rows", "row_probs", "row_id_map"},
    InferTeSortChunks,
    RunTeSortChunks<CpuContext>,
    PMO_IF_CUDA(RunTeSortChunks<GpuContext>)};

static void InferTeSortChunksBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  TeSortChunksBackwardInferMeta(
      /*inp=*/call.inputs[0],
      /*probs=*/call.inputs[1],
      /*rows_grad=*/call.inputs[3],
      /*row_probs_grad=*/call.inputs[4],
      /*inp_grad=*/&call.outputs[0],
      /*probs_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunTeSortChunksBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    TeSortChunksBackwardKernel<decltype(element)>(
        ctx,
        /*row_id_map=*/call.inputs[2],
        /*rows_grad=*/call.inputs[3],
        /*row_probs_grad=*/call.inputs[4],
        /*inp_grad=*/&call.outputs[0],
        /*probs_grad=*/&call.outputs[1]);
  });
}

const OpDef kTeSortChunksBackward = {
    "te_sort_chunks_backward",
    {{"inp", false, false}, {"probs", true, false}, {"row_id_map", false, false}, {"rows_grad", true, false}, {"row_probs_grad", true, false}},
    {"inp_grad", "probs_grad"},
    InferTeSortChunksBackward,
    RunTeSortChunksBackward<CpuContext>,
    PMO_IF_CUDA(RunTeSortChunksBackward<GpuContext>)};

static void InferTeTopk(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeTopkInferMeta(
      /*logits=*/call.inputs[0],
      /*expert_bias=*/call.inputs[1],
      /*topk=*/call.Get<int64_t>(0),
      /*use_pre_softmax=*/call.Get<bool>(1),
      /*scaling_factor=*/call.Get<float>(2),
      /*score_function=*/call.Get<std::string>(3),
      /*bitmap=*/call.Get<bool>(4),
      /*num_groups=*/call.GetOptional(5),
      /*group_topk=*/call.GetOptional(6),
      /*probs=*/&call.outputs[0],
      /*routing_map=*/&call.outputs[1],
      /*expert_ids=*/&call.outputs[2]);
}

template <typename Context>
static void RunTeTopk(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeTopkKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*expert_bias=*/call.inputs[1],
        /*topk=*/call.Get<int64_t>(0),
        /*use_pre_softmax=*/call.Get<bool>(1),
        /*scaling_factor=*/call.Get<float>(2),
        /*score_function=*/call.Get<std::string>(3),
        /*num_groups=*/call.GetOptional(5),
        /*group_topk=*/call.GetOptional(6),
        /*probs=*/&call.outputs[0],
        /*routing_map=*/&call.outputs[1],
        /*expert_ids=*/&call.outputs[2]);
  });
}

const OpDef kTeTopk = {
    "te_topk",
    {{"logits", false, false}, {"expert_bias", true, false}},
    {"probs", "routing_map", "expert_ids"},
    InferTeTopk,
    RunTeTopk<CpuContext>,
    PMO_IF_CUDA(RunTeTopk<GpuContext>)};

static void InferTeTopkBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  AllWeightsGradInferMeta(
      /*logits=*/call.inputs[0],
      /*probs_grad=*/call.inputs[2],
      /*logits_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeTopkBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeTopkBackwardKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*expert_ids=*/call.inputs[1],
        /*probs_grad=*/call.inputs[2],
        /*use_pre_softmax=*/call.Get<bool>(0),
        /*scaling_factor=*/call.Get<float>(1),
        /*score_function=*/call.Get<std::string>(2),
        /*logits_grad=*/&call.outputs[0]);
  });
}

const OpDef kTeTopkBackward = {
    "te_topk_backward",
    {{"logits", false, false}, {"expert_ids", false, false}, {"probs_grad", false, false}},
    {"logits_grad"},
    InferTeTopkBackward,
    RunTeTopkBackward<CpuContext>,
    PMO_IF_CUDA(RunTeTopkBackward<GpuContext>)};

static void InferTeAuxScores(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeAuxScoresInferMeta(
      /*logits=*/call.inputs[0],
      /*topk=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*bitmap=*/call.Get<bool>(2),
      /*routing_map=*/&call.outputs[0],
      /*scores=*/&call.outputs[1]);
}

template <typename Context>
static void RunTeAuxScores(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeAuxScoresKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*topk=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*routing_map=*/&call.outputs[0],
        /*scores=*/&call.outputs[1]);
  });
}

const OpDef kTeAuxScores = {
    "te_aux_scores",
    {{"logits", false, false}},
    {"routing_map", "scores"},
    InferTeAuxScores,
    RunTeAuxScores<CpuContext>,
    PMO_IF_CUDA(RunTeAuxScores<GpuContext>)};

static void InferTeAuxScoresBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  AllWeightsGradInferMeta(
      /*logits=*/call.inputs[0],
      /*scores_grad=*/call.inputs[1],
      /*logits_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeAuxScoresBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeAuxScoresBackwardKernel<decltype(element)>(
        ctx,
        /*logits=*/call.inputs[0],
        /*scores_grad=*/call.inputs[1],
        /*score_function=*/call.Get<std::string>(0),
        /*logits_grad=*/&call.outputs[0]);
  });
}

const OpDef kTeAuxScoresBackward = {
    "te_aux_scores_backward",
    {{"logits", false, false}, {"scores_grad", false, false}},
    {"logits_grad"},
    InferTeAuxScoresBackward,
    RunTeAuxScoresBackward<CpuContext>,
    PMO_IF_CUDA(RunTeAuxScoresBackward<GpuContext>)};

static void InferTeAuxLoss(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeAuxLossInferMeta(
      /*probs=*/call.inputs[0],
      /*tokens_per_expert=*/call.inputs[1],
      /*total_num_tokens_tensor=*/call.inputs[2],
      /*total_num_tokens=*/call.Get<int64_t>(0),
      /*num_experts=*/call.Get<int64_t>(1),
      /*topk=*/call.Get<int64_t>(2),
      /*coeff=*/call.Get<float>(3),
      /*loss=*/&call.outputs[0],
      /*slopes=*/&call.outputs[1]);
}

template <typename Context>
static void RunTeAuxLoss(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeAuxLossKernel<decltype(element)>(
        ctx,
        /*probs=*/call.inputs[0],
        /*tokens_per_expert=*/call.inputs[1],
        /*total_num_tokens_tensor=*/call.inputs[2],
        /*total_num_tokens=*/call.Get<int64_t>(0),
        /*num_experts=*/call.Get<int64_t>(1),
        /*topk=*/call.Get<int64_t>(2),
        /*coeff=*/call.Get<float>(3),
        /*loss=*/&call.outputs[0],
        /*slopes=*/&call.outputs[1]);
  });
}

const OpDef kTeAuxLoss = {
    "te_aux_loss",
    {{"probs", false, false}, {"tokens_per_expert", false, false}, {"total_num_tokens_tensor", true, false}},
    {"loss", "slopes"},
    InferTeAuxLoss,
    RunTeAuxLoss<CpuContext>,
    PMO_IF_CUDA(RunTeAuxLoss<GpuContext>)};

static void InferTeAuxLossBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  TeAuxLossBackwardInferMeta(
      /*probs=*/call.inputs[0],
      /*loss_grad=*/call.inputs[2],
      /*probs_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunTeAuxLossBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    TeAuxLossBackwardKernel<decltype(element)>(
        ctx,
        /*slopes=*/call.inputs[1],
        /*loss_grad=*/call.inputs[2],
        /*probs_grad=*/&call.outputs[0]);
  });
}

const OpDef kTeAuxLossBackward = {
    "te_aux_loss_backward",
    {{"probs", false, false}, {"slopes", false, false}, {"loss_grad", false, false}},
    {"probs_grad"},
    InferTeAuxLossBackward,
    RunTeAuxLossBackward<CpuContext>,
    PMO_IF_CUDA(RunTeAuxLossBackward<GpuContext>)};

static void InferFp8QuantBlockwise(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  Fp8QuantBlockwiseInferMeta(
      /*x=*/call.inputs[0],
      /*epsilon=*/call.Get<float>(0),
      /*input_transpose=*/call.Get<bool>(1),
      /*output_scale_transpose=*/call.Get<bool>(2),
      /*return_transpose_only=*/call.Get<bool>(3),
      /*using_ue8m0_scale=*/call.Get<bool>(5),
      /*quant_method=*/call.Get<std::string>(6),
      /*output_type=*/call.Get<std::string>(7),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1],
      /*codes_t=*/&call.outputs[2],
      /*scales_t=*/&call.outputs[3]);
}

template <typename Context>
static void RunFp8QuantBlockwise(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[0].dtype, [&](auto element) {
    Fp8QuantBlockwiseKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*epsilon=*/call.Get<float>(0),
        /*output_scale_transpose=*/call.Get<bool>(2),
        /*using_pow2_scale=*/call.Get<bool>(4),
        /*using_ue8m0_scale=*/call.Get<bool>(5),
        /*quant_method=*/call.Get<std::string>(6),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1],
        /*codes_t=*/&call.outputs[2],
        /*scales_t=*/&call.outputs[3]);
  });
}

const OpDef kFp8QuantBlockwise = {
    "fp8_quant_blockwise",
    {{"x", false, false}},
    {"codes", "scales", "codes_t", "scales_t"},
    InferFp8QuantBlockwise,
    RunFp8QuantBlockwise<CpuContext>,
    PMO_IF_CUDA(RunFp8QuantBlockwise<GpuContext>)};

static void InferFusedActDequant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>});
  DequantInferMeta(
      /*x=*/call.inputs[0],
      /*x_scale=*/call.inputs[1],
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFusedActDequant(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    DequantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scale=*/call.inputs[1],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFusedActDequant = {
    "fused_act_dequant",
    {{"x", false, false}, {"x_scale", false, false}},
    {"out"},
    InferFusedActDequant,
    RunFusedActDequant<CpuContext>,
    PMO_IF_CUDA(RunFusedActDequant<GpuContext>)};

static void InferFusedWeightedSwigluActQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  WeightedSwigluQuantInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedWeightedSwigluActQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    WeightedSwigluQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*using_pow2_scaling=*/call.Get<bool>(0),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedWeightedSwigluActQuant = {
    "fused_weighted_swiglu_act_quant",
    {{"x", false, false}, {"prob", true, false}},
    {"codes", "scales"},
    InferFusedWeightedSwigluActQuant,
    RunFusedWeightedSwigluActQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedWeightedSwigluActQuant<GpuContext>)};

static void InferFusedSwigluWeightedBwd(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>, kDTypeOf<float>});
  SwigluWeightedBwdInferMeta(
      /*o1=*/call.inputs[0],
      /*do2_s=*/call.inputs[1],
      /*unzipped_probs=*/call.inputs[2],
      /*do1=*/&call.outputs[0],
      /*probs_grad=*/&call.outputs[1],
      /*o2_s=*/&call.outputs[2]);
}

template <typename Context>
static void RunFusedSwigluWeightedBwd(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16, float>(call.inputs[0].dtype, [&](auto element) {
    SwigluBwdKernel<decltype(element)>(
        ctx,
        /*o1=*/call.inputs[0],
        /*do2_s=*/call.inputs[1],
        /*unzipped_probs=*/call.inputs[2],
        /*do1=*/&call.outputs[0],
        /*probs_grad=*/&call.outputs[1],
        /*o2_s=*/&call.outputs[2]);
  });
}

const OpDef kFusedSwigluWeightedBwd = {
    "fused_swiglu_weighted_bwd",
    {{"o1", false, false}, {"do2_s", false, false}, {"unzipped_probs", false, false}},
    {"do1", "probs_grad", "o2_s"},
    InferFusedSwigluWeightedBwd,
    RunFusedSwigluWeightedBwd<CpuContext>,
    PMO_IF_CUDA(RunFusedSwigluWeightedBwd<GpuContext>)};

static void InferFusedStackTransposeQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  StackTransposeQuantInferMeta(
      /*x=*/call.lists[0],
      /*transpose=*/call.Get<bool>(0),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedStackTransposeQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    StackTransposeQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.lists[0],
        /*transpose=*/call.Get<bool>(0),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedStackTransposeQuant = {
    "fused_stack_transpose_quant",
    {{"x", false, true}},
    {"codes", "scales"},
    InferFusedStackTransposeQuant,
    RunFusedStackTransposeQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedStackTransposeQuant<GpuContext>)};

static void InferStackQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  StackTilesQuantInferMeta(
      /*x=*/call.lists[0],
      /*transpose=*/call.Get<bool>(0),
      /*using_ue8m0_scale=*/call.Get<bool>(2),
      /*output_scale_transpose=*/call.Get<bool>(3),
      /*fp8_data=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunStackQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    StackTilesQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.lists[0],
        /*transpose=*/call.Get<bool>(0),
        /*using_pow2_scaling=*/call.Get<bool>(1),
        /*output_scale_transpose=*/call.Get<bool>(3),
        /*fp8_data=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kStackQuant = {
    "stack_quant",
    {{"x", false, true}},
    {"fp8_data", "scales"},
    InferStackQuant,
    RunStackQuant<CpuContext>,
    PMO_IF_CUDA(RunStackQuant<GpuContext>)};

static void InferTransposeSplitQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  SplitQuantInferMeta(
      /*x=*/call.inputs[0],
      /*input_scales=*/call.inputs[1],
      /*outs=*/call.lists[2],
      /*scales=*/call.lists[3],
      /*wlch=*/call.Get<bool>(1));
}

template <typename Context>
static void RunTransposeSplitQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    SplitQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*input_scales=*/call.inputs[1],
        /*outs=*/call.lists[2],
        /*scales=*/call.lists[3],
        /*pow_2_scales=*/call.Get<bool>(0),
        /*wlch=*/call.Get<bool>(1));
  });
}

const OpDef kTransposeSplitQuant = {
    "transpose_split_quant",
    {{"x", false, false}, {"input_scales", true, false}, {"outs", false, true}, {"scales", false, true}},
    {},
    InferTransposeSplitQuant,
    RunTransposeSplitQuant<CpuContext>,
    PMO_IF_CUDA(RunTransposeSplitQuant<GpuContext>)};

static void InferMoeGateDispatchAndQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  GateDispatchQuantInferMeta(
      /*x=*/call.inputs[0],
      /*gate_logits=*/call.inputs[1],
      /*corr_bias=*/call.inputs[2],
      /*k=*/call.Get<int64_t>(0),
      /*capacity=*/call.Get<int64_t>(1),
      /*use_pad=*/call.Get<bool>(2),
      /*out_fp8=*/&call.outputs[0],
      /*scale=*/&call.outputs[1],
      /*combine_weights=*/&call.outputs[2],
      /*scatter_index=*/&call.outputs[3],
      /*expert_offset=*/&call.outputs[4],
      /*expert_id=*/&call.outputs[5]);
}

template <typename Context>
static void RunMoeGateDispatchAndQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GateDispatchQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*gate_logits=*/call.inputs[1],
        /*corr_bias=*/call.inputs[2],
        /*capacity=*/call.Get<int64_t>(1),
        /*use_pad=*/call.Get<bool>(2),
        /*use_pow2_scale=*/call.Get<bool>(3),
        /*out_fp8=*/&call.outputs[0],
        /*scale=*/&call.outputs[1],
        /*combine_weights=*/&call.outputs[2],
        /*scatter_index=*/&call.outputs[3],
        /*expert_offset=*/&call.outputs[4],
        /*expert_id=*/&call.outputs[5]);
  });
}

const OpDef kMoeGateDispatchAndQuant = {
    "moe_gate_dispatch_and_quant",
    {{"x", false, false}, {"gate_logits", false, false}, {"corr_bias", true, false}},
    {"out_fp8", "scale", "combine_weights", "scatter_index", "expert_offset", "expert_id"},
    InferMoeGateDispatchAndQuant,
    RunMoeGateDispatchAndQuant<CpuContext>,
    PMO_IF_CUDA(RunMoeGateDispatchAndQuant<GpuContext>)};

static void InferSwiglu(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  SwigluInferMeta(
      /*x=*/call.inputs[0],
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunSwiglu(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    SwigluKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kSwiglu = {
    "swiglu",
    {{"x", false, false}},
    {"out"},
    InferSwiglu,
    RunSwiglu<CpuContext>,
    PMO_IF_CUDA(RunSwiglu<GpuContext>)};

static void InferSwigluBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  SwigluBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*out_grad=*/call.inputs[1],
      /*x_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunSwigluBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    SwigluBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*out_grad=*/call.inputs[1],
        /*x_grad=*/&call.outputs[0]);
  });
}

const OpDef kSwigluBackward = {
    "swiglu_backward",
    {{"x", false, false}, {"out_grad", false, false}},
    {"x_grad"},
    InferSwigluBackward,
    RunSwigluBackward<CpuContext>,
    PMO_IF_CUDA(RunSwigluBackward<GpuContext>)};

static void InferWeightedSwiglu(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  WeightedSwigluInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunWeightedSwiglu(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    WeightedSwigluKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kWeightedSwiglu = {
    "weighted_swiglu",
    {{"x", false, false}, {"prob", false, false}},
    {"out"},
    InferWeightedSwiglu,
    RunWeightedSwiglu<CpuContext>,
    PMO_IF_CUDA(RunWeightedSwiglu<GpuContext>)};

static void InferWeightedSwigluBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  WeightedSwigluBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*out_grad=*/call.inputs[2],
      /*x_grad=*/&call.outputs[0],
      /*prob_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunWeightedSwigluBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    WeightedSwigluBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*out_grad=*/call.inputs[2],
        /*x_grad=*/&call.outputs[0],
        /*prob_grad=*/&call.outputs[1]);
  });
}

const OpDef kWeightedSwigluBackward = {
    "weighted_swiglu_backward",
    {{"x", false, false}, {"prob", false, false}, {"out_grad", false, false}},
    {"x_grad", "prob_grad"},
    InferWeightedSwigluBackward,
    RunWeightedSwigluBackward<CpuContext>,
    PMO_IF_CUDA(RunWeightedSwigluBackward<GpuContext>)};

static void InferClampedSwiglu(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  ClampedSwigluInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*clamp_value=*/call.Get<float>(0),
      /*activation=*/call.Get<std::string>(1),
      /*alpha=*/call.Get<float>(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunClampedSwiglu(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ClampedSwigluKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*clamp_value=*/call.Get<float>(0),
        /*activation=*/call.Get<std::string>(1),
        /*alpha=*/call.Get<float>(2),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kClampedSwiglu = {
    "clamped_swiglu",
    {{"x", false, false}, {"prob", false, false}},
    {"out"},
    InferClampedSwiglu,
    RunClampedSwiglu<CpuContext>,
    PMO_IF_CUDA(RunClampedSwiglu<GpuContext>)};

static void InferClampedSwigluBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  WeightedSwigluBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*out_grad=*/call.inputs[2],
      /*x_grad=*/&call.outputs[0],
      /*prob_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunClampedSwigluBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ClampedSwigluBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*out_grad=*/call.inputs[2],
        /*clamp_value=*/call.Get<float>(0),
        /*activation=*/call.Get<std::string>(1),
        /*alpha=*/call.Get<float>(2),
        /*x_grad=*/&call.outputs[0],
        /*prob_grad=*/&call.outputs[1]);
  });
}

const OpDef kClampedSwigluBackward = {
    "clamped_swiglu_backward",
    {{"x", false, false}, {"prob", false, false}, {"out_grad", false, false}},
    {"x_grad", "prob_grad"},
    InferClampedSwigluBackward,
    RunClampedSwigluBackward<CpuContext>,
    PMO_IF_CUDA(RunClampedSwigluBackward<GpuContext>)};

static void InferClampedSwigluBwd(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  ClampedSwigluBwdInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*out_grad=*/call.inputs[2],
      /*clamp_value=*/call.Get<float>(0),
      /*recompute=*/call.Get<bool>(1),
      /*activation=*/call.Get<std::string>(2),
      /*alpha=*/call.Get<float>(3),
      /*x_grad=*/&call.outputs[0],
      /*prob_grad=*/&call.outputs[1],
      /*out=*/&call.outputs[2]);
}

template <typename Context>
static void RunClampedSwigluBwd(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ClampedSwigluBwdKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*out_grad=*/call.inputs[2],
        /*clamp_value=*/call.Get<float>(0),
        /*activation=*/call.Get<std::string>(2),
        /*alpha=*/call.Get<float>(3),
        /*x_grad=*/&call.outputs[0],
        /*prob_grad=*/&call.outputs[1],
        /*out=*/&call.outputs[2]);
  });
}

const OpDef kClampedSwigluBwd = {
    "clamped_swiglu_bwd",
    {{"x", false, false}, {"prob", false, false}, {"out_grad", false, false}},
    {"x_grad", "prob_grad", "out"},
    InferClampedSwigluBwd,
    RunClampedSwigluBwd<CpuContext>,
    PMO_IF_CUDA(RunClampedSwigluBwd<GpuContext>)};

static void InferClampedSwigluQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  ClampedSwigluQuantInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*use_ue8m0=*/call.Get<bool>(1),
      /*clamp_value=*/call.Get<float>(2),
      /*fp8_data=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunClampedSwigluQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ClampedSwigluQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*using_pow2_scaling=*/call.Get<bool>(0),
        /*use_ue8m0=*/call.Get<bool>(1),
        /*clamp_value=*/call.Get<float>(2),
        /*fp8_data=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kClampedSwigluQuant = {
    "clamped_swiglu_quant",
    {{"x", false, false}, {"prob", true, false}},
    {"fp8_data", "scales"},
    InferClampedSwigluQuant,
    RunClampedSwigluQuant<CpuContext>,
    PMO_IF_CUDA(RunClampedSwigluQuant<GpuContext>)};

static void InferGroupedMatmul(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedMatmulInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*group_sizes=*/call.inputs[2],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_weight=*/call.Get<bool>(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunGroupedMatmul(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedMatmulKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kGroupedMatmul = {
    "grouped_matmul",
    {{"x", false, false}, {"weight", false, false}, {"group_sizes", true, false}},
    {"out"},
    InferGroupedMatmul,
    RunGroupedMatmul<CpuContext>,
    PMO_IF_CUDA(RunGroupedMatmul<GpuContext>)};

static void InferGroupedDgrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedMatmulInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*group_sizes=*/call.inputs[2],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_weight=*/call.Get<bool>(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunGroupedDgrad(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedDgradKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kGroupedDgrad = {
    "grouped_dgrad",
    {{"x", false, false}, {"weight", false, false}, {"group_sizes", true, false}},
    {"out"},
    InferGroupedDgrad,
    RunGroupedDgrad<CpuContext>,
    PMO_IF_CUDA(RunGroupedDgrad<GpuContext>)};

static void InferGroupedMatmulBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedMatmulBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*out_grad=*/call.inputs[3],
      /*trans_weight=*/call.Get<bool>(1),
      /*x_trains=*/call.Get<bool>(2),
      /*weight_trains=*/call.Get<bool>(3),
      /*x_grad=*/&call.outputs[0],
      /*weight_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunGroupedMatmulBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedMatmulBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*out_grad=*/call.inputs[3],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*x_grad=*/&call.outputs[0],
        /*weight_grad=*/&call.outputs[1]);
  });
}

const OpDef kGroupedMatmulBackward = {
    "grouped_matmul_backward",
    {{"x", false, false}, {"weight", false, false}, {"group_sizes", true, false}, {"out_grad", false, false}},
    {"x_grad", "weight_grad"},
    InferGroupedMatmulBackward,
    RunGroupedMatmulBackward<CpuContext>,
    PMO_IF_CUDA(RunGroupedMatmulBackward<GpuContext>)};

static void InferGroupedLinear(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedLinearInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*bias=*/call.inputs[2],
      /*group_sizes=*/call.inputs[3],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_weight=*/call.Get<bool>(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunGroupedLinear(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedLinearKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*bias=*/call.inputs[2],
        /*group_sizes=*/call.inputs[3],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kGroupedLinear = {
    "grouped_linear",
    {{"x", false, false}, {"weight", false, false}, {"bias", false, false}, {"group_sizes", true, false}},
    {"out"},
    InferGroupedLinear,
    RunGroupedLinear<CpuContext>,
    PMO_IF_CUDA(RunGroupedLinear<GpuContext>)};

static void InferGroupedLinearBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedLinearBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*out_grad=*/call.inputs[3],
      /*trans_weight=*/call.Get<bool>(1),
      /*x_trains=*/call.Get<bool>(2),
      /*weight_trains=*/call.Get<bool>(3),
      /*x_grad=*/&call.outputs[0],
      /*weight_grad=*/&call.outputs[1],
      /*bias_grad=*/&call.outputs[2]);
}

template <typename Context>
static void RunGroupedLinearBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedLinearBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*out_grad=*/call.inputs[3],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*x_grad=*/&call.outputs[0],
        /*weight_grad=*/&call.outputs[1],
        /*bias_grad=*/&call.outputs[2]);
  });
}

const OpDef kGroupedLinearBackward = {
    "grouped_linear_backward",
    {{"x", false, false}, {"weight", false, false}, {"group_sizes", true, false}, {"out_grad", false, false}},
    {"x_grad", "weight_grad", "bias_grad"},
    InferGroupedLinearBackward,
    RunGroupedLinearBackward<CpuContext>,
    PMO_IF_CUDA(RunGroupedLinearBackward<GpuContext>)};

static void InferGroupedLinearInto(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedLinearIntoInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*bias=*/call.inputs[2],
      /*group_sizes=*/call.inputs[3],
      /*out=*/call.inputs[4],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_weight=*/call.Get<bool>(1));
}

template <typename Context>
static void RunGroupedLinearInto(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedLinearIntoKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*bias=*/call.inputs[2],
        /*group_sizes=*/call.inputs[3],
        /*out=*/call.inputs[4],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_weight=*/call.Get<bool>(1),
        /*accumulate=*/call.Get<bool>(2));
  });
}

const OpDef kGroupedLinearInto = {
    "grouped_linear_into",
    {{"x", false, false}, {"weight", false, false}, {"bias", true, false}, {"group_sizes", true, false}, {"out", false, false}},
    {},
    InferGroupedLinearInto,
    RunGroupedLinearInto<CpuContext>,
    PMO_IF_CUDA(RunGroupedLinearInto<GpuContext>)};

static void InferGroupedWgrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedWgradInferMeta(
      /*a=*/call.inputs[0],
      /*b=*/call.inputs[1],
      /*group_sizes=*/call.inputs[2],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*out_dtype=*/call.GetDType(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunGroupedWgrad(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedWgradKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*b=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kGroupedWgrad = {
    "grouped_wgrad",
    {{"a", false, false}, {"b", false, false}, {"group_sizes", true, false}},
    {"out"},
    InferGroupedWgrad,
    RunGroupedWgrad<CpuContext>,
    PMO_IF_CUDA(RunGroupedWgrad<GpuContext>)};

static void InferGroupedWgradInto(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  GroupedWgradIntoInferMeta(
      /*a=*/call.inputs[0],
      /*b=*/call.inputs[1],
      /*group_sizes=*/call.inputs[2],
      /*out=*/call.inputs[3],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0));
}

template <typename Context>
static void RunGroupedWgradInto(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    GroupedWgradIntoKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*b=*/call.inputs[1],
        /*group_sizes=*/call.inputs[2],
        /*out=*/call.inputs[3],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*accumulate=*/call.Get<bool>(1));
  });
}

const OpDef kGroupedWgradInto = {
    "grouped_wgrad_into",
    {{"a", false, false}, {"b", false, false}, {"group_sizes", true, false}, {"out", false, false}},
    {},
    InferGroupedWgradInto,
    RunGroupedWgradInto<CpuContext>,
    PMO_IF_CUDA(RunGroupedWgradInto<GpuContext>)};

static void InferBatchedGemm(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  BatchedGemmInferMeta(
      /*lhs=*/call.inputs[0],
      /*rhs=*/call.inputs[1],
      /*batch_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_lhs=*/call.Get<bool>(1),
      /*trans_rhs=*/call.Get<bool>(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunBatchedGemm(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    BatchedGemmKernel<decltype(element)>(
        ctx,
        /*lhs=*/call.inputs[0],
        /*rhs=*/call.inputs[1],
        /*batch_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_lhs=*/call.Get<bool>(1),
        /*trans_rhs=*/call.Get<bool>(2),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kBatchedGemm = {
    "batched_gemm",
    {{"lhs", false, false}, {"rhs", false, false}},
    {"out"},
    InferBatchedGemm,
    RunBatchedGemm<CpuContext>,
    PMO_IF_CUDA(RunBatchedGemm<GpuContext>)};

static void InferBatchedGemmBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  BatchedGemmBackwardInferMeta(
      /*lhs=*/call.inputs[0],
      /*rhs=*/call.inputs[1],
      /*out_grad=*/call.inputs[2],
      /*batch_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*trans_lhs=*/call.Get<bool>(1),
      /*trans_rhs=*/call.Get<bool>(2),
      /*lhs_grad=*/&call.outputs[0],
      /*rhs_grad=*/&call.outputs[1]);
}

template <typename Context>
static void RunBatchedGemmBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    BatchedGemmBackwardKernel<decltype(element)>(
        ctx,
        /*lhs=*/call.inputs[0],
        /*rhs=*/call.inputs[1],
        /*out_grad=*/call.inputs[2],
        /*batch_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*trans_lhs=*/call.Get<bool>(1),
        /*trans_rhs=*/call.Get<bool>(2),
        /*lhs_grad=*/&call.outputs[0],
        /*rhs_grad=*/&call.outputs[1]);
  });
}

const OpDef kBatchedGemmBackward = {
    "batched_gemm_backward",
    {{"lhs", false, false}, {"rhs", false, false}, {"out_grad", false, false}},
    {"lhs_grad", "rhs_grad"},
    InferBatchedGemmBackward,
    RunBatchedGemmBackward<CpuContext>,
    PMO_IF_CUDA(RunBatchedGemmBackward<GpuContext>)};

static void InferFp8GroupedLinear(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GroupedLinearInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*bias=*/call.inputs[4],
      /*group_sizes=*/call.inputs[5],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*a_scale_transposed=*/call.Get<bool>(1),
      /*out_dtype=*/call.GetDType(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFp8GroupedLinear(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedLinearKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*bias=*/call.inputs[4],
        /*group_sizes=*/call.inputs[5],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*a_scale_transposed=*/call.Get<bool>(1),
        /*out_dtype=*/call.GetDType(2),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFp8GroupedLinear = {
    "fp8_grouped_linear",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"bias", true, false}, {"group_sizes", true, false}},
    {"out"},
    InferFp8GroupedLinear,
    RunFp8GroupedLinear<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedLinear<GpuContext>)};

static void InferFp8GroupedDgrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GroupedLinearInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*bias=*/call.inputs[4],
      /*group_sizes=*/call.inputs[5],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*a_scale_transposed=*/call.Get<bool>(1),
      /*out_dtype=*/call.GetDType(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFp8GroupedDgrad(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedDgradKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*bias=*/call.inputs[4],
        /*group_sizes=*/call.inputs[5],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*a_scale_transposed=*/call.Get<bool>(1),
        /*out_dtype=*/call.GetDType(2),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFp8GroupedDgrad = {
    "fp8_grouped_dgrad",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"bias", true, false}, {"group_sizes", true, false}},
    {"out"},
    InferFp8GroupedDgrad,
    RunFp8GroupedDgrad<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedDgrad<GpuContext>)};

static void InferFp8GroupedLinearInto(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GroupedLinearIntoInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*bias=*/call.inputs[4],
      /*group_sizes=*/call.inputs[5],
      /*out=*/call.inputs[6],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*a_scale_transposed=*/call.Get<bool>(1));
}

template <typename Context>
static void RunFp8GroupedLinearInto(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedLinearIntoKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*bias=*/call.inputs[4],
        /*group_sizes=*/call.inputs[5],
        /*out=*/call.inputs[6],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*a_scale_transposed=*/call.Get<bool>(1),
        /*accumulate=*/call.Get<bool>(2));
  });
}

const OpDef kFp8GroupedLinearInto = {
    "fp8_grouped_linear_into",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"bias", true, false}, {"group_sizes", true, false}, {"out", false, false}},
    {},
    InferFp8GroupedLinearInto,
    RunFp8GroupedLinearInto<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedLinearInto<GpuContext>)};

static void InferFp8GroupedWgrad(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GroupedWgradInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*group_sizes=*/call.inputs[4],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*out_dtype=*/call.GetDType(1),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFp8GroupedWgrad(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedWgradKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*group_sizes=*/call.inputs[4],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*out_dtype=*/call.GetDType(1),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFp8GroupedWgrad = {
    "fp8_grouped_wgrad",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"group_sizes", true, false}},
    {"out"},
    InferFp8GroupedWgrad,
    RunFp8GroupedWgrad<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedWgrad<GpuContext>)};

static void InferFp8GroupedWgradInto(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GroupedWgradIntoInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*group_sizes=*/call.inputs[4],
      /*out=*/call.inputs[5],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0));
}

template <typename Context>
static void RunFp8GroupedWgradInto(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedWgradIntoKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*group_sizes=*/call.inputs[4],
        /*out=*/call.inputs[5],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*accumulate=*/call.Get<bool>(1));
  });
}

const OpDef kFp8GroupedWgradInto = {
    "fp8_grouped_wgrad_into",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"group_sizes", true, false}, {"out", false, false}},
    {},
    InferFp8GroupedWgradInto,
    RunFp8GroupedWgradInto<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedWgradInto<GpuContext>)};

static void InferFp8Gemm(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GemmInferMeta(
      /*a=*/call.inputs[0],
      /*a_decode_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_decode_scale=*/call.inputs[3],
      /*is_a_1d_scaled=*/call.Get<bool>(0),
      /*is_b_1d_scaled=*/call.Get<bool>(1),
      /*out_dtype=*/call.GetDType(2),
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFp8Gemm(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GemmKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_decode_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_decode_scale=*/call.inputs[3],
        /*is_a_1d_scaled=*/call.Get<bool>(0),
        /*is_b_1d_scaled=*/call.Get<bool>(1),
        /*out_dtype=*/call.GetDType(2),
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFp8Gemm = {
    "fp8_gemm",
    {{"a", false, false}, {"a_decode_scale", false, false}, {"b", false, false}, {"b_decode_scale", false, false}},
    {"out"},
    InferFp8Gemm,
    RunFp8Gemm<CpuContext>,
    PMO_IF_CUDA(RunFp8Gemm<GpuContext>)};

static void InferFp8GemmInto(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8GemmIntoInferMeta(
      /*a=*/call.inputs[0],
      /*a_decode_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_decode_scale=*/call.inputs[3],
      /*out=*/call.inputs[4],
      /*is_a_1d_scaled=*/call.Get<bool>(0),
      /*is_b_1d_scaled=*/call.Get<bool>(1));
}

template <typename Context>
static void RunFp8GemmInto(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8GemmIntoKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_decode_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_decode_scale=*/call.inputs[3],
        /*out=*/call.inputs[4],
        /*is_a_1d_scaled=*/call.Get<bool>(0),
        /*is_b_1d_scaled=*/call.Get<bool>(1),
        /*accumulate=*/call.Get<bool>(2));
  });
}

const OpDef kFp8GemmInto = {
    "fp8_gemm_into",
    {{"a", false, false}, {"a_decode_scale", false, false}, {"b", false, false}, {"b_decode_scale", false, false}, {"out", false, false}},
    {},
    InferFp8GemmInto,
    RunFp8GemmInto<CpuContext>,
    PMO_IF_CUDA(RunFp8GemmInto<GpuContext>)};

static void InferFp8LabelledGemm(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8LabelledGemmInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*m_indices=*/call.inputs[4],
      /*out=*/call.inputs[5]);
}

template <typename Context>
static void RunFp8LabelledGemm(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8LabelledGemmKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*m_indices=*/call.inputs[4],
        /*out=*/call.inputs[5]);
  });
}

const OpDef kFp8LabelledGemm = {
    "fp8_labelled_gemm",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"m_indices", false, false}, {"out", false, false}},
    {},
    InferFp8LabelledGemm,
    RunFp8LabelledGemm<CpuContext>,
    PMO_IF_CUDA(RunFp8LabelledGemm<GpuContext>)};

static void InferLabelledGemm(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  LabelledGemmInferMeta(
      /*a=*/call.inputs[0],
      /*b=*/call.inputs[1],
      /*m_indices=*/call.inputs[2],
      /*out=*/call.inputs[3],
      /*trans_b=*/call.Get<bool>(0));
}

template <typename Context>
static void RunLabelledGemm(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    LabelledGemmKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*b=*/call.inputs[1],
        /*m_indices=*/call.inputs[2],
        /*out=*/call.inputs[3],
        /*trans_b=*/call.Get<bool>(0));
  });
}

const OpDef kLabelledGemm = {
    "labelled_gemm",
    {{"a", false, false}, {"b", false, false}, {"m_indices", false, false}, {"out", false, false}},
    {},
    InferLabelledGemm,
    RunLabelledGemm<CpuContext>,
    PMO_IF_CUDA(RunLabelledGemm<GpuContext>)};

static void InferFp8MaskedGemm(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  Fp8MaskedGemmInferMeta(
      /*a=*/call.inputs[0],
      /*a_scale=*/call.inputs[1],
      /*b=*/call.inputs[2],
      /*b_scale=*/call.inputs[3],
      /*masked_m=*/call.inputs[4],
      /*out=*/call.inputs[5]);
}

template <typename Context>
static void RunFp8MaskedGemm(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    Fp8MaskedGemmKernel<decltype(element)>(
        ctx,
        /*a=*/call.inputs[0],
        /*a_scale=*/call.inputs[1],
        /*b=*/call.inputs[2],
        /*b_scale=*/call.inputs[3],
        /*masked_m=*/call.inputs[4],
        /*out=*/call.inputs[5]);
  });
}

const OpDef kFp8MaskedGemm = {
    "fp8_masked_gemm",
    {{"a", false, false}, {"a_scale", false, false}, {"b", false, false}, {"b_scale", false, false}, {"masked_m", false, false}, {"out", false, false}},
    {},
    InferFp8MaskedGemm,
    RunFp8MaskedGemm<CpuContext>,
    PMO_IF_CUDA(RunFp8MaskedGemm<GpuContext>)};

static void InferFp8GroupedQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  Fp8GroupedQuantInferMeta(
      /*x=*/call.inputs[0],
      /*group_sizes=*/call.inputs[1],
      /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
      /*recipe=*/call.Get<std::string>(1),
      /*output_type=*/call.Get<std::string>(2),
      /*rowwise=*/call.Get<bool>(3),
      /*columnwise=*/call.Get<bool>(4),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1],
      /*codes_t=*/&call.outputs[2],
      /*scales_t=*/&call.outputs[3]);
}

template <typename Context>
static void RunFp8GroupedQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[0].dtype, [&](auto element) {
    Fp8GroupedQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*group_sizes=*/call.inputs[1],
        /*listed_sizes=*/call.Get<std::vector<int64_t>>(0),
        /*recipe=*/call.Get<std::string>(1),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1],
        /*codes_t=*/&call.outputs[2],
        /*scales_t=*/&call.outputs[3]);
  });
}

const OpDef kFp8GroupedQuant = {
    "fp8_grouped_quant",
    {{"x", false, false}, {"group_sizes", true, false}},
    {"codes", "scales", "codes_t", "scales_t"},
    InferFp8GroupedQuant,
    RunFp8GroupedQuant<CpuContext>,
    PMO_IF_CUDA(RunFp8GroupedQuant<GpuContext>)};

static void InferFp8WeightQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  Fp8WeightQuantInferMeta(
      /*weight=*/call.inputs[0],
      /*recipe=*/call.Get<std::string>(0),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1],
      /*codes_t=*/&call.outputs[2],
      /*scales_t=*/&call.outputs[3]);
}

template <typename Context>
static void RunFp8WeightQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[0].dtype, [&](auto element) {
    Fp8WeightQuantKernel<decltype(element)>(
        ctx,
        /*weight=*/call.inputs[0],
        /*recipe=*/call.Get<std::string>(0),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1],
        /*codes_t=*/&call.outputs[2],
        /*scales_t=*/&call.outputs[3]);
  });
}

const OpDef kFp8WeightQuant = {
    "fp8_weight_quant",
    {{"weight", false, false}},
    {"codes", "scales", "codes_t", "scales_t"},
    InferFp8WeightQuant,
    RunFp8WeightQuant<CpuContext>,
    PMO_IF_CUDA(RunFp8WeightQuant<GpuContext>)};

static void InferMoeRouterInferExt(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeRouterInferenceExtInferMeta(
      /*x=*/call.inputs[0],
      /*weight=*/call.inputs[1],
      /*logit_bias=*/call.inputs[2],
      /*bias=*/call.inputs[3],
      /*gate_weight=*/call.inputs[4],
      /*mask=*/call.inputs[5],
      /*k=*/call.Get<int64_t>(0),
      /*score_function=*/call.Get<std::string>(1),
      /*normalize=*/call.Get<bool>(2),
      /*norm_min=*/call.Get<float>(3),
      /*scaling_factor=*/call.Get<float>(4),
      /*num_groups=*/call.Get<int64_t>(5),
      /*group_topk=*/call.GetOptional(6),
      /*group_score_k=*/call.Get<int64_t>(7),
      /*rank_by_logits=*/call.Get<bool>(8),
      /*loss_coeff=*/call.Get<float>(9),
      /*sequence_loss=*/call.Get<bool>(10),
      /*z_loss_coeff=*/call.Get<float>(11),
      /*keep_logits=*/call.Get<bool>(12),
      /*expert_ids=*/&call.outputs[0],
      /*weights=*/&call.outputs[1],
      /*loss=*/&call.outputs[2],
      /*logits=*/&call.outputs[3],
      /*shared_ids=*/&call.outputs[4],
      /*shared_weights=*/&call.outputs[5]);
}

template <typename Context>
static void RunMoeRouterInferExt(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeRouterInferExtKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weight=*/call.inputs[1],
        /*logit_bias=*/call.inputs[2],
        /*bias=*/call.inputs[3],
        /*gate_weight=*/call.inputs[4],
        /*mask=*/call.inputs[5],
        /*k=*/call.Get<int64_t>(0),
        /*score_function=*/call.Get<std::string>(1),
        /*normalize=*/call.Get<bool>(2),
        /*norm_min=*/call.Get<float>(3),
        /*scaling_factor=*/call.Get<float>(4),
        /*num_groups=*/call.Get<int64_t>(5),
        /*group_topk=*/call.GetOptional(6),
        /*group_score_k=*/call.Get<int64_t>(7),
        /*rank_by_logits=*/call.Get<bool>(8),
        /*loss_coeff=*/call.Get<float>(9),
        /*sequence_loss=*/call.Get<bool>(10),
        /*z_loss_coeff=*/call.Get<float>(11),
        /*keep_logits=*/call.Get<bool>(12),
        /*expert_ids=*/&call.outputs[0],
        /*weights=*/&call.outputs[1],
        /*loss=*/&call.outputs[2],
        /*logits=*/&call.outputs[3],
        /*shared_ids=*/&call.outputs[4],
        /*shared_weights=*/&call.outputs[5]);
  });
}

const OpDef kMoeRouterInferExt = {
    "moe_router_infer_ext",
    {{"x", false, false}, {"weight", false, false}, {"logit_bias", true, false}, {"bias", true, false}, {"gate_weight", true, false}, {"mask", true, false}},
    {"expert_ids", "weights", "loss", "logits", "shared_ids", "shared_weights"},
    InferMoeRouterInferExt,
    RunMoeRouterInferExt<CpuContext>,
    PMO_IF_CUDA(RunMoeRouterInferExt<GpuContext>)};

static void InferFp8WeightRefresh(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  Fp8WeightRefreshInferMeta(
      /*weight=*/call.inputs[0],
      /*digests=*/call.inputs[1],
      /*codes=*/call.inputs[2],
      /*scales=*/call.inputs[3],
      /*codes_t=*/call.inputs[4],
      /*scales_t=*/call.inputs[5],
      /*recipe=*/call.Get<std::string>(0));
}

template <typename Context>
static void RunFp8WeightRefresh(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[0].dtype, [&](auto element) {
    Fp8WeightRefreshKernel<decltype(element)>(
        ctx,
        /*weight=*/call.inputs[0],
        /*codes=*/call.inputs[2],
        /*scales=*/call.inputs[3],
        /*codes_t=*/call.inputs[4],
        /*scales_t=*/call.inputs[5],
        /*recipe=*/call.Get<std::string>(0));
  });
}

const OpDef kFp8WeightRefresh = {
    "fp8_weight_refresh",
    {{"weight", false, false}, {"digests", false, false}, {"codes", false, false}, {"scales", false, false}, {"codes_t", false, false}, {"scales_t", false, false}},
    {},
    InferFp8WeightRefresh,
    RunFp8WeightRefresh<CpuContext>,
    PMO_IF_CUDA(RunFp8WeightRefresh<GpuContext>)};

static void InferFp8WeightsRefresh(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  Fp8WeightsRefreshInferMeta(
      /*weights=*/call.lists[0],
      /*digests=*/call.lists[1],
      /*data=*/call.lists[2],
      /*scales=*/call.lists[3],
      /*recipe=*/call.Get<std::string>(0),
      /*samples=*/call.Get<std::vector<int64_t>>(1));
}

template <typename Context>
static void RunFp8WeightsRefresh(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    Fp8WeightsRefreshKernel<decltype(element)>(
        ctx,
        /*weights=*/call.lists[0],
        /*digests=*/call.lists[1],
        /*data=*/call.lists[2],
        /*scales=*/call.lists[3],
        /*recipe=*/call.Get<std::string>(0),
        /*samples=*/call.Get<std::vector<int64_t>>(1));
  });
}

const OpDef kFp8WeightsRefresh = {
    "fp8_weights_refresh",
    {{"weights", false, true}, {"digests", false, true}, {"data", false, true}, {"scales", false, true}},
    {},
    InferFp8WeightsRefresh,
    RunFp8WeightsRefresh<CpuContext>,
    PMO_IF_CUDA(RunFp8WeightsRefresh<GpuContext>)};

static void InferRoundedWeightsRefresh(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>});
  RoundedWeightsRefreshInferMeta(
      /*weights=*/call.lists[0],
      /*digests=*/call.lists[1],
      /*rounded=*/call.lists[2],
      /*samples=*/call.Get<std::vector<int64_t>>(0));
}

template <typename Context>
static void RunRoundedWeightsRefresh(const Context& ctx, Call& call) {
  VisitDType<float>(call.inputs[0].dtype, [&](auto element) {
    RoundedWeightsRefreshKernel<decltype(element)>(
        ctx,
        /*weights=*/call.lists[0],
        /*digests=*/call.lists[1],
        /*rounded=*/call.lists[2],
        /*samples=*/call.Get<std::vector<int64_t>>(0));
  });
}

const OpDef kRoundedWeightsRefresh = {
    "rounded_weights_refresh",
    {{"weights", false, true}, {"digests", false, true}, {"rounded", false, true}},
    {},
    InferRoundedWeightsRefresh,
    RunRoundedWeightsRefresh<CpuContext>,
    PMO_IF_CUDA(RunRoundedWeightsRefresh<GpuContext>)};

static void InferAsCastOf(Call& call) {
  RequireDType(call.inputs[1], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  AsCastOfInferMeta(
      /*master=*/call.inputs[0],
      /*rounded=*/call.inputs[1]);
}

template <typename Context>
static void RunAsCastOf(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[1].dtype, [&](auto element) {
    AsCastOfKernel<decltype(element)>(
        ctx,
        /*master=*/call.inputs[0],
        /*rounded=*/call.inputs[1]);
  });
}

const OpDef kAsCastOf = {
    "as_cast_of",
    {{"master", false, false}, {"rounded", false, false}},
    {},
    InferAsCastOf,
    RunAsCastOf<CpuContext>,
    PMO_IF_CUDA(RunAsCastOf<GpuContext>)};

static void InferAsCastOfBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>});
  AsCastOfBackwardInferMeta(
      /*out_grad=*/call.inputs[0],
      /*master_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunAsCastOfBackward(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16>(call.inputs[0].dtype, [&](auto element) {
    AsCastOfBackwardKernel<decltype(element)>(
        ctx,
        /*out_grad=*/call.inputs[0],
        /*master_grad=*/&call.outputs[0]);
  });
}

const OpDef kAsCastOfBackward = {
    "as_cast_of_backward",
    {{"out_grad", false, false}},
    {"master_grad"},
    InferAsCastOfBackward,
    RunAsCastOfBackward<CpuContext>,
    PMO_IF_CUDA(RunAsCastOfBackward<GpuContext>)};

static void InferFp8Transpose(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>, kDTypeOf<uint8_t>});
  Fp8TransposeInferMeta(
      /*data=*/call.inputs[0],
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunFp8Transpose(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3, uint8_t>(call.inputs[0].dtype, [&](auto element) {
    Fp8TransposeKernel<decltype(element)>(
        ctx,
        /*data=*/call.inputs[0],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kFp8Transpose = {
    "fp8_transpose",
    {{"data", false, false}},
    {"out"},
    InferFp8Transpose,
    RunFp8Transpose<CpuContext>,
    PMO_IF_CUDA(RunFp8Transpose<GpuContext>)};

static void InferMoeExperts(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsInferMeta(
      /*x=*/call.inputs[0],
      /*expert_ids=*/call.inputs[1],
      /*weights=*/call.inputs[2],
      /*w1=*/call.inputs[3],
      /*w2=*/call.inputs[4],
      /*w1_codes=*/call.inputs[5],
      /*w1_scales=*/call.inputs[6],
      /*w1_codes_t=*/call.inputs[7],
      /*w1_scales_t=*/call.inputs[8],
      /*w2_codes=*/call.inputs[9],
      /*w2_scales=*/call.inputs[10],
      /*w2_codes_t=*/call.inputs[11],
      /*w2_scales_t=*/call.inputs[12],
      /*max_rows=*/call.GetOptional(3),
      /*y=*/&call.outputs[0],
      /*hidden=*/&call.outputs[1],
      /*pair_rows=*/&call.outputs[2],
      /*counts=*/&call.outputs[3]);
}

template <typename Context>
static void RunMoeExperts(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeExpertsKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*expert_ids=*/call.inputs[1],
        /*weights=*/call.inputs[2],
        /*w1=*/call.inputs[3],
        /*w2=*/call.inputs[4],
        /*w1_codes_t=*/call.inputs[7],
        /*w1_scales_t=*/call.inputs[8],
        /*w2_codes_t=*/call.inputs[11],
        /*w2_scales_t=*/call.inputs[12],
        /*y=*/&call.outputs[0],
        /*hidden=*/&call.outputs[1],
        /*pair_rows=*/&call.outputs[2],
        /*counts=*/&call.outputs[3]);
  });
}

const OpDef kMoeExperts = {
    "moe_experts",
    {{"x", false, false}, {"expert_ids", false, false}, {"weights", false, false}, {"w1", false, false}, {"w2", false, false}, {"w1_codes", true, false}, {"w1_scales", true, false}, {"w1_codes_t", true, false}, {"w1_scales_t", true, false}, {"w2_codes", true, false}, {"w2_scales", true, false}, {"w2_codes_t", true, false}, {"w2_scales_t", true, false}},
    {"y", "hidden", "pair_rows", "counts"},
    InferMoeExperts,
    RunMoeExperts<CpuContext>,
    PMO_IF_CUDA(RunMoeExperts<GpuContext>)};

static void InferMoeExpertsBackward(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*weights=*/call.inputs[1],
      /*w1=*/call.inputs[2],
      /*w2=*/call.inputs[3],
      /*y_grad=*/call.inputs[11],
      /*x_trains=*/call.Get<bool>(0),
      /*w1_trains=*/call.Get<bool>(1),
      /*w2_trains=*/call.Get<bool>(2),
      /*x_grad=*/&call.outputs[0],
      /*weights_grad=*/&call.outputs[1],
      /*w1_grad=*/&call.outputs[2],
      /*w2_grad=*/&call.outputs[3]);
}

template <typename Context>
static void RunMoeExpertsBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    MoeExpertsBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weights=*/call.inputs[1],
        /*w1=*/call.inputs[2],
        /*w2=*/call.inputs[3],
        /*w1_codes=*/call.inputs[4],
        /*w1_scales=*/call.inputs[5],
        /*w2_codes=*/call.inputs[6],
        /*w2_scales=*/call.inputs[7],
        /*hidden=*/call.inputs[8],
        /*pair_rows=*/call.inputs[9],
        /*counts=*/call.inputs[10],
        /*y_grad=*/call.inputs[11],
        /*x_grad=*/&call.outputs[0],
        /*weights_grad=*/&call.outputs[1],
        /*w1_grad=*/&call.outputs[2],
        /*w2_grad=*/&call.outputs[3]);
  });
}

const OpDef kMoeExpertsBackward = {
    "moe_experts_backward",
    {{"x", false, false}, {"weights", false, false}, {"w1", false, false}, {"w2", false, false}, {"w1_codes", true, false}, {"w1_scales", true, false}, {"w2_codes", true, false}, {"w2_scales", true, false}, {"hidden", false, false}, {"pair_rows", false, false}, {"counts", false, false}, {"y_grad", false, false}},
    {"x_grad", "weights_grad", "w1_grad", "w2_grad"},
    InferMoeExpertsBackward,
    RunMoeExpertsBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsBackward<GpuContext>)};

static void InferMoeExpertsExt(Call& call) {
  RequireDType(call.inputs[4], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsExtInferMeta(
      /*x=*/call.inputs[0],
      /*x_scales=*/call.inputs[1],
      /*expert_ids=*/call.inputs[2],
      /*weights=*/call.inputs[3],
      /*w1=*/call.inputs[4],
      /*w2=*/call.inputs[5],
      /*b1=*/call.inputs[6],
      /*b2=*/call.inputs[7],
      /*w1_data=*/call.inputs[8],
      /*w1_scales=*/call.inputs[9],
      /*w1_data_t=*/call.inputs[10],
      /*w1_scales_t=*/call.inputs[11],
      /*w2_data=*/call.inputs[12],
      /*w2_scales=*/call.inputs[13],
      /*w2_data_t=*/call.inputs[14],
      /*w2_scales_t=*/call.inputs[15],
      /*shared_ids=*/call.inputs[16],
      /*shared_weights=*/call.inputs[17],
      /*shared_w1=*/call.inputs[18],
      /*shared_w2=*/call.inputs[19],
      /*shared_b1=*/call.inputs[20],
      /*shared_b2=*/call.inputs[21],
      /*shared_w1_data=*/call.inputs[22],
      /*shared_w1_scales=*/call.inputs[23],
      /*shared_w1_data_t=*/call.inputs[24],
      /*shared_w1_scales_t=*/call.inputs[25],
      /*shared_w2_data=*/call.inputs[26],
      /*shared_w2_scales=*/call.inputs[27],
      /*shared_w2_data_t=*/call.inputs[28],
      /*shared_w2_scales_t=*/call.inputs[29],
      /*recipe=*/call.Get<std::string>(0),
      /*activation=*/call.Get<std::string>(1),
      /*limit=*/call.Get<float>(2),
      /*alpha=*/call.Get<float>(3),
      /*weigh_input=*/call.Get<bool>(4),
      /*x_trains=*/call.Get<bool>(5),
      /*w1_trains=*/call.Get<bool>(6),
      /*w2_trains=*/call.Get<bool>(7),
      /*shared_w1_trains=*/call.Get<bool>(8),
      /*shared_w2_trains=*/call.Get<bool>(9),
      /*biases_train=*/call.Get<bool>(10),
      /*max_rows=*/call.GetOptional(11),
      /*y=*/&call.outputs[0],
      /*hidden=*/&call.outputs[1],
      /*pair_rows=*/&call.outputs[2],
      /*counts=*/&call.outputs[3],
      /*shared_hidden=*/&call.outputs[4]);
}

template <typename Context>
static void RunMoeExpertsExt(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[4].dtype, [&](auto element) {
    MoeExpertsExtKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scales=*/call.inputs[1],
        /*expert_ids=*/call.inputs[2],
        /*weights=*/call.inputs[3],
        /*w1=*/call.inputs[4],
        /*w2=*/call.inputs[5],
        /*b1=*/call.inputs[6],
        /*b2=*/call.inputs[7],
        /*w1_data_t=*/call.inputs[10],
        /*w1_scales_t=*/call.inputs[11],
        /*w2_data_t=*/call.inputs[14],
        /*w2_scales_t=*/call.inputs[15],
        /*shared_ids=*/call.inputs[16],
        /*shared_weights=*/call.inputs[17],
        /*shared_w1=*/call.inputs[18],
        /*shared_w2=*/call.inputs[19],
        /*shared_b1=*/call.inputs[20],
        /*shared_b2=*/call.inputs[21],
        /*shared_w1_data_t=*/call.inputs[24],
        /*shared_w1_scales_t=*/call.inputs[25],
        /*shared_w2_data_t=*/call.inputs[28],
        /*shared_w2_scales_t=*/call.inputs[29],
        /*recipe=*/call.Get<std::string>(0),
        /*activation=*/call.Get<std::string>(1),
        /*limit=*/call.Get<float>(2),
        /*alpha=*/call.Get<float>(3),
        /*weigh_input=*/call.Get<bool>(4),
        /*y=*/&call.outputs[0],
        /*hidden=*/&call.outputs[1],
        /*pair_rows=*/&call.outputs[2],
        /*counts=*/&call.outputs[3],
        /*shared_hidden=*/&call.outputs[4]);
  });
}

const OpDef kMoeExpertsExt = {
    "moe_experts_ext",
    {{"x", false, false}, {"x_scales", true, false}, {"expert_ids", false, false}, {"weights", false, false}, {"w1", false, false}, {"w2", false, false}, {"b1", true, false}, {"b2", true, false}, {"w1_data", true, false}, {"w1_scales", true, false}, {"w1_data_t", true, false}, {"w1_scales_t", true, false}, {"w2_data", true, false}, {"w2_scales", true, false}, {"w2_data_t", true, false}, {"w2_scales_t", true, false}, {"shared_ids", true, false}, {"shared_weights", true, false}, {"shared_w1", true, false}, {"shared_w2", true, false}, {"shared_b1", true, false}, {"shared_b2", true, false}, {"shared_w1_data", true, false}, {"shared_w1_scales", true, false}, {"shared_w1_data_t", true, false}, {"shared_w1_scales_t", true, false}, {"shared_w2_data", true, false}, {"shared_w2_scales", true, false}, {"shared_w2_data_t", true, false}, {"shared_w2_scales_t", true, false}},
    {"y", "hidden", "pair_rows", "counts", "shared_hidden"},
    InferMoeExpertsExt,
    RunMoeExpertsExt<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsExt<GpuContext>)};

static void InferMoeExpertsExtBackward(Call& call) {
  RequireDType(call.inputs[3], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsExtBackwardInferMeta(
      /*x=*/call.inputs[0],
      /*weights=*/call.inputs[2],
      /*w1=*/call.inputs[3],
      /*w2=*/call.inputs[4],
      /*b1=*/call.inputs[5],
      /*b2=*/call.inputs[6],
      /*shared_weights=*/call.inputs[12],
      /*shared_w1=*/call.inputs[13],
      /*shared_w2=*/call.inputs[14],
      /*shared_b1=*/call.inputs[15],
      /*shared_b2=*/call.inputs[16],
      /*y_grad=*/call.inputs[25],
      /*x_trains=*/call.Get<bool>(5),
      /*w1_trains=*/call.Get<bool>(6),
      /*w2_trains=*/call.Get<bool>(7),
      /*shared_w1_trains=*/call.Get<bool>(8),
      /*shared_w2_trains=*/call.Get<bool>(9),
      /*biases_train=*/call.Get<bool>(10),
      /*x_grad=*/&call.outputs[0],
      /*weights_grad=*/&call.outputs[1],
      /*w1_grad=*/&call.outputs[2],
      /*w2_grad=*/&call.outputs[3],
      /*b1_grad=*/&call.outputs[4],
      /*b2_grad=*/&call.outputs[5],
      /*shared_weights_grad=*/&call.outputs[6],
      /*shared_w1_grad=*/&call.outputs[7],
      /*shared_w2_grad=*/&call.outputs[8],
      /*shared_b1_grad=*/&call.outputs[9],
      /*shared_b2_grad=*/&call.outputs[10]);
}

template <typename Context>
static void RunMoeExpertsExtBackward(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[3].dtype, [&](auto element) {
    MoeExpertsExtBackwardKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scales=*/call.inputs[1],
        /*weights=*/call.inputs[2],
        /*w1=*/call.inputs[3],
        /*w2=*/call.inputs[4],
        /*b1=*/call.inputs[5],
        /*b2=*/call.inputs[6],
        /*w1_data=*/call.inputs[7],
        /*w1_scales=*/call.inputs[8],
        /*w2_data=*/call.inputs[9],
        /*w2_scales=*/call.inputs[10],
        /*shared_ids=*/call.inputs[11],
        /*shared_weights=*/call.inputs[12],
        /*shared_w1=*/call.inputs[13],
        /*shared_w2=*/call.inputs[14],
        /*shared_b1=*/call.inputs[15],
        /*shared_b2=*/call.inputs[16],
        /*shared_w1_data=*/call.inputs[17],
        /*shared_w1_scales=*/call.inputs[18],
        /*shared_w2_data=*/call.inputs[19],
        /*shared_w2_scales=*/call.inputs[20],
        /*hidden=*/call.inputs[21],
        /*pair_rows=*/call.inputs[22],
        /*counts=*/call.inputs[23],
        /*shared_hidden=*/call.inputs[24],
        /*y_grad=*/call.inputs[25],
        /*recipe=*/call.Get<std::string>(0),
        /*activation=*/call.Get<std::string>(1),
        /*limit=*/call.Get<float>(2),
        /*alpha=*/call.Get<float>(3),
        /*weigh_input=*/call.Get<bool>(4),
        /*x_grad=*/&call.outputs[0],
        /*weights_grad=*/&call.outputs[1],
        /*w1_grad=*/&call.outputs[2],
        /*w2_grad=*/&call.outputs[3],
        /*b1_grad=*/&call.outputs[4],
        /*b2_grad=*/&call.outputs[5],
        /*shared_weights_grad=*/&call.outputs[6],
        /*shared_w1_grad=*/&call.outputs[7],
        /*shared_w2_grad=*/&call.outputs[8],
        /*shared_b1_grad=*/&call.outputs[9],
        /*shared_b2_grad=*/&call.outputs[10]);
  });
}

const OpDef kMoeExpertsExtBackward = {
    "moe_experts_ext_backward",
    {{"x", false, false}, {"x_scales", true, false}, {"weights", false, false}, {"w1", false, false}, {"w2", false, false}, {"b1", true, false}, {"b2", true, false}, {"w1_data", true, false}, {"w1_scales", true, false}, {"w2_data", true, false}, {"w2_scales", true, false}, {"shared_ids", true, false}, {"shared_weights", true, false}, {"shared_w1", true, false}, {"shared_w2", true, false}, {"shared_b1", true, false}, {"shared_b2", true, false}, {"shared_w1_data", true, false}, {"shared_w1_scales", true, false}, {"shared_w2_data", true, false}, {"shared_w2_scales", true, false}, {"hidden", false, false}, {"pair_rows", false, false}, {"counts", false, false}, {"shared_hidden", false, false}, {"y_grad", false, false}},
    {"x_grad", "weights_grad", "w1_grad", "w2_grad", "b1_grad", "b2_grad", "shared_weights_grad", "shared_w1_grad", "shared_w2_grad", "shared_b1_grad", "shared_b2_grad"},
    InferMoeExpertsExtBackward,
    RunMoeExpertsExtBackward<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsExtBackward<GpuContext>)};

static void InferMoeExpertsInfer(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  MoeExpertsInferInferMeta(
      /*x=*/call.inputs[0],
      /*x_scales=*/call.inputs[1],
      /*expert_ids=*/call.inputs[2],
      /*weights=*/call.inputs[3],
      /*w1=*/call.inputs[4],
      /*w1_scales=*/call.inputs[5],
      /*b1=*/call.inputs[6],
      /*w1_lora_a=*/call.inputs[7],
      /*w1_lora_b=*/call.inputs[8],
      /*w2=*/call.inputs[9],
      /*w2_scales=*/call.inputs[10],
      /*b2=*/call.inputs[11],
      /*w2_lora_a=*/call.inputs[12],
      /*w2_lora_b=*/call.inputs[13],
      /*shared_ids=*/call.inputs[14],
      /*shared_weights=*/call.inputs[15],
      /*shared_w1=*/call.inputs[16],
      /*shared_w1_scales=*/call.inputs[17],
      /*shared_b1=*/call.inputs[18],
      /*shared_w1_lora_a=*/call.inputs[19],
      /*shared_w1_lora_b=*/call.inputs[20],
      /*shared_w2=*/call.inputs[21],
      /*shared_w2_scales=*/call.inputs[22],
      /*shared_b2=*/call.inputs[23],
      /*shared_w2_lora_a=*/call.inputs[24],
      /*shared_w2_lora_b=*/call.inputs[25],
      /*recipe=*/call.Get<std::string>(0),
      /*activation=*/call.Get<std::string>(1),
      /*limit=*/call.Get<float>(2),
      /*alpha=*/call.Get<float>(3),
      /*weigh_input=*/call.Get<bool>(4),
      /*lora_scale=*/call.Get<float>(5),
      /*max_rows=*/call.GetOptional(6),
      /*dtype=*/call.GetDType(7),
      /*y=*/&call.outputs[0]);
}

template <typename Context>
static void RunMoeExpertsInfer(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    MoeExpertsInferKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scales=*/call.inputs[1],
        /*expert_ids=*/call.inputs[2],
        /*weights=*/call.inputs[3],
        /*w1=*/call.inputs[4],
        /*w1_scales=*/call.inputs[5],
        /*b1=*/call.inputs[6],
        /*w1_lora_a=*/call.inputs[7],
        /*w1_lora_b=*/call.inputs[8],
        /*w2=*/call.inputs[9],
        /*w2_scales=*/call.inputs[10],
        /*b2=*/call.inputs[11],
        /*w2_lora_a=*/call.inputs[12],
        /*w2_lora_b=*/call.inputs[13],
        /*shared_ids=*/call.inputs[14],
        /*shared_weights=*/call.inputs[15],
        /*shared_w1=*/call.inputs[16],
        /*shared_w1_scales=*/call.inputs[17],
        /*shared_b1=*/call.inputs[18],
        /*shared_w1_lora_a=*/call.inputs[19],
        /*shared_w1_lora_b=*/call.inputs[20],
        /*shared_w2=*/call.inputs[21],
        /*shared_w2_scales=*/call.inputs[22],
        /*shared_b2=*/call.inputs[23],
        /*shared_w2_lora_a=*/call.inputs[24],
        /*shared_w2_lora_b=*/call.inputs[25],
        /*recipe=*/call.Get<std::string>(0),
        /*activation=*/call.Get<std::string>(1),
        /*limit=*/call.Get<float>(2),
        /*alpha=*/call.Get<float>(3),
        /*weigh_input=*/call.Get<bool>(4),
        /*lora_scale=*/call.Get<float>(5),
        /*max_rows=*/call.GetOptional(6),
        /*dtype=*/call.GetDType(7),
        /*y=*/&call.outputs[0]);
  });
}

const OpDef kMoeExpertsInfer = {
    "moe_experts_infer",
    {{"x", false, false}, {"x_scales", true, false}, {"expert_ids", true, false}, {"weights", true, false}, {"w1", false, false}, {"w1_scales", true, false}, {"b1", true, false}, {"w1_lora_a", true, false}, {"w1_lora_b", true, false}, {"w2", false, false}, {"w2_scales", true, false}, {"b2", true, false}, {"w2_lora_a", true, false}, {"w2_lora_b", true, false}, {"shared_ids", true, false}, {"shared_weights", true, false}, {"shared_w1", true, false}, {"shared_w1_scales", true, false}, {"shared_b1", true, false}, {"shared_w1_lora_a", true, false}, {"shared_w1_lora_b", true, false}, {"shared_w2", true, false}, {"shared_w2_scales", true, false}, {"shared_b2", true, false}, {"shared_w2_lora_a", true, false}, {"shared_w2_lora_b", true, false}},
    {"y"},
    InferMoeExpertsInfer,
    RunMoeExpertsInfer<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsInfer<GpuContext>)};

static void InferMoeExpertsFprop(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>});
  MoeExpertsFpropInferMeta(
      /*x=*/call.inputs[0],
      /*x_scales=*/call.inputs[1],
      /*expert_ids=*/call.inputs[2],
      /*weights=*/call.inputs[3],
      /*addend=*/call.inputs[4],
      /*w1=*/call.inputs[5],
      /*w1_scales=*/call.inputs[6],
      /*b1=*/call.inputs[7],
      /*w1_lora_a=*/call.inputs[8],
      /*w1_lora_b=*/call.inputs[9],
      /*w2=*/call.inputs[10],
      /*w2_scales=*/call.inputs[11],
      /*b2=*/call.inputs[12],
      /*w2_lora_a=*/call.inputs[13],
      /*w2_lora_b=*/call.inputs[14],
      /*recipe=*/call.Get<std::string>(0),
      /*activation=*/call.Get<std::string>(1),
      /*limit=*/call.Get<float>(2),
      /*alpha=*/call.Get<float>(3),
      /*weigh_input=*/call.Get<bool>(4),
      /*lora_scale=*/call.Get<float>(5),
      /*max_rows=*/call.GetOptional(6),
      /*y=*/&call.outputs[0],
      /*hidden=*/&call.outputs[1],
      /*pair_rows=*/&call.outputs[2],
      /*counts=*/&call.outputs[3],
      /*lora_rows=*/&call.outputs[4]);
}

template <typename Context>
static void RunMoeExpertsFprop(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    MoeExpertsFpropKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scales=*/call.inputs[1],
        /*expert_ids=*/call.inputs[2],
        /*weights=*/call.inputs[3],
        /*addend=*/call.inputs[4],
        /*w1=*/call.inputs[5],
        /*w1_scales=*/call.inputs[6],
        /*b1=*/call.inputs[7],
        /*w1_lora_a=*/call.inputs[8],
        /*w1_lora_b=*/call.inputs[9],
        /*w2=*/call.inputs[10],
        /*w2_scales=*/call.inputs[11],
        /*b2=*/call.inputs[12],
        /*w2_lora_a=*/call.inputs[13],
        /*w2_lora_b=*/call.inputs[14],
        /*recipe=*/call.Get<std::string>(0),
        /*activation=*/call.Get<std::string>(1),
        /*limit=*/call.Get<float>(2),
        /*alpha=*/call.Get<float>(3),
        /*weigh_input=*/call.Get<bool>(4),
        /*lora_scale=*/call.Get<float>(5),
        /*max_rows=*/call.GetOptional(6),
        /*y=*/&call.outputs[0],
        /*hidden=*/&call.outputs[1],
        /*pair_rows=*/&call.outputs[2],
        /*counts=*/&call.outputs[3],
        /*lora_rows=*/&call.outputs[4]);
  });
}

const OpDef kMoeExpertsFprop = {
    "moe_experts_fprop",
    {{"x", false, false}, {"x_scales", true, false}, {"expert_ids", true, false}, {"weights", true, false}, {"addend", true, false}, {"w1", false, false}, {"w1_scales", true, false}, {"b1", true, false}, {"w1_lora_a", true, false}, {"w1_lora_b", true, false}, {"w2", false, false}, {"w2_scales", true, false}, {"b2", true, false}, {"w2_lora_a", true, false}, {"w2_lora_b", true, false}},
    {"y", "hidden", "pair_rows", "counts", "lora_rows"},
    InferMoeExpertsFprop,
    RunMoeExpertsFprop<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsFprop<GpuContext>)};

static void InferMoeExpertsDgrad(Call& call) {
  RequireDType(call.inputs[12], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsDgradInferMeta(
      /*x=*/call.inputs[0],
      /*weights=*/call.inputs[1],
      /*w1=*/call.inputs[2],
      /*w1_scales=*/call.inputs[3],
      /*b1=*/call.inputs[4],
      /*w1_lora_a=*/call.inputs[5],
      /*w1_lora_b=*/call.inputs[6],
      /*w2=*/call.inputs[7],
      /*w2_scales=*/call.inputs[8],
      /*b2=*/call.inputs[9],
      /*w2_lora_a=*/call.inputs[10],
      /*w2_lora_b=*/call.inputs[11],
      /*hidden=*/call.inputs[12],
      /*pair_rows=*/call.inputs[13],
      /*counts=*/call.inputs[14],
      /*lora_rows=*/call.inputs[15],
      /*y_grad=*/call.inputs[16],
      /*y_grad_scales=*/call.inputs[17],
      /*addend=*/call.inputs[18],
      /*recipe=*/call.Get<std::string>(0),
      /*activation=*/call.Get<std::string>(1),
      /*limit=*/call.Get<float>(2),
      /*alpha=*/call.Get<float>(3),
      /*weigh_input=*/call.Get<bool>(4),
      /*lora_scale=*/call.Get<float>(5),
      /*x_trains=*/call.Get<bool>(6),
      /*w1_trains=*/call.Get<bool>(7),
      /*w2_trains=*/call.Get<bool>(8),
      /*biases_train=*/call.Get<bool>(9),
      /*lora_trains=*/call.Get<bool>(10),
      /*x_grad=*/&call.outputs[0],
      /*weights_grad=*/&call.outputs[1],
      /*b1_grad=*/&call.outputs[2],
      /*b2_grad=*/&call.outputs[3],
      /*w1_lora_a_grad=*/&call.outputs[4],
      /*w1_lora_b_grad=*/&call.outputs[5],
      /*w2_lora_a_grad=*/&call.outputs[6],
      /*w2_lora_b_grad=*/&call.outputs[7],
      /*hidden_grad=*/&call.outputs[8],
      /*hidden_grad_scales=*/&call.outputs[9],
      /*activated=*/&call.outputs[10],
      /*activated_scales=*/&call.outputs[11]);
}

template <typename Context>
static void RunMoeExpertsDgrad(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[12].dtype, [&](auto element) {
    MoeExpertsDgradKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*weights=*/call.inputs[1],
        /*w1=*/call.inputs[2],
        /*w1_scales=*/call.inputs[3],
        /*b1=*/call.inputs[4],
        /*w1_lora_a=*/call.inputs[5],
        /*w1_lora_b=*/call.inputs[6],
        /*w2=*/call.inputs[7],
        /*w2_scales=*/call.inputs[8],
        /*b2=*/call.inputs[9],
        /*w2_lora_a=*/call.inputs[10],
        /*w2_lora_b=*/call.inputs[11],
        /*hidden=*/call.inputs[12],
        /*pair_rows=*/call.inputs[13],
        /*counts=*/call.inputs[14],
        /*lora_rows=*/call.inputs[15],
        /*y_grad=*/call.inputs[16],
        /*y_grad_scales=*/call.inputs[17],
        /*addend=*/call.inputs[18],
        /*recipe=*/call.Get<std::string>(0),
        /*activation=*/call.Get<std::string>(1),
        /*limit=*/call.Get<float>(2),
        /*alpha=*/call.Get<float>(3),
        /*weigh_input=*/call.Get<bool>(4),
        /*lora_scale=*/call.Get<float>(5),
        /*x_trains=*/call.Get<bool>(6),
        /*w1_trains=*/call.Get<bool>(7),
        /*w2_trains=*/call.Get<bool>(8),
        /*biases_train=*/call.Get<bool>(9),
        /*lora_trains=*/call.Get<bool>(10),
        /*x_grad=*/&call.outputs[0],
        /*weights_grad=*/&call.outputs[1],
        /*b1_grad=*/&call.outputs[2],
        /*b2_grad=*/&call.outputs[3],
        /*w1_lora_a_grad=*/&call.outputs[4],
        /*w1_lora_b_grad=*/&call.outputs[5],
        /*w2_lora_a_grad=*/&call.outputs[6],
        /*w2_lora_b_grad=*/&call.outputs[7],
        /*hidden_grad=*/&call.outputs[8],
        /*hidden_grad_scales=*/&call.outputs[9],
        /*activated=*/&call.outputs[10],
        /*activated_scales=*/&call.outputs[11]);
  });
}

const OpDef kMoeExpertsDgrad = {
    "moe_experts_dgrad",
    {{"x", true, false}, {"weights", true, false}, {"w1", false, false}, {"w1_scales", true, false}, {"b1", true, false}, {"w1_lora_a", true, false}, {"w1_lora_b", true, false}, {"w2", false, false}, {"w2_scales", true, false}, {"b2", true, false}, {"w2_lora_a", true, false}, {"w2_lora_b", true, false}, {"hidden", false, false}, {"pair_rows", true, false}, {"counts", true, false}, {"lora_rows", true, false}, {"y_grad", false, false}, {"y_grad_scales", true, false}, {"addend", true, false}},
    {"x_grad", "weights_grad", "b1_grad", "b2_grad", "w1_lora_a_grad", "w1_lora_b_grad", "w2_lora_a_grad", "w2_lora_b_grad", "hidden_grad", "hidden_grad_scales", "activated", "activated_scales"},
    InferMoeExpertsDgrad,
    RunMoeExpertsDgrad<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsDgrad<GpuContext>)};

static void InferMoeExpertsWgrad(Call& call) {
  RequireDType(call.inputs[6], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  MoeExpertsWgradInferMeta(
      /*tokens=*/call.inputs[0],
      /*token_scales=*/call.inputs[1],
      /*kept=*/call.inputs[2],
      /*kept_scales=*/call.inputs[3],
      /*pair_rows=*/call.inputs[4],
      /*counts=*/call.inputs[5],
      /*out=*/call.inputs[6],
      /*recipe=*/call.Get<std::string>(0),
      /*num_rows=*/call.Get<int64_t>(1),
      /*tokens_first=*/call.Get<bool>(2),
      /*accumulate=*/call.Get<bool>(3));
}

template <typename Context>
static void RunMoeExpertsWgrad(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[6].dtype, [&](auto element) {
    MoeExpertsWgradKernel<decltype(element)>(
        ctx,
        /*tokens=*/call.inputs[0],
        /*token_scales=*/call.inputs[1],
        /*kept=*/call.inputs[2],
        /*kept_scales=*/call.inputs[3],
        /*pair_rows=*/call.inputs[4],
        /*counts=*/call.inputs[5],
        /*out=*/call.inputs[6],
        /*recipe=*/call.Get<std::string>(0),
        /*num_rows=*/call.Get<int64_t>(1),
        /*tokens_first=*/call.Get<bool>(2),
        /*accumulate=*/call.Get<bool>(3));
  });
}

const OpDef kMoeExpertsWgrad = {
    "moe_experts_wgrad",
    {{"tokens", false, false}, {"token_scales", true, false}, {"kept", false, false}, {"kept_scales", false, false}, {"pair_rows", true, false}, {"counts", true, false}, {"out", false, false}},
    {},
    InferMoeExpertsWgrad,
    RunMoeExpertsWgrad<CpuContext>,
    PMO_IF_CUDA(RunMoeExpertsWgrad<GpuContext>)};

static void InferFusedActQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  ActQuantInferMeta(
      /*x=*/call.inputs[0],
      /*transpose_output=*/call.Get<bool>(0),
      /*padding_last_dim_to_8x=*/call.Get<bool>(1),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedActQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ActQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*transpose_output=*/call.Get<bool>(0),
        /*using_pow2_scaling=*/call.Get<bool>(2),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedActQuant = {
    "fused_act_quant",
    {{"x", false, false}},
    {"codes", "scales"},
    InferFusedActQuant,
    RunFusedActQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedActQuant<GpuContext>)};

static void InferFusedActDequantTransposeActQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>});
  RequantTransposedInferMeta(
      /*x=*/call.inputs[0],
      /*xscale=*/call.inputs[1],
      /*padding_last_dim_to_8x=*/call.Get<bool>(0),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedActDequantTransposeActQuant(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    RequantTransposedKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*xscale=*/call.inputs[1],
        /*using_pow2_scaling=*/call.Get<bool>(1),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedActDequantTransposeActQuant = {
    "fused_act_dequant_transpose_act_quant",
    {{"x", false, false}, {"xscale", false, false}},
    {"codes", "scales"},
    InferFusedActDequantTransposeActQuant,
    RunFusedActDequantTransposeActQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedActDequantTransposeActQuant<GpuContext>)};

static void InferActDequant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<Float8E4M3>});
  DequantInferMeta(
      /*x=*/call.inputs[0],
      /*xscale=*/call.inputs[1],
      /*out=*/&call.outputs[0]);
}

template <typename Context>
static void RunActDequant(const Context& ctx, Call& call) {
  VisitDType<Float8E4M3>(call.inputs[0].dtype, [&](auto element) {
    DequantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*xscale=*/call.inputs[1],
        /*out=*/&call.outputs[0]);
  });
}

const OpDef kActDequant = {
    "act_dequant",
    {{"x", false, false}, {"xscale", false, false}},
    {"out"},
    InferActDequant,
    RunActDequant<CpuContext>,
    PMO_IF_CUDA(RunActDequant<GpuContext>)};

static void InferFusedSpaq(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  WeightedSwigluQuantInferMeta(
      /*x=*/call.inputs[0],
      /*prob=*/call.inputs[1],
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedSpaq(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    WeightedSwigluQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*prob=*/call.inputs[1],
        /*using_pow2_scaling=*/call.Get<bool>(0),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedSpaq = {
    "fused_spaq",
    {{"x", false, false}, {"prob", true, false}},
    {"codes", "scales"},
    InferFusedSpaq,
    RunFusedSpaq<CpuContext>,
    PMO_IF_CUDA(RunFusedSpaq<GpuContext>)};

static void InferFusedSwigluActQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  SwigluQuantInferMeta(
      /*x=*/call.inputs[0],
      /*y=*/call.inputs[1],
      /*transpose_output=*/call.Get<bool>(0),
      /*to_e4m3=*/call.Get<bool>(1),
      /*padding_last_dim_to_8x=*/call.Get<bool>(3),
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedSwigluActQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    SwigluQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*y=*/call.inputs[1],
        /*transpose_output=*/call.Get<bool>(0),
        /*using_pow2_scaling=*/call.Get<bool>(2),
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedSwigluActQuant = {
    "fused_swiglu_act_quant",
    {{"x", false, false}, {"y", true, false}},
    {"codes", "scales"},
    InferFusedSwigluActQuant,
    RunFusedSwigluActQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedSwigluActQuant<GpuContext>)};

static void InferSwigluProbsBwd(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>, kDTypeOf<float>});
  SwigluProbsBwdInferMeta(
      /*o1=*/call.inputs[0],
      /*do2_s=*/call.inputs[1],
      /*unzipped_probs=*/call.inputs[2],
      /*do1=*/&call.outputs[0],
      /*probs_grad=*/&call.outputs[1],
      /*o2_s=*/&call.outputs[2]);
}

template <typename Context>
static void RunSwigluProbsBwd(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16, float>(call.inputs[0].dtype, [&](auto element) {
    SwigluBwdKernel<decltype(element)>(
        ctx,
        /*o1=*/call.inputs[0],
        /*do2_s=*/call.inputs[1],
        /*unzipped_probs=*/call.inputs[2],
        /*do1=*/&call.outputs[0],
        /*probs_grad=*/&call.outputs[1],
        /*o2_s=*/&call.outputs[2]);
  });
}

const OpDef kSwigluProbsBwd = {
    "swiglu_probs_bwd",
    {{"o1", false, false}, {"do2_s", false, false}, {"unzipped_probs", false, false}},
    {"do1", "probs_grad", "o2_s"},
    InferSwigluProbsBwd,
    RunSwigluProbsBwd<CpuContext>,
    PMO_IF_CUDA(RunSwigluProbsBwd<GpuContext>)};

static void InferSwigluProbsBwdInPlace(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>, kDTypeOf<Float16>, kDTypeOf<float>});
  SwigluBwdInPlaceInferMeta(
      /*o1=*/call.inputs[0],
      /*do2_s=*/call.inputs[1],
      /*unzipped_probs=*/call.inputs[2],
      /*probs_grad=*/&call.outputs[0]);
}

template <typename Context>
static void RunSwigluProbsBwdInPlace(const Context& ctx, Call& call) {
  VisitDType<BFloat16, Float16, float>(call.inputs[0].dtype, [&](auto element) {
    SwigluBwdInPlaceKernel<decltype(element)>(
        ctx,
        /*o1=*/call.inputs[0],
        /*do2_s=*/call.inputs[1],
        /*unzipped_probs=*/call.inputs[2],
        /*probs_grad=*/&call.outputs[0]);
  });
}

const OpDef kSwigluProbsBwdInPlace = {
    "swiglu_probs_bwd_in_place",
    {{"o1", false, false}, {"do2_s", false, false}, {"unzipped_probs", false, false}},
    {"probs_grad"},
    InferSwigluProbsBwdInPlace,
    RunSwigluProbsBwdInPlace<CpuContext>,
    PMO_IF_CUDA(RunSwigluProbsBwdInPlace<GpuContext>)};

static void InferFusedStackQuant(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<BFloat16>});
  StackQuantInferMeta(
      /*x=*/call.lists[0],
      /*codes=*/&call.outputs[0],
      /*scales=*/&call.outputs[1]);
}

template <typename Context>
static void RunFusedStackQuant(const Context& ctx, Call& call) {
  VisitDType<BFloat16>(call.inputs[0].dtype, [&](auto element) {
    StackQuantKernel<decltype(element)>(
        ctx,
        /*x=*/call.lists[0],
        /*codes=*/&call.outputs[0],
        /*scales=*/&call.outputs[1]);
  });
}

const OpDef kFusedStackQuant = {
    "fused_stack_quant",
    {{"x", false, true}},
    {"codes", "scales"},
    InferFusedStackQuant,
    RunFusedStackQuant<CpuContext>,
    PMO_IF_CUDA(RunFusedStackQuant<GpuContext>)};

static void InferExchangeLayout(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<int32_t>, kDTypeOf<int64_t>});
  ExchangeLayoutInferMeta(
      /*topk_idx=*/call.inputs[0],
      /*num_experts=*/call.Get<int64_t>(0),
      /*num_ranks=*/call.Get<int64_t>(1),
      /*num_tokens_per_rank=*/&call.outputs[0],
      /*num_tokens_per_expert=*/&call.outputs[1],
      /*is_token_in_rank=*/&call.outputs[2]);
}

template <typename Context>
static void RunExchangeLayout(const Context& ctx, Call& call) {
  VisitDType<int32_t, int64_t>(call.inputs[0].dtype, [&](auto element) {
    ExchangeLayoutKernel<decltype(element)>(
        ctx,
        /*topk_idx=*/call.inputs[0],
        /*num_tokens_per_rank=*/&call.outputs[0],
        /*num_tokens_per_expert=*/&call.outputs[1],
        /*is_token_in_rank=*/&call.outputs[2]);
  });
}

const OpDef kExchangeLayout = {
    "exchange_layout",
    {{"topk_idx", false, false}},
    {"num_tokens_per_rank", "num_tokens_per_expert", "is_token_in_rank"},
    InferExchangeLayout,
    RunExchangeLayout<CpuContext>,
    PMO_IF_CUDA(RunExchangeLayout<GpuContext>)};

static void InferExchangePack(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>, kDTypeOf<Float8E4M3>, kDTypeOf<Float8E5M2>});
  ExchangePackInferMeta(
      /*x=*/call.inputs[0],
      /*x_scales=*/call.inputs[1],
      /*is_token_in_rank=*/call.inputs[2],
      /*topk_idx=*/call.inputs[3],
      /*topk_weights=*/call.inputs[4],
      /*num_tokens_per_rank=*/call.Get<std::vector<int64_t>>(0),
      /*experts_per_rank=*/call.Get<int64_t>(1),
      /*rows=*/&call.outputs[0],
      /*row_scales=*/&call.outputs[1],
      /*row_ids=*/&call.outputs[2],
      /*row_weights=*/&call.outputs[3],
      /*rowmap=*/&call.outputs[4]);
}

template <typename Context>
static void RunExchangePack(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16, Float8E4M3, Float8E5M2>(call.inputs[0].dtype, [&](auto element) {
    ExchangePackKernel<decltype(element)>(
        ctx,
        /*x=*/call.inputs[0],
        /*x_scales=*/call.inputs[1],
        /*is_token_in_rank=*/call.inputs[2],
        /*topk_idx=*/call.inputs[3],
        /*topk_weights=*/call.inputs[4],
        /*num_tokens_per_rank=*/call.Get<std::vector<int64_t>>(0),
        /*experts_per_rank=*/call.Get<int64_t>(1),
        /*rows=*/&call.outputs[0],
        /*row_scales=*/&call.outputs[1],
        /*row_ids=*/&call.outputs[2],
        /*row_weights=*/&call.outputs[3],
        /*rowmap=*/&call.outputs[4]);
  });
}

const OpDef kExchangePack = {
    "exchange_pack",
    {{"x", false, false}, {"x_scales", true, false}, {"is_token_in_rank", false, false}, {"topk_idx", true, false}, {"topk_weights", true, false}},
    {"rows", "row_scales", "row_ids", "row_weights", "rowmap"},
    InferExchangePack,
    RunExchangePack<CpuContext>,
    PMO_IF_CUDA(RunExchangePack<GpuContext>)};

static void InferExchangeSum(Call& call) {
  RequireDType(call.inputs[0], {kDTypeOf<float>, kDTypeOf<Float16>, kDTypeOf<BFloat16>});
  ExchangeSumInferMeta(
      /*rows=*/call.inputs[0],
      /*rowmap=*/call.inputs[1],
      /*out=*/call.inputs[2]);
}

template <typename Context>
static void RunExchangeSum(const Context& ctx, Call& call) {
  VisitDType<float, Float16, BFloat16>(call.inputs[0].dtype, [&](auto element) {
    ExchangeSumKernel<decltype(element)>(
        ctx,
        /*rows=*/call.inputs[0],
        /*rowmap=*/call.inputs[1],
        /*out=*/call.inputs[2]);
  });
}

const OpDef kExchangeSum = {
    "exchange_sum",
    {{"rows", false, false}, {"rowmap", false, false}, {"out", false, false}},
    {},
    InferExchangeSum,
    RunExchangeSum<CpuContext>,
    PMO_IF_CUDA(RunExchangeSum<GpuContext>)};

}  // namespace pmo
