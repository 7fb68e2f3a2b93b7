"""The functions that the kernels' library exports beside its ops."""

from __future__ import annotations

import atexit
import ctypes
import sys

import paddle

from paddle_moe_ops._runtime.dtypes import ERROR_TYPES
from paddle_moe_ops._runtime.loader import load_kernels

library = ctypes.CDLL(str(load_kernels()))


def take_error(function: str, *arguments: int) -> Exception | None:
    """Calls a function that returns an ErrorKind, and gives the message in its last argument."""
    message = ctypes.c_char_p()
    kind = getattr(library, function)(*arguments, ctypes.byref(message))
    return ERROR_TYPES[kind]((message.value or b"").decode()) if kind else None


def take_gpu_fault(wait: bool) -> Exception | None:
    """A bad value that a kernel met after its op had returned."""
    return take_error("pmo_take_gpu_fault", wait) if paddle.is_compiled_with_cuda() else None


@atexit.register
def _print_pending_fault() -> None:
    # After a crash the GPU may be in a collective that no other rank will join, so do not wait.
    if error := take_gpu_fault(wait=not hasattr(sys, "last_value")):
        print(f"paddle_moe_ops: an error was never raised: {error}", file=sys.stderr)
