"""Paddle copies its table of custom ops on every eager call, so ours must stay out of it."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.old_paddle import PADDLE_VERSION
from tests.binding.test_stored_formats import FIXTURES
from tests.processes import run_python

ONE_PROCESS = """
import sys
import numpy as np
import paddle
from paddle.inference import Config, create_predictor
from paddle_moe_ops.incubate.nn import MoELayer, functional as F

def newly_registered(seen=set()):
    names = {proto.type for proto in paddle.base.framework.get_all_op_protos()}
    new = sorted(name for name in names - seen if name.startswith("pmo_"))
    seen.update(names)
    return new

def gemm(x):
    return F.batched_gemm(x, paddle.ones([1, 8, 2]), [3])

layer, x = MoELayer.ernie_4_5(hidden_size=8, expert_width=4, num_experts=8), paddle.randn([3, 8])
sum(output.sum() for output in layer(x)).backward()
F.grouped_gemm(x, paddle.ones([1, 8, 2]), [3], out=paddle.zeros([3, 2]))
assert newly_registered() == ["pmo_run", "pmo_train"]

paddle.jit.to_static(gemm, full_graph=True)(x)
assert newly_registered() == ["pmo_batched_gemm"]

stored = np.load(f"{sys.argv[1]}/rms_norm.npz")
y = paddle.jit.load(f"{sys.argv[1]}/rms_norm")(paddle.to_tensor(stored["x"]))
np.testing.assert_allclose(y.numpy(), stored["output_0"], 1e-5)
assert newly_registered() == ["pmo_fused_rms_norm_ext"]

stored = np.load(f"{sys.argv[1]}/moe_layer.npz")
config = Config(f"{sys.argv[1]}/moe_layer.json", f"{sys.argv[1]}/moe_layer.pdiparams")
y = create_predictor(config).run([paddle.to_tensor(stored["x"])])[0]
np.testing.assert_allclose(y.numpy(), stored["output_0"], 1e-4, 1e-5)
"""


@pytest.mark.skipif(PADDLE_VERSION < (3, 3), reason="Paddle 3.3 saved the graphs")
def test_an_op_is_registered_by_name_only_when_a_graph_needs_it(tmp_path):
    (script := tmp_path / "script.py").write_text(ONE_PROCESS)  # to_static reads the source
    printed = run_python(script, FIXTURES / "graphs_1")
    assert "has been registered" not in printed.stderr


def test_no_grad_records_nothing():
    x, scale = paddle.ones([2, 4]), paddle.to_tensor(np.ones(4, "float32"), stop_gradient=False)
    with paddle.no_grad():
        y = F.fused_rms_norm_ext(x, scale)[0]
    assert y.stop_gradient and y.is_leaf
    assert not scale.stop_gradient
