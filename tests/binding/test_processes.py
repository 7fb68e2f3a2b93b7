"""Forks, and running out of memory."""

import paddle
import pytest

from paddle_moe_ops.incubate.nn import functional as F
from tests.processes import run_python

FORKS = """
import os, signal
import numpy as np
import paddle

def sums():
    from paddle_moe_ops.incubate.nn import functional as F
    x, weight = (paddle.to_tensor(np.ones(s, np.float32)) for s in ([512, 512], [1, 512, 512]))
    outputs = F.fused_rms_norm_ext(x, x[0], 0.0)[0], F.grouped_gemm(x, weight, [512])
    return [float(output.numpy().sum(dtype=np.float64)) for output in outputs]

def in_a_child():
    if os.fork() == 0:
        signal.alarm(100)
        os._exit(sums() != [512**2, 512**3])
    assert os.wait()[1] == 0

in_a_child()  # which loads the kernels itself
sums()
in_a_child()
"""


def test_threaded_ops_work_in_a_forked_child():
    run_python("-c", FORKS, OMP_NUM_THREADS=2)


def test_out_of_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        F.moe_gate_dispatch(paddle.ones([1, 2**20]), paddle.ones([1, 2]), None, 1, 2**29, True)
