import os

import pytest

from paddle_moe_ops._build import compiler, extension, toolchain


@pytest.mark.parametrize(
    ("setting", "codes"),
    [
        ("8.0;9.0", ["sm_80", "sm_90a"]),
        ("9.0a, 9.0 80", ["sm_80", "sm_90a"]),
        ("8.6;10.0+PTX", ["sm_86", "sm_100", "compute_100"]),
    ],
)
def test_each_requested_gpu_is_built_once(monkeypatch, setting, codes):
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", setting)
    assert [flag.split(",code=")[1] for flag in toolchain.requested_gpu_targets().flags] == codes


@pytest.mark.parametrize("setting", ["7.5", "Hopper", "9"])
def test_a_bad_gpu_list_is_refused(monkeypatch, setting):
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", f"8.0;{setting}")
    with pytest.raises(toolchain.BuildError, match=f"8.0 or later.*'{setting}'"):
        toolchain.requested_gpu_targets()


def test_installed_kernels_serve_unless_other_gpus_are_asked_for(tmp_path):
    def target(*gpus):
        return extension.Target(
            "3.3.1", "digest", True, toolchain.GpuTargets(gpus, ()) if gpus else None
        )

    library = tmp_path / extension.LIBRARY_FOLDER / target(90).library_name
    library.parent.mkdir()
    library.touch()
    assert [t.find_in(library.parent) for t in (target(90), target(), target(80))] == [
        library,
        library,
        None,
    ]


def test_an_object_is_rebuilt_only_when_a_header_changes(tmp_path):
    header, source = tmp_path / "a header.h", tmp_path / "unit.cc"
    header.write_text("int value = 1;\n")
    source.write_text('#include "a header.h"\n')
    for path in (header, source):
        os.utime(path, (0, 0))

    def build():
        built = compiler.compile_unit(toolchain.find(cuda=False), compiler.Unit(source), tmp_path)
        return built.stat().st_ino, built.read_bytes()

    first = build()
    assert build() == first
    header.write_text("int value = 2;\n")
    assert build()[1] != first[1]
