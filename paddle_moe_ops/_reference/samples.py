"""Seeded random arguments for every op."""

from __future__ import annotations

from .dispatcher_samples import DispatcherSamples
from .gemm_samples import GemmSamples
from .router_samples import RouterSamples
from .te_permute_samples import TePermuteSamples


class Sampler(GemmSamples, DispatcherSamples, TePermuteSamples, RouterSamples):
    """Has a method for each forward op, which returns its arguments."""
