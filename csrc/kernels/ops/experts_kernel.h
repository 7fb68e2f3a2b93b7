// y[t] = sum over k of (weights[t, k] * swiglu(x[t] * w1[e])) * w2[e], with e = expert_ids[t, k]
//
//   x, y       [T, H]
//   w1, w2     [E, H, 2I], gate columns first, and [E, I, H]
//   hidden     [R, 2I]  the up-projection of each pair's row; 0 past the last group
//   pair_rows  [T, K]   -1 for a pair with no expert
//   counts     [E]
//
// The weight comes before the down-projection, so its gradient is a dot product with the SwiGLU's
// output, and the backward pass needs no expert output. It gathers x and applies the SwiGLU again.
#pragma once

#include "core/borrowed_memory.h"
#include "kernels/ops/expert_gemms_fp8.h"
#include "kernels/ops/expert_gemms_fused.h"

namespace pmo {

// Calls visit(gemms), in FP8 if the weights have FP8 data.
template <typename T, typename Context, typename Visitor>
void VisitGemms(const Context& ctx, const RoutedRows<Context>& rows, const ExpertWeight& up,
                const ExpertWeight& down, std::initializer_list<const Tensor*> activations,
                const Visitor& visit) {
  if constexpr (sizeof(T) == 2) {
    if (up.fp8_data.present) return visit(Fp8Gemms<Context>(ctx, rows));
    if constexpr (!Context::kOnHost) {
      if (FusedGemms<T>::Suit(ctx, up, down, activations)) return visit(FusedGemms<T>(ctx, rows));
    }
  }
  visit(PlainGemms<T, Context>(ctx, rows));
}

template <typename Context>
void PlanExpertRows(const Context& ctx, const Tensor& expert_ids, int64_t num_rows,
                    Tensor* pair_rows, Tensor* counts) {
  const Route route = Route::Of(expert_ids, counts->dim(0));
  RowPlan plan{route.pairs, route.experts, route.ids};
  plan.layout = RowLayout::Packed(route.experts, num_rows);
  plan.faults = ctx.Faults(expert_ids.name);
  plan.overflow = Fault::kMaxRows;
  plan.rows = pair_rows->data<int32_t>();
  plan.counts = counts->data<int64_t>();
  PlanRows(ctx, plan);
}

template <typename T, typename Context>
void MoeExpertsKernel(const Context& ctx, const Tensor& x, const Tensor& expert_ids,
                      const Tensor& weights, const Tensor& w1, const Tensor& w2,
                      const Tensor& w1_codes_t, const Tensor& w1_scales_t, const Tensor& w2_codes_t,
                      const Tensor& w2_scales_t, Tensor* y, Tensor* hidden, Tensor* pair_rows,
                      Tensor* counts) {
  const int64_t num_rows = hidden->dim(0);
  PlanExpertRows(ctx, expert_ids, num_rows, pair_rows, counts);
  if (num_rows == 0) return FillZero(ctx, y);
  const RoutedRows rows(ctx, *pair_rows, *counts, weights, num_rows);
  const ExpertWeight up{w1, w1_codes_t, w1_scales_t}, down{w2, w2_codes_t, w2_scales_t};
  const Tensor expert_out = ScratchTensor(ctx, {num_rows, x.dim(1)}, x.dtype);
  VisitGemms<T>(ctx, rows, up, down, {&x, hidden}, [&](auto gemms) {
    gemms.WeightGemm(gemms.Activate(x, up, *hidden, expert_out), down, false, expert_out);
  });
  rows.template Unpermute<T>(expert_out, y);
}

// An empty gradient is not wanted.
struct ExpertGradients {
  Tensor x, weights, w1, w2;
  bool adds_to_w1 = false, adds_to_w2 = false;
};

template <typename T, typename Context, typename Gemms>
void BackpropagateRows(const Context& ctx, const RoutedRows<Context>& rows, Gemms& gemms,
                       const Tensor& x, const ExpertWeight& up, const ExpertWeight& down,
                       const Tensor& hidden, const Tensor& y_grad, ExpertGradients grads) {
  const bool x_trains = grads.x.numel() > 0, w1_trains = grads.w1.numel() > 0,
             w2_trains = grads.w2.numel() > 0;
  const int64_t num_rows = hidden.dim(0);
  // w1's gradient is written last, so until then it can hold what its own GEMM does not read.
  BorrowedMemory early(ctx, grads.adds_to_w1 ? Tensor{} : grads.w1);
  // Holds the rows of x's gradient, and any that Permute has to store.
  const Shape wide = {num_rows, x.dim(1)};
  const Tensor expert_out =
      Gemms::kWgradUsesBuffer ? ScratchTensor(ctx, wide, x.dtype) : early.Take(wide, x.dtype);
  const Tensor activated = early.Take({num_rows, hidden.dim(1) / 2}, hidden.dtype);
  const Tensor weights_grad = ScratchTensor(ctx, {num_rows}, DType::kFloat32);

  const auto out_grad = gemms.Permute(y_grad, expert_out, {true, w2_trains});
  const auto [up_grad, w2_input] = gemms.Backpropagate(
      out_grad, down, hidden, activated, weights_grad, {x_trains, w1_trains}, {false, w2_trains});
  rows.UnpermuteValues(weights_grad, grads.weights);
  if (w2_trains) gemms.Wgrad(w2_input, out_grad, grads.w2, grads.adds_to_w2);
  if (x_trains) {
    gemms.WeightGemm(up_grad, up, true, expert_out);
    rows.template Unpermute<T>(expert_out, &grads.x);
  }
  if (w1_trains) {
    gemms.Wgrad(gemms.Permute(x, expert_out, {false, true}), up_grad, grads.w1, grads.adds_to_w1);
  }
}

template <typename T, typename Context>
void BackpropagateExperts(const Context& ctx, const Tensor& x, const Tensor& weights,
                          const ExpertWeight& up, const ExpertWeight& down, const Tensor& hidden,
                          const Tensor& pair_rows, const Tensor& counts, const Tensor& y_grad,
                          ExpertGradients grads) {
  if (hidden.dim(0) == 0 || x.dim(0) == 0) {
    FillZero(ctx, &grads.x);
    FillZero(ctx, &grads.weights);
    if (!grads.adds_to_w1) FillZero(ctx, &grads.w1);
    if (!grads.adds_to_w2) FillZero(ctx, &grads.w2);
    return;
  }
  const RoutedRows rows(ctx, pair_rows, counts, weights, hidden.dim(0));
  VisitGemms<T>(ctx, rows, up, down, {&x, &hidden, &y_grad}, [&](auto gemms) {
    BackpropagateRows<T>(ctx, rows, gemms, x, up, down, hidden, y_grad, grads);
  });
}

template <typename T, typename Context>
void MoeExpertsBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& weights,
                              const Tensor& w1, const Tensor& w2, const Tensor& w1_codes,
                              const Tensor& w1_scales, const Tensor& w2_codes,
                              const Tensor& w2_scales, const Tensor& hidden,
                              const Tensor& pair_rows, const Tensor& counts, const Tensor& y_grad,
                              Tensor* x_grad, Tensor* weights_grad, Tensor* w1_grad,
                              Tensor* w2_grad) {
  BackpropagateExperts<T>(ctx, x, weights, {w1, w1_codes, w1_scales}, {w2, w2_codes, w2_scales},
                          hidden, pair_rows, counts, y_grad,
                          {*x_grad, *weights_grad, *w1_grad, *w2_grad});
}

template <typename T, typename Context>
void MoeExpertsBackwardIntoKernel(const Context& ctx, const Tensor& x, const Tensor& weights,
                                  const Tensor& w1, const Tensor& w2, const Tensor& w1_codes,
                                  const Tensor& w1_scales, const Tensor& w2_codes,
                                  const Tensor& w2_scales, const Tensor& hidden,
                                  const Tensor& pair_rows, const Tensor& counts,
                                  const Tensor& y_grad, const Tensor& w1_main_grad,
                                  const Tensor& w2_main_grad, bool, bool adds_to_w1,
                                  bool adds_to_w2, Tensor* x_grad, Tensor* weights_grad) {
  BackpropagateExperts<T>(
      ctx, x, weights, {w1, w1_codes, w1_scales}, {w2, w2_codes, w2_scales}, hidden, pair_rows,
      counts, y_grad, {*x_grad, *weights_grad, w1_main_grad, w2_main_grad, adds_to_w1, adds_to_w2});
}

}  // namespace pmo
