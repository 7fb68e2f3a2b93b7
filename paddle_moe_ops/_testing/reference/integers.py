from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .arrays import Array


def expand_modality_expert_id(
    expert_id: Array,
    num_expert_per_modality: int,
    group_size: int,
    modality_offset: int,
    is_group_expert: bool,
) -> tuple[Array]:
    ids, n = expert_id.astype(np.int64), num_expert_per_modality
    if is_group_expert:
        ids = ids + np.arange(ids.shape[1]) * group_size
    return (ids if n <= 0 else ids // n * 2 * n + modality_offset * n + ids % n,)


def build_src_rank_and_local_expert_id(
    expert_num_global_tensor: Array, expert_num_global: Sequence[int], num_local_experts: int
) -> tuple[Array, Array]:
    experts = np.repeat(np.arange(len(expert_num_global)), np.array(expert_num_global, int))
    return experts // num_local_experts, experts % num_local_experts


def moe_limit_capacity(expert_ids: Array, num_experts: int, capacity_factor: float) -> tuple[Array]:
    tokens = np.array(len(expert_ids))
    return moe_limit_masked_capacity(expert_ids, tokens, num_experts, capacity_factor)


def moe_limit_masked_capacity(
    expert_ids: Array, num_tokens: Array, num_experts: int, capacity_factor: float
) -> tuple[Array]:
    pairs = max(int(num_tokens.item()), 0) * expert_ids.shape[1]
    capacity = math.ceil(Fraction(str(capacity_factor)) * pairs / num_experts)
    kept = expert_ids.T.copy()
    for expert in range(num_experts):
        kept.flat[np.flatnonzero(kept == expert)[capacity:]] = -1
    return (kept.T,)


def int_bincount(x: Array, low: int, high: int, dtype: object = None) -> tuple[Array]:
    seen = Counter(x.ravel().tolist())
    return (np.array([seen[value] for value in range(low, high)]),)
