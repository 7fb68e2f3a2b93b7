"""The only module that touches Paddle's private names.

Each function here does something for which Paddle, or the oldest one that we support, has no public
call.
"""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, FrameType
from typing import Any

import paddle
from paddle import Tensor

_core: Any = paddle.base.core

# What stands for a tensor while a static graph is built.
Value = _core.pir.Value
DTYPE_CLASSES = (_core.DataType, _core.VarDesc.VarType)
# Paddle 2.6 has only the eager one.
run_custom_op: Callable[..., list[Tensor]] = (
    getattr(paddle._C_ops, "_run_custom_op", None) or _core.eager._run_custom_op
)
READS_PIR_GRAPHS = hasattr(_core, "deserialize_pir_program")
# Sets the frame hook with which `to_static` traces in its default mode, and returns the old one.
swap_tracer: Callable[[Any], Any] = _core.set_eval_frame
# `paddle.is_grad_enabled` in dynamic mode, without its Python frame.
is_grad_enabled: Callable[[], bool] = getattr(_core, "_has_grad", paddle.is_grad_enabled)
_current_tracer = paddle.base.framework._dygraph_tracer
_CASTING_LEVELS = int(_core.AmpLevel.O1), int(_core.AmpLevel.O2)


def in_to_static() -> bool:
    return bool(paddle.base.dygraph.base.in_to_static_mode())


def eager_mode() -> Any:
    """A context in which ops run at once, although a graph is being traced."""
    return paddle.base.dygraph.guard()


def _callers() -> Iterator[tuple[str, FrameType]]:
    """The frames of the Python stack from the innermost, each with its module's name."""
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__") or "", frame


def running_backward_pass() -> tuple[bool, bool, Sequence[Tensor]]:
    """Whether it creates a graph, whether it frees the graph, and the inputs of `paddle.grad`.

    Paddle tells a hook none of this, so it is read from the call that began the pass.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:  # not `_callers`, since every op's gradient asks
        name = frame.f_code.co_name
        if name not in ("backward", "grad"):
            continue
        if (frame.f_globals.get("__name__") or "").startswith("paddle.") and (
            "retain_graph" in (given := frame.f_locals)
        ):
            creates_graph = bool(given.get("create_graph"))
            if name == "grad":  # which works on a copy of the graph
                return creates_graph, False, paddle.utils.flatten(given["inputs"])
            return creates_graph, not given["retain_graph"], ()
    return False, False, ()


def in_recompute_replay() -> bool:
    """Whether `recompute(use_reentrant=False)` is running its function for the second time."""
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:  # not `_callers`, since every forward pass asks
        if frame.f_code.co_name != "unpack":
            continue
        if (frame.f_globals.get("__name__") or "").endswith(".recompute"):
            return True
    return False


def traced_code_disables_gradients() -> bool:
    """Whether `no_grad` may come from the code that `to_static` traces, and not from its caller."""
    for module, frame in _callers():
        if module == "paddle.jit.dy2static.program_translator":
            return False
        if module == "paddle.base.dygraph.base":  # no_grad as a decorator
            return True
        switches = {"no_grad", "set_grad_enabled"}.intersection(frame.f_code.co_names)
        if switches and not module.startswith("paddle_moe_ops."):
            return True
    return True


def autocast_dtype() -> paddle.dtype | None:
    tracer = _current_tracer()
    # The dtype comes first, since Paddle takes far longer to give the level.
    if tracer is None or (name := tracer._amp_dtype) == "float32":
        return None
    if int(tracer._amp_level) not in _CASTING_LEVELS:
        return None
    return paddle.bfloat16 if name == "bfloat16" else paddle.float16


def zeros_on(place: Any, shape: Sequence[int], dtype: paddle.dtype) -> Tensor:
    return paddle._C_ops.full(shape, 0.0, dtype, place)


def empty_on(place: Any, shape: Sequence[int], dtype: paddle.dtype) -> Tensor:
    return paddle._C_ops.empty(shape, dtype, place)


def reshape_in_graph(value: Any, shape: Any) -> Any:
    """In place. `paddle.reshape_` works in dynamic mode only."""
    return paddle._C_ops.reshape_(value, shape)


def alias(tensor: Tensor) -> Tensor:
    """The same memory, with an in-place version counter of its own."""
    other = paddle.Tensor()
    other.get_tensor()._share_data_with(tensor.get_tensor())
    return other


def with_history_of(tensor: Tensor, link: Tensor) -> Tensor:
    """Gives `link` the tensor's shape, memory and version counter. It keeps its autograd node."""
    tensor._share_underline_tensor_to(link)
    return link


