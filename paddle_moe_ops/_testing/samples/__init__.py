"""Seeded random arguments for every op."""

from __future__ import annotations

from dataclasses import dataclass

from paddle_moe_ops._generated.op_table import OPS

from .dispatcher import DispatcherSamples
from .exchange import ExchangeSamples
from .experts import ExpertsSamples
from .gemm import GemmSamples
from .router import RouterSamples
from .te_permute import TePermuteSamples


@dataclass(frozen=True)
class Sampler(
    GemmSamples, ExpertsSamples, DispatcherSamples, TePermuteSamples, RouterSamples, ExchangeSamples
):
    """Has a method for each forward op and variant, which returns its arguments."""


# Further samples of the ops whose optional inputs select other kernels, and the op of each.
FP8_VARIANTS = {f"{op}_fp8": op for op in ("moe_experts", "moe_experts_ext", "moe_experts_infer")}


def op_of(sample: str) -> str:
    return FP8_VARIANTS.get(sample, sample)


def dtypes_of(sample: str) -> list[str]:
    return ["float16", "bfloat16"] if sample in FP8_VARIANTS else list(OPS[sample].dtypes)
