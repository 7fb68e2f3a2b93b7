"""All the GPU work of MoELayer's forward and backward passes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from benchmarks import layer_peer_fp8, layer_peers
from benchmarks.layer_case import LayerCase, Tensors
from benchmarks.layer_shapes import SHAPES, LayerShape
from benchmarks.layer_step import LayerStep
from benchmarks.timing import Work
from benchmarks.workload import Tensor, Workload
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from tools.c_api import Library

_SONIC = "SonicMoE"
# By whether the GEMMs are FP8, and whether the experts are plain SwiGLU ones.
_ERRORS = {(False, True): 0.012, (False, False): 0.015, (True, True): 0.08, (True, False): 0.09}


def _filled(shape: tuple[int, ...], value: float | None, dtype: str) -> Tensor:
    tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    return tensor if value is None else tensor.fill_(value)


def _as_received(case: LayerCase) -> dict[str, Tensor]:
    """Our inputs, with FP8 rows. The case's own become the values that those stand for."""
    ours = dict(case.inputs)
    for name in ("x", "y_grad"):
        blocks = ours[name].float().unflatten(1, (-1, QUANT_BLOCK))
        scales = (blocks.abs().amax(2, keepdim=True) / 448).log2().ceil().exp2()
        data = (blocks / scales).to(torch.float8_e4m3fn)
        ours |= {name: data.flatten(1), f"{name}_scales": scales.squeeze(2)}
        case.inputs[name] = (data.float() * scales).flatten(1).bfloat16()
    return ours


def _on_first_use(peer: Callable[..., Work], case: LayerCase, main_grads: Tensors) -> Work:
    """A peer copies the weights, which one that is left out need not do."""
    made = functools.cache(lambda: peer(case, main_grads))
    return lambda: made()()


def workload(library: Library, shape: LayerShape, fp8: bool) -> Workload:
    case = LayerCase.random(shape)
    inputs = _as_received(case) if fp8 and shape.received else case.inputs
    step = LayerStep(library, shape, inputs, fp8, _filled)
    peers = {"torch.compile": layer_peers.torch_compile}
    plain = shape.activation == "swiglu" and not any(
        (shape.limit, shape.biases, shape.weigh_input, shape.lora_rank)
    )
    if plain:
        peers[_SONIC] = layer_peers.sonic
    if plain and fp8:
        peers["DeepGEMM + torch.compile"] = layer_peer_fp8.deep_gemm
    return Workload(
        lambda: list(step().values()),
        case.check(_ERRORS[fp8, plain]),
        0,
        {name: _on_first_use(peer, case, step.main_grads) for name, peer in peers.items()},
        shape.flops,
        reset=(lambda: [grad.zero_() for grad in step.main_grads.values()]),
        itemised=True,
        rival=_SONIC if fp8 else None,
    )


def moe_layer(library: Library, shape: str) -> Workload:
    return workload(library, SHAPES[shape], fp8=False)


def moe_layer_fp8(library: Library, shape: str) -> Workload:
    return workload(library, SHAPES[shape], fp8=True)


def moe_layer_sm80(library: Library, shape: str) -> Workload:
    return moe_layer(library.acting_as(80), shape)
