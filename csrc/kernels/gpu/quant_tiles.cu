// Quantising down columns, or by tile.
//
// A block takes a tile of 128 x 128, and each thread holds 8 x 8 of it in registers, so that it can
// encode its columns as easily as its rows. Shared memory carries only the columns' maxima and the
// transposed codes, which leave as rows of 128 bytes. The source is read once for both targets.
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/quant_runs.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = kRunLanes * kRunLanes;
constexpr int kWarps = kThreads / kWarpSize;

// Pieces travel as a kernel's argument, which needs no copy and which a CUDA graph keeps.
struct Batch {
  static constexpr int kMost = 16;
  QuantPiece pieces[kMost];
  int32_t ends[kMost];  // of their bands, the rows of tiles; INT32_MAX past the last piece
  Divisor blocks{1};
};

// Where a thread's 8 x 8 lies in the tile, in octets.
PMO_DEVICE int Down() { return threadIdx.x / kRunLanes; }
PMO_DEVICE int Across() { return LaneInRun(); }

// Gives each thread the multipliers of its columns. Thread c < 128 calls store(scale) for column c.
template <typename Octet, typename Store>
PMO_DEVICE Floats ColumnMultipliers(const Array<Octet, kOctet>& octets, const Quantiser& quantiser,
                                    const Store& store) {
  __shared__ __align__(16) float maxima[kWarps][kQuantBlock], multipliers[kQuantBlock];
  Octet larger{};
#pragma unroll
  for (int r = 0; r < kOctet; ++r) larger = Larger(larger, octets[r]);
  Array<float, kOctet / 2> mine;
  if (quantiser.tiles) {
    const float in_warp = Team::Max(Largest(larger));
    mine = {in_warp, in_warp, in_warp, in_warp};
  } else {
    const Floats all = larger.Widen();
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i) {
      const float left = all[i], right = all[i + kOctet / 2];
      mine[i] = fmaxf(HalfOfWarp() ? right : left,
                      FromPartnerLane(HalfOfWarp() ? left : right, kRunLanes));
    }
  }
  reinterpret_cast<float4*>(maxima[Warp()])[2 * Across() + HalfOfWarp()] = BitCast<float4>(mine);
  __syncthreads();
  if (threadIdx.x < kQuantBlock) {
    float largest = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) largest = fmaxf(largest, maxima[warp][threadIdx.x]);
    const BlockScale scale = quantiser.rule.For(largest);
    multipliers[threadIdx.x] = scale.multiplier;
    store(scale.decode);
  }
  __syncthreads();
  const auto* fours = reinterpret_cast<const float4*>(multipliers) + 2 * Across();
  return BitCast<Floats>(Array<float4, 2>{fours[0], fours[1]});
}

