import re
from pathlib import Path

import paddle
import pytest

from tests.binding.plain_moe import assert_close, make_layer, wide
from tests.processes import run_on_ranks
from tools.registry import ROOT


# An odd number of ranks takes another route through gloo.
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_on_real_ranks(ranks, tmp_path):
    given = paddle.nn.Sequential(make_layer(num_experts=12)).state_dict()
    paddle.save(given, str(tmp_path / "given.pdparams"))
    script = Path(__file__).with_name("on_ranks.py")
    for printed in run_on_ranks(ranks, tmp_path / "logs", script, tmp_path):
        assert re.search(r"\n\d\d passed", printed), printed
    gathered = paddle.load(str(tmp_path / "gathered.pdparams"))
    assert_close(*({k: wide(t) for k, t in state.items()} for state in (gathered, given)), 0)


def test_the_demo_learns_on_two_ranks(tmp_path):
    printed = run_on_ranks(2, tmp_path, ROOT / "examples/train_lm.py", "--steps", "80")
    first, second = (re.search(r"held-out loss (\S+) .* give (\S+)", text) for text in printed)
    assert first.groups() == second.groups()
    assert float(first[1]) < float(first[2]) - 0.3
