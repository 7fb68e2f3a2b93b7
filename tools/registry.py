"""Reads and checks ops.yaml."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import yaml

from paddle_moe_ops._runtime.dtypes import DTYPES

ROOT = Path(__file__).resolve().parent.parent
REGISTRY = ROOT / "ops.yaml"

TENSOR = "Tensor"
TENSOR_LIST = "Tensor[]"
# Each attribute type, with the Python types that its default may have.
ATTRIBUTE_DEFAULTS: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int64_t": (int, type(None)),
    "float": (float, int),
    "int64_t[]": (),
    "DataType": (type(None),),
    "str": (str,),
}
# The last attribute of a wrapped op: the function that its errors name.
CALLER = "caller"
_SHARED_FIELDS = {"args", "output", "infer_meta", "kernel", "optional", "doc", "describe"}
_FIELDS = {
    "op": _SHARED_FIELDS
    | {
        "backward",
        "keyword_only",
        "name_argument",
        "namespace",
        "wrapped",
        "step",
        "prepared",
        "inplace",
        "needs_float8",
    },
    "backward_op": _SHARED_FIELDS | {"no_need_buffer"},
}
_NAME = r"[a-z][a-z0-9_]*"


class RegistryError(ValueError):
    """A mistake in the registry."""


@dataclass(frozen=True)
class Namespace:
    """A public package, and the conventions of the library that it mirrors."""

    name: str
    summary: str
    page: str
    generated: str  # its module in paddle_moe_ops._generated
    name_argument: bool = False
    returns_lists: bool = False

    @property
    def module(self) -> str:
        return f"paddle_moe_ops.{self.name}"

    @property
    def folder(self) -> str:
        return self.module.replace(".", "/")


NAMESPACES = (
    Namespace(
        "incubate.nn.functional",
        "Mixture-of-Experts operators, with Paddle's signatures where Paddle has the operator.",
        "api.md",
        "functional",
        name_argument=True,
    ),
    Namespace(
        "compat.TokenDispatcherUtils",
        "The token dispatcher's custom ops, as DeepSeek-V3 training code calls them.",
        "api-dispatcher.md",
        "token_dispatcher",
        returns_lists=True,
    ),
    Namespace(
        "compat.FusedQuantOps",
        "The fused FP8 custom ops, as DeepSeek-V3 training code calls them.",
        "api-quant.md",
        "fused_quant",
        returns_lists=True,
    ),
    Namespace(
        "compat.te",
        "Transformer Engine's permutation and router functions, on Paddle tensors.",
        "api-te.md",
        "te",
    ),
)


@dataclass(frozen=True)
class Argument:
    type: str
    name: str
    default: str | None = None  # as Python source
    optional: bool = False
    keyword_only: bool = False
    # For a bool that Python defaults to None, which means `an earlier argument > a number`.
    true_above: tuple[str, int] | None = None


@dataclass(frozen=True)
class Step:
    """An InferMeta or kernel function, and the arguments that it takes."""

    func: str
    params: tuple[str, ...]


@dataclass(frozen=True)
class Op:
    name: str
    is_backward: bool
    inputs: tuple[Argument, ...]
    attributes: tuple[Argument, ...]
    outputs: tuple[str, ...]
    inplace: tuple[Argument, ...]  # the inputs that the last outputs are
    infer_meta: Step
    kernel: Step
    data_type: str
    dtypes: tuple[str, ...]
    backward: str | None
    no_need_buffer: tuple[str, ...]
    namespace: Namespace
    wrapped: bool
    is_step: bool  # of a hand-written backward pass, and tested there
    prepared: bool
    needs_float8: bool
    name_argument: bool
    doc: str
    describe: dict[str, str]

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return self.inputs + self.attributes

    @property
    def new_outputs(self) -> tuple[str, ...]:
        return self.outputs[: len(self.outputs) - len(self.inplace)]

    @property
    def updated_inputs(self) -> dict[str, Argument]:
        """By the name of the output that each is."""
        return dict(zip(self.outputs[len(self.new_outputs) :], self.inplace))

    @property
    def has_function(self) -> bool:
        """A backward_op is a Python function too if it has a doc."""
        return bool(self.doc) or self.wrapped


Registry = dict[str, Op]


def names(arguments: Sequence[Argument]) -> list[str]:
    return [argument.name for argument in arguments]


def differentiable_outputs(op: Op, registry: Registry) -> list[str]:
    incoming = names(registry[op.backward].inputs) if op.backward else []
    return [output for output in op.outputs if f"{output}_grad" in incoming]


def differentiable_inputs(op: Op, registry: Registry) -> list[str]:
    backward = registry[op.backward].outputs if op.backward else ()
    return [name.removesuffix("_grad") for name in backward]


def _fail(entry: str, field: str, problem: str) -> NoReturn:
    raise RegistryError(f"entry '{entry}', field '{field}': {problem}")


class _Fields:
    """One mapping of an entry. Its errors name the entry and the field."""

    def __init__(self, entry: str, values: dict[str, Any], known: set[str], path: str = "") -> None:
        self.entry, self.values, self.path = entry, values, path
        for field in values:
            if field not in known:
                self.fail(field, f"unknown field; the known ones are {', '.join(sorted(known))}")

    def fail(self, field: str, problem: str) -> NoReturn:
        _fail(self.entry, f"{self.path}{field}", problem)

    def get(self, field: str, kind: type, default: Any = None) -> Any:
        if field not in self.values:
            if default is None:
                self.fail(field, "is missing")
            return default
        value = self.values[field]
        if not isinstance(value, kind):
            self.fail(field, f"must be a {kind.__name__}, but is {value!r}")
        return value

    def section(self, field: str, known: set[str]) -> _Fields:
        return _Fields(self.entry, self.get(field, dict), known, f"{field}.")

    def choices(self, field: str, allowed: Sequence[str]) -> tuple[str, ...]:
        """A YAML list or a comma-separated string, drawn from `allowed`."""
        value = self.values.get(field, [])
        items = value if isinstance(value, list) else [v.strip() for v in str(value).split(",")]
        for item in items:
            if item not in allowed:
                self.fail(field, f"{item!r} is not one of {', '.join(allowed)}")
        return tuple(items)

    def step(self, arguments: Sequence[str]) -> Step:
        func = self.get("func", str)
        if not func.isidentifier():
            self.fail("func", f"{func!r} is not a function name")
        return Step(func, self.choices("param", arguments) or tuple(arguments))


def _parse_argument(fields: _Fields, text: str) -> Argument:
    match = re.fullmatch(rf"\s*(\S+)\s+({_NAME})\s*(?:=\s*(\S+)\s*)?", text)
    if not match or keyword.iskeyword(match[2]):
        fields.fail("args", f"cannot read {text.strip()!r} as 'type name' or 'type name = default'")
    kind, name, default = match.groups()
    if kind not in (TENSOR, TENSOR_LIST) and kind not in ATTRIBUTE_DEFAULTS:
        known = ", ".join([TENSOR, TENSOR_LIST, *ATTRIBUTE_DEFAULTS])
        fields.fail("args", f"{name} has the unknown type {kind!r}; the known ones are {known}")
    if default is None:
        return Argument(kind, name)
    if kind == "bool" and (rule := re.fullmatch(rf"({_NAME})>(\d+)", default)):
        return Argument(kind, name, "True", true_above=(rule[1], int(rule[2])))
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(default, default))
    except (ValueError, SyntaxError):
        value = ...
    if type(value) not in {**ATTRIBUTE_DEFAULTS, TENSOR: (type(None),)}.get(kind, ()):
        fields.fail("args", f"{default} cannot be the default of {kind} {name}")
    spelling = repr(value).replace("e-0", "e-").replace("'", '"')
    return Argument(kind, name, spelling, optional=value is None)


def _parse_arguments(fields: _Fields) -> tuple[list[Argument], list[Argument]]:
    text = fields.get("args", str).strip()
    if not (text.startswith("(") and text.endswith(")")):
        fields.fail("args", f"must be in parentheses, but is {text!r}")
    arguments = [_parse_argument(fields, part) for part in text[1:-1].split(",")]
    inputs = [argument for argument in arguments if argument.type in (TENSOR, TENSOR_LIST)]
    attributes = arguments[len(inputs) :]
    if not inputs or inputs != arguments[: len(inputs)]:
        fields.fail("args", "must list one or more tensors first, then the attributes")
    for index, argument in enumerate(arguments):
        earlier = [a.name for a in arguments[:index] if a.type == "int64_t" and not a.optional]
        if argument.true_above and argument.true_above[0] not in earlier:
            fields.fail("args", f"the default of {argument.name} must compare an earlier int64_t")
    optional = fields.choices("optional", [a.name for a in inputs if a.type == TENSOR])
    keyword_only = fields.choices("keyword_only", [*optional, *names(attributes)])
    positional = [a for a in arguments if a.name not in keyword_only]
    for before, after in zip(positional, positional[1:]):
        if before.default is not None and after.default is None:
            fields.fail("args", f"{after.name} needs a default, since {before.name} has one")
    inputs = [replace(a, optional=a.optional or a.name in optional) for a in inputs]
    return (
        [
            replace(a, keyword_only=True, default="None") if a.name in keyword_only else a
            for a in inputs
        ],
        [replace(a, keyword_only=a.name in keyword_only) for a in attributes],
    )


def _parse_outputs(fields: _Fields, inputs: Sequence[Argument]) -> tuple[list[str], list[Argument]]:
    """Returns the outputs, and the inputs that are updated in place."""
    outputs, types = [], []
    for part in fields.get("output", str).split(","):
        match = re.fullmatch(rf"\s*(Tensor(?:\[\])?)\(({_NAME})\)\s*", part)
        if not match:
            fields.fail("output", f"cannot read {part.strip()!r} as 'Tensor(name)'")
        types.append(match[1])
        outputs.append(match[2])
    inplace: list[Argument] = []
    text = fields.get("inplace", str, "")
    for pair in reversed(text.replace(" ", "").split(",") if text else []):
        spellings = {
            f"({a.name}->{outputs[len(types) - 1]})": a for a in inputs if [a.type] == types[-1:]
        }
        if pair not in spellings or spellings[pair] in inplace:
            rule = "must be '(input -> output), ...' for the last outputs, of one type each"
            fields.fail("inplace", f"{rule}, but is {text!r}")
        inplace.insert(0, spellings[pair])
        types.pop()
    if TENSOR_LIST in types:
        fields.fail("output", "only an output that is updated in place can be a list")
    return outputs, inplace


def _parse_namespace(fields: _Fields) -> Namespace:
    known = {namespace.name: namespace for namespace in NAMESPACES}
    name = fields.get("namespace", str, NAMESPACES[0].name)
    if name not in known:
        fields.fail("namespace", f"{name!r} is not one of {', '.join(known)}")
    return known[name]


def _parse_entry(number: int, values: Any) -> Op:
    kinds = [kind for kind in _FIELDS if isinstance(values, dict) and kind in values]
    if len(kinds) != 1:
        _fail(f"number {number}", "op", "an entry needs exactly one of 'op' and 'backward_op'")
    kind, name = kinds[0], str(values[kinds[0]])
    fields = _Fields(name, values, _FIELDS[kind] | {kind})
    if not re.fullmatch(_NAME, name):
        fields.fail(kind, "must be a lower-case identifier")
    is_backward = kind == "backward_op"

    inputs, attributes = _parse_arguments(fields)
    outputs, inplace = _parse_outputs(fields, inputs)
    arguments = names(inputs + attributes)
    namespace, wrapped = _parse_namespace(fields), fields.get("wrapped", bool, False)
    if wrapped:
        attributes.append(Argument("str", CALLER, f'"{name}"'))
    for item in arguments + outputs:
        if (arguments + outputs).count(item) > 1:
            fields.fail("output" if item in outputs else "args", f"{item} is named twice")

    kernel = fields.section("kernel", {"func", "param", "data_type", "dtypes"})
    data_type = kernel.choices("data_type", [a.name for a in inputs if not a.optional])
    if len(data_type) != 1:
        kernel.fail("data_type", "must name one input that is not optional")
    dtypes = kernel.choices("dtypes", DTYPES)
    if not dtypes and not is_backward:
        kernel.fail("dtypes", "is missing")

    doc = fields.get("doc", str, "" if is_backward or wrapped else None).strip()
    if not doc and not (is_backward or wrapped):
        fields.fail("doc", "is empty")
    if doc and wrapped:
        fields.fail("doc", "belongs in the docstring of the function that wraps this op")
    describe = {}
    if doc:
        section = fields.section("describe", {*arguments, *outputs})
        describe = {item: section.get(item, str) for item in arguments + outputs}
    return Op(
        name=name,
        is_backward=is_backward,
        inputs=tuple(inputs),
        attributes=tuple(attributes),
        outputs=tuple(outputs),
        inplace=tuple(inplace),
        infer_meta=fields.section("infer_meta", {"func", "param"}).step(arguments),
        kernel=kernel.step(arguments),
        data_type=data_type[0],
        dtypes=dtypes,
        backward=fields.get("backward", str, "") or None,
        no_need_buffer=fields.choices("no_need_buffer", names(inputs)),
        namespace=namespace,
        wrapped=wrapped,
        is_step=fields.get("step", bool, False),
        prepared=fields.get("prepared", bool, False),
        needs_float8=fields.get("needs_float8", bool, False),
        name_argument=fields.get(
            "name_argument", bool, namespace.name_argument and not (is_backward or wrapped)
        ),
        doc=doc,
        describe=describe,
    )


def _link_backward(forward: Op, backward: Op) -> Op:
    """Checks a backward_op against its forward op, whose dtypes it inherits."""
    available = {*names(forward.inputs), *forward.outputs, *(f"{o}_grad" for o in forward.outputs)}
    if any(argument.type == TENSOR_LIST for argument in forward.inputs):
        _fail(forward.name, "backward", "an op that takes a list cannot have one")
    for name in names(forward.inplace):
        if name in names(backward.inputs) or f"{name}_grad" in backward.outputs:
            _fail(forward.name, "inplace", f"the gradient can neither read {name} nor reach it")
    for name in names(backward.inputs):
        if name not in available:
            problem = f"{name} is no input, output or output gradient of {forward.name}"
            _fail(backward.name, "args", problem)
    forward_types = {attribute.name: attribute.type for attribute in forward.attributes}
    for attribute in backward.attributes:
        if forward_types.get(attribute.name) != attribute.type:
            problem = f"{attribute.type} {attribute.name} is no attribute of {forward.name}"
            _fail(backward.name, "args", problem)
    for name in backward.outputs:
        if name not in [f"{argument.name}_grad" for argument in forward.inputs]:
            _fail(backward.name, "output", f"{name} is the gradient of no input of {forward.name}")
    for name in backward.no_need_buffer:
        if name not in [argument.name for argument in forward.inputs if not argument.optional]:
            _fail(backward.name, "no_need_buffer", f"{name} is no required input of {forward.name}")
    return replace(backward, dtypes=backward.dtypes or forward.dtypes, namespace=forward.namespace)


class _StrictLoader(yaml.CSafeLoader):
    """Refuses a repeated key, of which plain YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                line = key.start_mark.line + 1
                raise RegistryError(f"line {line}, field '{key.value}': is given twice")
        return super().construct_mapping(node, deep)


def load_registry(path: Path = REGISTRY) -> Registry:
    try:
        entries = yaml.load(path.read_bytes(), _StrictLoader)
    except yaml.YAMLError as error:
        raise RegistryError(f"not valid YAML: {error}") from None
    if not isinstance(entries, list):
        raise RegistryError("the registry must be a list of entries")
    registry: Registry = {}
    for number, values in enumerate(entries, 1):
        op = _parse_entry(number, values)
        if op.name in registry:
            _fail(op.name, "op", "is declared twice")
        registry[op.name] = op
    for op in list(registry.values()):
        if op.backward:
            if op.backward not in registry or not registry[op.backward].is_backward:
                _fail(op.name, "backward", f"there is no backward_op {op.backward}")
            registry[op.backward] = _link_backward(op, registry[op.backward])
        elif op.is_backward and [other.backward for other in registry.values()].count(op.name) != 1:
            _fail(op.name, "backward_op", "must be the backward of exactly one op")
    return registry
