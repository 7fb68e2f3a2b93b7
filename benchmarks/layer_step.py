"""The ops that MoELayer issues for a forward and a backward pass, through the C entry points.

This needs neither torch nor a GPU, so that a test can compare it with the layer.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.layer_shapes import GPT_OSS_ALPHA, LOSS_COEFF, LayerShape, is_weight
from tools.c_api import Library
from tools.registry import names

Tensors = dict[str, Any]
Filled = Callable[[tuple[int, ...], "float | None", str], Any]  # shape, value or None, and dtype

_FP8_PARTS = ("data", "scales", "data_t", "scales_t")
_DIGESTS, _SAMPLES, _READ_WHOLE = 256, 32768, 8 << 20  # as in the layer's weight cache
ROUTER: Tensors = {"score_function": "softmax", "norm_min": 2.0**-23, "scaling_factor": 1.0}
ROUTER |= {"num_groups": 1, "loss_coeff": LOSS_COEFF, "sequence_loss": False}
_GATE: Tensors = ROUTER | {"score_function": "sigmoid", "norm_min": 0.0, "loss_coeff": 0.0}
_GATE |= {"k": 1, "normalize": False, "group_score_k": 1}


def _of_shared(tensors: Tensors) -> Tensors:
    return {n.removeprefix("shared_"): t for n, t in tensors.items() if n.startswith("shared_")}


class LayerStep:
    """A call returns y, any loss, and the gradient of each of `shape.trained()`, by name."""

    def __init__(
        self,
        library: Library,
        shape: LayerShape,
        inputs: Mapping[str, Any],
        fp8: bool,
        filled: Filled,
    ) -> None:
        """`inputs` also hold y_grad, and without a router expert_ids. FP8 rows have `*_scales`."""
        self._library, self._shape, self._fp8, self._filled = library, shape, fp8, filled
        self._weights = [name for name in shape.input_shapes() if is_weight(name)]
        self._given = dict(inputs)
        self._loss_grad, self._bias = (
            filled((), 1, "float32"),
            filled((shape.experts,), 0, "float32"),
        )
        self._loads = [filled((size,), 0, "int64") for size in (shape.experts, 1)]
        self._digests = [filled((_DIGESTS,), 0, "int64") for _ in self._weights]
        for name in self._weights if fp8 else ():
            parts = library.call("fp8_weight_quant", weight=inputs[name]).values()
            self._given |= {f"{name}_{part}": t for part, t in zip(_FP8_PARTS, parts)}
        self.main_grads = {
            name: filled(tuple(inputs[name].shape), 0, "float32")
            for name in self._weights
            if shape.main_grad
        }
        whole = not shape.lora_rank
        self._flags = {f"{n}_trains": whole and n in inputs for n in ("w1", "w2")}
        self._flags |= {f"shared_{n}_trains": f"shared_{n}" in inputs for n in ("w1", "w2")}
        self._flags |= {"x_trains": True, "weight_trains": whole, "lora_trains": not whole}
        self._flags["biases_train"] = whole and shape.biases
        self._maths = {
            "recipe": "block" if fp8 else "none",
            "activation": shape.activation,
            "limit": shape.limit,
            "alpha": GPT_OSS_ALPHA,
            "weigh_input": shape.weigh_input,
            "lora_scale": 1.0,
        }

    def __call__(self) -> Tensors:
        shape, known = self._shape, dict(self._given)
        results, routers = {}, []
        if shape.router:
            settings = ROUTER | {"k": shape.k, "normalize": shape.k > 1, "bias": self._bias}
            router = self._route(known["router"], known.get("logit_bias"), self._loads[0], settings)
            known |= {name: router[name] for name in ("expert_ids", "weights")}
            results["loss"] = router["loss"]
            routers.append(("router", "weights", router | {"loss_grad": self._loss_grad}))
        if shape.shared_gate:
            gate = self._route(known["shared_gate"], None, self._loads[1], _GATE)
            known["shared_weights"] = gate["weights"]
            routers.append(("shared_gate", "shared_weights", gate))
        if self._fp8:
            self._check_fp8_weights()
        in_steps = shape.main_grad or shape.lora_rank or shape.received
        results |= self._in_steps(known) if in_steps else self._as_one_op(known)
        for name, weights, saved in reversed(routers):
            arriving = {"weights_grad": results[weights], "x_link_grad": results.pop("x")}
            grads = self._call("moe_router_backward", saved | arriving)
            results |= {"x": grads["x_grad"], name: grads["weight_grad"]}
            results["logit_bias"] = grads["logit_bias_grad"]
        return {name: results[name] for name in ("y", "loss", *shape.trained()) if name in results}

    def _call(self, op: str, known: Tensors) -> Tensors:
        """An input that is not known is None."""
        absent = dict.fromkeys(names(self._library.registry[op].inputs))
        return self._library.call(op, **absent | self._flags | self._maths | known)

    def _route(self, weight: Any, logit_bias: Any, load: Any, settings: Tensors) -> Tensors:
        known = {"x": self._given["x"], "weight": weight, "logit_bias": logit_bias, "load": load}
        return known | settings | self._call("moe_router", known | settings)

    def _check_fp8_weights(self) -> None:
        given, weights = self._given, self._weights
        known: Tensors = {"weights": [given[name] for name in weights], "digests": self._digests}
        for part in ("data", "scales"):
            known[part] = [given[f"{name}_{part}{t}"] for name in weights for t in ("", "_t")]
        samples = [_SAMPLES * (weight.nbytes > _READ_WHOLE) for weight in known["weights"]]
        self._call("fp8_weights_refresh", known | {"samples": samples})

    def _as_one_op(self, known: Tensors) -> Tensors:
        saved = self._call("moe_experts_ext", known)
        grads = self._call("moe_experts_ext_backward", known | saved)
        return {"y": saved["y"]} | {n.removesuffix("_grad"): grad for n, grad in grads.items()}

    def _in_steps(self, known: Tensors) -> Tensors:
        sets = {"": known}
        if self._shape.shared_width:
            tokens = {name: known[name] for name in ("x", "y_grad")}
            sets = {"shared_": _of_shared(known) | tokens | {"weigh_input": False}, "": known}
        y = x_grad = None
        for own in sets.values():
            own |= self._call("moe_experts_fprop", self._of_pass(own, "_t") | {"addend": y})
            y = own.pop("y")
            if "expert_ids" not in own:
                del own["pair_rows"], own["counts"]
        for own in sets.values():
            unused = {} if self._shape.lora_rank else {"x": None, "lora_rows": None}
            own |= self._call(
                "moe_experts_dgrad", self._of_pass(own, "") | unused | {"addend": x_grad}
            )
            x_grad = own.pop("x_grad")
        results = {"y": y, "x": x_grad}
        for own in sets.values():
            own["num_rows"] = len(own.pop("hidden"))
        for prefix, own in sets.items():
            results |= {
                prefix + n[:-5]: own[n] for n in own if n.endswith("_grad") and n[0] in "wb"
            }
            for name in () if self._shape.lora_rank else ("w2", "w1"):
                results[prefix + name] = self._wgrad(own, name, self.main_grads.get(prefix + name))
        return results

    def _of_pass(self, own: Tensors, suffix: str) -> Tensors:
        """In the ops of one pass, that pass's FP8 data takes a weight's place."""
        changed = dict(own)
        for name in ("w1", "w2") if self._fp8 else ():
            changed[name] = own[f"{name}_data{suffix}"]
            changed[f"{name}_scales"] = own[f"{name}_scales{suffix}"]
        return changed

    def _wgrad(self, own: Tensors, name: str, main_grad: Any) -> Any:
        tokens, kept = ("x", "hidden_grad") if name == "w1" else ("y_grad", "activated")
        known = {"tokens": own[tokens], "token_scales": own.get(f"{tokens}_scales")}
        known |= {"kept": own.pop(kept), "kept_scales": own.pop(f"{kept}_scales")}
        known |= {"tokens_first": name == "w1", "accumulate": main_grad is not None}
        if main_grad is None:
            main_grad = self._filled(tuple(own[name].shape), None, "bfloat16")
        return self._call("moe_experts_wgrad", own | known | {"out": main_grad})["weight_grad"]
