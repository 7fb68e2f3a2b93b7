"""paddleformers' pre-training layers on two ranks. One launch runs all the tests of ranks/."""

from pathlib import Path

from tests.distributed.test_expert_parallel import launch


def test_deepseek_v3_and_ernie_match_float64_and_train(tmp_path):
    folder = Path(__file__).with_name("ranks")
    launch(2, tmp_path, folder / "deepseek_v3", folder / "ernie")
