"""`install` and the libraries of Paddle's stack, where they are absent and where they are not."""

import importlib.util
import sys

import paddle
import pytest

import paddle_moe_ops
from paddle_moe_ops import compat
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops.distributed import _dispatchers
from tests.binding.test_drop_in import install, model_module, restored  # noqa: F401

absent = pytest.mark.skipif(
    any(map(importlib.util.find_spec, ["paddlefleet_ops", "paddle.incubate.fp8"])),
    reason="the real library is installed",
)


@absent
def test_every_spelling_of_the_imports(monkeypatch):
    install()
    model = model_module(
        monkeypatch,
        """
        import paddle, paddlefleet_ops
        import paddlefleet_ops.deep_ep as deep_ep
        import paddle.incubate.fp8.deep_gemm.jit_kernels.utils as utils
        from paddle.distributed.communication import deep_ep as paddles_deep_ep
        from paddle.incubate.fp8 import deep_gemm as paddles_deep_gemm
        from paddlefleet_ops import deep_gemm, is_deep_ep_available, is_sonic_moe_available
        from paddlefleet_ops.deep_ep import Buffer
        """,
    )
    assert model.deep_gemm is model.paddles_deep_gemm is compat.deep_gemm
    assert model.deep_ep is model.paddles_deep_ep is compat.deep_ep
    assert model.utils is compat.deep_gemm.jit_kernels.utils
    assert model.is_deep_ep_available() and not model.is_sonic_moe_available()
    paddle_moe_ops.uninstall()
    assert not [
        name for name in sys.modules if name.startswith(("paddlefleet", "paddle.incubate.fp8"))
    ]


@absent
@pytest.mark.parametrize(
    ("line", "error", "library", "name"),
    [
        (
            "from paddlefleet_ops import w4a8_quantize",
            ImportError,
            "paddlefleet_ops",
            "w4a8_quantize",
        ),
        ("import paddlefleet_ops.sonicmoe.functional", ImportError, "paddlefleet_ops", "sonicmoe"),
        ("from paddle.incubate.fp8.deep_gemm import bench", ImportError, "deep_gemm", "bench"),
        ("paddlefleet_ops.hybrid_ep", AttributeError, "paddlefleet_ops", "hybrid_ep"),
        ("paddlefleet_ops.deep_gemm.fp8_einsum", AttributeError, "deep_gemm", "fp8_einsum"),
        ("paddlefleet_ops.deep_ep.ElasticBuffer", AttributeError, "deep_ep", "ElasticBuffer"),
    ],
)
def test_a_name_that_we_lack_says_so(line, error, library, name):
    install()
    with pytest.raises(error, match=f"{library} is paddle_moe_ops' .* has no '{name}'"):
        exec(f"import paddlefleet_ops\n{line}")


@absent
def test_a_layer_that_asks_for_deep_ep_is_not_given_ours():
    install()
    with pytest.raises(RuntimeError, match="needs a Paddle or paddlefleet_ops that has DeepEP"):
        _dispatchers.checked_dispatcher(Checker("MoELayer"), "deep_ep", object(), 0)


REAL_DEEP_GEMM = """
caps = []
set_num_sms = caps.append
def m_grouped_bf16_gemm_nn_contiguous(*arguments, **keywords): return "theirs"
def m_grouped_fp8_fp4_gemm_nt_contiguous(): return "theirs"
"""
REAL_OPS = """
from . import deep_ep
def fused_swiglu_scale(*arguments): return "theirs"
def count_cumsum(*arguments): return "theirs"
def is_deep_gemm_available(): return "deep_gemm" in globals()
"""


@pytest.fixture
def real(tmp_path, monkeypatch):
    """A folder for an installed paddlefleet_ops."""
    package = tmp_path / "paddlefleet_ops"
    package.mkdir()
    (package / "__init__.py").write_text(f"from . import deep_gemm\n{REAL_OPS}")
    (package / "deep_gemm.py").write_text(REAL_DEEP_GEMM)
    (package / "deep_ep.py").write_text("Buffer = 'theirs'")
    monkeypatch.syspath_prepend(tmp_path)
    yield package
    paddle_moe_ops.uninstall()
    paddle_moe_ops.set_num_sms(None)
    for name in [name for name in sys.modules if name.startswith("paddlefleet_ops")]:
        del sys.modules[name]