class Registered:
    """Declares, in a layer's class, a parameter, buffer or sublayer that every call reads.

    Paddle looks for those only after Python's own lookup has failed, which is far slower.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        name = self._name
        if layer is not None and paddle.in_dynamic_mode():
            for table in (layer._parameters, layer._sub_layers, layer._buffers):
                if name in table:
                    return table[name]
        raise AttributeError(name)  # which leaves it to Paddle


def calls_only_forward(layer: Any, kind: Any) -> bool:
    """Whether calling the layer would run that class's `forward`, and no hook."""
    if type(layer) is not kind:
        return False
    state = layer.__dict__
    return not (state["_forward_pre_hooks"] or state["_forward_post_hooks"] or "forward" in state)


def members(layer: Any, names: Sequence[str]) -> list[Any]:
    """The layer's attributes of those names, in dynamic mode. It is faster than `Registered`."""
    state, found = layer.__dict__, []
    for name in names:
        if name in state:
            found.append(state[name])
        elif name in (table := state["_parameters"]) or name in (table := state["_buffers"]):
            found.append(table[name])
        else:
            found.append(getattr(layer, name))
    return found


def unwatched_sublayers(layer: Any, kinds: Sequence[tuple[str, type]]) -> list[Any] | None:
    """The sublayers of those names, if each is None or `calls_only_forward` of its kind."""
    state, found = layer.__dict__, []
    table = state["_sub_layers"]
    for name, kind in kinds:
        sublayer = table[name] if name in table else state.get(name, NotImplemented)
        if sublayer is not None and not calls_only_forward(sublayer, kind):
            return None
        found.append(sublayer)
    return found


class KeepsDtype(paddle.nn.Layer):
    """A layer that `to` and `amp.decorate` move between devices, but never cast."""

    def _apply(self, func: Any, device: Any, dtype: Any, *others: Any, **named: Any) -> None:
        super()._apply(func, device, None, *others, **named)
        if dtype is not None:
            self.on_cast(dtype)

    def on_cast(self, dtype: Any) -> None:
        """Gets the dtype that was asked for."""


_FLEET = "paddle.distributed.fleet"
_OPTIMIZERS = f"{_FLEET}.meta_optimizers.dygraph_optimizer"
_SHARDING = f"{_OPTIMIZERS}.dygraph_sharding_optimizer"
_STAGES = f"{_FLEET}.meta_parallel.sharding.group_sharded"
_ZERO_BUBBLE = f"{_FLEET}.meta_parallel.zero_bubble_utils"
_CHECKPOINT = "paddle.distributed." + (
    "flex_checkpoint.dcp" if hasattr(paddle.distributed, "shard_weight") else "checkpoint"
)
# Where Paddle offers no hook: the first two precede the reading of a saved graph, the next two
# build a static backward pass, and the others take all ranks to hold the same parameters. Each is
# what Paddle looks up on every call, so it does not matter what a program has imported already.
_SEAMS = {
    "read_graph": ["paddle.base.core:deserialize_pir_program"],
    "predictor_config": ["paddle.inference:Config.__init__"],
    "has_vjp": ["paddle.base.core:has_vjp"],
    "call_vjp": ["paddle.base.core:call_vjp"],
    "data_parallel": ["paddle:DataParallel.init_reducer"],
    "fused_allreduce": [f"{_FLEET}.utils.hybrid_parallel_util:_apply_collective_grads_eager"],
    "fleet_model": [f"{_FLEET}.meta_parallel.meta_parallel_base:MetaParallelBase.__init__"],
    "comm_buffer": [f"{_FLEET}.utils.tensor_fusion_helper:FusedCommBuffer.__init__"],
    "sharding_v1": [f"{_SHARDING}:DygraphShardingOptimizer.__init__"],
    "sharding_v2_slice": [f"{_SHARDING}:DygraphShardingOptimizerV2._create_slice_param"],
    "sharding_v2_own": [f"{_SHARDING}:DygraphShardingOptimizerV2.filter_parameters"],
    "sharding_v2_clear": [f"{_SHARDING}:DygraphShardingOptimizerV2.clear_grad"],
    "sharding_stage_2": [f"{_STAGES}_optimizer_stage2:GroupShardedOptimizerStage2.__init__"],
    "sharding_stage_3": [f"{_STAGES}_stage3:GroupShardedStage3.__init__"],
    "update": ["paddle.optimizer:Optimizer._apply_optimize"],
    "clip": ["paddle.nn:ClipGradByGlobalNorm._dygraph_clip"],
    "fleet_clip": [f"{_OPTIMIZERS}.hybrid_parallel_optimizer:HybridParallelClipGrad._dygraph_clip"],
    "initializer": [
        "paddle.nn.initializer.initializer:Initializer.__call__",
        "paddle.nn.initializer:Orthogonal.__call__",
    ],
    "lazy_initializer": ["paddle.base.framework:EagerParamBase.initialize"],
    "cast_in_place": ["paddle:cast_", "paddle:Tensor.cast_"],
    "set_state_dict": [f"paddle.nn:Layer.{n}" for n in ("set_state_dict", "set_dict", "load_dict")],
    "checkpoint": [f"{_CHECKPOINT}.{n}_state_dict:flatten_state_dict" for n in ("save", "load")],
    # These show when a weight may have changed.
    "capture_begin": ["paddle.device.cuda.graphs:CUDAGraph.capture_begin"],
    "capture_end": ["paddle.device.cuda.graphs:CUDAGraph.capture_end"],
    "replay": ["paddle.device.cuda.graphs:CUDAGraph.replay"],
    "executor": ["paddle.static:Executor.run"],
}


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda *given, **named: wrapper(original, *given, **named))


