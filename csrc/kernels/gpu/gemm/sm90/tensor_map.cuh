// TMA descriptors of matrices. A box is 128 bytes wide, and swizzled.
#pragma once

#include "kernels/gpu/ptx/tma.cuh"
#include "kernels/gpu/ptx/wgmma.cuh"

namespace pmo::gpu {

// `count` matrices of [lines, width]. A box is at {column, line, matrix, 0}. Outside a matrix,
// loads give zeros and stores do nothing.
CUtensorMap MapMatrices(const void* data, DType dtype, int64_t count, int64_t lines, int64_t width,
                        int64_t pitch, int box_lines);

// One matrix, whose boxes can stop at any line, so that they never reach into the next group.
//
// The map shows it as a stack of overlapping windows, one ending at each line. A box is placed so
// that the lines that are not wanted hang out of their window.
//
// The first windows begin before the matrix. The map's own address must not: a box that lies wholly
// outside faults if that address is unmapped. So window numbers are raised by kWindowBias, and a
// fourth coordinate, whose offset wraps around, takes as many lines off again.
CUtensorMap MapWindows(const void* data, DType dtype, int64_t lines, int64_t width, int64_t pitch,
                       int box_lines);

inline constexpr int32_t kWindowBias = 1 << 30;

// The box of MapWindows that holds at most `wanted` lines from `line` on.
template <int kBoxLines>
PMO_DEVICE int4 WindowAt(int32_t column, int32_t line, int32_t wanted) {
  const int32_t kept = Min(wanted, kBoxLines);
  return {column, kBoxLines - kept, kWindowBias - kBoxLines + line + kept, kWindowBias};
}

}  // namespace pmo::gpu
