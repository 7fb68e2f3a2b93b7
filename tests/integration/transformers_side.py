"""Saves tiny models and one MoE block's results. After a line of input, runs what we wrote back.

It has its own process, so that torch and Paddle never share one.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

from tests.integration.family_cases import FAMILIES, LAYER, NESTED, PLAIN, QUANTISED

TEXT_TYPES = {"kimi_k2": "deepseek_v3", "qwen3_5_moe": "qwen3_5_moe_text", "llama4": "llama4_text"}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
NESTS = {
    "qwen3_5_moe": ("qwen3_5_moe", {"depth": 1, "num_heads": 2, "out_hidden_size": 32}),
    "llama4": (
        "llama4",
        {
            "vision_output_dim": 16,
            "projector_input_dim": 16,
            "projector_output_dim": 16,
            "image_size": 28,
        },
    ),
    "kimi_k2": ("kimi_k25", {}),
}
BLOCKS = ("mlp", "block_sparse_moe", "feed_forward", "mixer")


def make_config(case):
    text_type = TEXT_TYPES.get(case.family, case.family)
    has_own_width = hasattr(transformers.CONFIG_MAPPING[text_type], "moe_intermediate_size")
    widths = {"intermediate_size": case.width}
    if has_own_width:
        widths = {} if case.family == "deepseek_v4" else {"intermediate_size": 12}
        widths["moe_intermediate_size"] = case.width
    sizes = {"vocab_size": 16, "hidden_size": case.hidden, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = AutoConfig.for_model(
        text_type, **sizes | heads | tokens | widths | FAMILIES[case.family]
    )
    if case.form != "nested":
        return config
    outer, tower = NESTS[case.family]
    return AutoConfig.for_model(outer, text_config=config.to_dict(), vision_config=TOWER | tower)


def model_class(case):
    return AutoModelForImageTextToText if case.form == "nested" else AutoModelForCausalLM


def block_of(model):
    ends = tuple(f"layers.{LAYER}.{name}" for name in BLOCKS)
    return next(m for name, m in model.named_modules() if name.endswith(ends) and "vis" not in name)


def run(block, x):
    y = block(x)
    return (y[0] if isinstance(y, tuple) else y).reshape(x.shape)


def load(case, folder):
    model, report = model_class(case).from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.float()


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def quantise(case, folder):
    """transformers quantises only on a GPU, but reads any data and scales on the CPU."""
    tensors = load_file(folder / "model.safetensors")
    for key in [key for key in tensors if ".experts." in key and not key.endswith("bias")]:
        weight = tensors.pop(key)
        if case.form == "fp8":
            tensors[key] = (2 * torch.randn(weight.shape)).to(torch.float8_e4m3fn)
            grid = [size // 128 for size in weight.shape]
            tensors[f"{key}_scale_inv"] = 0.02 + 0.05 * torch.rand(grid)
        elif case.form == "fp4":
            rows, columns = weight.shape
            tensors[key] = random_bytes(rows, columns // 2).view(torch.int8)
            scales = random_bytes(rows, columns // 32, low=120, high=124)
            tensors[key.removesuffix("weight") + "scale"] = scales.view(torch.float8_e8m0fnu)
        else:
            experts, inner, outer = weight.shape
            tensors[f"{key}_blocks"] = random_bytes(experts, outer, inner // 32, 16)
            tensors[f"{key}_scales"] = random_bytes(experts, outer, inner // 32, low=120, high=124)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = {"quant_method": "mxfp4", "dequantize": True}
    if "mxfp4" not in case.form:
        settings |= {"quant_method": "fp8", "weight_block_size": [128, 128]}
    edit_config(folder, lambda config: config.update(quantization_config=settings))


def save(case, folder):
    torch.manual_seed(0)
    model = model_class(case).from_config(make_config(case), experts_implementation="eager")
    for name, tensor in block_of(model).state_dict().items():
        tensor.normal_(0, 0.05 if "correction" in name else 0.2)
    model.save_pretrained(
        folder / "weights",
        max_shard_size="50KB" if case.form in ("sharded", "nested") else "1GB",
        save_original_format=case.form != "as_in_memory",
    )
    if case in QUANTISED:
        quantise(case, folder / "weights")
        block_of(model).load_state_dict(block_of(load(case, folder / "weights")).state_dict())
    if case.name == "kimi_k2-nested":
        edit_config(folder / "weights", lambda c: c["text_config"].update(model_type="kimi_k2"))

    block = block_of(model)
    x = torch.randn(3, 21, case.hidden, requires_grad=True)
    y = run(block, x)
    y.backward(y_grad := torch.randn(y.shape))
    tensors = {"x": x, "y_grad": y_grad, "y": y, "x_grad": x.grad}
    if case.family == "qwen3_moe":
        mask, config = torch.rand(x.shape[:2]) < 0.6, model.config
        sizes = config.num_experts, config.num_experts_per_tok
        loss = load_balancing_loss_func((block.gate(x)[0],), *sizes, mask)
        tensors |= {"mask": mask, "aux_loss": config.router_aux_loss_coef * loss}
    np.savez(folder / "step.npz", **{name: t.detach().numpy() for name, t in tensors.items()})
    # As a checkpoint, the gradients get the published names too.
    for parameter in block.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.grad
    model.save_pretrained(folder / "gradients")
    defaults = type(model.config)().to_json_string(use_diff=False)
    (folder / "defaults.json").write_text(defaults)


def run_ours(case, folder):
    x = torch.from_numpy(np.load(folder / "step.npz")["x"])
    np.save(folder / "their_y.npy", run(block_of(load(case, folder / "ours")), x).detach().numpy())


def for_each(cases, job):
    """A case's failure is kept for its own test."""
    for case in cases:
        folder = Path(sys.argv[1], case.name)
        folder.mkdir(exist_ok=True)
        try:
            job(case, folder)
        except Exception:
            (folder / f"{job.__name__}.error").write_text(traceback.format_exc())


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for_each(PLAIN + NESTED + QUANTISED, save)
    print("saved", flush=True)
    if sys.stdin.readline():
        for_each(PLAIN + NESTED, run_ours)
