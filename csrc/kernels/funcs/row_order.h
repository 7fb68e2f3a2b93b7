// Row maps that do not come from counting experts.
#pragma once

#include "kernels/funcs/row_map.h"
#include "kernels/funcs/typed_ptr.h"

namespace pmo {

// Gives each pair its rank in a stable sort by id, read as unsigned. For callers that do not say
// how many experts there are.
struct PairSort {
  PairCount pairs;
  const int32_t* ids;  // [tokens, k]
  int32_t num_rows;    // pairs of this rank or later are dropped
  int32_t* rows;       // [k, tokens]

  PMO_HOST_DEVICE void Write(int32_t pair, int32_t rank) const {
    rows[pairs.ToChoiceMajor(pair)] = rank < num_rows ? rank : kNoRow;
  }
};

void SortPairs(const CpuContext& ctx, const PairSort& sort);
void SortPairs(const GpuContext& ctx, const PairSort& sort);

// Cuts the tokens into runs of the given sizes, and puts run order[j] j-th. Later tokens stay where
// they are. After a fault, a GPU leaves every token where it is.
struct ChunkOrder {
  TypedPtr sizes;  // integers
  TypedPtr order;
  int32_t chunks;
  int32_t tokens;
  int32_t* rows;  // [tokens]
  FaultSink faults;

  // `left` tokens follow the earlier chunks.
  PMO_HOST_DEVICE void CheckSize(int64_t chunk, int64_t size, int64_t left) const {
    if (size < 0 || size > left) faults.Report(Fault::kSplitSize, tokens, size, chunk, left);
  }
  PMO_HOST_DEVICE void ReportOrder(int64_t chunk, int64_t place) const {
    faults.Report(Fault::kChunkOrder, chunks, chunk, place);
  }
};

void OrderChunks(const CpuContext& ctx, const ChunkOrder& order);
void OrderChunks(const GpuContext& ctx, const ChunkOrder& order);

}  // namespace pmo
