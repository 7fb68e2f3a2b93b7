"""Seeded random arguments for every op."""

from __future__ import annotations

from dataclasses import dataclass

from .dispatcher import DispatcherSamples
from .experts import ExpertsSamples
from .gemm import GemmSamples
from .router import RouterSamples
from .te_permute import TePermuteSamples


@dataclass(frozen=True)
class Sampler(GemmSamples, ExpertsSamples, DispatcherSamples, TePermuteSamples, RouterSamples):
    """Has a method for each forward op, which returns its arguments."""
