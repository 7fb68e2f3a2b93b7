"""The ways to run an op on NumPy arrays: through Paddle, and through the C entry points."""

import functools
import math

import numpy as np
import pytest

import paddle_moe_ops
from paddle_moe_ops._testing.reference.arrays import joined
from paddle_moe_ops._testing.reference.gradients import trainable
from tests.op_test import map_arrays
from tools import c_api
from tools.registry import names

# All ones is NaN in every float type and -1 in every integer one, and no op returns either unasked.
OUTPUT_POISON = 0xFF
# Scratch must not happen to hold 0 or -1, which kernels use for "nothing".
SCRATCH_POISON = 0x7B


def byte_count(shape, dtype):
    return math.prod(shape) * np.dtype(dtype).itemsize


class HostMemory:
    device = -1

    def stream(self):
        return 0

    def view(self, array):
        return c_api.View(array.ctypes.data, array.shape, array.dtype.name)

    def output(self, shape, dtype, poison=OUTPUT_POISON):
        return np.full(byte_count(shape, dtype), poison, np.uint8).view(dtype).reshape(shape)

    def scratch(self, size):
        return self.output([size], "uint8", SCRATCH_POISON)

    def tile(self, array, times):
        return np.tile(array, times)

    def upload(self, array, shift=0):
        buffer = np.empty(array.size + shift, array.dtype)
        buffer[shift:] = array.ravel()
        return buffer[shift:].reshape(array.shape)

    def download(self, array):
        return array


class CudaMemory(c_api.TorchMemory):
    def __init__(self, poisons=True):
        super().__init__()
        self.poisons = poisons

    def _bytes(self, tensor):
        return tensor.view(-1).view(self.torch.uint8)

    def output(self, shape, dtype, poison=OUTPUT_POISON):
        tensor = super().output(shape, dtype)
        if tensor.numel() and self.poisons:
            self._bytes(tensor).fill_(poison)
        return tensor

    def scratch(self, size):
        return self.output([size], "uint8", SCRATCH_POISON)

    def tile(self, tensor, times):
        return tensor.tile(times)

    def upload(self, array, shift=0):
        tensor = super().output([array.size + shift], array.dtype.name)[shift:]
        if array.size:
            self._bytes(tensor).copy_(self.torch.from_numpy(array.flatten().view(np.uint8)))
        return tensor.view(array.shape)

    def download(self, tensor):
        tensor = tensor.contiguous()
        view = self.view(tensor)
        if not tensor.numel():
            return np.empty(view.shape, view.dtype)
        return self._bytes(tensor).cpu().numpy().view(view.dtype).reshape(view.shape)


class CRunner:
    type_error = TypeError

    def __init__(self, path, memory, act_as=0):
        self.memory = memory
        self.library = c_api.Library(path, memory, act_as)
        self.on_cpu = memory.device < 0

    def upload(self, arguments, shift=0):
        upload = functools.partial(self.memory.upload, shift=shift)
        return {name: map_arrays(upload, value) for name, value in arguments.items()}

    def download(self, tensors):
        """A list of pieces becomes one array."""

        def download(value):
            if isinstance(value, list):
                return joined([download(piece) for piece in value])
            return self.memory.download(value)

        return {name: download(value) for name, value in tensors.items()}

    def run(self, op, arguments, shift=0):
        """With `shift`, every input starts that many elements into its buffer."""
        outputs = self.library.call(op, **self.upload(arguments, shift))
        self.library.synchronize()
        return self.download(outputs)

    def run_autograd(self, op, arguments, output_grads, shift=0):
        """Does what Paddle's autograd would: the forward entry, then its backward_op."""
        backward = self.library.registry[self.library.registry[op].backward]
        known = dict.fromkeys(names(backward.inputs)) | arguments | self.run(op, arguments, shift)
        known |= {f"{name}_grad": grad for name, grad in output_grads.items()}
        grads = self.run(
            backward.name, {n: known[n] for n in names(backward.arguments) if n in known}, shift
        )
        inputs = trainable(arguments, [name.removesuffix("_grad") for name in grads])
        return {name: grads[f"{name}_grad"] for name in inputs}


class PaddleRunner:
    def __init__(self, device):
        import paddle

        from paddle_moe_ops._testing import numpy_bridge

        self.bridge, self.device = numpy_bridge, device
        self.on_cpu = device == "cpu"
        self.type_error = (TypeError, ValueError) if paddle.version.major == "2" else TypeError

    def _after_dirtying(self, arguments, call):
        """Runs twice, so that the second run's outputs reuse memory that was just poisoned."""
        for value in arguments.values():
            if isinstance(value, np.ndarray) and not self.bridge.has_dtype(value.dtype.name):
                pytest.skip(f"this Paddle has no {value.dtype}")
        dirt = [np.full(array.nbytes, OUTPUT_POISON, np.uint8) for array in call().values()]
        paddle_moe_ops.synchronize()
        tensors = [self.bridge.to_paddle(array, self.device) for array in dirt]
        del tensors
        return call()

    def run(self, op, arguments):
        if not self.bridge.can_run(op):
            pytest.skip("this Paddle has no float8")
        return self._after_dirtying(arguments, lambda: self.bridge.run(op, arguments, self.device))

    def run_autograd(self, op, arguments, output_grads):
        return self._after_dirtying(
            arguments, lambda: self.bridge.run_autograd(op, arguments, output_grads, self.device)
        )