def assert_ours_where_we_have_it(deep_gemm):
    gemm = deep_gemm.m_grouped_bf16_gemm_nn_contiguous
    tensors = paddle.ones([2, 3]), paddle.ones([1, 3, 1]), paddle.zeros([2, 1])
    gemm(*tensors, paddle.zeros([2], "int32"))
    assert tensors[2].tolist() == [[3], [3]]
    with pytest.raises(ValueError, match="m_indices must have shape"):
        gemm(*tensors, paddle.zeros([5], "int32"))
    assert gemm(*tensors, paddle.zeros([1], "int32"), use_psum_layout=True) == "theirs"
    assert deep_gemm.m_grouped_fp8_fp4_gemm_nt_contiguous() == "theirs"
    deep_gemm.set_num_sms(112)
    assert deep_gemm.caps == [112] == [compat.deep_gemm.get_num_sms()]


@pytest.mark.parametrize("imported_first", [False, True])
def test_an_installed_library_keeps_its_deep_ep_and_all_that_we_lack(real, imported_first):
    if imported_first:
        importlib.import_module("paddlefleet_ops")
    install()
    assert ("paddlefleet_ops" in sys.modules) == imported_first
    library = importlib.import_module("paddlefleet_ops")
    assert library.__file__ == library.__loader__.path == str(real / "__init__.py")
    assert importlib.import_module("paddlefleet_ops.deep_ep").Buffer == "theirs"
    assert library.deep_ep.Buffer == library.count_cumsum() == "theirs"
    assert library.fused_swiglu_scale(paddle.zeros([1, 2]), paddle.ones([1])).tolist() == [[0]]
    assert_ours_where_we_have_it(library.deep_gemm)
    paddle_moe_ops.uninstall()
    assert library.fused_swiglu_scale(paddle.zeros([1, 2]), paddle.ones([1])) == "theirs"


def test_an_installed_library_with_no_deep_gemm_for_this_gpu_gains_ours(real):
    (real / "__init__.py").write_text(REAL_OPS)
    install()
    assert importlib.import_module("paddlefleet_ops.deep_gemm") is compat.deep_gemm
    library = sys.modules["paddlefleet_ops"]
    assert library.deep_gemm is compat.deep_gemm and library.is_deep_gemm_available()


@absent
def test_paddles_own_deep_gemm_and_deep_ep_stay(real, monkeypatch):
    (real / "fp8").mkdir()
    (real / "fp8/__init__.py").touch()
    (real / "fp8/deep_gemm.py").write_text(REAL_DEEP_GEMM)
    for package in (paddle.incubate, paddle.distributed.communication):
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(real)])
    install()
    names = "paddle.incubate.fp8", "paddle.incubate.fp8.deep_gemm"
    try:
        assert_ours_where_we_have_it(importlib.import_module(names[1]))
        spec = importlib.util.find_spec("paddle.distributed.communication.deep_ep")
        assert spec.origin == str(real / "deep_ep.py")
    finally:
        del sys.modules[names[0]], sys.modules[names[1]], paddle.incubate.fp8


def test_an_op_that_was_imported_too_early_is_listed(real, monkeypatch):
    model_module(monkeypatch, "from paddlefleet_ops import deep_gemm, fused_swiglu_scale")
    with pytest.warns(RuntimeWarning, match=r"paddle_moe_ops: a_model.fused_swiglu_scale\. "):
        paddle_moe_ops.install()


@pytest.mark.skipif(
    not hasattr(paddle.incubate.nn.functional, "moe_gate_dispatch_and_quant"), reason="needs it"
)
def test_paddles_own_callers_reach_the_kernels():
    install()
    file = sys.modules["paddle.incubate.nn.functional.moe_gate_dispatch_and_quant"]
    x = paddle.full([2, 128], 3, "bfloat16")
    arguments = x, paddle.to_tensor([[0.9, 0.1], [0.2, 0.8]]), None, 1, 1, True, True
    fp8_data, scales, weights, *_ = file.math_moe_gate_dispatch_and_quant(*arguments)
    assert (fp8_data.astype("float32") * scales[:2] == 3).all()
    assert weights.flatten().tolist() == pytest.approx([0.9, 0.8])
