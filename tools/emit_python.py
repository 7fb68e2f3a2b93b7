"""Writes the Python functions."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from tools.emit_cpp import attribute_types, registered_name
from tools.public_names import Definition
from tools.registry import (
    CALLER,
    TENSOR,
    TENSOR_LIST,
    Argument,
    Namespace,
    Op,
    Registry,
    differentiable_inputs,
    differentiable_outputs,
    names,
)
from tools.train_layout import TrainLayout

NOTICE = "Generated from ops.yaml by tools/generate.py. Do not edit."
_LINE_LENGTH = 100
# Each argument type's annotation, and the method of Checker that checks it.
_TYPES = {
    TENSOR: ("Tensor", "tensor"),
    TENSOR_LIST: ("Sequence[Tensor]", "tensors"),
    "str": ("str", "text"),
    "bool": ("bool", "flag"),
    "int64_t": ("int", "integer"),
    "float": ("float", "real"),
    "int64_t[]": ("Sequence[int]", "integers"),
    "DataType": ("DTypeLike", "dtype"),
}


# What needs no call of its Checker method, which would cost more than these tests.
_PLAIN_VALUES = {
    "str": "{0} if type({0}) is str and {0}.isascii()",
    "bool": "0 if {0} is False else 1 if {0} is True",
    "int64_t": "{0} if type({0}) is int and 0 <= {0} < 2**30",
    "float": "{0} if type({0}) is float",
}


def _ops_of(namespace: Namespace, registry: Registry) -> list[Op]:
    return [op for op in registry.values() if op.has_function and op.namespace == namespace]


def _parameter(argument: Argument) -> str:
    if argument.true_above:
        return f"{argument.name}: bool | None = None"
    annotation = _TYPES[argument.type][0] + (" | None" if argument.optional else "")
    default = "" if argument.default is None else f" = {argument.default}"
    return f"{argument.name}: {annotation}{default}"


def _signature(op: Op) -> str:
    parameters = [_parameter(a) for a in op.arguments if not a.keyword_only]
    if op.name_argument:
        parameters.append("name: str | None = None")
    if keyword_only := [_parameter(a) for a in op.arguments if a.keyword_only]:
        parameters += ["*", *keyword_only]
    lines = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"{op.name}(\n{lines}) -> {_result(op)[0]}"


def _result(op: Op) -> tuple[str, str]:
    """The annotation, and the expression that is returned."""
    types = ["Tensor"] * len(op.new_outputs)
    values = [f"outputs[{i}]" for i in range(len(op.new_outputs))]
    start = str(len(values))
    for argument in op.inplace:  # Paddle flattens the lists among them
        is_list = argument.type == TENSOR_LIST
        end = f"{start} + len({argument.name})" if is_list else f"{start} + 1"
        types.append("list[Tensor]" if is_list else "Tensor")
        values.append(f"list(outputs[{start} : {end}])" if is_list else f"outputs[{start}]")
        start = end
    if len(op.outputs) == 1:
        return types[0], values[0]
    if op.namespace.returns_lists:
        return "list[Tensor]", f"[{', '.join(values)}]"
    return f"tuple[{', '.join(types)}]", ", ".join(values)


def _argument_docs(op: Op) -> dict[str, str]:
    docs = {argument.name: op.describe[argument.name] for argument in op.arguments}
    docs[op.data_type] += f" Dtypes: {', '.join(op.dtypes)}."
    return docs | ({"name": "Ignored."} if op.name_argument else {})


def _output_docs(op: Op) -> dict[str, str]:
    return {output: op.describe[output] for output in op.outputs}


def _docstring(op: Op) -> str:
    def section(title: str, docs: dict[str, str]) -> str:
        wrapper = textwrap.TextWrapper(_LINE_LENGTH - 4, " " * 4, " " * 8)
        return "\n".join([title, *(wrapper.fill(f"{k}: {text}") for k, text in docs.items())])

    parts = [op.doc, section("Args:", _argument_docs(op)), section("Returns:", _output_docs(op))]
    return textwrap.indent('"""' + "\n\n".join(parts) + '\n"""', " " * 4)


def _strings(items: Iterable[str]) -> str:
    return "[" + ", ".join(f'"{item}"' for item in items) + "]"


def _checked(a: Argument) -> str:
    """The expression that checks an attribute, and gives its part of a packed list."""
    value = a.name
    if a.true_above:
        value = f"bool({a.true_above[0]} > {a.true_above[1]}) if {a.name} is None else {a.name}"
    optional = ", optional=True" if a.optional else ""
    checked = f'check.{_TYPES[a.type][1]}("{a.name}", {value}{optional})'
    packed = {"bool": "int({})", "DataType": "dtype_code({})", "int64_t[]": "*with_length({})"}
    checked = packed.get(a.type, "{}").format(checked)
    if a.type == "DataType" and a.optional:
        return f"0 if {a.name} is None else {checked}"
    if a.true_above or a.type not in _PLAIN_VALUES:
        return checked
    if a.optional:
        checked = f"NO_INTEGER if {a.name} is None else {checked}"
    return f"{_PLAIN_VALUES[a.type].format(a.name)} else {checked}"


def _packed_attributes(op: Op) -> list[str]:
    """The lines that give `run_op` its integers, reals and texts."""
    integers = [_checked(a) for a in op.attributes if a.type not in ("float", "str")]
    reals, texts = ([_checked(a) for a in op.attributes if a.type == t] for t in ("float", "str"))
    lines = []
    for items in (integers, reals, [f'"{registered_name(op)}"', *texts]):
        spread = ["[", *(f"    {item}," for item in items), "],"]
        lines += spread if len(items) > 1 else [f"[{''.join(items)}],"]
    return lines


def _signature_constant(op: Op, registry: Registry) -> str:
    fields = [
        f"inputs={_strings(names(op.inputs))}",
        f'attribute_types="{attribute_types(op)}"',
        f"new_outputs={len(op.new_outputs)}",
    ]
    positions = {
        "optional": [i for i, a in enumerate(op.inputs) if a.optional],
        "lists": [i for i, a in enumerate(op.inputs) if a.type == TENSOR_LIST],
        "updated": [op.inputs.index(a) for a in op.inplace],
    }
    fields += [f"{name}={items}" for name, items in positions.items() if items]
    if op.backward:
        layout = TrainLayout(op, registry[op.backward])
        inputs = [names(op.inputs).index(name) for name in differentiable_inputs(op, registry)]
        outputs = [op.outputs.index(name) for name in differentiable_outputs(op, registry)]
        order = layout.output_positions(op.outputs)
        fields.append(f"gradient=Gradient({inputs}, {outputs}, {layout.input_lists()}, {order})")
    lines = "".join(f"    {field},\n" for field in fields)
    return f"_{op.name.upper()} = Signature(\n{lines})\n"


def _checker(op: Op) -> str:
    return f"check = checker_of({CALLER})" if op.wrapped else f'check = checker_of("{op.name}")'


def _preparer(op: Op) -> str:
    parameters = "".join(f"    {_parameter(a)},\n" for a in op.attributes)
    arguments = ["check,", f"_{op.name.upper()},", *_packed_attributes(op)]
    lines = [_checker(op), "return PreparedOp(", *(f"    {line}" for line in arguments), ")"]
    body = textwrap.indent("\n".join(lines), " " * 4)
    signature = f"prepare_{op.name}(\n{parameters}) -> PreparedOp"
    return f"\n\n@functools.lru_cache\ndef {signature}:\n{body}\n"


def _function(op: Op, registry: Registry) -> str:
    lines = [
        _checker(op),
        *["check.require_float8()"] * op.needs_float8,
        "outputs = run_op(",
        "    check,",
        f"    _{op.name.upper()},",
        f"    [{', '.join(names(op.inputs))}],",
        *(f"    {line}" for line in _packed_attributes(op)),
        ")",
        f"return {_result(op)[1]}",
    ]
    body = textwrap.indent("\n".join(lines), " " * 4)
    docstring = "" if op.wrapped else f"{_docstring(op)}\n"
    decorators = "@traceable\n" + ("" if op.wrapped else "@may_replace_paddles\n")
    function = f"{decorators}def {_signature(op)}:\n{docstring}{body}\n"
    return f"{_signature_constant(op, registry)}\n\n{function}{_preparer(op) * op.prepared}"


def definitions(namespace: Namespace, registry: Registry) -> list[Definition]:
    """The generated functions that the namespace exports."""
    return [
        Definition(op.name, _signature(op), op.doc, _argument_docs(op), _output_docs(op))
        for op in _ops_of(namespace, registry)
        if not op.wrapped
    ]


def functions(namespace: Namespace, registry: Registry) -> str:
    body = "\n\n".join(_function(op, registry) for op in _ops_of(namespace, registry))
    public = "".join(f'    "{d.name}",\n' for d in definitions(namespace, registry))
    return f"""# {NOTICE}
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

