"""Times each form of the expert layer against plain SwiGLU, and writes forms.json."""

from __future__ import annotations

import torch

from benchmarks import command_line, layer_workloads, profiling, results_file, timing
from benchmarks.layer_shapes import SHAPES
from benchmarks.timing import Work
from tools.c_api import Library

_PLAIN = SHAPES["ernie"]._replace(router=False, shared_width=0)
_GPT_OSS = _PLAIN._replace(activation="gpt_oss", limit=7)
FORMS = {
    "clamped SwiGLU": _PLAIN._replace(limit=7),
    "GPT-OSS's form": _GPT_OSS,
    "GeGLU": _PLAIN._replace(activation="geglu"),
    # Ungated, so half as wide again for equal FLOPs.
    "squared ReLU": _PLAIN._replace(activation="relu2", width=_PLAIN.width * 3 // 2),
    "biases": _PLAIN._replace(biases=True),
    "GPT-OSS's form and biases": _GPT_OSS._replace(biases=True),
    "weighted input": _PLAIN._replace(weigh_input=True),
    "LoRA, rank 16": _PLAIN._replace(lora_rank=16),
    "112 SMs": _PLAIN,
}
_NUM_SMS = {"112 SMs": 112}


def _prepare(library: Library, name: str, fp8: bool) -> tuple[Work, Work, int]:
    """The checked replay, the work that holds its inputs, and its peak memory."""
    torch.manual_seed(0)
    workload = layer_workloads.workload(library, FORMS.get(name, _PLAIN), fp8)
    library.set_num_sms(_NUM_SMS.get(name))
    replay, peak = workload.checked_replay(workload.ours), profiling.peak_bytes(workload.ours)
    library.set_num_sms(None)
    return replay, workload.ours, peak


def main() -> None:
    options = command_line.parser(__doc__, "forms.json").parse_args()
    library = command_line.library(options)
    for op, fp8 in (("layer", False), ("layer_fp8", True)):
        plain = _prepare(library, "plain", fp8)
        for name in FORMS:
            form = _prepare(library, name, fp8)
            times = timing.rounded_us({"plain": plain[0], name: form[0]}, options.repeats, True)
            row: results_file.Row = {"op": op, "shape": name, "us": list(times.values())}
            row["peak_bytes"] = [plain[2], form[2]]
            print(row, flush=True)
            results_file.update("forms.json", [row | command_line.setting(options)], options.output)
            del form
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
