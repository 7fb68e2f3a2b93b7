"""The token exchange: DeepEP's `Buffer`, over `paddle.distributed`."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.dtypes import DTYPES
from paddle_moe_ops.incubate.nn.functional._expert_passes import Rows

from ._collectives import Counts, Group, all_gather, checked_group, start_all_to_all
from ._events import EventOverlap, finished_by

_DISPATCH, _COMBINE = "Buffer.dispatch", "Buffer.combine"


@dataclass(frozen=True)
class Config:
    """DeepEP's tuning of its kernels. Here it has no effect, and no memory is set aside."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0

    get_rdma_buffer_size_hint = get_nvl_buffer_size_hint


class _Runtime:
    @staticmethod
    def get_comm_stream() -> Any:
        """An exchange packs its rows on the current stream, so work that feeds it belongs there."""
        return paddle.device.current_stream().stream_base


class _Handle(NamedTuple):
    counts: Counts
    is_token_in_rank: Tensor
    rowmap: Tensor  # [T, R], each token's rows among those sent
    dtype: paddle.dtype  # of all later rows that are not FP8


class Buffer:
    """Takes tokens to the ranks that own their experts, and sums the rows that come back.

    Rank r owns the r-th run of E / R experts. Every rank of the group makes every call. With
    `async_finish`, results are ready only after a wait for their event, or for a later one.

    Args:
        group: Of two or more ranks, over NCCL or gloo.
        num_nvl_bytes: Only kept as an attribute, and so is `num_rdma_bytes`.
        low_latency_mode: Must be False.
        num_qps_per_rank: Ignored.
    """

    num_sms = 20
    runtime = _Runtime()

    def __init__(
        self,
        group: Group,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 12,
    ) -> None:
        check = Checker("Buffer")
        if checked_group(check, group) is None:
            check.refuse("group", "have two or more ranks", group, ValueError)
        if low_latency_mode:
            rule = "be False, since only dispatch and combine run over paddle.distributed"
            check.refuse("low_latency_mode", rule, low_latency_mode, ValueError)
        self.group, self.rank, self.group_size = group, group.rank, group.nranks
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode = False

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Only sets `num_sms`: NCCL chooses its own multiprocessors."""
        check = Checker("Buffer.set_num_sms")
        if check.integer("new_num_sms", new_num_sms) % 2 or new_num_sms <= 0:
            check.refuse("new_num_sms", "be even and above 0", new_num_sms, ValueError)
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        """The present end of the current stream, which every later exchange follows anyway."""
        return EventOverlap()

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    get_combine_config = get_dispatch_config

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Counts where the tokens go. `topk_idx` is [T, K] int64 or int32, with -1 for no expert.

        Returns the int32 tokens for each rank [R]; None, since there are no nodes; the int32 pairs
        of each expert [E]; `is_token_in_rank` [T, R] bool; and an event.
        """
        _wait_for(previous_event)
        per_rank, per_expert, is_token_in_rank = _ops.exchange_layout(
            topk_idx, num_experts, self.group_size, "Buffer.get_dispatch_layout"
        )
        return per_rank, None, per_expert, is_token_in_rank, EventOverlap()

    @paddle.no_grad()
    def dispatch(
        self,
        x: Rows,
        handle: _Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
        *,
        combine_dtype: paddle.dtype = paddle.bfloat16,
    ) -> tuple[Rows, Tensor | None, Tensor | None, list[int] | None, _Handle | None, EventOverlap]:
        """Sends each token once to each rank that has any of its experts.

        Args:
            x: [T, H] bfloat16, float16 or float32; or FP8 data with float32 [T, ceil(H / 128)]
                scales, as a tuple.
            handle: From an earlier dispatch, to send other rows the same way. Without one, pass the
                layout, and the host waits for the ranks' counts.
            topk_idx: [T, K], as given to `get_dispatch_layout`.
            topk_weights: [T, K] float32.
            expert_alignment: What each expert's count is rounded up to.
            combine_dtype: If x is FP8, the dtype of the rows that come back. DeepEP's is bfloat16.

        Returns:
            The N rows received, by sender and then by token, in x's form; their local ids [N, K],
            with -1 for other ranks' experts; their weights, with 0 for those; each local expert's
            pairs, as a list; the handle; and an event. Given a handle, the middle four are None.
        """
        check = Checker(_DISPATCH)
        _wait_for(previous_event)
        data, scales = _split(check, x)
        per_expert, experts_per_rank = None, 1
        if handle is None:
            if (alignment := check.integer("expert_alignment", expert_alignment)) < 1:
                check.refuse("expert_alignment", "be at least 1", alignment, ValueError)
            dtype = data.dtype if scales is None else combine_dtype
            tensors = {"x": data, "topk_idx": topk_idx, "topk_weights": topk_weights}
            counts, pairs = self._share_counts(
                num_tokens_per_rank, num_tokens_per_expert, tensors, dtype
            )
            per_expert = [-(-count // alignment) * alignment for count in pairs]
            experts_per_rank = len(pairs)
        else:
            if topk_idx is not None or topk_weights is not None:
                given = topk_weights if topk_idx is None else topk_idx
                check.refuse("topk_idx and topk_weights", "be None with a handle", given)
            counts, is_token_in_rank, _, dtype = _checked_handle(check, handle, data)
        *packed, rowmap = _ops.exchange_pack(
            data,
            scales,
            is_token_in_rank,
            topk_idx,
            topk_weights,
            counts[self.rank],
            experts_per_rank,
            _DISPATCH,
        )
        started = [
            None if given is None else start_all_to_all(rows, counts, self.group)
            for given, rows in zip((data, scales, topk_idx, topk_weights), packed)
        ]
        rows, row_scales, ids, weights = (pair and pair[0] for pair in started)
        event = self._event([pair[1] for pair in started if pair], async_finish)
        made = _Handle(counts, is_token_in_rank, rowmap, dtype) if handle is None else None
        return rows if scales is None else (rows, row_scales), ids, weights, per_expert, made, event

    @paddle.no_grad()
    def combine(
        self,
        x: Tensor,
        handle: _Handle,
        topk_weights: Tensor | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sends each row of x [N, H] back to its token, and sums a token's rows, unweighted.

        Returns the sums [T, H]; those of `topk_weights` [N, K] float32, or None; and an event.
        """
        check = Checker(_COMBINE)
        _wait_for(previous_event)
        if is_float8(check.tensor("x", x)):
            check.refuse("x", "have dtype bfloat16, float16 or float32", str(x.dtype))
        counts, _, rowmap, _ = _checked_handle(check, handle, x)
        returning = [list(column) for column in zip(*counts)]
        count, tables = sum(returning[self.rank]), {"x": x}
        if topk_weights is not None:
            tables["topk_weights"] = check.tensor("topk_weights", topk_weights)
            if topk_weights.dtype != paddle.float32:
                check.refuse("topk_weights", "have dtype float32", str(topk_weights.dtype))
        for name, table in tables.items():
            if table.ndim != 2 or table.shape[0] != count:
                check.refuse(name, f"have the {count} rows that were received", table, ValueError)
        sums, steps = [], []
        for table in tables.values():
            returned, finish = start_all_to_all(table, returning, self.group)
            shape = [rowmap.shape[0], table.shape[1]]
            if async_finish:  # so that a caller who does not wait finds out
                sums.append(paddle.full(shape, math.nan, table.dtype))
            else:
                sums.append(buffers.empty(shape, table.dtype, table))
            steps += [finish, functools.partial(_sum_into, returned, rowmap, sums[-1].detach())]
        event = self._event(steps, async_finish)
        return sums[0], None if topk_weights is None else sums[1], event

    def _event(self, steps: list[Any], async_finish: bool) -> EventOverlap:
        """gloo has no streams, and has already moved the rows."""
        return finished_by(self.group.id, steps, async_finish and self.group.backend != "GLOO")

    def _share_counts(
        self, per_rank: Any, per_expert: Any, tensors: dict[str, Any], dtype: paddle.dtype
    ) -> tuple[Counts, list[int]]:
        """All ranks' counts, and the local experts' pairs. Ranks that disagree all raise."""
        check, ranks = Checker(_DISPATCH), self.group_size
        for name, counts in {"rank": per_rank, "expert": per_expert}.items():
            name = f"num_tokens_per_{name}"
            if check.tensor(name, counts).dtype != paddle.int32 or counts.ndim != 1:
                check.refuse(name, "be int32 counts from get_dispatch_layout", counts)
        experts = per_expert.shape[0]
        if per_rank.shape != [ranks] or experts % ranks:
            rule = f"be that of a group of {ranks} ranks"
            check.refuse("the layout", rule, [per_rank.shape, per_expert.shape], ValueError)
        # A rank's row of the table has a fixed length, so that a wrong E is refused as well.
        form = [_dtype_code(check, "combine_dtype", dtype), experts]
        for name, tensor in tensors.items():
            if check.tensor(name, tensor, optional=name != "x") is None:
                form += [-1, -1]
            elif tensor.ndim != 2:
                check.refuse(name, "have rank 2", tensor, ValueError)
            else:
                form += [_dtype_code(check, name, tensor.dtype), tensor.shape[1]]
        own = paddle.concat([per_rank, paddle.to_tensor(form, "int32", per_rank.place)])
        table = paddle.stack(all_gather(own, self.group)).numpy()
        _require_one_form(table[:, ranks:].tolist(), list(tensors), self.group)
        pairs = per_expert.clone()
        paddle.distributed.all_reduce(pairs, group=self.group)
        return table[:, :ranks].tolist(), pairs.numpy().reshape(ranks, -1)[self.rank].tolist()


def _wait_for(event: EventOverlap | None) -> None:
    if event is not None:
        event.current_stream_wait()


def _sum_into(rows: Tensor, rowmap: Tensor, out: Tensor) -> None:
    with paddle.no_grad():
        _ops.exchange_sum(rows, rowmap, out, _COMBINE)


def _split(check: Checker, x: Any) -> tuple[Tensor, Tensor | None]:
    if isinstance(x, tuple) and len(x) == 2:
        return check.tensor("x[0]", x[0]), check.tensor("x[1]", x[1])
    if is_float8(check.tensor("x", x)):
        check.refuse("x", "be a tuple of FP8 data and its scales, if it is FP8", x)
    return x, None


def _checked_handle(check: Checker, handle: Any, x: Tensor) -> _Handle:
    """The ranks have agreed on the handle's dtype, so no other may travel unchecked."""
    if not isinstance(handle, _Handle):
        check.refuse("handle", "be what the first dispatch returned", handle)
    if x.dtype != handle.dtype and not is_float8(x):
        check.refuse("x", f"have the first dispatch's dtype, {handle.dtype}", str(x.dtype))
    return handle


def _dtype_code(check: Checker, name: str, dtype: Any) -> int:
    return DTYPES.index(str(check.dtype(f"the dtype of {name}", dtype)))


def _require_one_form(forms: list[list[int]], names: list[str], group: Group) -> None:
    def spelt(form: list[int]) -> str:
        tensors = (
            f"no {name}" if code < 0 else f"{name} of {DTYPES[code]} [T, {width}]"
            for name, code, width in zip(names, form[2::2], form[3::2])
        )
        return f"{', '.join(tensors)}, {form[1]} experts and results of {DTYPES[form[0]]}"

    for rank, form in zip(group.ranks, forms):
        if form != forms[0]:
            raise ValueError(
                f"{_DISPATCH}: all ranks must pass the same dtypes and widths, but rank "
                f"{group.ranks[0]} has {spelt(forms[0])}, and rank {rank} has {spelt(form)}"
            )
