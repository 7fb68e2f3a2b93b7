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
// they are. Bad sizes or a bad order raise on the CPU; a GPU then leaves every token where it is.
struct ChunkOrder {
  TypedPtr sizes;  // integers
  TypedPtr order;
  int32_t chunks;
  int32_t tokens;
  int32_t* rows;  // [tokens]
};

void OrderChunks(const CpuContext& ctx, const ChunkOrder& order);
void OrderChunks(const GpuContext& ctx, const ChunkOrder& order);

}  // namespace pmo
