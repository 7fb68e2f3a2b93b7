"""The ways to run an op on NumPy arrays: through Paddle, and through the C entry points."""

import math

import numpy as np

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

    def output(self, shape, dtype):
        return np.full(byte_count(shape, dtype), OUTPUT_POISON, np.uint8).view(dtype).reshape(shape)

    def scratch(self, size):
        return np.full(size, SCRATCH_POISON, np.uint8)

    def upload(self, array, shift):
        buffer = np.empty(array.size + shift, array.dtype)
        buffer[shift:] = array.ravel()
        return buffer[shift:].reshape(array.shape)

    def download(self, array):
        return array


class CudaMemory(c_api.TorchMemory):
    def _bytes(self, tensor):
        return tensor.view(-1).view(self.torch.uint8)

    def output(self, shape, dtype, poison=OUTPUT_POISON):
        tensor = super().output(shape, dtype)
        if tensor.numel():
            self._bytes(tensor).fill_(poison)
        return tensor

    def scratch(self, size):
        return self.output([size], "uint8", SCRATCH_POISON)

    def upload(self, array, shift=0):
        tensor = super().output([array.size + shift], array.dtype.name)[shift:]
        if array.size:
            self._bytes(tensor).copy_(self.torch.from_numpy(array.flatten().view(np.uint8)))
        return tensor.view(array.shape)

    def download(self, tensor):
        view = self.view(tensor)
        if not tensor.numel():
            return np.empty(view.shape, view.dtype)
        return self._bytes(tensor).cpu().numpy().view(view.dtype).reshape(view.shape)


class CRunner:
    type_error = TypeError

    def __init__(self, path, memory, force_portable=False):
        self.memory = memory
        self.library = c_api.Library(path, memory, force_portable)
        self.on_cpu = memory.device < 0

    def upload(self, arguments, shift=0):
        return {
            name: self.memory.upload(value, shift) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }

    def download(self, tensors):
        return {name: self.memory.download(tensor) for name, tensor in tensors.items()}

    def run(self, op, arguments, shift=0):
        """With `shift`, every input starts that many elements into its buffer."""
        return self.download(self.library.call(op, **self.upload(arguments, shift)))

    def run_autograd(self, op, arguments, output_grads, shift=0):
        """Does what Paddle's autograd would: the forward entry, then its backward_op."""
        backward = self.library.registry[self.library.registry[op].backward]
        known = dict.fromkeys(names(backward.inputs)) | arguments | self.run(op, arguments, shift)
        known |= {f"{name}_grad": grad for name, grad in output_grads.items()}
        grads = self.run(
            backward.name, {n: known[n] for n in names(backward.arguments) if n in known}, shift
        )
        return {name.removesuffix("_grad"): grad for name, grad in grads.items()}


class PaddleRunner:
    def __init__(self, device):
        import paddle

        from paddle_moe_ops import _numpy_bridge

        self.bridge, self.device = _numpy_bridge, device
        self.on_cpu = device == "cpu"
        self.type_error = (TypeError, ValueError) if paddle.version.major == "2" else TypeError

    def _after_dirtying(self, call):
        """Runs twice, so that the second run's outputs reuse memory that was just poisoned."""
        dirt = [np.full(array.nbytes, OUTPUT_POISON, np.uint8) for array in call().values()]
        tensors = [self.bridge.to_paddle(array, self.device) for array in dirt]
        del tensors
        return call()

    def run(self, op, arguments):
        return self._after_dirtying(lambda: self.bridge.run(op, arguments, self.device))

    def run_autograd(self, op, arguments, output_grads):
        return self._after_dirtying(
            lambda: self.bridge.run_autograd(op, arguments, output_grads, self.device)
        )
