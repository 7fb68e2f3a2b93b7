// Quantising pieces that the host knows, down columns or by tile.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

// Pieces travel as a kernel's argument, which needs no copy and which a CUDA graph keeps.
struct Batch {
  static constexpr int kMost = 16;
  QuantPiece pieces[kMost];
  int32_t ends[kMost];  // of their row blocks, the rows of tiles; INT32_MAX past the last piece
  Divisor blocks{1};
};

template <typename Loader>
__global__ void __launch_bounds__(kThreads, kIsWide<Loader> ? 2 : 4)
    QuantTilesKernel(const Quantiser quantiser, const __grid_constant__ Batch batch) {
  PdlLaunchDependents();
  const int32_t row_block = batch.blocks.Divide(blockIdx.x).quotient;
  const int32_t block = batch.blocks.Divide(blockIdx.x).remainder;
  int index = 0;
#pragma unroll
  for (int step = Batch::kMost / 2; step > 0; step /= 2)
    index += row_block >= batch.ends[index + step - 1] ? step : 0;
  const QuantPiece& piece = batch.pieces[index];
  const int32_t top = (row_block - (index ? batch.ends[index - 1] : 0)) * kQuantBlock,
                left = block * kQuantBlock;
  const int32_t row = top + Down() * kVec8, column = left + Across() * kVec8;

  QuantSource source = quantiser.source;
  source.data = piece.data;
  const auto vec8s = LoadVec8s<Loader, kVec8>(source, [&](int r) {
    const int32_t in_source = piece.first_row + row + r;
    return Vec8Place{Loader::kMayBeReordered ? source.order(in_source) : in_source, column,
                     row + r < piece.rows ? source.columns - column : 0};
  });

  QuantiseTile<Loader>(vec8s, quantiser, piece.straight, piece.transposed, top, block,
                       top / kQuantBlock);
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

void LaunchBatch(const GpuContext& ctx, const Quantiser& quantiser, const QuantPiece* pieces,
                 int count) {
  const QuantSource& source = quantiser.source;
  Batch batch{};
  batch.blocks = Divisor(source.blocks());
  std::fill_n(batch.ends, Batch::kMost, INT32_MAX);
  int32_t row_blocks = 0;
  bool vectors = true;
  for (int i = 0; i < count; ++i) {
    batch.pieces[i] = pieces[i];
    if (!pieces[i].data) batch.pieces[i].data = source.data;
    batch.ends[i] = row_blocks += CeilDiv(pieces[i].rows, kQuantBlock);
    vectors &= SuitsVectors(source, batch.pieces[i].data);
  }
  const auto launch = [&](auto loader) {
    Launch(ctx, QuantTilesKernel<decltype(loader)>,
           {int64_t{row_blocks} * source.blocks(), kThreads}, quantiser, batch);
  };
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kFp8,
              SourceKind::kRoundedFp8, SourceKind::kActivation>(source, vectors, launch);
}

}  // namespace

void Quantise(const GpuContext& ctx, const Quantiser& quantiser,
              const std::vector<QuantPiece>& pieces) {
  if (!quantiser.tiles && pieces.size() == 1 && pieces[0].straight.fp8_data &&
      !pieces[0].transposed.fp8_data) {
    return QuantiseRows(ctx, quantiser, pieces[0]);
  }
  for (size_t first = 0; first < pieces.size(); first += Batch::kMost) {
    LaunchBatch(ctx, quantiser, &pieces[first], Min<size_t>(pieces.size() - first, Batch::kMost));
  }
}

}  // namespace pmo
