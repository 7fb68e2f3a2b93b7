#pragma once

namespace pmo {

// Float8 codes share a scale in runs of this many, or in squares with sides this long.
inline constexpr int kQuantBlock = 128;

}  // namespace pmo
