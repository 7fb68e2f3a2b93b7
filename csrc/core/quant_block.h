#pragma once

namespace pmo {

// FP8 values share a scale in runs of this many, or in squares with sides this long.
inline constexpr int kQuantBlock = 128;
inline constexpr int kQuantBlockShift = __builtin_ctz(kQuantBlock);

}  // namespace pmo
