"""The copies of weights, with the device's check off, so that only the host finds changes."""

import numpy as np
import paddle

from paddle_moe_ops._generated import functional as generated
from paddle_moe_ops.incubate.nn import _weight_cache


def blind_the_device(monkeypatch):
    """Returns a list that gains an item for each weight that is converted."""
    conversions = []

    def blinded(op, parts_each):
        def refresh(weights, digests, *rest):
            *others, samples, caller = rest
            for i in [i for i, digest in enumerate(digests) if not digest.numpy().any()]:
                conversions.append(weights[i].shape)
                own = slice(parts_each * i, parts_each * (i + 1))
                others_of_one = [o[own] if isinstance(o, list) else o for o in others]
                op([weights[i]], [digests[i]], *others_of_one, [samples[i]], caller)

        return refresh

    for name, parts_each in (("fp8_weights_refresh", 2), ("rounded_weights_refresh", 1)):
        monkeypatch.setattr(generated, name, blinded(getattr(generated, name), parts_each))
    return conversions


def bits_of_copy(weight):
    """Also checks that they are those of the weight as it is now."""
    with paddle.no_grad():
        if weight.dtype == paddle.float32:
            (copy,) = _weight_cache.rounded([weight], paddle.float16, "test")
            wanted = weight.numpy().astype(np.float16)
        else:
            copy = _weight_cache.quantised([weight], "block", "test")[0][0].view("uint8")
            wanted = generated.fp8_weight_quant(weight)[0].view("uint8").numpy()
    np.testing.assert_array_equal(copy.numpy(), wanted)
    return wanted.tobytes()
