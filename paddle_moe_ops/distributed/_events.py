"""DeepEP's events, for exchanges that run on a process group's own stream."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import paddle

# By group id: what each exchange in flight has left to do on the compute stream, oldest first.
_unfinished: dict[int, collections.deque[Callable[[], object]]] = collections.defaultdict(
    collections.deque
)


class EventOverlap:
    """A point on a stream. As a context manager, it waits on exit."""

    def __init__(
        self,
        event: Callable[[], object] | None = None,
        extra_tensors: Sequence[paddle.Tensor] | None = None,
    ) -> None:
        self.event, self.extra_tensors = event, extra_tensors

    def current_stream_wait(self) -> None:
        """Makes the results of all that came before the event ready for the current stream."""
        if self.event is not None:
            self.event()

    def calc_stream_wait(self, group_idx: int) -> None:
        self.current_stream_wait()

    def comm_stream_wait(self, group_idx: int) -> None:
        """An exchange packs its rows on the compute stream, so that one waits."""
        self.current_stream_wait()

    def __enter__(self) -> EventOverlap:
        return self

    def __exit__(self, *error: object) -> None:
        self.current_stream_wait()


def get_event_from_calc_stream(group_id: int) -> EventOverlap:
    """Every exchange already follows the compute stream, so there is nothing to wait for."""
    return EventOverlap()


def get_event_from_comm_stream(group_id: int) -> EventOverlap:
    """The end of all the exchanges that the group has started."""
    queue = _unfinished[group_id]
    last = queue[-1] if queue else None

    def wait() -> None:
        nonlocal last
        while last in queue:
            queue.popleft()()
        last = None  # which frees the rows that were sent

    return EventOverlap(wait)


def get_event_from_custom_stream(stream_base: Any) -> EventOverlap:
    """The present end of a `paddle.device.Stream`, given its `stream_base`."""
    event = paddle.device.Stream(stream_base=stream_base).record_event()
    return EventOverlap(lambda: paddle.device.current_stream().wait_event(event))


def finished_by(group_id: int, steps: Sequence[Callable[[], object]], later: bool) -> EventOverlap:
    """The event of an exchange that is complete once `steps` have run."""
    _unfinished[group_id].extend(steps)
    event = get_event_from_comm_stream(group_id)
    if not later:
        event.current_stream_wait()
    return event
