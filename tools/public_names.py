"""What a namespace exports, and how the hand-written part of it is found."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Definition:
    name: str
    signature: str
    doc: str
    arguments: dict[str, str]
    results: dict[str, str]


def _section(text: str) -> dict[str, str]:
    """Reads `name: description` entries, whose further lines are indented more deeply."""
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return {name: " ".join(description.split()) for name, description in entries}


def _definition(node: ast.FunctionDef | ast.ClassDef, lines: list[str]) -> Definition:
    rest, _, results = (ast.get_docstring(node) or "").partition("\n\nReturns:")
    doc, _, arguments = rest.partition("\n\nArgs:")
    header = "\n".join(lines[node.lineno - 1 : node.body[0].lineno - 1])
    signature = header.removeprefix("def ").removesuffix(":")
    return Definition(node.name, signature, doc, _section(arguments), _section(results))


def hand_written(folder: Path) -> list[Definition]:
    """The functions and classes that the package imports from its own modules."""
    package = ast.parse((folder / "__init__.py").read_text(encoding="utf-8"))
    imports = [node for node in package.body if isinstance(node, ast.ImportFrom) and node.level]
    exported = {(node.module, alias.name) for node in imports for alias in node.names}
    definitions = []
    for path in sorted(folder.glob("*.py")):
        source = path.read_text(encoding="utf-8")
        for node in ast.parse(source).body:
            if (
                isinstance(node, (ast.FunctionDef, ast.ClassDef))
                and (path.stem, node.name) in exported
            ):
                definitions.append(_definition(node, source.splitlines()))
    return definitions
