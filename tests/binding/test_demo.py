import re

import numpy as np
import pytest

from tests.processes import run_python
from tools.registry import ROOT

DEMO = ROOT / "examples/train_lm.py"


def test_the_model_learns(demo_run):
    losses = [float(loss) for loss in re.findall(r"s  loss (\S+)  expert load", demo_run.printed)]
    held_out, baseline = map(
        float, re.search(r"held-out loss (\S+) .* give (\S+)", demo_run.printed).groups()
    )
    assert losses[0] > 5 > 3 > losses[-1]
    assert held_out < baseline - 0.3


def test_the_model_writes_something_like_its_text(demo_run):
    lines = demo_run.printed.partition("the model writes:\n")[2].splitlines()
    written = " ".join(line.removeprefix("  | ") for line in lines)
    # Of random bytes, a tenth would be.
    assert len(lines) > 1 and len(re.findall("[a-z ]", written)) > 0.8 * len(written)
    assert len(set(written)) > 10


def test_the_float8_loss_follows_the_unquantised_one():
    def losses(*flags):
        printed = run_python(DEMO, "--preset", "deepseek_v3", "--steps", "60", *flags).stdout
        return np.array(re.findall(r"loss (\d\S+)", printed), float)

    plain, float8 = losses(), losses("--fp8")
    assert plain[-1] < 3.1 and (plain != float8).any()
    np.testing.assert_allclose(float8, plain, rtol=0.02)


def test_any_bytes_will_do(tmp_path):
    text = tmp_path / "a text.txt"
    text.write_bytes(("größer 专家\r\n" * 100).encode("utf-16")[:490])
    assert "490 bytes of" in run_python(DEMO, "--text", text, "--steps", "2").stdout


@pytest.mark.parametrize(
    ("content", "message"), [(None, "cannot read --text"), (b"short", "but has 5")]
)
def test_an_unusable_text_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "text").write_bytes(content)
    assert message in run_python(DEMO, "--text", tmp_path / "text", succeeds=False).stderr
