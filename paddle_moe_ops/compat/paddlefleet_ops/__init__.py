"""PaddleFleet's MoE ops, with its `deep_gemm` and `deep_ep`."""

from paddle_moe_ops._runtime import exports as _exports
from paddle_moe_ops.compat import deep_ep as deep_ep
from paddle_moe_ops.compat import deep_gemm as deep_gemm
from paddle_moe_ops.compat._lacking import module_getattr as _module_getattr

from ._available import *  # noqa: F403
from ._quant import *  # noqa: F403
from ._routing import *  # noqa: F403
from ._swiglu import *  # noqa: F403
from ._tokens import *  # noqa: F403

_exports.list_public_names(globals())
__getattr__ = _module_getattr("paddlefleet_ops")