import functools
from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.checks import DTypeLike, checker_of
from paddle_moe_ops._runtime.dtypes import NO_INTEGER, dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import PreparedOp, run_op
from paddle_moe_ops._runtime.signature import Gradient, Signature, with_length
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
{public}]


{body}"""


def table(registry: Registry) -> str:
    def entry(op: Op) -> str:
        private = f"paddle_moe_ops._generated.{op.namespace.generated}"
        return f"""    "{op.name}": OpInfo(
        module="{private if op.wrapped else op.namespace.module}",
        dtypes={_strings(op.dtypes)},
        arguments={_strings(names(op.arguments))},
        outputs={_strings(op.outputs)},
        differentiable={_strings(differentiable_outputs(op, registry))},
        gradients={_strings(differentiable_inputs(op, registry))},
        needs_float8={op.needs_float8},
    ),
"""

    return f'''# {NOTICE}
# ruff: noqa: E501
# fmt: off
"""What the self-check needs to know of each op that has a Python function."""

from typing import NamedTuple


class OpInfo(NamedTuple):
    module: str
    dtypes: list[str]
    arguments: list[str]
    outputs: list[str]
    differentiable: list[str]  # outputs that pass gradient
    gradients: list[str]  # inputs that get one
    needs_float8: bool


OPS = {{
{"".join(entry(op) for op in registry.values() if op.has_function and not op.is_step)}}}
'''
