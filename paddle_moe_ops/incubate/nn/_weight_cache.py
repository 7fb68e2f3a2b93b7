"""FP8 and 16-bit copies of weights, which are made again only when the weights change.

Reading a weight to find that out would take a tenth of a step. So a copy is dropped when Paddle
writes to its weight, or the weight's version or address changes. Each use also has the device
compare digests: of all of a weight whose memory other code shares, and otherwise of a sample.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.paddle_internals import address_of, alias, allocation_of, is_capturing
from paddle_moe_ops._runtime.tracing import never_traced
from paddle_moe_ops._runtime.training import trains

from ._weight_writes import must_be_read_whole, running_capture, watch

_DIGESTS = 256
_SAMPLES = 32768  # of 16 bytes each
_RECIPES = ("block", "tensor")  # a copy's form is one of these, or the name of a 16-bit dtype

# By the weight's id. They are no part of a layer, which so can be copied and pickled.
_copies: dict[int, _Copy] = {}


def _fp8_parts(weight: Tensor, recipe: str) -> list[Tensor]:
    groups, rows, columns = weight.shape
    parts = []
    for sizes in ((rows, columns), (columns, rows)):
        tiles = [-(-size // QUANT_BLOCK) for size in sizes if recipe == "block"]
        parts.append(buffers.empty([groups, *sizes], paddle.float8_e4m3fn, weight))
        parts.append(buffers.empty([groups, *tiles], paddle.float32, weight))
    return parts


class _Copy:
    """A changed weight gets a new one, so a backward pass reads what its forward pass did.

    The exception is one that a CUDA graph reads, which must stay where it is.
    """

    def __init__(self, weight: Tensor, form: str) -> None:
        key = self._key = id(weight)
        self._weight = weakref.ref(weight, lambda _: _copies.pop(key, None))
        self._layout = weight.shape, weight.dtype
        self.in_graph = False
        self.form, self.address, self.version = form, address_of(weight), weight.inplace_version
        self.source = weight.detach()
        self.samples = 0 if must_be_read_whole(weight) else _SAMPLES
        # The first refresh finds that these differ, and fills the parts.
        self.digests = buffers.zeros([_DIGESTS], paddle.int64, weight)
        if form in _RECIPES:
            self.parts = _fp8_parts(weight, form)
        else:
            self.parts = [buffers.empty(weight.shape, getattr(paddle, form), weight)]

    def keep(self) -> None:
        _copies[self._key] = self
        watch(self.source, self)

    def fits(self, weight: Tensor, form: str) -> bool:
        layout = weight.shape, weight.dtype
        return (self.form, self.address, self._layout) == (form, address_of(weight), layout)

    def on_write(self) -> None:
        self.version = -1
        if not self.in_graph and _copies.get(self._key) is self:
            del _copies[self._key]

    def before_replay(self) -> None:
        if self.version != self.source.inplace_version:
            self.digests.zero_()
            # A graph's samples will not do once the memory is shared, so it then stays stale.
            if not (self.samples and must_be_read_whole(self.source)):
                self.version = self.source.inplace_version
                watch(self.source, self)


def _copy_for_graph(weight: Tensor, form: str) -> _Copy:
    """A graph reads the copy that was there before it, or else makes one in each replay."""
    copy, capture = _copies.get(id(weight)), running_capture()
    if capture is None:
        return _Copy(weight, form)
    if copy and copy.fits(weight, form):
        if copy in capture.made and copy.version == weight.inplace_version:
            return copy
        if copy not in capture.made and allocation_of(weight) not in capture.written:
            copy.in_graph = True
            capture.read.add(copy)
            return copy
    copy = _new_copy(weight, form)
    capture.made.append(copy)
    return copy


def _new_copy(weight: Tensor, form: str) -> _Copy:
    _copies.pop(id(weight), None)  # first, so that its memory can be used again
    copy = _Copy(weight, form)
    if weight.is_contiguous():  # or else the op gets a copy of the weight
        copy.keep()
    return copy


def _copy_of(weight: Tensor, form: str) -> _Copy:
    if copy := _copies.get(id(weight)):
        stamp = form, weight.inplace_version, address_of(weight)
        if stamp == (copy.form, copy.version, copy.address):
            return copy
        if copy.in_graph and copy.fits(weight, form):
            copy.before_replay()
            return copy
        del copy
    return _new_copy(weight, form)


def _current(weights: Sequence[Tensor], form: str, caller: str) -> list[_Copy]:
    """One op call checks, and if need be converts, all the weights."""
    copy_of = _copy_for_graph if is_capturing() else _copy_of
    copies = [copy_of(weight, form) for weight in weights]
    sources, digests = [c.source for c in copies], [c.digests for c in copies]
    parts = [p for c in copies for p in c.parts]
    samples = [c.samples for c in copies]
    if form in _RECIPES:
        _ops.fp8_weights_refresh(sources, digests, parts[::2], parts[1::2], form, samples, caller)
    else:
        _ops.rounded_weights_refresh(sources, digests, parts, samples, caller)
    return copies


def quantised(weights: Sequence[Tensor], recipe: str, caller: str) -> list[Sequence[Tensor]]:
    """What `fp8_weight_quant` would return for each weight. They have one dtype."""
    return [copy.parts for copy in _current(weights, recipe, caller)]


@never_traced
def rounded(masters: Sequence[Tensor], dtype: paddle.dtype, caller: str) -> list[Tensor]:
    """What `astype` would return for each float32 weight, gradient included."""
    if not paddle.in_dynamic_mode():  # a static graph has no place for a copy
        return [master.astype(dtype) for master in masters]
    copies = _current(masters, "float16" if dtype == paddle.float16 else "bfloat16", caller)
    # Each call's place in the autograd graph needs a tensor of its own.
    return [
        _ops.as_cast_of(master, alias(copy.parts[0]), caller) if trains(master) else copy.parts[0]
        for master, copy in zip(masters, copies)
    ]