def wrap(seam: str, wrapper: Callable[..., Any]) -> None:
    """From now on Paddle calls `wrapper(original, ...)` in place of the seam's functions."""
    for place in _SEAMS[seam]:
        module, path = place.split(":")
        *parents, name = path.split(".")
        owner = functools.reduce(getattr, parents, importlib.import_module(module))
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def fleet_topology() -> Any:
    """Fleet's `HybridCommunicateGroup`, or None before `fleet.init`."""
    return paddle.distributed.fleet.base.topology._HYBRID_PARALLEL_GROUP


def add_gradient_hook(tensor: Tensor, hook: Callable[[Any], None]) -> None:
    """`register_hook` without the handle for removing it, which takes most of that call's time."""
    tensor._register_grad_hook(hook)


def on_gradient(parameter: Tensor, hook: Callable[[], None]) -> None:
    """Calls the hook whenever autograd has added to the parameter's gradient, even None."""
    parameter._register_backward_hook(hook)


def after_backward(hook: Callable[[], None]) -> None:
    """Calls the hook once, at the end of the backward pass that is running."""
    _core.eager._add_backward_final_hook(hook)


def keep_gradient_memory(parameter: Tensor) -> None:
    """Has autograd add to a gradient that was cleared to zeros, where it would replace it."""
    parameter._unset_fake_empty()


def squared_norm(tensor: Tensor) -> Tensor:
    return paddle._C_ops.squared_l2_norm(tensor).reshape([1])


def parameters_of(optimizer: Any) -> list[Tensor]:
    entries = optimizer._parameter_list or []
    return [p for each in entries for p in (each["params"] if isinstance(each, dict) else [each])]


def clip_of(optimizer: Any) -> Any:
    return optimizer._grad_clip


def overflow_of(optimizer: Any) -> Any:
    """What a `GradScaler` has told the optimizer for this step, or None."""
    return optimizer._get_auxiliary_var("found_inf")


def set_overflow(optimizer: Any, found: bool) -> None:
    """The optimizer then skips this step, and its `GradScaler` reads the value back."""
    optimizer._set_auxiliary_var("found_inf", found)


def link_slice_gradients(optimizer: Any) -> None:
    """Gives sharding V2's slices their gradients, which Paddle otherwise does as it updates."""
    if not getattr(optimizer, "sd_release_grads", False):  # which allows one link for each step
        optimizer._collect_comm_buffers()
        optimizer._assign_slice_grad()


def create_optimizer_state(optimizer: Any) -> None:
    """Makes the moments and master weights, which Paddle otherwise does in the first step."""
    while "_inner_opt" in vars(optimizer):
        if hasattr(type(optimizer), "_assign_slice_grad"):  # sharding V2
            optimizer._collect_comm_buffers()
            for buffer in optimizer._comm_buffer_list:
                for name, view in buffer._sharding_param_grad_view.items():
                    if view.has_effective_slice_param:
                        view.fill_slice_param(optimizer._slice_params[name])
        optimizer = optimizer._inner_opt
    held = [parameter for parameter in parameters_of(optimizer) if parameter._is_initialized()]
    optimizer._create_optimization_pass([(parameter, None) for parameter in held])


