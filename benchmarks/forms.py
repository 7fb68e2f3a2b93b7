"""Times each form of the expert layer against plain SwiGLU, and writes forms.json."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.nn import functional

from benchmarks import command_line, profiling, results_file, timing
from benchmarks.layer_case import LayerCase, matrices, require_rows_close
from benchmarks.workload import Tensor, Workload, randn
from tools.c_api import Library

_FP8_PARTS = ("data", "scales", "data_t", "scales_t")
_ADAPTERS = ("w1_lora_a", "w1_lora_b", "w2_lora_a", "w2_lora_b")
_GPT_OSS_ALPHA = 1.702


class Form(NamedTuple):
    activation: str = "swiglu"
    limit: float = 0
    biases: bool = False
    weigh_input: bool = False
    lora_rank: int = 0
    num_sms: int | None = None


FORMS = {
    "clamped SwiGLU": Form(limit=7),
    "GPT-OSS's form": Form("gpt_oss", limit=7),
    "GeGLU": Form("geglu"),
    "squared ReLU": Form("relu2"),
    "biases": Form(biases=True),
    "GPT-OSS's form and biases": Form("gpt_oss", limit=7, biases=True),
    "weighted input": Form(weigh_input=True),
    "LoRA, rank 16": Form(lora_rank=16),
    "112 SMs": Form(num_sms=112),
}


def _parameters(case: LayerCase, form: Form) -> dict[str, Tensor]:
    experts, width, hidden = case.w2.shape
    tensors = {"w1": case.w1, "w2": case.w2}
    if form.activation == "relu2":  # ungated, so half as wide again for equal FLOPs
        width = width * 3 // 2
        tensors = {"w1": matrices(experts, hidden, width), "w2": matrices(experts, width, hidden)}
    for index in "12":
        _, rows, columns = tensors[f"w{index}"].shape
        if form.biases:
            tensors[f"b{index}"] = randn(experts, columns) / 4
        if form.lora_rank:
            tensors[f"w{index}_lora_a"] = matrices(experts, rows, form.lora_rank)
            tensors[f"w{index}_lora_b"] = matrices(experts, form.lora_rank, columns) / 4
    return tensors


def _trained(form: Form) -> tuple[str, ...]:
    return _ADAPTERS if form.lora_rank else ("w1", "w2", *(("b1", "b2") if form.biases else ()))


def _activate(form: Form, hidden: Tensor) -> Tensor:
    if form.activation == "relu2":
        return hidden.relu().square()
    gate, up = hidden.chunk(2, 1)
    if form.limit:
        gate, up = gate.clamp(max=form.limit), up.clamp(-form.limit, form.limit)
    if form.activation == "gpt_oss":
        return gate * (_GPT_OSS_ALPHA * gate).sigmoid() * (up + 1)
    if form.activation == "geglu":
        return functional.gelu(gate, approximate="tanh") * up
    return functional.silu(gate) * up


def _expected(case: LayerCase, form: Form, ids: Tensor, inputs: dict[str, Tensor]) -> list[Tensor]:
    def forward(*leaves: Tensor) -> Tensor:
        x, weights, *stacks = leaves
        y = torch.zeros_like(x)
        for expert, slices in enumerate(zip(*(stack.unbind() for stack in stacks))):
            own = dict(zip(list(inputs)[2:], slices))

            def linear(rows: Tensor, index: int, own: dict[str, Tensor] = own) -> Tensor:
                out = rows @ own[f"w{index}"] + own.get(f"b{index}", 0)
                if form.lora_rank:
                    out = out + rows @ own[f"w{index}_lora_a"] @ own[f"w{index}_lora_b"]
                return out

            tokens, slots = torch.nonzero(ids == expert, as_tuple=True)
            probs = weights[tokens, slots, None]
            before, after = (probs, 1) if form.weigh_input else (1, probs)
            y.index_add_(
                0, tokens, after * linear(_activate(form, linear(before * x[tokens], 1)), 2)
            )
        return y

    y, *grads = case.step(forward, [tensor.float() for tensor in inputs.values()])
    by_name = dict(zip(inputs, grads))
    return [y, *(by_name[name] for name in ("x", "weights", *_trained(form)))]


def _workload(library: Library, case: LayerCase, form: Form, fp8: bool) -> Workload:
    ids, weights = case.route(case.x, case.gate)
    inputs = {"x": case.x, "weights": weights, **_parameters(case, form)}
    given: dict[str, Any] = dict.fromkeys((*_ADAPTERS, "x_scales", "y_grad_scales"))
    given |= {"b1": randn(0), "b2": randn(0), "expert_ids": ids.int(), **inputs, **form._asdict()}
    if fp8:
        given |= {name: given[name].float() for name in ("b1", "b2")}
    for name in ("w1", "w2"):
        parts = library.call("fp8_weight_quant", weight=given[name]).values() if fp8 else [None] * 4
        given |= {f"{name}_{suffix}": part for suffix, part in zip(_FP8_PARTS, parts)}
        given[f"{name}_trains"] = not form.lora_rank
    given |= {"x_trains": True, "biases_train": form.biases, "lora_trains": True}
    given |= {"recipe": "block" if fp8 else "none", "alpha": _GPT_OSS_ALPHA, "y_grad": case.y_grad}

    def step() -> list[Tensor]:
        library.set_num_sms(form.num_sms)
        kept = library.call("moe_experts_ext", **given)
        backward = "moe_experts_dgrad" if form.lora_rank else "moe_experts_ext_backward"
        grads = library.call(backward, **given, **kept)
        library.set_num_sms(None)
        return [kept["y"], *(grads[f"{name}_grad"] for name in ("x", "weights", *_trained(form)))]

    def check(*results: Tensor) -> None:
        names = ("y", "x", "weights", *_trained(form))
        for name, result, wanted in zip(names, results, _expected(case, form, ids, inputs)):
            require_rows_close(name, result, wanted, 0.09 if fp8 else 0.015)

    return Workload(step, check, 0)


def main() -> None:
    options = command_line.parser(__doc__, "forms.json").parse_args()
    library = command_line.library(options)
    torch.manual_seed(0)
    case = LayerCase.named("ernie")
    for op, fp8 in (("layer", False), ("layer_fp8", True)):
        forms = {"plain": Form(), **FORMS}
        workloads = {name: _workload(library, case, form, fp8) for name, form in forms.items()}
        replays = {name: w.checked_replay(w.ours) for name, w in workloads.items()}
        times = timing.rounded_us(replays, options.repeats, sustained=True)
        peaks = {name: profiling.peak_bytes(w.ours) for name, w in workloads.items()}
        for name in FORMS:
            row: results_file.Row = {"op": op, "shape": name, "us": [times["plain"], times[name]]}
            row["peak_bytes"] = [peaks["plain"], peaks[name]]
            print(row, flush=True)
            results_file.update("forms.json", [row | command_line.setting(options)], options.output)
        del workloads, replays
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
