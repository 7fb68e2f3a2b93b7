"""The expert layer, one expert at a time. Its gradient starts again from the layer's inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from . import activations, quant
from .arrays import Array

# An intermediate value that rounds the other way in FP8 moves by an eighth, and so does any result
# that it dominates. Such values are rare, which `fp8_norm_error` holds the results to.
FP8_CHAIN_ERROR = 0.15


def chain_error(dtype: np.dtype[Any]) -> float:
    """Each of the layer's steps rounds its result to `dtype`."""
    return max(2 * float(ml_dtypes.finfo(dtype).eps), 2e-5)


def fp8_norm_error(pairs: int) -> float:
    """Relative to a result's norm. With few pairs, one rounding weighs more."""
    return float(0.012 + 0.125 / np.sqrt(max(pairs, 1)))


class _Layer:
    """Rounds where DeepSeek-V3's FP8 recipe does if the weights have FP8 data, and else nowhere."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        # `moe_experts` has only some of these, and calls FP8 data "codes".
        defaults: dict[str, Any] = {
            "activation": "swiglu",
            "limit": 0,
            "alpha": 1,
            "weigh_input": False,
            "lora_scale": 1,
        }
        self._given: dict[str, Any] = defaults | {
            name.replace("_codes", "_data"): value
            for name, value in arguments.items()
            if value is not None
        }
        self._fp8 = self._given.get("w1_data") is not None
        self.weighs_input: bool = self._given["weigh_input"]

    def tokens(self, name: str) -> Array:
        values, scales = self._given[name], self._given.get(f"{name}_scales")
        return np.asarray(values) if scales is None else quant.dequantise(values, scales)

    def adapters(self, name: str, expert: int) -> list[Array]:
        a, b = (self._given.get(f"{name}_lora_{part}") for part in "ab")
        return [] if a is None or b is None else [a[expert], b[expert] * self._given["lora_scale"]]

    def bias(self, name: str, expert: int) -> Array:
        biases = self._given.get(name, [])
        return np.asarray(biases[expert] if len(biases) else 0.0)

    def has_b2(self) -> bool:
        return bool(len(self._given.get("b2", [])))

    def gemm(self, rows: Array, name: str, expert: int, transposed: bool = False) -> Array:
        weight = self._given[name][expert]
        if self._fp8:
            data, scales = (self._given[f"{name}_{part}"][expert] for part in ("data", "scales"))
            # Frozen weights hold their FP8 data as uint8.
            weight = quant.dequantise(data.view(ml_dtypes.float8_e4m3fn), scales, quant.BLOCK)
        out: Array = self.operand(rows) @ (weight.T if transposed else weight)
        if adapters := self.adapters(name, expert):
            a, b = (adapters[1].T, adapters[0].T) if transposed else adapters
            # Over FP8 weights, the adapters add to a result that has been stored with its bias.
            bias = 0 if transposed else self.bias(name.replace("w", "b"), expert)
            out = self.stored(out + bias) - bias + self.stored(rows @ a) @ b
        return out

    def activate(
        self, hidden: Array, probs: Array, rounded: Array | None = None
    ) -> tuple[Array, Array]:
        """Without the routing weight, unless that comes first."""
        factor = probs if self.weighs_input else 1
        settings = (
            self._given["limit"],
            self._given["alpha"],
            None if rounded is None else factor * rounded,
        )
        return activations.evaluate(
            self._given["activation"], factor * self.stored(hidden), *settings
        )

    def operand(self, values: Array) -> Array:
        """A GEMM's operand, with K along its rows."""
        rule = quant.Rule(power_of_two=True)
        return quant.dequantise(*quant.quantise(values, rule)) if self._fp8 else values

    def stored(self, values: Array) -> Array:
        return values.astype("bfloat16").astype(np.float64) if self._fp8 else values

    def wgrad(self, rows: Array, out_grad: Array) -> Array:
        if self.adapters("w1", 0):
            return rows.T @ out_grad
        return self.operand(rows.T) @ self.operand(out_grad.T).T


def _pairs_of_each(expert_ids: Array) -> Iterator[tuple[int, Array, Array]]:
    for expert in np.unique(expert_ids[expert_ids >= 0]):
        tokens, slots = np.nonzero(expert_ids == expert)
        yield expert, tokens, slots


