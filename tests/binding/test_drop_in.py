import importlib
import inspect
import sys
import textwrap
import types
import warnings

import paddle
import pytest

import paddle_moe_ops
from paddle_moe_ops import compat
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.test_functions import PADDLE_VERSION
from tests.processes import run_on_ranks, run_python

HOMES = [paddle.incubate.nn.functional, paddle.nn.functional]


@pytest.fixture(autouse=True)
def restored():
    yield
    paddle_moe_ops.uninstall()


def install():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        paddle_moe_ops.install()


def everything_in_paddle():
    modules = {n: m for n, m in list(sys.modules.items()) if n.split(".")[0] == "paddle"}
    return {(n, key): id(v) for n, module in modules.items() for key, v in vars(module).items()}


def model_module(monkeypatch, source):
    module = types.ModuleType("a_model")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(textwrap.dedent(source), vars(module))
    return module


def test_every_function_that_paddle_also_has_is_replaced_with_its_signature():
    def signature(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    shared = {(h, name): getattr(h, name) for h in HOMES for name in F.__all__ if hasattr(h, name)}
    install()
    for (home, name), original in shared.items():
        assert getattr(home, name) is getattr(F, name), name
        assert getattr(sys.modules[original.__module__], name) is getattr(F, name), name
        if PADDLE_VERSION >= (3, 3):  # whose signatures ours are
            assert signature(getattr(F, name))[: len(signature(original))] == signature(original)
    for name in filter(lambda name: name.endswith("_grad"), F.__all__):
        assert getattr(paddle._C_ops, name) is getattr(F, name), name
    assert not hasattr(paddle.incubate.nn.functional, "fused_moe_experts")


def test_model_code_reaches_the_kernels(monkeypatch):
    install()
    model = model_module(
        monkeypatch,
        """
        import FusedQuantOps, paddle
        import TokenDispatcherUtils as TDU
        from paddle import _C_ops
        from paddle.incubate.nn.functional import moe_combine

        x, weights = paddle.to_tensor([[1.0], [10.0]]), paddle.to_tensor([[2.0, 3.0]])
        index = paddle.to_tensor([[1, 0]], "int32")
        y = moe_combine(x, weights, index)
        x_grad, terms = _C_ops.moe_combine_grad(x, weights, index, paddle.ones_like(y))
        """,
    )
    assert model.y.tolist() == [[23]] and model.x_grad.tolist() == [[3], [2]]
    assert model.TDU is compat.TokenDispatcherUtils and model.FusedQuantOps is compat.FusedQuantOps


def test_any_number_of_installs_is_undone_by_one_uninstall():
    before = everything_in_paddle()
    for _ in range(2):
        install()
        installed = everything_in_paddle()
        install()
        assert everything_in_paddle() == installed != before
        paddle_moe_ops.uninstall()
        assert everything_in_paddle() == before
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("TokenDispatcherUtils")


def test_a_name_that_an_older_paddle_lacks_comes_and_goes(monkeypatch):
    monkeypatch.delattr(paddle.nn.functional, "moe_permute", raising=False)
    install()
    assert paddle.nn.functional.moe_permute is F.moe_permute
    paddle_moe_ops.uninstall()
    assert not hasattr(paddle.nn.functional, "moe_permute")


def test_uninstall_keeps_a_later_patch(monkeypatch):
    monkeypatch.setattr(paddle.nn.functional, "moe_permute", abs, raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paddle_moe_ops.install()
    paddle.nn.functional.moe_permute = len
    paddle_moe_ops.uninstall()
    assert paddle.nn.functional.moe_permute is len


def test_names_that_were_bound_too_early_are_listed(monkeypatch):
    upstream = types.ModuleType("TokenDispatcherUtils")
    upstream.tokens_zip = lambda: None
    monkeypatch.setitem(sys.modules, upstream.__name__, upstream)
    monkeypatch.setattr(paddle.incubate.nn.functional, "moe_combine", lambda: None, raising=False)
    model_module(
        monkeypatch,
        """
        import paddle.incubate.nn.functional as harmless
        import TokenDispatcherUtils as TDU
        from paddle.incubate.nn.functional import moe_combine as combine
        from TokenDispatcherUtils import tokens_zip

        try:
            import FusedQuantOps
        except ImportError:
            FusedQuantOps = None
        """,
    )
    names = "a_model.FusedQuantOps, a_model.TDU, a_model.combine, a_model.tokens_zip"
    with pytest.warns(RuntimeWarning, match=f"paddle_moe_ops: {names}. Call") as caught:
        paddle_moe_ops.install()
    assert caught[0].filename == __file__
    assert sys.modules["TokenDispatcherUtils"] is compat.TokenDispatcherUtils
    paddle_moe_ops.uninstall()
    assert sys.modules["TokenDispatcherUtils"] is upstream


def test_importing_the_package_changes_nothing_in_paddle():
    run_python(
        "-c",
        """if True:
        import sys, paddle_moe_ops
        assert "paddle" not in sys.modules
        import paddle
        homes = paddle.incubate.nn.functional, paddle.nn.functional, paddle._C_ops
        before = [dict(vars(home)) for home in homes]
        import paddle_moe_ops.compat, paddle_moe_ops.distributed, paddle_moe_ops.incubate.nn
        assert before == [vars(home) for home in homes]
        assert not {"TokenDispatcherUtils", "FusedQuantOps", "paddlefleet_ops"} & set(sys.modules)
        """,
    )


COUNTS = """
import paddle
from paddle.incubate.nn.functional import int_bincount

def count():
    print("counts", int_bincount(paddle.to_tensor([1, 1]), 0, 2, "int64").tolist(), flush=True)
    assert int_bincount.__module__.startswith("paddle_moe_ops")
"""


def run(folder, *words, **options):
    return run_python("-m", "paddle_moe_ops", "run", *words, cwd=folder, **options)


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/sibling.py").write_text(COUNTS)
    (tmp_path / "src/train.py").write_text(
        "import importlib.util, os, sys\n"
        "os.environ['FLAGS_call_stack_level'] = '2'\n"
        "origin = importlib.util.find_spec('paddle').origin\n"
        "import paddle, sibling\n"
        "assert origin == paddle.__file__\n"
        "sibling.count()\n"
        "print(__name__, sys.argv[1:], *paddle.get_flags('FLAGS_call_stack_level').values())\n"
        "sys.exit(7)\n"
    )
    result = run(tmp_path, "src/train.py", "-m", "--help", "--", "a b", succeeds=False)
    assert result.stdout == "counts [0, 2]\n__main__ ['-m', '--help', '--', 'a b'] 2\n"
    assert result.returncode == 7


@pytest.mark.parametrize(
    "first",
    [
        "from TokenDispatcherUtils import tokens_zip",
        "import paddlefleet_ops.deep_ep as deep_ep",
        "from paddle_moe_ops.incubate.nn import MoELayer",
        "import paddle_moe_ops; paddle_moe_ops.install()",
    ],
)
def test_a_module_may_import_anything_first(tmp_path, first):
    (tmp_path / "train.py").write_text(f"{first}\n{COUNTS}\ncount()")
    assert run(tmp_path, "-m", "train").stdout == "counts [0, 2]\n"


def test_spawned_processes_use_the_operators_too(tmp_path):
    (tmp_path / "train.py").write_text(
        f"{COUNTS}\n"
        "if __name__ == '__main__':\n"
        "    import multiprocessing\n"
        "    child = multiprocessing.get_context('spawn').Process(target=count)\n"
        "    child.start()\n"
        "    child.join()\n"
        "    raise SystemExit(child.exitcode)\n"
    )
    assert run(tmp_path, "train.py").stdout == "counts [0, 2]\n"


def test_the_launcher_can_start_the_command(tmp_path):
    (tmp_path / "train.py").write_text(f"{COUNTS}\ncount()")
    command = [sys.executable, "-m", "paddle_moe_ops", "run", tmp_path / "train.py"]
    assert all("counts [0, 2]" in text for text in run_on_ranks(2, tmp_path / "logs", *command))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the script"),
        (["absent.py"], "there is none at 'absent.py'"),
        (["-m", "absent.train"], "but received 'absent.train'"),
        (["-m", "paddle.distributed.launch", "train.py"], "Launch this command instead"),
    ],
)
def test_a_program_that_cannot_run_is_refused(tmp_path, words, message):
    assert message in run(tmp_path, *words, succeeds=False).stderr
