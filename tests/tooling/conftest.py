import pytest

from paddle_moe_ops._runtime.loader import load_kernels
from tests.tooling.scripts import write_script


@pytest.fixture(scope="session")
def quick_compiler(tmp_path_factory):
    """A value for CXX that does not optimise, for tests of the build and not of the kernels."""
    return write_script(tmp_path_factory.mktemp("compiler") / "c++", 'exec c++ "$@" -O0')


@pytest.fixture(scope="session")
def stand_in_compiler(tmp_path_factory):
    """A value for CXX that compiles only broken.cc, and links by copying the library in use."""
    script = f"""
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
case "$*" in
  *broken.cc*) exec c++ "$@" ;;
  *-shared*) cp "{load_kernels()}" "$output" ;;
  *) : >"$output" ;;
esac"""
    return write_script(tmp_path_factory.mktemp("compiler") / "c++", script)
