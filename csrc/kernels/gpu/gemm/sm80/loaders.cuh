// Copies a tile's operands to shared memory, stage by stage, with cp.async. What lies outside an
// operand becomes 0, and so do the stages past the end of K.
//
// A stage is kCopies copies for each thread, which a mainloop can spread among its MMAs.
#pragma once

#include "kernels/gpu/gemm/sm80/tiling.cuh"
#include "kernels/gpu/ptx/cp_async.cuh"

namespace pmo::gpu::sm80 {

// The part of an operand that a tile reads.
struct Window {
  int32_t matrix;
  int32_t first_outer, outers;
  int32_t first_k, k;
  int32_t gap;  // if transposed: from the first outer index of the left half to that of the right
};

// For an operand whose lines run along K. A thread copies a vector from each of its lines.
template <typename Tiles, int kOuter, bool kMayGather>
class LineLoader {
  using Layout = Panel<Tiles, false>;
  static constexpr int kLineThreads = Tiles::kStageBytesOfK / kVectorBytes,
                       kLinesAtOnce = Tiles::kThreads / kLineThreads;

 public:
  static constexpr int kCopies = kOuter / kLinesAtOnce;

  PMO_DEVICE LineLoader(const GemmOperand& from, const Window& window)
      : lines_left_(window.outers - Line()), k_(window.k - K()) {
    const auto* first = static_cast<const typename Tiles::T*>(from.data) +
                        int64_t{window.matrix} * from.lines * from.pitch + window.first_k + K();
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      int32_t line = window.first_outer + Min(Line() + i * kLinesAtOnce, window.outers - 1);
      if (kMayGather && from.sources) line = from.sources[line];
      lines_[i] = reinterpret_cast<const uint8_t*>(first + line * from.pitch);
    }
  }

  PMO_DEVICE void Copy(uint32_t panel, int i) const {
    const int32_t lines = int32_t(vectors_done_ * Layout::kVector) < k_ ? lines_left_ : 0;
    CpAsyncPrefetchingIf(i * kLinesAtOnce < lines,
                         panel + Layout::Moved(Layout::At(Line(), K()), i * kLinesAtOnce, 0),
                         VectorsOn(lines_[i], vectors_done_));
  }
  PMO_DEVICE void Advance() { vectors_done_ += kLineThreads; }

 private:
  PMO_DEVICE static int32_t Line() { return threadIdx.x / kLineThreads; }
  PMO_DEVICE static int32_t K() { return threadIdx.x % kLineThreads * Layout::kVector; }

  const uint8_t* lines_[kCopies];
  const int32_t lines_left_, k_;
  uint32_t vectors_done_ = 0;
};

// For a transposed operand, whose lines are steps along K. Eight threads copy a slab's line.
template <typename Tiles, int kOuter, bool kMayGather>
class SlabLoader {
  using T = typename Tiles::T;
  using Layout = Panel<Tiles, true>;
  static constexpr int kLinesAtOnce = Tiles::kThreads / 8, kTurns = Tiles::kStageK / kLinesAtOnce,
                       kSlabs = kOuter / Layout::kSlabWidth;

 public:
  static constexpr int kCopies = kTurns * kSlabs;

  PMO_DEVICE SlabLoader(const GemmOperand& from, const Window& window)
      : first_(static_cast<const T*>(from.data) + int64_t{window.matrix} * from.lines * from.pitch +
               window.first_outer + Outer()),
        sources_(kMayGather ? from.sources : nullptr),
        pitch_(from.pitch),
        gap_(window.gap),
        outers_left_(window.outers - Outer()),
        end_(window.first_k + window.k),
        line_(window.first_k + Line() - Tiles::kStageK) {
    FindNextLines();
    Advance();
  }

  PMO_DEVICE void Copy(uint32_t panel, int i) const {
    const int turn = i / kSlabs, slab = i % kSlabs;
    const int32_t outer = slab / (kSlabs / 2) * gap_ + slab % (kSlabs / 2) * Layout::kSlabWidth;
    CpAsyncPrefetchingIf(line_ + turn * kLinesAtOnce < end_ && outer < outers_left_,
                         panel + Layout::Moved(Layout::At(Outer(), Line()),
                                               slab * Layout::kSlabWidth, turn * kLinesAtOnce),
                         lines_[turn] + outer);
  }

  PMO_DEVICE void Advance() {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      lines_[turn] = first_ + uint64_t{next_[turn]} * pitch_;
    line_ += Tiles::kStageK;
    FindNextLines();
  }

 private:
  PMO_DEVICE static int32_t Line() { return threadIdx.x / 8; }
  PMO_DEVICE static int32_t Outer() { return threadIdx.x % 8 * Layout::kVector; }

