// Quantising groups that only the device knows. A block takes 128 columns of one band.
#include "kernels/funcs/group_quant.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

template <typename Plain>
struct EitherCode : Plain {
  static constexpr bool kMayBeE5M2 = true;
};

// Gathered rows repeat in bands far apart. Going down before across keeps them in L2.
class TileOrder {
 public:
  struct Place {
    int32_t band, block;
  };

  explicit TileOrder(const GroupQuantiser& job)
      : goes_down_(job.source_rows),
        inner_(goes_down_ ? job.band_count : job.quantiser.source.blocks()) {}

  PMO_DEVICE Place Mine() const {
    const auto [outer, inner] = inner_.Divide(blockIdx.x);
    return goes_down_ ? Place{inner, outer} : Place{outer, inner};
  }

 private:
  bool goes_down_;
  Divisor inner_;
};

template <typename Loader>
PMO_DEVICE auto LoadBand(const GroupQuantiser& job, int32_t first_row, int32_t rows,
                         int32_t block) {
  const int32_t row = Down() * kOctet, column = block * kQuantBlock + Across() * kOctet;
  const QuantSource& source = job.quantiser.source;
  int32_t source_rows[kOctet];
#pragma unroll
  for (int r = 0; r < kOctet; ++r)
    source_rows[r] = row + r < rows ? job.SourceRow(first_row + row + r) : 0;
  return LoadOctets<Loader, kOctet>(source, [&](int r) {
    return OctetPlace{source_rows[r], column, row + r < rows ? source.columns - column : 0};
  });
}

// Records the digest of the block's tile, and tells every thread whether it is new.
template <typename Octet>
PMO_DEVICE bool RecordDigest(const GroupQuantiser& job, const Array<Octet, kOctet>& octets) {
  __shared__ uint64_t slots[kWarpSize];
  const uint64_t before = job.digests[blockIdx.x];
  uint64_t digest = 0;
#pragma unroll
  for (int r = 0; r < kOctet; ++r) {
    const Floats values = octets[r].Widen();
#pragma unroll
    for (int c = 0; c < kOctet; c += 2) {
      digest += DigestOfPair(values[c], values[c + 1], Down() * kOctet + r, Across() * kOctet + c);
    }
  }
  digest = BlockSum(digest, slots);
  if (threadIdx.x == 0) job.digests[blockIdx.x] = digest;
  return digest != before;
}

template <typename Loader>
__global__ void __launch_bounds__(kThreads)
    GroupMaximaKernel(const GroupQuantiser job, const TileOrder order) {
  WaitForPreviousKernel();
  const TileOrder::Place place = order.Mine();
  const Band band = job.bands[place.band];
  if (band.group == job.groups.count) return;
  const auto octets = LoadBand<Loader>(job, band.first_row, band.rows, place.block);
  if (job.digests && RecordDigest(job, octets) && threadIdx.x == 0) job.changed[band.group] = 1;
  typename Loader::Octet larger{};
#pragma unroll
  for (int r = 0; r < kOctet; ++r) larger = Larger(larger, octets[r]);
  __shared__ float in_warps[kWarps];
  const float in_warp = Team::Max(Largest(larger));
  if (Lane() == 0) in_warps[Warp()] = in_warp;
  __syncthreads();
  const float largest = Team::Max(in_warps[Lane() % kWarps]);
  // Magnitudes order as their bits do.
  if (threadIdx.x == 0)
    atomicMax(reinterpret_cast<int32_t*>(job.maxima + band.group), BitCast<int32_t>(largest));
}

template <typename Loader, bool kUsual>
__global__ void __launch_bounds__(kThreads, kUsual             ? 4
                                            : Loader::kAligned ? 3
                                                               : 2)
    QuantGroupsKernel(const GroupQuantiser job, const TileOrder order) {
  WaitForPreviousKernel();
  const TileOrder::Place place = order.Mine();
  const Band band = job.bands[place.band];
  if (job.KeepsCodesOf(band)) return;
  const GroupQuantiser::Part part =
      kUsual ? job.UsualPartOf(band, place.band) : job.PartOf(band, place.band);
  const auto octets = LoadBand<Loader>(job, band.first_row, part.rows_to_read, place.block);
  if (!kUsual && job.digests && !job.maxima && !RecordDigest(job, octets)) return;
  QuantiseTile<EitherCode<Loader>>(octets, part.quantiser, part.straight, part.transposed, 0,
                                   place.block, part.block_t);
}

template <typename KernelOf>
void LaunchOnBands(const GpuContext& ctx, const GroupQuantiser& job, const KernelOf& kernel_of) {
  const QuantSource& source = job.quantiser.source;
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16>(
      source.kind, SuitsVectors(source, source.data), [&](auto loader) {
        Launch(ctx, kernel_of(loader), {int64_t{job.band_count} * source.blocks(), kThreads}, job,
               TileOrder(job));
      });
}

}  // namespace

void FindGroupMaxima(const GpuContext& ctx, const GroupQuantiser& job) {
  LaunchOnBands(ctx, job, [](auto loader) { return GroupMaximaKernel<decltype(loader)>; });
}

void QuantiseGroups(const GpuContext& ctx, const GroupQuantiser& job) {
  LaunchOnBands(ctx, job, [&](auto loader) {
    using Loader = decltype(loader);
    return job.IsUsual() ? QuantGroupsKernel<Loader, Loader::kAligned>
                         : QuantGroupsKernel<Loader, false>;
  });
}

}  // namespace pmo
