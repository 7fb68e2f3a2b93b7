"""Keeps the ranks of a group in step: one global norm, one verdict on overflow, one router."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
from paddle import Tensor

from paddle_moe_ops._runtime import paddle_internals
from paddle_moe_ops._runtime.training import as_dtype

from ._collectives import Group, all_gather
from ._data_parallel import average, gradient_of
from ._shards import Shard, shard_of
from ._topology import data_group_of, replicas_among, require_data_parallel_layout, spans

Pairs = list[tuple[Tensor, Tensor]]

# Its square adds nothing to a norm, and as a power of two it reads the clip's factor exactly.
_PROBE = 2.0**-60
# How many dense gradients the ranks compare in each step.
_SAMPLES = 8


def _squares(gradients: Sequence[Tensor]) -> Tensor:
    norms = [paddle_internals.squared_norm(as_dtype(g, paddle.float32)) for g in gradients]
    return paddle.add_n(norms) if norms else paddle.zeros([1], "float32")


def _clip(
    original: Callable[..., Pairs],
    clip: Any,
    pairs: Pairs,
    summed_over: Callable[[Shard], Group | None],
) -> Pairs:
    """Paddle's clip sees one stand-in for all the experts, whose norm is theirs."""
    others: Pairs = []
    experts: dict[Group | None, Pairs] = {}
    for parameter, gradient in pairs:
        if (shard := shard_of(parameter)) and gradient is not None and parameter.need_clip:
            experts.setdefault(summed_over(shard), []).append((parameter, gradient))
        else:
            others.append((parameter, gradient))
    if not experts:
        return original(clip, pairs)
    totals = {group: _squares([g for _, g in each]) for group, each in experts.items()}
    for group, total in totals.items():
        if group is not None:
            dist.all_reduce(total, group=group)
    norm = paddle.add_n(list(totals.values())).sqrt()
    stand_in = paddle.concat([norm, paddle.full_like(norm, _PROBE)])
    stand_in.is_distributed = False
    *clipped, (_, scaled) = original(clip, [*others, (stand_in, stand_in)])
    factor = scaled[1] / _PROBE
    for each in experts.values():
        clipped += [(p, g.multiply_(as_dtype(factor, g.dtype))) for p, g in each]
    return clipped


@paddle.no_grad()
def clip(original: Callable[..., Pairs], clip: Any, params_grads: Pairs) -> Pairs:
    return _clip(original, clip, params_grads, lambda shard: shard.group)


@paddle.no_grad()
def fleet_clip(original: Callable[..., Pairs], clip: Any, params_grads: Pairs) -> Pairs:
    """Fleet itself adds up the norm over its sharding and pipeline groups."""

    def summed_over(shard: Shard) -> Group | None:
        ranks = paddle_internals.fleet_topology().get_data_parallel_group()
        return ranks if spans(shard, ranks) else None

    return _clip(original, clip, params_grads, summed_over)


def update(
    original: Callable[..., Any],
    optimizer: Any,
    loss: Any,
    startup_program: Any,
    params_grads: Pairs | dict[str, Any],
    *given: Any,
    **named: Any,
) -> Any:
    """Every optimizer, however it is wrapped, comes here to clip and update a parameter group."""
    parameters = paddle_internals.parameters_of(optimizer)
    experts = [p for p in parameters if shard_of(p) and not p.stop_gradient]
    if experts and paddle.in_dynamic_mode():
        pairs = params_grads["params"] if isinstance(params_grads, dict) else params_grads
        _prepare(optimizer, parameters, experts, pairs)
    return original(optimizer, loss, startup_program, params_grads, *given, **named)


@paddle.no_grad()
def _prepare(optimizer: Any, parameters: list[Tensor], experts: list[Tensor], pairs: Pairs) -> None:
    for user in (optimizer, paddle_internals.clip_of(optimizer)):
        if isinstance(user, (paddle.optimizer.Lamb, paddle.nn.ClipGradByNorm)):
            raise ValueError(
                f"MoELayer: with a group, it cannot train under {type(user).__name__}, which would "
                "take the norm of each rank's experts apart. Use AdamW and ClipGradByGlobalNorm."
            )
    groups: dict[Group, Group | None] = {}
    for parameter in experts:
        shard, ranks = parameter.expert_shard, data_group_of(parameter)
        require_data_parallel_layout(shard)
        groups[shard.group] = ranks and replicas_among(ranks, shard)
    for parameter, gradient in pairs:
        # A trainer that averages the gradients itself leaves out those marked `no_sync`.
        is_averaged = vars(parameter).pop("is_averaged", False)
        if (own := shard_of(parameter)) and gradient is not None and not is_averaged:
            average(gradient, groups.get(own.group))
    for group, replicas in groups.items():
        _share_overflow(optimizer, [group, replicas])
        if not paddle_internals.overflow_of(optimizer):
            _require_equal_gradients(parameters, group)


def _share_overflow(optimizer: Any, groups: Sequence[Group | None]) -> None:
    if (own := paddle_internals.overflow_of(optimizer)) is None:
        return
    found = paddle.to_tensor([int(bool(own))], "int32")
    for group in groups:
        if group is not None:
            dist.all_reduce(found, dist.ReduceOp.MAX, group)
    paddle_internals.set_overflow(optimizer, bool(found))


def _require_equal_gradients(parameters: list[Tensor], group: Group) -> None:
    apart = ("no_sync", "is_distributed", "is_slice", "stop_gradient")
    dense = [p for p in parameters if not any(getattr(p, mark, False) for mark in apart)]
    if not dense:
        return
    sample = map(gradient_of, dense[:: -(-len(dense) // _SAMPLES)])
    own = _squares([g for g in sample if g is not None and g.is_dense()])
    norms = paddle.concat(all_gather(own, group)).numpy()
    if np.isfinite(norms).all() and not np.allclose(norms, norms[0], rtol=1e-6, atol=0):
        raise ValueError(
            f"MoELayer: ranks {group.ranks} must have equal gradients for the parameters that they "
            "share, or their routers drift apart, but these differ. Wrap the model in "
            "paddle.DataParallel or use Fleet. Clip with the optimizer's ClipGradByGlobalNorm, "
            "since clip_grad_norm_ sees only one rank's experts."
        )
