import pytest


@pytest.fixture(scope="session")
def quick_compiler(tmp_path_factory):
    """A value for CXX that does not optimise, for tests of the build and not of the kernels."""
    compiler = tmp_path_factory.mktemp("compiler") / "c++"
    compiler.write_text('#!/bin/sh\nexec c++ "$@" -O0\n')
    compiler.chmod(0o755)
    return compiler
