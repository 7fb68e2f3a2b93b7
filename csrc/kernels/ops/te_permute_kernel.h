// Transformer Engine's permutation: the same plan, permute and sum, with its two kinds of map.
#pragma once

#include "kernels/funcs/row_order.h"
#include "kernels/ops/permute_kernel.h"
#include "kernels/ops/unpermute_kernel.h"

namespace pmo {

// An index map is flat, and a mask map is listed.
inline RowMap TeMap(const Tensor& row_id_map, const Tensor& pad_offsets, int64_t tokens,
                    int64_t rows) {
  if (row_id_map.rank() == 2) return RowMap::Listed(row_id_map, pad_offsets, rows);
  const int64_t k = tokens == 0 ? 0 : row_id_map.dim(0) / tokens;
  return RowMap::ByChoice({static_cast<int32_t>(tokens), static_cast<int32_t>(k)},
                          row_id_map.data<int32_t>(), rows);
}

// The gradient of the probabilities that travelled with a permute. An absent one counts as zeros.
template <typename Context>
void PullProbsGrad(const Context& ctx, RowMap map, const Tensor& row_probs_grad,
                   Tensor* probs_grad) {
  FillZero(ctx, probs_grad);
  if (!row_probs_grad.present || probs_grad->numel() == 0) return;
  map.num_rows = static_cast<int32_t>(row_probs_grad.dim(0));
  ForEach(ctx, map.pairs.total(),
          PullValues{{map}, TypedPtrOf(*probs_grad), TypedPtrOf(row_probs_grad)});
}

template <typename T, typename Context>
void TePermuteByIndexKernel(const Context& ctx, const Tensor& x, const Tensor& ids, Tensor* rows,
                            Tensor* row_id_map) {
  const RowMap map = TeMap(*row_id_map, {}, x.dim(0), rows->dim(0));
  SortPairs(ctx, {map.pairs, ids.data<int32_t>(), map.num_rows, row_id_map->data<int32_t>()});
  const bool has_spare_rows = map.num_rows > map.pairs.total();
  PermuteRows(ctx, has_spare_rows ? PermuteByMap(ctx, row_id_map->name, map, x, rows)
                                  : PermuteByFullMap(map, x, rows));
}

template <typename T, typename Context>
void TePermuteByIndexBackwardKernel(const Context& ctx, const Tensor& row_id_map,
                                    const Tensor& rows_grad, Tensor* x_grad) {
  SumCopies<T>(ctx, TeMap(row_id_map, {}, x_grad->dim(0), rows_grad.dim(0)), rows_grad, x_grad);
}

// The last two outputs are empty unless the counts are declared.
template <typename T, typename Context>
void TePermuteByMaskKernel(const Context& ctx, const Tensor& x, const Tensor& mask,
                           const Tensor& probs, const Tensor& scale_inv,
                           const std::vector<int64_t>& declared, int64_t alignment, Tensor* rows,
                           Tensor* row_probs, Tensor* row_id_map, Tensor* row_scales,
                           Tensor* pad_offsets, Tensor* padded_counts) {
  const bool pads = pad_offsets->numel() > 0;
  RowPlan plan = NewPlan(ctx, PairsOf(mask), RowLayout::Packed(mask.dim(1), rows->dim(0)));
  plan.faults = ctx.Faults(mask.name);
  // Fewer rows than the mask needs is a cut, as in Transformer Engine.
  if (rows->dim(0) == 0) plan.overflow = Fault::kNoOutTokens;
  if (mask.dtype == DType::kBool) {
    plan.bool_mask = mask.data<bool>();
  } else {
    plan.int_mask = mask.data<int32_t>();
    CheckEach(ctx, mask.numel(), MaskCheck{plan.int_mask, plan.pairs.by_k, plan.faults});
  }
  if (pads) {
    std::vector<int64_t> offsets, padded;
    int64_t padding = 0;
    for (const int64_t count : declared) {
      offsets.push_back(padding);
      padded.push_back(RoundUp(count, alignment));
      padding += padded.back() - count;
    }
    Upload(ctx, offsets, pad_offsets->data<int64_t>());
    Upload(ctx, padded, padded_counts->data<int64_t>());
  }
  PlanAlignedRows(ctx, plan, pads ? &declared : nullptr, pads ? alignment : 1);

  RowPermute permute = PermuteByPlan(plan, x, rows);
  CarryScales(scale_inv, row_scales, /*transposed=*/true, &permute);
  permute.metadata.probs = TypedPtrOf(probs);
  permute.metadata.row_probs = TypedPtrOf(*row_probs);
  permute.metadata.listed_rows = row_id_map->data<int32_t>();
  if (pads) permute.metadata.pad_offsets = pad_offsets->data<int64_t>();
  PermuteRows(ctx, permute);

  // Transformer Engine writes a row whose probability is 0 as zeros.
  RowPermute blank = PermuteByFullMap({}, x, rows);
  blank.marks = permute.metadata.row_probs;
  if (blank.marks) PermuteRows(ctx, blank);
}

template <typename T, typename Context>
void TePermuteByMaskBackwardKernel(const Context& ctx, const Tensor& row_id_map,
                                   const Tensor& pad_offsets, const Tensor& rows_grad,
                                   const Tensor& row_probs_grad, Tensor* x_grad,
                                   Tensor* probs_grad) {
  const RowMap map = RowMap::Listed(row_id_map, pad_offsets, rows_grad.dim(0));
  PullProbsGrad(ctx, map, row_probs_grad, probs_grad);
  SumCopies<T>(ctx, map, rows_grad, x_grad);
}

template <typename T, typename Context>
void TeUnpermuteKernel(const Context& ctx, const Tensor& rows, const Tensor& row_id_map,
                       const Tensor& pad_offsets, Tensor* out) {
  SumCopies<T>(ctx, TeMap(row_id_map, pad_offsets, out->dim(0), rows.dim(0)), rows, out,
               ctx.Faults(row_id_map.name));
}

template <typename T, typename Context>
void TeUnpermuteWeightedKernel(const Context& ctx, const Tensor& rows, const Tensor& row_id_map,
                               const Tensor& probs, const Tensor& pad_offsets, Tensor* out) {
  const RowMap map = TeMap(row_id_map, pad_offsets, out->dim(0), rows.dim(0));
  UnpermuteRows(ctx, RowUnpermute<T>{{map, TypedPtrOf(probs)},
                                     rows.data<T>(),
                                     rows.dim(1),
                                     out->data<T>(),
                                     ctx.Faults(row_id_map.name)});
}

template <typename T, typename Context>
void TePermuteByMapKernel(const Context& ctx, const Tensor& x, const Tensor& row_id_map,
                          const Tensor& pad_offsets, const Tensor& scale_inv, Tensor* rows,
                          Tensor* row_scales) {
  const RowMap map = TeMap(row_id_map, pad_offsets, x.dim(0), rows->dim(0));
  RowPermute permute = PermuteByMap(ctx, row_id_map.name, map, x, rows);
  CarryScales(scale_inv, row_scales, /*transposed=*/true, &permute);
  PermuteRows(ctx, permute);
}

template <typename T, typename Context>
void TeUnpermuteBackwardKernel(const Context& ctx, const Tensor& row_id_map,
                               const Tensor& pad_offsets, const Tensor& out_grad,
                               Tensor* rows_grad) {
  Tensor no_scales;
  TePermuteByMapKernel<T>(ctx, out_grad, row_id_map, pad_offsets, {}, rows_grad, &no_scales);
}

template <typename T, typename Context>
void TeUnpermuteWeightedBackwardKernel(const Context& ctx, const Tensor& rows,
                                       const Tensor& row_id_map, const Tensor& probs,
                                       const Tensor& pad_offsets, const Tensor& out_grad,
                                       Tensor* rows_grad, Tensor* probs_grad) {
  const RowMap map = TeMap(row_id_map, pad_offsets, out_grad.dim(0), rows.dim(0));
  WeightedSumGrad<T>(ctx, {map, TypedPtrOf(probs)}, rows, out_grad, rows_grad, probs_grad);
}

template <typename T, typename Context>
void TeSortChunksKernel(const Context& ctx, const Tensor& x, const Tensor& split_sizes,
                        const Tensor& sorted_index, const Tensor& probs, Tensor* rows,
                        Tensor* row_probs, Tensor* row_id_map) {
  const RowMap map = TeMap(*row_id_map, {}, x.dim(0), x.dim(0));
  OrderChunks(ctx, {TypedPtrOf(split_sizes), TypedPtrOf(sorted_index),
                    static_cast<int32_t>(split_sizes.dim(0)), map.pairs.tokens,
                    row_id_map->data<int32_t>(), ctx.Faults(sorted_index.name)});
  RowPermute permute = PermuteByFullMap(map, x, rows);
  permute.metadata.probs = TypedPtrOf(probs);
  permute.metadata.row_probs = TypedPtrOf(*row_probs);
  PermuteRows(ctx, permute);
}

template <typename T, typename Context>
void TeSortChunksBackwardKernel(const Context& ctx, const Tensor& row_id_map,
                                const Tensor& rows_grad, const Tensor& row_probs_grad,
                                Tensor* x_grad, Tensor* probs_grad) {
  const RowMap map = TeMap(row_id_map, {}, x_grad->dim(0), x_grad->dim(0));
  PullProbsGrad(ctx, map, row_probs_grad, probs_grad);
  SumCopies<T>(ctx, map, rows_grad, x_grad);
}

}  // namespace pmo