template <typename Loader>
PMO_DEVICE void StoreTransposed(const Array<typename Loader::Octet, kOctet>& octets,
                                const Floats& multipliers, const ScaleRule& rule,
                                const QuantTarget& target, int32_t first_row,
                                int32_t first_column) {
  // Within a row, the octets are shuffled by the row's own octet, which avoids bank conflicts.
  __shared__ uint2 codes[kQuantBlock][kRunLanes];
#pragma unroll
  for (int c = 0; c < kOctet; ++c) {
    codes[Across() * kOctet + c][Down() ^ Across()] =
        EncodeOctet<Loader>(rule, [&](int r) { return octets[r].Widen()[c] * multipliers[c]; });
  }
  __syncthreads();
  const CodeColumn destination(target, first_row + Down() * kOctet,
                               first_column + Across() * kOctet);
#pragma unroll
  for (int r = 0; r < kOctet; ++r)
    destination.Store(r, codes[Down() * kOctet + r][Down() ^ Across()]);
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads, kIsWide<Loader> ? 2 : 4)
    QuantTilesKernel(const Quantiser quantiser, const __grid_constant__ Batch batch) {
  LetNextKernelStart();
  const int32_t band = batch.blocks.Divide(blockIdx.x).quotient;
  const int32_t block = batch.blocks.Divide(blockIdx.x).remainder;
  int index = 0;
#pragma unroll
  for (int step = Batch::kMost / 2; step > 0; step /= 2)
    index += band >= batch.ends[index + step - 1] ? step : 0;
  const QuantPiece& piece = batch.pieces[index];
  const int32_t top = (band - (index ? batch.ends[index - 1] : 0)) * kQuantBlock,
                left = block * kQuantBlock;
  const int32_t row = top + Down() * kOctet, column = left + Across() * kOctet;

  QuantSource source = quantiser.source;
  source.data = piece.data;
  const auto octets = LoadOctets<Loader, kOctet>(source, [&](int r) {
    const int32_t in_source = piece.first_row + row + r;
    return OctetPlace{Loader::kMayBeReordered ? source.order(in_source) : in_source, column,
                      row + r < piece.rows ? source.columns - column : 0};
  });

  const QuantTarget &straight = piece.straight, &transposed = piece.transposed;
  if (straight.codes && !quantiser.tiles) {
    const CodeColumn destination(straight, row, column);
    const float scale = QuantiseRuns<Loader>(
        octets, quantiser.rule, [&](int r, uint2 codes) { destination.Store(r, codes); });
    if (Across() < kOctet && row + Across() < straight.rows)
      straight.StoreScale(row + Across(), block, scale);
  }
  const Floats multipliers = ColumnMultipliers(octets, quantiser, [&](float scale) {
    if (quantiser.tiles && straight.codes) straight.StoreScale(top + threadIdx.x, block, scale);
    if (left + threadIdx.x < transposed.rows)
      transposed.StoreScale(left + threadIdx.x, top / kQuantBlock, scale);
  });
  if (straight.codes && quantiser.tiles) {
    const CodeColumn destination(straight, row, column);
#pragma unroll
    for (int r = 0; r < kOctet; ++r) {
      const Floats values = octets[r].Widen();
      destination.Store(r, EncodeOctet<Loader>(quantiser.rule,
                                               [&](int c) { return values[c] * multipliers[0]; }));
    }
  }
  if (transposed.codes)
    StoreTransposed<Loader>(octets, multipliers, quantiser.rule, transposed, left, top);
  if (blockIdx.x == gridDim.x - 1) WaitForPreviousKernel();
}

void LaunchBatch(const GpuContext& ctx, const Quantiser& quantiser, const QuantPiece* pieces,
                 int count) {
  const QuantSource& source = quantiser.source;
  Batch batch{};
  batch.blocks = Divisor(source.blocks());
  std::fill_n(batch.ends, Batch::kMost, INT32_MAX);
  int32_t bands = 0;
  bool vectors = true;
  for (int i = 0; i < count; ++i) {
    batch.pieces[i] = pieces[i];
    if (!pieces[i].data) batch.pieces[i].data = source.data;
    batch.ends[i] = bands += CeilDiv(pieces[i].rows, kQuantBlock);
    vectors &= SuitsVectors(source, batch.pieces[i].data);
  }
  const auto launch = [&](auto loader) {
    Launch(ctx, QuantTilesKernel<decltype(loader)>, {int64_t{bands} * source.blocks(), kThreads},
           quantiser, batch);
  };
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kCodes,
              SourceKind::kRoundedCodes, SourceKind::kSwiGlu>(source.kind, vectors, launch);
}

}  // namespace

void Quantise(const GpuContext& ctx, const Quantiser& quantiser,
              const std::vector<QuantPiece>& pieces) {
  if (!quantiser.tiles && pieces.size() == 1 && pieces[0].straight.codes &&
      !pieces[0].transposed.codes) {
    return QuantiseRows(ctx, quantiser, pieces[0]);
  }
  for (size_t first = 0; first < pieces.size(); first += Batch::kMost) {
    LaunchBatch(ctx, quantiser, &pieces[first], Min<size_t>(pieces.size() - first, Batch::kMost));
  }
}

}  // namespace pmo
