// Quantising groups that only the device knows. A block takes 128 columns of one row block.
#include "kernels/funcs/group_quant.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_row_block.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

template <typename Plain>
struct EitherFormat : Plain {
  static constexpr bool kMayBeE5M2 = true;
};

// Gathered rows repeat in row blocks far apart. Going down before across keeps them in L2.
class TileOrder {
 public:
  struct Place {
    int32_t row_block, block;
  };

  explicit TileOrder(const GroupQuantiser& args)
      : goes_down_(args.source_rows),
        inner_(goes_down_ ? args.row_block_count : args.quantiser.source.blocks()) {}

  PMO_DEVICE Place Mine() const {
    const auto [outer, inner] = inner_.Divide(blockIdx.x);
    return goes_down_ ? Place{inner, outer} : Place{outer, inner};
  }

 private:
  bool goes_down_;
  Divisor inner_;
};

template <typename Loader>
PMO_DEVICE auto LoadRowBlock(const GroupQuantiser& args, int32_t first_row, int32_t rows,
                             int32_t block) {
  const int32_t row = Down() * kVec8, column = block * kQuantBlock + Across() * kVec8;
  const QuantSource& source = args.quantiser.source;
  int32_t source_rows[kVec8];
#pragma unroll
  for (int r = 0; r < kVec8; ++r)
    source_rows[r] = row + r < rows ? args.SourceRow(first_row + row + r) : 0;
  return LoadVec8s<Loader, kVec8>(source, [&](int r) {
    return Vec8Place{source_rows[r], column, row + r < rows ? source.columns - column : 0};
  });
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads)
    GroupAmaxKernel(const GroupQuantiser args, const TileOrder order) {
  PdlWait();
  const TileOrder::Place place = order.Mine();
  const RowBlock row_block = args.row_blocks[place.row_block];
  if (row_block.group == args.groups.count) return;
  const auto vec8s = LoadRowBlock<Loader>(args, row_block.first_row, row_block.rows, place.block);
  typename Loader::Vec8 larger{};
#pragma unroll
  for (int r = 0; r < kVec8; ++r) larger = Larger(larger, vec8s[r]);
  __shared__ float in_warps[kWarps];
  const float in_warp = Team::Max(Amax(larger));
  if (Lane() == 0) in_warps[Warp()] = in_warp;
  __syncthreads();
  const float amax = Team::Max(in_warps[Lane() % kWarps]);
  // Magnitudes order as their bits do.
  if (threadIdx.x == 0)
    atomicMax(reinterpret_cast<int32_t*>(args.amax + row_block.group), BitCast<int32_t>(amax));
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads, Loader::kAligned ? 3 : 2)
    QuantGroupsKernel(const GroupQuantiser args, const TileOrder order) {
  PdlWait();
  const TileOrder::Place place = order.Mine();
  const RowBlock row_block = args.row_blocks[place.row_block];
  if (args.Skips(row_block)) return;
  const GroupQuantiser::Part part = args.PartOf(row_block, place.row_block);
  const auto vec8s =
      LoadRowBlock<Loader>(args, row_block.first_row, part.rows_to_read, place.block);
  QuantiseTile<EitherFormat<Loader>>(vec8s, part.quantiser, part.straight, part.transposed, 0,
                                     place.block, part.block_t);
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads,
                                  std::is_same_v<typename Loader::Raw, typename Loader::Vec8> ? 4
                                                                                              : 3)
    QuantUsualGroupsKernel(const __grid_constant__ GroupQuantiser args, const TileOrder order) {
  PdlWait();
  const TileOrder::Place place = order.Mine();
  const RowBlock row_block = args.row_blocks[place.row_block];
  if (args.Skips(row_block)) return;
  const QuantSource& source = args.quantiser.source;
  // A lane looks up one of its warp's 16 rows.
  const int32_t rows = row_block.group < args.groups.count ? row_block.rows : 0,
                row = Down() * kVec8 + Lane() % kVec8;
  const int32_t source_row = row < rows ? args.SourceRow(row_block.first_row + row) : 0;
  const int32_t column = place.block * kQuantBlock + Across() * kVec8;
  const int32_t to_read = column < source.columns ? rows - Down() * kVec8 : 0;
  const auto vec8s = LoadVec8s<Loader, kVec8>(source, [&](int r) {
    return Vec8Place{Shfl(source_row, HalfOfWarp() * kRunLanes + r), column, to_read - r};
  });
  QuantiseUsualTile(vec8s,
                    {args, row_block.first_row, row_block.rows, place.row_block, place.block});
}

template <typename KernelOf>
void LaunchOnRowBlocks(const GpuContext& ctx, const GroupQuantiser& args,
                       const KernelOf& kernel_of) {
  const QuantSource& source = args.quantiser.source;
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kRoundedFp8>(
      source, SuitsVectors(source, source.data), [&](auto loader) {
        Launch(ctx, kernel_of(loader), {int64_t{args.row_block_count} * source.blocks(), kThreads},
               args, TileOrder(args));
      });
}

}  // namespace

void FindGroupAmax(const GpuContext& ctx, const GroupQuantiser& args) {
  LaunchOnRowBlocks(ctx, args, [](auto loader) { return GroupAmaxKernel<decltype(loader)>; });
}

void QuantiseGroups(const GpuContext& ctx, const GroupQuantiser& args) {
  LaunchOnRowBlocks(ctx, args, [&](auto loader) {
    using Loader = decltype(loader);
    void (*kernel)(GroupQuantiser, TileOrder) = QuantGroupsKernel<Loader>;
    if constexpr (Loader::kAligned) {
      if (args.IsUsual()) kernel = QuantUsualGroupsKernel<Loader>;
    }
    return kernel;
  });
}

}  // namespace pmo
