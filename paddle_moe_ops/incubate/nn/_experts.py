"""The weights of a layer's routed or shared experts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.paddle_internals import Registered, members
from paddle_moe_ops._runtime.training import as_dtype
from paddle_moe_ops.distributed._collectives import Group
from paddle_moe_ops.distributed._late_gradients import LateGradients
from paddle_moe_ops.distributed._shards import ShardedLayer, own_random_numbers

from . import _weight_cache
from ._fp8_weight import Fp8Weight, refuse_state_of_the_other_kind
from ._parameters import INITIAL_DEVIATION, KeepsMainGrads
from .functional._expert_arguments import ExpertParameters, ExpertSettings

_ACTIVATIONS = ("swiglu", "gpt_oss", "geglu", "relu2")


class Maths(NamedTuple):
    """Arguments of `fused_moe_experts`."""

    activation: str
    limit: float | None
    alpha: float
    weigh_input: bool


def checked_maths(
    check: Checker,
    activation: str,
    limit: float | None,
    alpha: float,
    weigh_input: bool,
    bias: bool,
) -> Maths:
    if check.text("activation", activation) not in _ACTIVATIONS:
        check.refuse("activation", f"be one of {', '.join(_ACTIVATIONS)}", activation, ValueError)
    if limit is not None and not 0 < (limit := check.real("limit", limit)) < math.inf:
        check.refuse("limit", "be None, or finite and above 0", limit, ValueError)
    if not math.isfinite(alpha := check.real("alpha", alpha)):
        check.refuse("alpha", "be finite", alpha, ValueError)
    if check.flag("weigh_input", weigh_input) and bias:
        check.refuse("weigh_input", "be False with expert_bias", weigh_input, ValueError)
    return Maths(activation, limit, alpha, bool(weigh_input))


class Experts(KeepsMainGrads, ShardedLayer):
    """With a group, every parameter that is added holds this rank's experts along axis 0."""

    w1: Any = Registered()
    w2: Any = Registered()
    b1: Any = Registered()
    b2: Any = Registered()

    def __init__(
        self,
        count: int,
        hidden_size: int,
        width: int,
        maths: Maths,
        group: Group | None = None,
        *,
        dtype: str,
        bias: bool,
        fp8: str | None,
        frozen_fp8: bool,
        fuse_wgrad_accumulation: bool,
        delay_wgrad_compute: bool,
    ) -> None:
        super().__init__(group)
        self.maths, self.lora_rank, self.lora_alpha = maths, 0, 0.0
        self._fp8, self._fuse_wgrad_accumulation = fp8, fuse_wgrad_accumulation
        self.late_gradients = LateGradients("MoELayer", delay_wgrad_compute)
        refuse_state_of_the_other_kind()

        def weight(*shape: int) -> Tensor | Fp8Weight:
            if frozen_fp8:
                with own_random_numbers(self.expert_shard):
                    return Fp8Weight.random([count, *shape], dtype)
            initializer = paddle.nn.initializer.Normal(0, INITIAL_DEVIATION)
            return self.create_parameter(
                [count, *shape], dtype=dtype, default_initializer=initializer
            )

        columns = width if maths.activation == "relu2" else 2 * width
        self.w1, self.w2 = weight(hidden_size, columns), weight(width, hidden_size)
        self.b1, self.b2 = (
            self.create_parameter([count, size], dtype=dtype, is_bias=True) if bias else None
            for size in (columns, hidden_size)
        )

    def adapter_shapes(self, rank: int) -> dict[str, list[int]]:
        shapes: dict[str, list[int]] = {}
        for n, (count, inner, outer) in enumerate((self.w1.shape, self.w2.shape), 1):
            shapes |= {f"lora_a{n}": [count, inner, rank], f"lora_b{n}": [count, rank, outer]}
        return shapes

    def add_adapters(self, rank: int, alpha: float) -> None:
        """They start as PEFT's do, and are float32, in which a small step is not lost."""
        for name, shape in self.adapter_shapes(rank).items():
            bound = shape[1] ** -0.5
            start = paddle.nn.initializer.Uniform(-bound, bound)
            if name.startswith("lora_b"):
                start = paddle.nn.initializer.Constant(0)
            adapter = self.create_parameter(shape, dtype="float32", default_initializer=start)
            setattr(self, name, adapter)
        self.lora_rank, self.lora_alpha = rank, alpha

    def effective(self, name: str, index: int) -> Tensor:
        """One local expert's part of a parameter, with its adapter folded in."""
        whole = getattr(self, name)
        part = whole.matrix(index) if isinstance(whole, Fp8Weight) else whole.detach()[index]
        if not self.lora_rank or name not in ("w1", "w2"):
            return as_dtype(part, whole.dtype)
        with paddle.amp.auto_cast(enable=False):
            a, b = (
                as_dtype(getattr(self, f"lora_{side}{name[1]}").detach()[index], paddle.float32)
                for side in "ab"
            )
            change = (self.lora_alpha / self.lora_rank * a) @ b
            return as_dtype(as_dtype(part, paddle.float32) + change, whole.dtype)

    def merge_adapters(self) -> None:
        for name in ("w1", "w2"):
            weight = getattr(self, name)
            merged = paddle.stack([self.effective(name, e) for e in range(weight.shape[0])])
            weight.set_value(merged)
            # So that running out of memory on the next weight leaves the layer's results the same.
            b = getattr(self, f"lora_b{name[1]}")
            b.set_value(paddle.zeros_like(b))
        for name in self.adapter_shapes(self.lora_rank):
            delattr(self, name)
        self.lora_rank, self.lora_alpha = 0, 0.0

    def forward(self, x: Tensor, run: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Calls run(x, *arguments), which may use this layer's parameters.

        Sharding has them ready only between the forward hooks. One op takes the routed experts'
        and the shared ones', so it runs inside both layers.
        """
        return run(x, *arguments)

    def freeze_fp8(self, w1: Fp8Weight, w2: Fp8Weight) -> None:
        del self.w1, self.w2
        self.w1, self.w2, self._fp8 = w1, w2, "block"

    def _op_parameters(self) -> ExpertParameters:
        w1, w2, quantised = self.w1, self.w2, None
        if isinstance(w1, Fp8Weight):
            quantised = w1.parts(), w2.parts()
            w1, w2 = (parts[2] for parts in quantised)
        return ExpertParameters(w1, w2, self.b1, self.b2, self._adapters(w1), quantised)

    def op_settings(self) -> ExpertSettings:
        lora_scale = self.lora_alpha / self.lora_rank if self.lora_rank else 1.0
        return ExpertSettings(self._fp8, self._fuse_wgrad_accumulation, *self.maths, lora_scale)

    def plain_parameters(self, size: int, records: bool) -> list[Any] | None:
        """w1, w2, b1 and b2, if the ops take them as they are and autograd gets their gradients.

        `size` is the bytes of one of x's elements.
        """
        if self._fp8 or self.lora_rank or (records and self._fuse_wgrad_accumulation):
            return None
        found = members(self, ("w1", "w2", "b1", "b2"))
        return found if found[0].element_size() == found[1].element_size() == size else None

    def _adapters(self, w1: Tensor) -> Sequence[Tensor] | None:
        if not self.lora_rank:
            return None
        if hasattr(w1, "in_data_parallel") and not hasattr(self.lora_a1, "in_data_parallel"):
            raise RuntimeError(
                "MoELayer: add_lora must come before paddle.DataParallel, which would not average "
                "the adapters' gradients. Wrap the model again."
            )
        return self.lora_a1, self.lora_b1, self.lora_a2, self.lora_b2


def have_one_precision(owners: Sequence[Experts]) -> bool:
    """Whether all their weights are float32, or 16-bit, or frozen FP8. One cache serves those."""
    weights = [weight for experts in owners for weight in (experts.w1, experts.w2)]
    return len({1 if type(w) is Fp8Weight else w.element_size() for w in weights}) == 1


def op_parameters(owners: Sequence[Experts], dtype: paddle.dtype) -> list[ExpertParameters]:
    """Each one's, for tokens of `dtype`. One op call keeps all their cached weights current."""
    parameters = [experts._op_parameters() for experts in owners]
    first, fp8 = parameters[0], owners[0]._fp8
    stored = first.w1.dtype
    is_cached = (
        first.quantised is None
        if fp8
        else stored is not dtype and stored == paddle.float32 != dtype
    )
    if not (is_cached and paddle.in_dynamic_mode()):  # a graph has no place for a cache
        return parameters
    if not have_one_precision(owners):  # so each call converts them
        return parameters
    weights = [weight for each in parameters for weight in each[:2]]
    if fp8:
        parts = _weight_cache.quantised(weights, fp8, "MoELayer")
        return [
            ExpertParameters(*p[:5], parts[2 * i : 2 * i + 2]) for i, p in enumerate(parameters)
        ]
    copies = _weight_cache.rounded(weights, dtype, "MoELayer")
    return [ExpertParameters(*p[:6], copies[2 * i : 2 * i + 2]) for i, p in enumerate(parameters)]
