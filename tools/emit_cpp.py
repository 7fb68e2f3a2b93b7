"""Writes the C++ that follows from the registry."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tools.registry import TENSOR, TENSOR_LIST, Argument, Op, Registry, Step, names
from tools.train_layout import TrainLayout, stand_in

PREFIX = "pmo_"
_BANNER = "// Generated from ops.yaml by tools/generate.py. Do not edit.\n// clang-format off\n"
_ELEMENT_TYPES = {
    "bool": "bool",
    "int32": "int32_t",
    "int64": "int64_t",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "uint8": "uint8_t",
    "float8_e4m3fn": "Float8E4M3",
    "float8_e5m2": "Float8E5M2",
}
# How each attribute type is held in a Call, and how Paddle and C pass it.
_STORED_TYPES = {
    "bool": "bool",
    "int64_t": "int64_t",
    "float": "float",
    "int64_t[]": "std::vector<int64_t>",
    "DataType": "int64_t",
    "str": "std::string",
}


# As csrc/bindings/paddle/operators.h spells them.
_TYPE_LETTERS = {
    "bool": "b",
    "int64_t": "i",
    "float": "f",
    "int64_t[]": "l",
    "DataType": "i",
    "str": "s",
}


def attribute_types(op: Op) -> str:
    return "".join(_TYPE_LETTERS[attribute.type] for attribute in op.attributes)


def registered_name(op: Op) -> str:
    """Paddle takes any op whose name contains "_grad" for another op's gradient."""
    return PREFIX + op.name.replace("_grad", "_vjp")


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def _braces(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _flag(value: bool) -> str:
    return str(value).lower()


def _quoted(items: Iterable[str]) -> str:
    return _braces(f'"{item}"' for item in items)


def _call(head: str, arguments: Iterable[str], indent: int) -> str:
    return head + "(" + ",".join(f"\n{' ' * (indent + 4)}{a}" for a in arguments) + ")"


def _parameter_type(argument: Argument) -> str:
    if argument.type == "int64_t" and argument.optional:
        return "std::optional<int64_t>"
    special = {
        TENSOR: "const MetaTensor&",
        TENSOR_LIST: "const TensorList&",
        "DataType": "DType",
        "str": "const std::string&",
        "int64_t[]": "const std::vector<int64_t>&",
    }
    return special.get(argument.type, argument.type)


def _step_arguments(op: Op, step: Step) -> list[str]:
    values = {
        a.name: f"call.{'lists' if a.type == TENSOR_LIST else 'inputs'}[{i}]"
        for i, a in enumerate(op.inputs)
    }
    for i, attribute in enumerate(op.attributes):
        if attribute.type == "DataType":
            getter = "GetDType"
        else:
            getter = (
                "GetOptional" if attribute.optional else f"Get<{_STORED_TYPES[attribute.type]}>"
            )
        values[attribute.name] = f"call.{getter}({i})"
    return [f"/*{name}=*/{values[name]}" for name in step.params] + [
        f"/*{name}=*/&call.outputs[{i}]" for i, name in enumerate(op.new_outputs)
    ]


def infermeta_header(registry: Registry) -> str:
    declarations: dict[str, str] = {}
    for op in registry.values():
        types = {argument.name: _parameter_type(argument) for argument in op.arguments}
        parameters = [f"{types[name]} {name}" for name in op.infer_meta.params]
        parameters += [f"MetaTensor* {name}" for name in op.new_outputs]
        func = op.infer_meta.func
        declarations.setdefault(func, _call(f"void {func}", parameters, 0) + ";\n")
    body = "\n".join(declarations.values())
    return f"""{_BANNER}#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace pmo {{

{body}
}}  // namespace pmo
"""


def ops_header(registry: Registry) -> str:
    body = "".join(f"extern const OpDef k{_camel(name)};\n" for name in registry)
    return f"""{_BANNER}#pragma once

#include "core/op.h"

namespace pmo {{

{body}
}}  // namespace pmo
"""


def _op_definition(op: Op) -> str:
    name = _camel(op.name)
    keyed_input = f"call.inputs[{names(op.inputs).index(op.data_type)}]"
    types = [_ELEMENT_TYPES[dtype] for dtype in op.dtypes]
    kernel = f"{_camel(op.kernel.func)}Kernel<decltype(element)>"
    inputs = _braces(
        _braces([f'"{a.name}"', _flag(a.optional), _flag(a.type == TENSOR_LIST)]) for a in op.inputs
    )
    return f"""static void Infer{name}(Call& call) {{
  RequireDType({keyed_input}, {_braces(f"kDTypeOf<{t}>" for t in types)});
  {_call(op.infer_meta.func, _step_arguments(op, op.infer_meta), 2)};
}}

template <typename Context>
static void Run{name}(const Context& ctx, Call& call) {{
  VisitDType<{", ".join(types)}>({keyed_input}.dtype, [&](auto element) {{
    {_call(kernel, ["ctx", *_step_arguments(op, op.kernel)], 4)};
  }});
}}

const OpDef k{name} = {{
    "{op.name}",
    {inputs},
    {_quoted(op.new_outputs)},
    Infer{name},
    Run{name}<CpuContext>,
    PMO_IF_CUDA(Run{name}<GpuContext>)}};
"""


def ops_source(registry: Registry, kernel_headers: Sequence[str]) -> str:
    includes = "".join(f'#include "{header}"\n' for header in kernel_headers)
    body = "\n".join(_op_definition(op) for op in registry.values())
    return f"""{_BANNER}#include "generated/ops.h"

#include "generated/infermeta.h"
#include "infermeta/checks.h"
{includes}
namespace pmo {{

{body}
}}  // namespace pmo
"""


def _entry_point(op: Op) -> str:
    parameters, inputs, values = ["PmoRuntime* runtime"], [], []
    for tensor in op.inputs:
        parameters.append(f"const PmoTensor* {tensor.name}")
        count = [f"{tensor.name}_size"] if tensor.type == TENSOR_LIST else []
        parameters += [f"int64_t {name}" for name in count]
        inputs.append(_braces([tensor.name, *count]))
    for attribute in op.attributes:
        name = attribute.name
        if attribute.type == "int64_t[]":
            parameters += [f"const int64_t* {name}", f"int64_t {name}_size"]
            values.append(f"std::vector<int64_t>({name}, {name} + {name}_size)")
        elif attribute.type == "str":
            parameters.append(f"const char* {name}")
            values.append(f"std::string({name})")
        else:
            parameters.append(f"{_STORED_TYPES[attribute.type]} {name}")
            values.append(name)
    arguments = [f"pmo::k{_camel(op.name)}", "runtime", _braces(inputs), _braces(values)]
    return f"""{_call(f"PMO_EXPORT int32_t {PREFIX}{op.name}", parameters, 0)} {{
  return {_call("pmo::CallFromC", arguments, 2)};
}}
"""


def entry_points(registry: Registry) -> str:
    body = "\n".join(_entry_point(op) for op in registry.values())
    return f'{_BANNER}#include "bindings/c_api/runtime.h"\n#include "generated/ops.h"\n\n{body}'


def _input_names(op: Op) -> dict[str, str]:
    return {
        a.name: a.name + "@VECTOR" * (a.type == TENSOR_LIST) + "@OPTIONAL" * a.optional
        for a in op.inputs
    }


def _binding_name(op: Op, forward: Op) -> str:
    return f"k{_camel(forward.name)}{'Forward' if op is forward else 'Gradient'}"


def _binding(op: Op, forward: Op, backward: Op | None) -> str:
    """Binds `op` under the name of `forward`: as that op itself, or as its gradient."""
    stand_ins = [names(op.inputs).index(n) for n in backward.no_need_buffer] if backward else []
    positions: tuple[list[int], list[int]] = ([], [])
    if backward:
        layout = TrainLayout(forward, backward)
        positions = layout.forward_positions() if op is forward else layout.gradient_positions()
    fields = [
        f"k{_camel(op.name)}",
        _braces(names(forward.attributes).index(a.name) for a in op.attributes),
        *map(_braces, (stand_ins, []) if op is forward else ([], stand_ins)),
        _braces(map(op.inputs.index, op.inplace)),
        _flag(forward.wrapped),
        *map(_braces, positions),
    ]
    return f"static const Binding {_binding_name(op, forward)} = {_braces(fields)};\n"


def _named_entry(op: Op, forward: Op, inputs: Iterable[str], outputs: Sequence[str]) -> str:
    attributes = _quoted(f"{a.name}: {_STORED_TYPES[a.type]}" for a in forward.attributes)
    updated = {}
    for output, argument in op.updated_inputs.items():
        source = _input_names(op)[argument.name]
        updated[source] = output + source.removeprefix(argument.name)
    outputs = [*outputs[: len(outputs) - len(updated)], *updated.values()]
    inplace = f"\n      .SetInplaceMap({_braces(map(_quoted, updated.items()))})" if updated else ""
    macro = "PMO_BUILD_OP" if op is forward else "PMO_BUILD_GRAD_OP"
    return f"""  {macro}({registered_name(forward)})
      .Inputs({_quoted(inputs)})
      .Outputs({_quoted(outputs)})
      .Attrs({attributes}){inplace}
      .PMO_SET_CALLBACKS({_binding_name(op, forward)});
"""


def _named_entries(op: Op, backward: Op | None) -> str:
    inputs = _input_names(op)
    if not backward:
        return _named_entry(op, op, inputs.values(), op.outputs)
    stand_ins = {name: stand_in(name) for name in backward.no_need_buffer}
    available = {name: name for name in op.outputs} | inputs | stand_ins
    available |= {f"{name}_grad": f"{name}@GRAD" for name in op.outputs}
    outputs = [*op.new_outputs, *stand_ins.values(), *op.updated_inputs]
    return _named_entry(op, op, inputs.values(), outputs) + _named_entry(
        backward,
        op,
        [available[name] for name in names(backward.inputs)],
        [inputs[name.removesuffix("_grad")] + "@GRAD" for name in backward.outputs],
    )


def paddle_registrations(registry: Registry) -> str:
    definitions, rows = [], []
    for op in [op for op in registry.values() if op.has_function]:
        backward = registry[op.backward] if op.backward else None
        bindings = "".join(_binding(each, op, backward) for each in (op, backward) if each)
        adder = f"Add{_camel(op.name)}"
        definitions.append(
            f"{bindings}static void {adder}() {{\n{_named_entries(op, backward)}}}\n"
        )
        gradient = f"&{_binding_name(backward, op)}" if backward else "nullptr"
        fields = [f'"{attribute_types(op)}"', f"&{_binding_name(op, op)}", gradient, adder]
        rows.append(f'    {{"{registered_name(op)}", {_braces(fields)}}},\n')
    body = "\n".join(definitions)
    return f"""{_BANNER}#include "bindings/paddle/operators.h"
#include "generated/ops.h"

namespace pmo {{

{body}
const std::unordered_map<std::string_view, Operator> kOperators = {{
{"".join(rows)}}};

}}  // namespace pmo
"""
