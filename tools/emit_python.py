"""Writes the Python functions and their reference page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from tools.emit_cpp import registered_name
from tools.registry import TENSOR, Argument, Op, Registry, differentiable_outputs, names

_NOTICE = "Generated from ops.yaml by tools/generate.py. Do not edit."
_LINE_LENGTH = 100
# Each argument type's annotation, and the method of OpCall that checks it.
_TYPES = {
    TENSOR: ("Tensor", "tensor"),
    "bool": ("bool", "boolean"),
    "int64_t": ("int", "integer"),
    "float": ("float", "real"),
    "int64_t[]": ("Sequence[int]", "integers"),
    "DataType": ("DTypeLike", "dtype"),
}


def _public(registry: Registry) -> list[Op]:
    return [op for op in registry.values() if op.is_public]


def _parameter(argument: Argument) -> str:
    annotation = _TYPES[argument.type][0] + (" | None" if argument.optional else "")
    default = "" if argument.default is None else f" = {argument.default}"
    return f"{argument.name}: {annotation}{default}"


def _signature(op: Op) -> str:
    parameters = [_parameter(a) for a in op.arguments if not a.keyword_only]
    if op.name_argument:
        parameters.append("name: str | None = None")
    if keyword_only := [_parameter(a) for a in op.arguments if a.keyword_only]:
        parameters += ["*", *keyword_only]
    result = ", ".join(["Tensor"] * len(op.outputs))
    lines = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"{op.name}(\n{lines}) -> {result if len(op.outputs) == 1 else f'tuple[{result}]'}"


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


def _function(op: Op, registry: Registry) -> str:
    lines = [f'call = OpCall("{op.name}")']
    for a in op.arguments:
        optional = ", optional=True" if a.optional else ""
        lines.append(f'call.{_TYPES[a.type][1]}("{a.name}", {a.name}{optional})')
    differentiable = [op.outputs.index(name) for name in differentiable_outputs(op, registry)]
    lines.append(f'outputs = call.run("{registered_name(op)}", differentiable={differentiable})')
    lines.append("return " + ", ".join(f"outputs[{i}]" for i in range(len(op.outputs))))
    body = textwrap.indent("\n".join(lines), " " * 4)
    return f"@traceable\ndef {_signature(op)}:\n{_docstring(op)}\n{body}\n"


def functions(registry: Registry) -> str:
    body = "\n\n".join(_function(op, registry) for op in _public(registry))
    return f"""# {_NOTICE}

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._op_call import DTypeLike, OpCall, traceable


{body}"""


def exports(registry: Registry) -> str:
    ordered = sorted(op.name for op in _public(registry))
    imported = "".join(f"    {name},\n" for name in ordered)
    listed = "".join(f'    "{name}",\n' for name in ordered)
    return f'''# {_NOTICE}
"""Mixture-of-Experts operators, with the signatures of `paddle.incubate.nn.functional`."""

from ._ops import (
{imported})

__all__ = [
{listed}]
'''


def table(registry: Registry) -> str:
    def strings(items: Iterable[str]) -> str:
        return "[" + ", ".join(f'"{item}"' for item in items) + "]"

    def entry(op: Op) -> str:
        backward = registry[op.backward].outputs if op.backward else ()
        return f"""    "{op.name}": OpInfo(
        dtypes={strings(op.dtypes)},
        arguments={strings(names(op.arguments))},
        outputs={strings(op.outputs)},
        differentiable={strings(differentiable_outputs(op, registry))},
        gradients={strings(name.removesuffix("_grad") for name in backward)},
    ),
"""

    return f'''# {_NOTICE}
# ruff: noqa: E501
# fmt: off
"""What the self-check needs to know of each public op."""

from typing import NamedTuple


class OpInfo(NamedTuple):
    dtypes: list[str]
    arguments: list[str]
    outputs: list[str]
    differentiable: list[str]  # outputs that pass gradient
    gradients: list[str]  # inputs that get one


OPS = {{
{"".join(entry(op) for op in _public(registry))}}}
'''


def _reference_section(op: Op) -> str:
    def rows(title: str, docs: dict[str, str]) -> str:
        lines = [f"| `{name}` | {text.replace('*', '&ast;')} |" for name, text in docs.items()]
        return "\n".join([f"| {title} | |", "|---|---|", *lines])

    parts = [f"## {op.name}", f"```python\n{_signature(op)}\n```", op.doc]
    return "\n\n".join(
        [*parts, rows("Argument", _argument_docs(op)), rows("Result", _output_docs(op))]
    )


def reference(registry: Registry) -> str:
    index = "\n".join(f"- [{op.name}](#{op.name})" for op in _public(registry))
    body = "\n\n".join(_reference_section(op) for op in _public(registry))
    return f"""<!-- {_NOTICE} -->
# API reference

Every function is in `paddle_moe_ops.incubate.nn.functional`. S is the number of tokens, H the
hidden size, E the number of experts, k the choices per token and C the capacity. A pair (s, j) is
choice j of token s. [Behaviour](behaviour.md) has the rules that all functions share.

{index}

{body}
"""
