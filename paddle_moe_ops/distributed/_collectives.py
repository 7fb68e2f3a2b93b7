"""Process groups, and the one exchange that expert parallelism needs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import paddle
import paddle.distributed as dist
from paddle import Tensor
from paddle.distributed.communication.group import Group

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, is_float8

__all__ = ["Group", "all_gather", "all_to_all", "checked_group"]

Counts = Sequence[Sequence[int]]


def checked_group(check: Checker, group: Any) -> Group | None:
    """None for a group of one rank, which has nothing to exchange."""
    if group is None:
        return None
    if not isinstance(group, Group):
        check.refuse("group", "be a paddle.distributed group or None", group)
    if group.rank < 0:
        check.refuse("group", f"hold this rank, {dist.get_rank()}", group.ranks, ValueError)
    return group if group.nranks > 1 else None


def all_gather(tensor: Tensor, group: Group) -> list[Tensor]:
    parts: list[Tensor] = []
    dist.all_gather(parts, tensor, group=group)
    return parts


def all_to_all(rows: Tensor, counts: Counts, group: Group) -> Tensor:
    """Rank i sends its next counts[i][j] rows to rank j. Returns those received, by sender.

    Every count is at least 1: some of Paddle's NCCL builds divide by the number of rows.
    """
    if is_float8(rows):  # which gloo, and NCCL in older Paddles, have no type for
        return all_to_all(rows.view(paddle.uint8), counts, group).view(rows.dtype)
    rows = rows.contiguous()
    sent, received = list(counts[group.rank]), [row[group.rank] for row in counts]
    if group.backend != "GLOO":
        out = buffers.empty([sum(received), rows.shape[1]], rows.dtype, rows)
        # By name, since their order differs between versions of Paddle.
        dist.alltoall_single(
            out_tensor=out,
            in_tensor=rows,
            in_split_sizes=sent,
            out_split_sizes=received,
            group=group,
        )
        return out
    if group.nranks % 2:
        return paddle.concat(_by_broadcasts(rows, counts, group))
    return paddle.concat(_in_pairs(paddle.split(rows, sent), received, group))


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


def _by_broadcasts(rows: Tensor, counts: Counts, group: Group) -> list[Tensor]:
    """An odd number of ranks cannot all pair up."""
    parts = []
    for sender, sent in enumerate(counts):
        shape = [sum(sent), rows.shape[1]]
        whole = rows if sender == group.rank else buffers.empty(shape, rows.dtype, rows)
        dist.broadcast(whole, group.ranks[sender], group)
        start, end = [0, *itertools.accumulate(sent)][group.rank : group.rank + 2]
        parts.append(whole[start:end])
    return parts
