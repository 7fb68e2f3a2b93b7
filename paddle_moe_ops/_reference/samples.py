"""Seeded random arguments for every op."""

from __future__ import annotations

from dataclasses import dataclass

from .dispatcher_samples import DispatcherSamples
from .experts_samples import ExpertsSamples
from .gemm_samples import GemmSamples
from .router_samples import RouterSamples
from .te_permute_samples import TePermuteSamples


@dataclass(frozen=True)
class Sampler(GemmSamples, ExpertsSamples, DispatcherSamples, TePermuteSamples, RouterSamples):
    """Has a method for each forward op, which returns its arguments."""