def weight_grad_store() -> Any:
    """Paddle's queue of weight gradients that wait, if it has one and a schedule has enabled it."""
    module = sys.modules.get(_ZERO_BUBBLE)
    return module.WeightGradStore if module and module.WeightGradStore.enabled else None


def unwrapped(model: paddle.nn.Layer) -> paddle.nn.Layer:
    """The model inside `DataParallel` and Fleet's wrappers, which would add to its keys."""
    while type(model).__module__.startswith("paddle.distributed.") and hasattr(model, "_layers"):
        model = model._layers
    return model


def uses_dualpipev() -> bool:
    """Whether Fleet runs the pipeline schedule that puts weight gradients in that store."""
    if (fleet := fleet_topology()) is None or fleet.get_pipe_parallel_world_size() == 1:
        return False
    pipeline = paddle.distributed.fleet.fleet._user_defined_strategy.hybrid_configs["pp_configs"]
    return bool(getattr(pipeline, "use_dualpipev", False))


# Whether the current thread's work goes into a CUDA graph.
is_capturing: Callable[[], bool] = _core.is_cuda_graph_capturing
# What `Tensor.get_tensor` returns. Paddle 2.6 calls it Tensor.
_DenseTensor = getattr(_core, "DenseTensor", None) or _core.Tensor
# `Tensor.data_ptr`, for our own use: the method itself comes to mean that the memory is shared.
address_of: Callable[[Tensor], int] = Tensor.data_ptr
_updates: list[Any] = []  # the optimizers that are updating their parameters


def allocation_of(value: Any) -> int | None:
    """The address that a tensor has in common with its views, and with a buffer that it lies in."""
    try:
        if isinstance(value, _DenseTensor) and value._is_initialized():
            dense, value = value, Tensor()
            value.get_tensor()._share_data_with(dense)
        if isinstance(value, Tensor) and value.is_dense() and value._is_initialized():
            return int(address - value._offset()) if (address := address_of(value)) else None
    except RuntimeError:  # its shape has outgrown its memory, which the write is to replace
        pass
    return None


def may_be_larger(value: Any, size: int) -> bool:
    """Whether a tensor's allocation has more than `size` bytes, or Paddle cannot say."""
    return not hasattr(value, "_holder_size") or value._holder_size() > size


_FIRST, _SECOND = slice(0, 1), slice(1, 2)
# What writes to a tensor or takes its memory away: where it is, its names, and the arguments that
# may be that tensor. Paddle's in-place functions, initializers and optimizers look their ops up on
# every call.
_WRITERS = [
    *(
        (ops, names, targets)
        for ops in (paddle._C_ops, paddle._legacy_C_ops)
        for names, targets in [
            (r"(?!assign_out_)[a-z]\w*_", _FIRST),
            ("assign_out_", _SECOND),
            ("(pir_)?run_program", slice(0, 2)),
        ]
    ),
    # Nothing keeps a custom op from writing to any input. Ours call the original.
    *((ops, "_run_custom_op", slice(1, None)) for ops in (paddle._C_ops, _core.eager)),
    (Tensor, r"__setitem__|copy_|set_tensor|reconstruct_from_|_clear\w*", _FIRST),
    (Tensor, r"\w*_share_(buffer|underline_tensor)_to", _SECOND),
    (_DenseTensor, r"set|_set_\w+_element|_copy_from|_share_data\w*|_clear", _FIRST),
    (_core.ProcessGroup, r"\w*(broadcast|reduce|gather|scatter|recv|all_?to_?all)\w*", slice(1, 3)),
]


