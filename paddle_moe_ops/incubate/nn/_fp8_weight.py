"""A frozen weight that is held only in FP8."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.arrays import to_tensor
from paddle_moe_ops._runtime.checks import DTypeLike
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.paddle_internals import KeepsDtype, wrap
from paddle_moe_ops._runtime.training import as_16_bits

from ._parameters import INITIAL_DEVIATION


def quantised_matrix(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """One expert's `data` and `scales`, from its [K, N] values."""
    data, _, _, scales = _ops.fp8_weight_quant(as_16_bits(matrix.detach())[None])
    return _ops.fp8_transpose(data)[0], scales[0]  # which also gives it the type uint8


class Fp8Weight(KeepsDtype):
    """Stands for a weight of `shape`, [E, K, N], and `dtype`.

    It is stored as checkpoints have it and the forward GEMMs read it: `data` of [E, N, K], and
    `scales` for its tiles. The e4m3 data is typed uint8, since Paddle cannot save or send float8.
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        super().__init__()
        self.shape = list(shape)
        self.on_cast(dtype)
        count, inner, outer = shape
        tiles = [count, -(-outer // QUANT_BLOCK), -(-inner // QUANT_BLOCK)]
        self.data = self._frozen([count, outer, inner], "uint8")
        self.scales = self._frozen(tiles, "float32")

    @classmethod
    def random(cls, shape: Sequence[int], dtype: DTypeLike) -> Fp8Weight:
        weight = cls(shape, dtype)
        weight._fill(lambda _: paddle.randn(shape[1:], "float32") * INITIAL_DEVIATION)
        return weight

    @classmethod
    def of(cls, values: Tensor) -> Fp8Weight:
        weight = cls(values.shape, values.dtype)
        weight.to(values.place)
        weight._fill(values.detach().__getitem__)
        return weight

    def _frozen(self, shape: list[int], dtype: str) -> Tensor:
        zeros = paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(0), trainable=False)
        return self.create_parameter(shape, zeros, dtype)

    def on_cast(self, dtype: DTypeLike) -> None:
        self._dtype_name = str(paddle.empty([0], dtype).dtype).removeprefix("paddle.")

    @property
    def dtype(self) -> paddle.dtype:
        return getattr(paddle, self._dtype_name)

    @property
    def place(self) -> Any:
        return self.data.place

    def _fill(self, matrix_of: Callable[[int], Tensor]) -> None:
        """Quantises one expert at a time."""
        for index in range(self.shape[0]):
            for stack, part in zip((self.data, self.scales), quantised_matrix(matrix_of(index))):
                stack[index] = part

    def parts(self) -> tuple[None, None, Tensor, Tensor]:
        """In the order of `fp8_weight_quant`'s outputs. A dgrad makes the first two for itself."""
        data, scales = self.data, self.scales
        if not (data.stop_gradient and scales.stop_gradient):
            raise RuntimeError(
                "MoELayer: frozen FP8 weights cannot train, so their data and scales must keep "
                "stop_gradient=True. Use add_lora, or a layer that is not frozen."
            )
        return None, None, data, scales

    def matrix(self, index: int) -> Tensor:
        """One expert's values, as float32 of [K, N]."""
        data, scales = self.parts()[2:]
        values = data.detach()[index].numpy().view(ml_dtypes.float8_e4m3fn).astype(np.float32)
        factors = scales.detach()[index].numpy().repeat(QUANT_BLOCK, 0).repeat(QUANT_BLOCK, 1)
        values *= factors[: self.shape[2], : self.shape[1]]
        return to_tensor(values.T, data.place)


def _set_state_dict(
    original: Callable[..., Any], model: paddle.nn.Layer, *given: Any, **named: Any
) -> Any:
    state: Mapping[str, Any] = given[0] if given else named.get("state_dict", {})
    frozen = {name for name, each in model.named_sublayers() if isinstance(each, Fp8Weight)}
    for key in frozen.intersection(state):
        raise ValueError(
            f"MoELayer.set_state_dict: {key} must be frozen FP8 weights, as the layer's are, but "
            "is unquantised. Load it into a layer that is not frozen, and call freeze_fp8."
        )
    for key, _ in model.named_parameters():
        if key.endswith(("experts.w1", "experts.w2")) and f"{key}.data" in state:
            raise ValueError(
                f"MoELayer.set_state_dict: {key} must be unquantised, as the layer's is, but is "
                "frozen FP8 weights. Build the layer with frozen_fp8=True."
            )
    return original(model, *given, **named)


@functools.cache
def refuse_state_of_the_other_kind() -> None:
    """From now on. Paddle would only warn, and leave the experts as they are."""
    wrap("set_state_dict", _set_state_dict)
