"""Compiles the kernels. setup.py imports this too, so it needs only the standard library."""