def before_writes(hook: Callable[[Any], None]) -> None:
    """From now on Paddle first calls the hook with whatever it is about to write to, or to free.

    The hook gets arguments, which may be tensors or hold some. `inplace_version` is no substitute:
    optimizers, loaders, `copy_` and collectives leave it alone.
    """

    def announced(original: Callable[..., Any], targets: slice) -> Callable[..., Any]:
        @functools.wraps(original)
        def write(*given: Any, **named: Any) -> Any:
            hook((*given[targets], *named.values()) if named else given[targets])
            return original(*given, **named)

        return write

    def with_out(op: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(op)
        def call(*given: Any, **named: Any) -> Any:
            if "out" in named:
                hook((named["out"],))
            return op(*given, **named)

        return call

    # Any other op writes to its `out`, and nothing says which ones are given one.
    for name, op in list(vars(paddle._C_ops).items()):
        if isinstance(op, BuiltinFunctionType) and name == name.strip("_"):
            setattr(paddle._C_ops, name, with_out(op))
    for owner, names, targets in _WRITERS:
        for name in list(filter(re.compile(names).fullmatch, vars(owner))):
            setattr(owner, name, announced(getattr(owner, name), targets))
    data = vars(Tensor)["data"]
    Tensor.data = property(data.__get__, announced(data.__set__, _FIRST), doc=data.__doc__)

    def update(original: Callable[..., Any], optimizer: Any, *given: Any, **named: Any) -> Any:
        """A subclass may update with kernels of its own, through raw pointers."""
        hook(named.get("params_grads") or given[2:3])
        _updates.append(optimizer)
        try:
            return original(optimizer, *given, **named)
        finally:
            _updates.pop()

    wrap("update", update)
    # `to_static` must trace neither these wrappers nor the hook, just as it does not trace Paddle.
    _core.eval_frame_skip_file_prefix((__file__, hook.__code__.co_filename))


def on_sharing(hook: Callable[[Any], None]) -> None:
    """From now on Paddle calls the hook with each tensor whose address it gives to other code, or
    whose memory it takes from other code. That code can then write to it at any time.
    """

    def export(original: Callable[..., Any], tensor: Any, *given: Any, **named: Any) -> Any:
        if not _updates:  # an optimizer has announced its writes already
            hook(tensor)
        return original(tensor, *given, **named)

    def adopt(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        hook(tensor := original(*given, **named))
        return tensor

    for owner, names, wrapper in [
        (Tensor, "data_ptr", export),  # which `__cuda_array_interface__` calls too
        (_DenseTensor, r"_to_dlpack\w*|_share_cuda|_ptr", export),
        (_core, "from_dlpack|tensor_from_cuda_array_interface", adopt),
    ]:
        for name in filter(re.compile(names).fullmatch, list(vars(owner))):
            setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def any_hooked(layers: Sequence[paddle.nn.Layer]) -> bool:
    """Whether calling one of the layers does more than its class's `forward`."""
    return any(
        layer._forward_pre_hooks or layer._forward_post_hooks or "forward" in vars(layer)
        for layer in layers
    )


def sublayer_of_each(layers: Sequence[paddle.nn.Layer], name: str) -> list[Any]:
    """None where it is missing. `Layer.__getattr__` is too slow for hundreds of experts."""
    return [layer._sub_layers.get(name) for layer in layers]


def parameter_of_each(layers: Sequence[paddle.nn.Layer], name: str) -> list[Any]:
    return [layer._parameters.get(name) for layer in layers]


def autocast_skips_matmul() -> bool:
    return "matmul_v2" in paddle.base.framework._dygraph_tracer()._get_amp_op_list()[1]


def has_memory(tensor: Tensor) -> bool:
    """Not so under `LazyGuard`, or between the calls of sharding stage 3."""
    return bool(tensor._is_initialized())


def memory_extent(tensor: Tensor) -> tuple[int, int]:
    """The tensor's offset in its allocation, and that allocation's size, in bytes."""
    return tensor._offset(), tensor._holder_size()


def shares_allocation(tensor: Tensor, other: Tensor) -> bool:
    return bool(tensor._is_shared_buffer_with(other))


def extended(tensor: Tensor, count: int) -> Tensor:
    """A view of `count` such tensors, of which this is the first. Nothing checks the bounds."""
    view = alias(tensor)
    view.get_tensor()._set_dims([count, *tensor.shape])
    return view


def set_memory(tensor: Tensor, source: Tensor | None) -> None:
    """Points the tensor, and what autograd has saved of it, at the source's memory or at none."""
    if source is None:
        tensor.get_tensor()._clear()
    else:
        tensor.get_tensor()._share_data_with(source.get_tensor())


def sharding_flattens_parameters() -> bool:
    """Whether Fleet's optimizer moves the trained parameters into buffers, and updates those."""
    if (fleet := fleet_topology()) is None or fleet.get_sharding_parallel_world_size() == 1:
        return False
    configs = paddle.distributed.fleet.fleet._user_defined_strategy.hybrid_configs
    return bool(
        configs["sharding_configs"].split_param or configs["sharding_configs"].tensor_fusion
    )
