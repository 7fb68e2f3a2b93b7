"""The `__all__` of a package that joins generated and hand-written functions."""

from __future__ import annotations

from typing import Any


def list_public_names(namespace: dict[str, Any]) -> None:
    """A literal list would need an edit for each new op. Type checkers go by the imports."""
    namespace["__all__"] = sorted(name for name in namespace if not name.startswith("_"))