  // A stage early, since it may be a load.
  PMO_DEVICE void FindNextLines() {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int32_t line = line_ + Tiles::kStageK + turn * kLinesAtOnce;
      next_[turn] = sources_ && line < end_ ? sources_[line] : line;
    }
  }

  const T* const first_;
  const int64_t* const sources_;
  const uint32_t pitch_;
  const int32_t gap_, outers_left_, end_;
  int32_t line_;
  const T* lines_[kTurns];
  uint32_t next_[kTurns];
};

// The columns of b that make a tile. Its halves start at `first` and at `first + gap`, and must be
// adjacent unless b is transposed.
struct TileColumns {
  int32_t first, gap;
};

template <typename Tiles, bool kATransposed, bool kBTransposed>
class StageLoader {
  static constexpr bool kSixteenBit = sizeof(typename Tiles::T) == 2;
  template <bool kTransposed, int kOuter, bool kMayGather>
  using Loader = std::conditional_t<kTransposed, SlabLoader<Tiles, kOuter, kMayGather>,
                                    LineLoader<Tiles, kOuter, kMayGather>>;
  using A = Loader<kATransposed, kTileRows, kSixteenBit>;
  using B = Loader<kBTransposed, Tiles::kColumns, kSixteenBit && kATransposed>;

 public:
  static constexpr int kCopies = A::kCopies + B::kCopies;

  PMO_DEVICE StageLoader(const Gemm& gemm, const GemmTile& tile)
      : StageLoader(gemm, gemm.a, gemm.b, tile, tile.k, {tile.first_column, Tiles::kColumns / 2}) {}
  PMO_DEVICE StageLoader(const Gemm& gemm, const GemmOperand& a, const GemmOperand& b,
                         const GemmTile& tile, int32_t k, TileColumns columns)
      : a_(a, {0, tile.first_row, tile.rows, tile.first_k, k, kTileRows / 2}),
        b_(b, {gemm.groups_split_k() ? 0 : tile.matrix, columns.first,
               gemm.columns() - columns.first, tile.first_k, k, columns.gap}) {}

  // Starts one of `parts` equal shares of the stage.
  PMO_DEVICE void Copy(uint32_t stage, int part = 0, int parts = 1) const {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i * parts / kCopies != part) continue;
      i < A::kCopies ? a_.Copy(stage, i) : b_.Copy(stage + Tiles::kABytes, i - A::kCopies);
    }
  }

  PMO_DEVICE void Commit() {
    CpAsyncCommit();
    a_.Advance();
    b_.Advance();
  }

  // Starts all stages but the last.
  PMO_DEVICE void Fill(uint32_t shared) {
#pragma unroll 1
    for (int stage = 0; stage < Tiles::kStages - 1; ++stage) {
      Copy(shared + stage * Tiles::kStageBytes);
      Commit();
    }
  }

 private:
  A a_;
  B b_;
};

// Which stages are being read and written.
template <typename Tiles>
struct PipelineState {
  uint32_t first, read, write;

  PMO_DEVICE explicit PipelineState(uint32_t shared)
      : first(shared), read(shared), write(shared + Tiles::kSharedBytes - Tiles::kStageBytes) {}

  // Waits until the oldest stage in flight has arrived, and all warps have read the one before.
  PMO_DEVICE static void Wait() {
    CpAsyncWait<Tiles::kStages - 2>();
    __syncthreads();
  }
  PMO_DEVICE void Advance() {
    write = read;
    read += Tiles::kStageBytes;
    if (read == first + Tiles::kSharedBytes) read = first;
  }
  // After this, the shared memory is free.
  PMO_DEVICE static void Drain() {
    CpAsyncCommit();
    CpAsyncWait<0>();
    __syncthreads();
  }
};

// The plain mainloop: calls visit(a stage's address, its first K), and leaves the shared memory
// free.
template <typename Tiles, bool kATransposed, bool kBTransposed, typename Visitor>
PMO_DEVICE void ForEachStage(const Gemm& gemm, const GemmTile& tile, void* shared,
                             const Visitor& visit) {
  StageLoader<Tiles, kATransposed, kBTransposed> loader(gemm, tile);
  PipelineState<Tiles> pipe(SharedAddress(shared));
  loader.Fill(pipe.first);
#pragma unroll 1
  for (int32_t done = 0; done < tile.k; done += Tiles::kStageK, pipe.Advance()) {
    pipe.Wait();
    loader.Copy(pipe.write);
    loader.Commit();
    visit(pipe.read, tile.first_k + done);
  }
  pipe.Drain();
}

}  // namespace pmo::gpu::sm80
