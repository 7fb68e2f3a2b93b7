"""DeepEP's `Buffer` and events over `paddle.distributed`, which need no NVLink or RDMA."""

from paddle_moe_ops.compat._lacking import module_getattr as _module_getattr
from paddle_moe_ops.distributed._buffer import Buffer, Config
from paddle_moe_ops.distributed._events import (
    EventOverlap,
    get_event_from_calc_stream,
    get_event_from_comm_stream,
    get_event_from_custom_stream,
)

__all__ = [
    "Buffer",
    "Config",
    "EventOverlap",
    "get_event_from_calc_stream",
    "get_event_from_comm_stream",
    "get_event_from_custom_stream",
]
__getattr__ = _module_getattr("deep_ep")
