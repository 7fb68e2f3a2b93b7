// One block for each row to add. Of the rows that share a target, one block adds them all.
#include "kernels/funcs/indexed_add.h"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/permute/claims.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 256;
constexpr int kPacks = 4;

template <typename Total, typename T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1)
    IndexedAddKernel(const IndexedAdd<Total, T> add, Total* const* pieces, const ClaimLists lists) {
  using Totals = Pack<Total, N>;
  const int32_t target = add.Target(blockIdx.x);
  PdlWait();
  if (target < 0) return;
  const Claims claims = lists.of_row[target];
  if (claims.head != blockIdx.x + 1) return;
  Total* totals = add.RowOf(pieces, target);
  const int64_t packs = add.width / N;
#pragma unroll 1
  for (int32_t done = 0, item = -1; done < claims.count; ++done) {
    item = claims.count == 1 ? blockIdx.x : lists.Next(add, target, claims, item);
#pragma unroll 1
    for (int64_t first = threadIdx.x; first < packs; first += kPacks * blockDim.x) {
      Totals before[kPacks] = {};
      Pack<T, N> terms[kPacks] = {};
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (first + p * blockDim.x >= packs) continue;
        before[p] = Totals::Load(totals, first + p * blockDim.x);
        terms[p] = Pack<T, N>::Load(add.rows + item * add.width, first + p * blockDim.x);
      }
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (first + p * blockDim.x >= packs) break;
        const auto a = before[p].Widen(), b = terms[p].Widen();
        Totals::Of([&](int i) { return a[i] + b[i]; }).Store(totals, first + p * blockDim.x);
      }
    }
  }
}

}  // namespace

template <typename Total, typename T>
void AddRowsAt(const GpuContext& ctx, const IndexedAdd<Total, T>& add,
               const std::vector<Total*>& pieces) {
  if (add.count == 0) return;
  uintptr_t any_address = 0;  // aligned only if every piece is
  for (const Total* piece : pieces) any_address |= reinterpret_cast<uintptr_t>(piece);
  Total* const* table = Upload(ctx, pieces);
  const ClaimLists lists = ListClaims(ctx, add, add.count, add.num_totals);
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    Launch(ctx, IndexedAddKernel<Total, T, N>,
           {add.count, ThreadsFor(CeilDiv(add.width / N, kPacks), kMaxThreads)}, add, table, lists);
  };
  VisitPackSize(add.width, launch, add.rows, reinterpret_cast<const Total*>(any_address));
}

#define INSTANTIATE(Total, T)                                             \
  template void AddRowsAt(const GpuContext&, const IndexedAdd<Total, T>&, \
                          const std::vector<Total*>&);
PMO_FOR_EACH_INDEXED_ADD(INSTANTIATE)

}  // namespace pmo