def _one_set(**arguments: Any) -> list[Array]:
    """The outputs for routed or shared experts alone."""
    layer, expert_ids, w1 = _Layer(arguments), arguments["expert_ids"], arguments["w1"]
    x, max_rows = layer.tokens("x"), arguments.get("max_rows")
    rows = expert_ids.size if max_rows is None else min(expert_ids.size, max_rows)
    y, hidden = np.zeros(x.shape), np.zeros((rows, w1.shape[2]))
    pair_rows, counts = np.full(expert_ids.shape, -1), np.zeros(len(w1), int)
    lora_rows = np.zeros((rows, sum(a.shape[1] for a in layer.adapters("w1", 0)[:1])))
    for expert, tokens, slots in _pairs_of_each(expert_ids):
        own = pair_rows[tokens, slots] = counts.sum() + np.arange(len(tokens))
        counts[expert] = len(tokens)
        probs = arguments["weights"][tokens, slots, None]
        hidden[own] = layer.gemm(x[tokens], "w1", expert) + layer.bias("b1", expert)
        for a in layer.adapters("w1", expert)[:1]:
            lora_rows[own] = x[tokens] @ a
        activated, _ = layer.activate(hidden[own], probs)
        # FP8 rounds differently on either side of the weight.
        before, after = (
            (1, 1) if layer.weighs_input else (1, probs) if layer.has_b2() else (probs, 1)
        )
        out = layer.gemm(before * activated, "w2", expert) + layer.bias("b2", expert)
        np.add.at(y, tokens, after * out)
    return [y, hidden, pair_rows, counts, lora_rows]


