"""Compiles the kernels. setup.py imports this too, so it needs only the standard library."""


class BuildError(ImportError):
    """The kernels cannot be compiled; the message says what is needed."""
