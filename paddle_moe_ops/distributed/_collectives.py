"""Process groups, and the collectives that expert parallelism needs, over NCCL or gloo."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
import paddle.distributed as dist
from paddle import Tensor
from paddle.distributed.communication.group import Group

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, is_float8

__all__ = ["Group", "all_gather", "checked_group", "start_all_to_all"]

# Rank i sends counts[i][j] rows to rank j.
Counts = Sequence[Sequence[int]]


def checked_group(check: Checker, group: Any) -> Group | None:
    """None for a group of one rank, which has nothing to exchange."""
    if group is None:
        return None
    if not isinstance(group, Group):
        check.refuse("group", "be a paddle.distributed group or None", group)
    if dist.get_rank() not in group.ranks:
        check.refuse("group", f"hold this rank, {dist.get_rank()}", group.ranks, ValueError)
    return group if group.nranks > 1 else None


def all_gather(tensor: Tensor, group: Group) -> list[Tensor]:
    parts: list[Tensor] = []
    dist.all_gather(parts, tensor.contiguous(), group=group)
    return parts


def start_all_to_all(
    rows: Tensor, counts: Counts, group: Group
) -> tuple[Tensor, Callable[[], object]]:
    """Returns the rows received, by sender, and what to call before they are read."""
    sent, received = list(counts[group.rank]), [row[group.rank] for row in counts]
    out = buffers.empty([sum(received), rows.shape[1]], rows.dtype, rows)
    # gloo, and NCCL in older Paddles, have no float8.
    source, target = (
        tensor.view(paddle.uint8) if is_float8(rows) and tensor.shape[0] else tensor
        for tensor in (rows.contiguous(), out)
    )
    if group.backend != "GLOO" and 0 not in sent + received:
        return out, _nccl_all_to_all(source, target, sent, received, group)

    # Some of Paddle's builds cannot send nothing, so an empty message becomes one spare row.
    dtype = paddle.uint8 if is_float8(rows) else rows.dtype
    spare = buffers.zeros([1, rows.shape[1]], dtype, rows)
    pieces = [source[start:end] if end > start else spare for start, end in _runs(sent)]
    padded = [max(count, 1) for count in received]
    arrived = buffers.empty([sum(padded), rows.shape[1]], dtype, rows)
    wait: Callable[[], object] = tuple
    if group.backend != "GLOO":
        sizes = [piece.shape[0] for piece in pieces]
        wait = _nccl_all_to_all(paddle.concat(pieces), arrived, sizes, padded, group)
    elif group.nranks % 2:
        arrived = paddle.concat(_by_broadcasts(pieces, counts, group))
    else:
        arrived = paddle.concat(_in_pairs(pieces, padded, group))

    def finish() -> None:
        wait()
        parts = [arrived[start:end] for (start, end), n in zip(_runs(padded), received) if n]
        if parts:
            target[:] = paddle.concat(parts)

    return out, finish


def _runs(sizes: Sequence[int]) -> list[tuple[int, int]]:
    ends = list(itertools.accumulate(sizes))
    return list(zip([0, *ends], ends))


def _nccl_all_to_all(
    rows: Tensor, out: Tensor, sent: list[int], received: list[int], group: Group
) -> Callable[[], object]:
    """Runs on the group's own stream. The wait is the current stream's, not the host's."""
    # By name, since their order differs between versions of Paddle.
    task = dist.alltoall_single(
        out_tensor=out,
        in_tensor=rows,
        in_split_sizes=sent,
        out_split_sizes=received,
        group=group,
        sync_op=False,
    )
    return lambda: (task.wait(), rows, out)  # which keeps both alive until then


def _partner(rank: int, turn: int, ranks: int) -> int:
    """A round-robin tournament: in each of ranks - 1 turns, every rank has a new partner."""
    last = ranks - 1
    if rank == last:
        return turn
    return last if rank == turn else (2 * turn - rank) % last


def _in_pairs(pieces: Sequence[Tensor], received: Sequence[int], group: Group) -> list[Tensor]:
    """Paddle tags a gloo message with the number of calls so far, so no rank may sit a turn out."""
    parts = list(pieces)
    for turn in range(group.nranks - 1):
        partner = _partner(group.rank, turn, group.nranks)
        piece, peer = pieces[partner], group.ranks[partner]
        parts[partner] = buffers.empty([received[partner], piece.shape[1]], piece.dtype, piece)
        steps = [(dist.send, piece), (dist.recv, parts[partner])]
        for step, tensor in steps if group.rank < partner else reversed(steps):
            step(tensor, peer, group)
    return parts


def _by_broadcasts(pieces: Sequence[Tensor], counts: Counts, group: Group) -> list[Tensor]:
    """An odd number of ranks cannot all pair up."""
    parts, own = [], paddle.concat(pieces)
    for sender, sent in enumerate(counts):
        runs = _runs([max(count, 1) for count in sent])
        shape = [runs[-1][1], own.shape[1]]
        whole = own if sender == group.rank else buffers.empty(shape, own.dtype, own)
        dist.broadcast(whole, group.ranks[sender], group)
        parts.append(whole[slice(*runs[group.rank])])
    return parts