def gradients(**arguments: Any) -> dict[str, Array]:
    """Of x, the routing weights and each parameter that is given."""
    layer = _Layer(arguments)
    x, y_grad = layer.tokens("x"), layer.tokens("y_grad")
    names = ["x", "weights", "w1", "w2", "b1", "b2", *(n for n in arguments if "_lora_" in n)]
    grads = {
        name: np.zeros(arguments[name].shape) for name in names if arguments.get(name) is not None
    }
    for expert, tokens, slots in _pairs_of_each(arguments["expert_ids"]):
        probs, out_grad = arguments["weights"][tokens, slots, None], y_grad[tokens]
        hidden = layer.gemm(x[tokens], "w1", expert) + layer.bias("b1", expert)
        rounded = (
            arguments["hidden"][arguments["pair_rows"][tokens, slots]]
            if "hidden" in arguments
            else None
        )
        activated, slopes = layer.activate(hidden, probs, rounded)
        activated_grad = layer.stored(layer.gemm(out_grad, "w2", expert, transposed=True))
        unweighted = np.tile(activated_grad, hidden.shape[1] // activated.shape[1]) * slopes
        by_weight = (
            unweighted * layer.stored(hidden) if layer.weighs_input else activated_grad * activated
        )
        grads["weights"][tokens, slots] = by_weight.sum(1) + (
            out_grad * layer.bias("b2", expert)
        ).sum(1)
        hidden_grad = layer.stored(probs * unweighted)
        activated = layer.stored(activated if layer.weighs_input else probs * activated)
        np.add.at(grads["x"], tokens, layer.gemm(hidden_grad, "w1", expert, transposed=True))
        for name, rows, rows_grad in (("w1", x[tokens], hidden_grad), ("w2", activated, out_grad)):
            grads[name][expert] = whole = layer.wgrad(rows, rows_grad)
            if adapters := layer.adapters(name, expert):
                grads[f"{name}_lora_a"][expert] = whole @ adapters[1].T
                grads[f"{name}_lora_b"][expert] = (
                    adapters[0].T @ whole * arguments.get("lora_scale", 1)
                )
        summed = hidden_grad if layer.adapters("w1", expert) else layer.operand(hidden_grad)
        for name, rows_grad in (("b1", summed), ("b2", probs * out_grad)):
            if len(grads.get(name, [])):
                grads[name][expert] = rows_grad.sum(0)
    return grads


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _is_given(values: Array | None) -> bool:
    return values is not None and values.shape != (0,)


def _of_set(arguments: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The arguments of the routed or the shared experts, with dense rows routed to expert 0."""
    own = {name: value for name, value in arguments.items() if not name.startswith("shared_")}
    if prefix:
        own = {n: own[n] for n in ("x", "y_grad", "activation", "limit", "alpha") if n in own}
        own |= {n.removeprefix(prefix): v for n, v in arguments.items() if n.startswith(prefix)}
        own |= {"expert_ids": own["ids"], "lora_scale": arguments.get("lora_scale", 1)}
        # The gradient looks up the rounded up-projection only to tell the sides of a clamp.
        if "hidden" in own:
            kept = np.ones((len(own["hidden"]), 1), bool) if own["ids"] is None else own["ids"] >= 0
            own["pair_rows"] = np.cumsum(kept, axis=0) - 1
    own |= {name: _rows(own[name]) for name in ("x", "y_grad") if name in own}
    ids, weights = own["expert_ids"], own["weights"]
    ids = np.zeros((len(own["x"]), 1), int) if ids is None else _rows(ids)
    return own | {
        "expert_ids": ids,
        "weights": _rows(weights) if _is_given(weights) else np.ones(ids.shape),
    }


def from_one_pass(arguments: dict[str, Any]) -> dict[str, Any]:
    """Gives the forward pass's weights the names and layouts that `moe_experts_ext` has."""
    changed = dict(arguments)
    for name in ("w1", "w2", "shared_w1", "shared_w2"):
        if arguments.get(f"{name}_scales") is not None:
            data = arguments[name].swapaxes(1, 2)
            changed |= {name: data, f"{name}_data": data}
            changed[f"{name}_scales"] = arguments[f"{name}_scales"].swapaxes(1, 2)
    return changed


def moe_experts_ext(**arguments: Any) -> list[Array]:
    y, hidden, pair_rows, counts, _ = _one_set(**_of_set(arguments, ""))
    shared_hidden = np.zeros(1)
    if _is_given(arguments["shared_w1"]):
        shared_y, shared_hidden, *_ = _one_set(**_of_set(arguments, "shared_"))
        y = y + shared_y
    return [y.reshape(arguments["x"].shape), hidden, pair_rows, counts, shared_hidden]


def moe_experts_ext_backward(**arguments: Any) -> list[Array]:
    names = ("weights", "w1", "w2", "b1", "b2")
    routed = gradients(**_of_set(arguments, ""))
    grads = {name: routed.get(name, np.zeros(0)) for name in ("x", *names)}
    grads |= {f"shared_{name}": np.zeros(0) for name in names}
    if _is_given(arguments["shared_w1"]):
        shared = gradients(**_of_set(arguments, "shared_"))
        grads["x"] = grads["x"] + shared["x"]
        grads |= {f"shared_{n}": shared[n] for n in names if _is_given(arguments[f"shared_{n}"])}
    return [g.reshape(arguments[n].shape) if _is_given(g) else g for n, g in grads.items()]


def moe_experts_infer(dtype: str | None = None, **arguments: Any) -> list[Array]:
    if dtype and arguments["x_scales"] is None:
        x = arguments["x"].astype(dtype)
        is_fp8, has_lora = (arguments[name] is not None for name in ("w1_scales", "w1_lora_a"))
        narrows = is_fp8 and (dtype == "float32" or has_lora)
        arguments["x"] = (x.astype("bfloat16") if narrows else x).astype(np.float64)
    return moe_experts_ext(**from_one_pass(arguments))[:1]


def moe_experts_fprop(**arguments: Any) -> list[Array]:
    y, hidden, pair_rows, counts, lora_rows = _one_set(**_of_set(from_one_pass(arguments), ""))
    if arguments["expert_ids"] is None:
        pair_rows = counts = np.zeros(0, int)
    addend = 0 if arguments["addend"] is None else arguments["addend"]
    return [y + addend, hidden, pair_rows, counts, lora_rows]


def moe_experts(**arguments: Any) -> list[Array]:
    return _one_set(**arguments)[:4]


def moe_experts_backward(**arguments: Any) -> list[Array]:
    return list(gradients(**arguments).values())
