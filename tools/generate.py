"""Regenerates everything that follows from ops.yaml: `python -m tools.generate [--check]`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tools import emit_cpp, emit_docs, emit_python, public_names
from tools.registry import NAMESPACES, REGISTRY, ROOT, Registry, RegistryError, load_registry


def generated_files(registry: Registry) -> dict[str, str]:
    headers = sorted(
        f"kernels/ops/{path.name}" for path in ROOT.glob("csrc/kernels/ops/*_kernel.h")
    )
    files = {
        "csrc/generated/infermeta.h": emit_cpp.infermeta_header(registry),
        "csrc/generated/ops.h": emit_cpp.ops_header(registry),
        "csrc/generated/ops.cc": emit_cpp.ops_source(registry, headers),
        "csrc/generated/c_entry_points.cc": emit_cpp.entry_points(registry),
        "csrc/generated/paddle_registrations.cc": emit_cpp.paddle_registrations(registry),
        "paddle_moe_ops/_generated/__init__.py": f"# {emit_python.NOTICE}\n",
        "paddle_moe_ops/_generated/op_table.py": emit_python.table(registry),
    }
    for namespace in NAMESPACES:
        exported = emit_python.definitions(namespace, registry)
        exported += public_names.hand_written(ROOT / namespace.folder)
        module = f"paddle_moe_ops/_generated/{namespace.generated}.py"
        files[module] = emit_python.functions(namespace, registry)
        files[f"docs/{namespace.page}"] = emit_docs.reference(namespace, exported)
    return files


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; fail if a file is stale"
    )
    parser.add_argument("--registry", type=Path, default=REGISTRY, help="default: ops.yaml")
    parser.add_argument("--output", type=Path, default=ROOT, help="default: the repository")
    options = parser.parse_args(arguments)
    try:
        files = generated_files(load_registry(options.registry))
    except (RegistryError, OSError) as error:
        print(f"{options.registry.name}: {error}", file=sys.stderr)
        return 1

    stale = False
    for name, text in files.items():
        path = options.output / name
        if path.exists() and path.read_text(encoding="utf-8") == text:
            continue
        if options.check:
            print(f"{name} is stale; run `python -m tools.generate`", file=sys.stderr)
            stale = True
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            print(f"wrote {name}")
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
