"""How dtypes, absent attributes and errors cross between Python and csrc/core."""

from __future__ import annotations

FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
DTYPES = ("bool", "int32", "int64", "float16", "bfloat16", "float32", "float64", "uint8", *FLOAT8)
# FP8 values share a scale in runs of this many, or in squares with sides this long.
QUANT_BLOCK = 128
NO_INTEGER = -(2**63)
ERROR_TYPES = {1: ValueError, 2: TypeError, 3: RuntimeError, 4: MemoryError}


def dtype_code(name: str | None) -> int:
    return 0 if name is None else DTYPES.index(name) + 1


def dtype_name(code: int) -> str:
    return DTYPES[code - 1]
