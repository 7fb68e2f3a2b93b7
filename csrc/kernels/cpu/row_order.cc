#include "kernels/funcs/row_order.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace pmo {

void SortPairs(const CpuContext& ctx, const PairSort& sort) {
  // With the pair in the low half, any sort is stable.
  const int32_t total = sort.pairs.total();
  uint64_t* keys = ctx.Scratch<uint64_t>(total);
  for (int32_t pair = 0; pair < total; ++pair) {
    keys[pair] = uint64_t{static_cast<uint32_t>(sort.ids[pair])} << 32 | pair;
  }
  std::sort(keys, keys + total);
  for (int32_t rank = 0; rank < total; ++rank) sort.Write(static_cast<int32_t>(keys[rank]), rank);
}

void OrderChunks(const CpuContext&, const ChunkOrder& order) {
  std::vector<int32_t> starts(int64_t{order.chunks} + 1);
  for (int32_t chunk = 0; chunk < order.chunks; ++chunk) {
    const int64_t size = order.sizes.LoadInteger(chunk), left = order.tokens - starts[chunk];
    order.CheckSize(chunk, size, left);
    starts[chunk + 1] = starts[chunk] + size;
  }
  std::iota(order.rows, order.rows + order.tokens, 0);
  std::vector<bool> placed(order.chunks);
  for (int32_t place = 0, row = 0; place < order.chunks; ++place) {
    const int64_t chunk = order.order.LoadInteger(place);
    if (chunk < 0 || chunk >= order.chunks || placed[chunk]) order.ReportOrder(chunk, place);
    placed[chunk] = true;
    std::iota(order.rows + starts[chunk], order.rows + starts[chunk + 1], row);
    row += starts[chunk + 1] - starts[chunk];
  }
}

}  // namespace pmo
