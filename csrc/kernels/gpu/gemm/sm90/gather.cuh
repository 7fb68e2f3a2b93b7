// Loads a 16-bit operand whose lines are listed in `sources`, which TMA cannot do.
// Eight threads copy 128 bytes of a line. The blocks of a cluster cannot share such loads.
#pragma once

#include "kernels/gpu/gemm/sm90/pipeline.cuh"

namespace pmo::gpu::sm90 {

#if PMO_WITH_WARPGROUPS

inline constexpr int kLineThreads = kLineBytes / kVectorBytes, kLineElements = kLineBytes / 2;
inline constexpr int kLinesAtOnce = kWarpSize / kLineThreads;

// Where a line of the operand's data starts, in vectors.
PMO_DEVICE uint32_t StartOfLine(const GemmOperand& operand, uint32_t source) {
  return source * static_cast<uint32_t>(operand.pitch / 8);
}

// The thread's vector of each line, from `column` on.
class LineSource {
 public:
  PMO_DEVICE LineSource(const GemmOperand& operand, int32_t column)
      : first_(static_cast<const uint8_t*>(operand.data) + 2 * int64_t{column} + Byte()),
        bytes_left_(2 * (operand.width - column) - Byte()) {}

  PMO_DEVICE static int Byte() { return Lane() % kLineThreads * kVectorBytes; }
  // The line that the lane copies in a turn, among those of its warp, and the vector's place.
  PMO_DEVICE static int Line(int turn) { return Lane() / kLineThreads + turn * kLinesAtOnce; }
  PMO_DEVICE static uint32_t Place(int turn) {
    return Swizzled(Line(turn % 2), Byte()) + turn / 2 * 8 * kLineBytes;
  }

  // Copies the line's share of kSlabs slabs. Zeros follow its end, or stand for it unless `wanted`.
  template <int kSlabs = 1>
  PMO_DEVICE void Copy(uint32_t shared, uint32_t start, bool wanted = true) const {
    const uint8_t* source = VectorsOn(first_, start);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      CpAsyncIf(wanted && slab * kLineBytes < bytes_left_, shared + slab * kSlabBytes,
                source + slab * kLineBytes);
    }
  }

 private:
  const uint8_t* first_;
  int32_t bytes_left_;
};

// For groups that cut the rows. Two warps each take half of them.
template <typename Shared>
PMO_DEVICE void GatherRows(const GemmOperand& a, const GemmTile& tile,
                           PipelineState<Shared>& pipe) {
  constexpr int kRows = Shared::kTileRows / 2;
  const int32_t top = UniformWarp() % 2 * kRows;
  uint32_t starts[kRows / kLinesAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRows / kLinesAtOnce; ++turn) {
    const int32_t row = tile.first_row + Min(top + LineSource::Line(turn), tile.rows - 1);
    starts[turn] = StartOfLine(a, a.sources[row]);
  }
#pragma unroll 1
  for (int32_t done = 0; done < tile.k; done += kLineElements, pipe.Advance()) {
    const LineSource source(a, done);
    pipe.WaitEmpty();
#pragma unroll
    for (int turn = 0; turn < kRows / kLinesAtOnce; ++turn) {
      if (turn % 8 == 0 && top + turn * kLinesAtOnce >= tile.rows) break;
      source.Copy(pipe.a() + top * kLineBytes + LineSource::Place(turn), starts[turn]);
    }
    CpAsyncMbarrierArrive(pipe.full());
  }
}

// For groups that cut K. Two warps gather kSlabs slabs, `offset` bytes into the stage.
template <int kSlabs, typename Shared>
PMO_DEVICE void GatherK(const GemmOperand& operand, int32_t column, uint32_t offset,
                        const GemmTile& tile, PipelineState<Shared>& pipe) {
  if (tile.k == 0) return;
  const int32_t top = Warp() % 2 * kWarpSize;
  const LineSource source(operand, column);
  const auto lanes_source = [&](int32_t done) -> uint32_t {
    return operand.sources[tile.first_k + Min(done + top + Lane(), tile.k - 1)];
  };
  // Read two stages early, since L2 can take longer to answer than a stage lasts.
  uint32_t next = lanes_source(0), after_next = lanes_source(kSlabLines);
#pragma unroll 2
  for (int32_t done = 0; done < tile.k; done += kSlabLines, pipe.Advance()) {
    const uint32_t start = StartOfLine(operand, next);
    next = after_next;
    after_next = lanes_source(done + 2 * kSlabLines);
    pipe.WaitEmpty();
#pragma unroll
    for (int turn = 0; turn < kWarpSize / kLinesAtOnce; ++turn) {
      const int line = LineSource::Line(turn);
      source.Copy<kSlabs>(pipe.a() + offset + top * kLineBytes + LineSource::Place(turn),
                          Shfl(start, line), done + top + line < tile.k);
    }
    CpAsyncMbarrierArrive(pipe.full());
  }
}

#endif

}  // namespace pmo::gpu::sm90
