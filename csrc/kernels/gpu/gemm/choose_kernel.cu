// Chooses a GEMM kernel, and gives it operands that it can load 16 bytes at a time.
#include "kernels/funcs/activation_fusions.h"
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/gemm/kernels.cuh"
#include "kernels/gpu/gemm/sm80/kernels.cuh"

namespace pmo {
namespace {

using namespace gpu;

struct FindTail {
  Groups groups;
  int64_t* first_row;

  PMO_DEVICE void operator()(Team team, int64_t) const {
    int64_t rows = 0;
    for (int64_t group = team.rank(); group < groups.count; group += team.size())
      rows += groups.Size(group);
    rows = team.Sum(rows);
    if (team.rank() == 0) *first_row = rows;
  }
};

// Copies lines to a longer pitch, with zeros after each. An index is one vector of the copy.
template <typename Element>
struct PadLines {
  static constexpr int kCount = kVectorBytes / sizeof(Element);
  const Element* source;
  uint4* copy;
  int32_t width;
  int32_t vectors;  // in a line
  // If set, the first line of the tail, which is not read: it may never have been written.
  const int64_t* tail;

  PMO_DEVICE void operator()(int64_t index) const {
    const int64_t line = index / vectors;
    const int32_t first = (index - line * vectors) * kCount;
    const int32_t end = tail && line >= *tail ? 0 : width;
    Array<Element, kCount> elements = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i < end) elements[i] = source[line * width + first + i];
    }
    copy[index] = BitCast<uint4>(elements);
  }
};

void Align(const GpuContext& ctx, const Gemm& gemm, GemmOperand* operand) {
  if (operand->IsAligned()) return;
  const bool lines_are_rows = gemm.groups_split_k()
                                  ? operand->transposed
                                  : operand == &gemm.a || operand == &gemm.low_rank.a;
  int64_t* tail = lines_are_rows ? ctx.Scratch<int64_t>(1) : nullptr;
  if (tail) ForEachAsTeam(ctx, 1, gemm.groups.count, FindTail{gemm.groups, tail});
  const int64_t size = SizeOf(operand->dtype), line_bytes = operand->width * size;
  const auto vectors = static_cast<int32_t>(CeilDiv(line_bytes, kVectorBytes));
  const int64_t total = int64_t{operand->count} * operand->lines * vectors;
  uint4* copy = ctx.Scratch<uint4>(total);
  const auto pad = [&](auto element) {
    using Element = decltype(element);
    ForEach(ctx, total,
            PadLines<Element>{static_cast<const Element*>(operand->data), copy, operand->width,
                              vectors, tail});
  };
  size == 1 ? pad(uint8_t{}) : size == 2 ? pad(uint16_t{}) : pad(uint32_t{});
  operand->data = copy;
  operand->pitch = int64_t{vectors} * kVectorBytes / size;
}

}  // namespace

void gpu::Sm80Gemm(const GpuContext& ctx, const Gemm& gemm) {
  const int64_t size = SizeOf(gemm.a.dtype);
  (size == 1 ? Sm80Fp8Gemm : size == 2 ? Sm80Bf16Gemm : Sm80Fp32Gemm)(ctx, gemm);
}

void GroupedGemm(const GpuContext& ctx, const Gemm& given) {
  if (given.out_rows() == 0 || given.columns() == 0) return;
  Gemm gemm = given;
  Align(ctx, gemm, &gemm.a);
  Align(ctx, gemm, &gemm.b);
  Align(ctx, gemm, &gemm.low_rank.a);
  Align(ctx, gemm, &gemm.low_rank.b);
  const bool sixteen_bit = SizeOf(gemm.a.dtype) == 2;
  if (sixteen_bit && gemm.thin != ThinSide::kNeither) return ThinGemm(ctx, gemm);
  const bool wgmma = ctx.features().wgmma && gemm.a.dtype != DType::kFloat32;
  if (sixteen_bit) {
    if (!wgmma) return Sm80Gemm(ctx, gemm);
    return gemm.groups_split_k() ? Sm90Bf16WgradGemm(ctx, gemm) : Sm90Bf16Gemm(ctx, gemm);
  }
  const Gemm low_rank = gemm.LowRankGemm();
  gemm.low_rank = {};
  wgmma ? Sm90Fp8Gemm(ctx, gemm) : Sm80Gemm(ctx, gemm);
  // That only adds to the output, which this kernel does a vector at a time.
  if (given.has_low_rank()) Sm80Gemm(ctx, low_rank);
}

template <typename T>
void GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                        const ActivationArgs<T>& activation) {
  (ctx.features().wgmma ? Sm90GemmWithActivation<T> : Sm80GemmWithActivation<T>)(ctx, gemm,
                                                                                 activation);
}

template <typename T>
void GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                            const ActivationArgs<T>& activation) {
  (ctx.features().wgmma ? Sm90GemmWithActivationGrad<T>
                        : Sm80GemmWithActivationGrad<T>)(ctx, gemm, activation);
}

template void GemmWithActivation(const GpuContext&, const Gemm&, const ActivationArgs<Float16>&);
template void GemmWithActivation(const GpuContext&, const Gemm&, const ActivationArgs<BFloat16>&);
template void GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                     const ActivationArgs<Float16>&);
template void GemmWithActivationGrad(const GpuContext&, const Gemm&,
                                     const ActivationArgs<BFloat16>&);

}  // namespace pmo
