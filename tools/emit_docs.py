"""Writes a namespace's reference page."""

from __future__ import annotations

from collections.abc import Sequence

from tools.emit_python import NOTICE
from tools.public_names import Definition
from tools.registry import Namespace


def _table(title: str, docs: dict[str, str]) -> str:
    lines = [f"| `{name}` | {text.replace('*', '&ast;')} |" for name, text in docs.items()]
    return "\n".join([f"| {title} | |", "|---|---|", *lines]) if docs else ""


def _section(definition: Definition) -> str:
    parts = [
        f"## {definition.name}",
        f"```python\n{definition.signature}\n```",
        definition.doc,
        _table("Argument", definition.arguments),
        _table("Result", definition.results),
    ]
    return "\n\n".join(filter(None, parts))


def reference(namespace: Namespace, exported: Sequence[Definition]) -> str:
    index = "\n".join(f"- [{d.name}](#{d.name.lower()})" for d in exported)
    body = "\n\n".join(map(_section, exported))
    return f"""<!-- {NOTICE} -->
# `{namespace.module}`

{namespace.summary}

S or T is the number of tokens, H the hidden size, E the number of experts, k or K the choices per
token, C the capacity, and R or U the number of rows after dispatch. A pair (s, j) is choice j of
token s. [Behaviour](behaviour.md) has the rules that all functions share.

{index}

{body}
"""
