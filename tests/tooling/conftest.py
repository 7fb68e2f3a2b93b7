import pytest

from paddle_moe_ops._runtime.loader import load_kernels
from tests.tooling.scripts import write_script


@pytest.fixture(scope="session")
def stand_in_compiler(tmp_path_factory):
    """A value for CXX, for tests of the build and not of the kernels.

    It only preprocesses, which finds a missing header or an #error, and links by copying the
    library in use.
    """
    script = f"""
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
case "$*" in
  *-shared*) cp "{load_kernels()}" "$output" ;;
  *) c++ "$@" -M && : >"$output" ;;
esac"""
    return write_script(tmp_path_factory.mktemp("compiler") / "c++", script)
