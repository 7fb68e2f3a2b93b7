"""Every op of the registry on tensors past 2^31 elements, where no reference is affordable.

A small case is repeated along one size. Each output then repeats too, is linear in the number of
repeats or is a mean, so small runs predict it. A CPU runs the same steps with a few repeats.
"""

import numpy as np
import pytest

from paddle_moe_ops._testing.reference.arrays import assert_matches, is_float
from paddle_moe_ops._testing.samples import op_of
from tests.op_test import EVERY_CALL, OpTest, narrowest_dtype

SIZES = {"hidden": 512, "experts": 8, "columns": 256}
ALONG_TOKENS = {
    *("moe_route", "moe_sequence_aux_loss", "te_topk", "te_aux_scores", "te_aux_loss"),
    *("cal_aux_loss", "int_bincount"),
}
# All their tensors are numbered in int32, and larger ones are refused.
LIMITED = {
    *("build_src_rank_and_local_expert_id", "moe_update_bias", "moe_limit_capacity"),
    *("moe_limit_masked_capacity", "exchange_layout"),
    *(
        "probs_topk_guided_unzip",
        "tokens_unzip_slice",
        "tokens_zip_prob",
        "expand_modality_expert_id",
    ),
    *("tokens_zip_prob_seq_subbatch", "fused_topk_to_multihot", "fused_multihot_prob_backto_topk"),
}
# Not linear in any size; their own test files take them past 2^31 elements.
NONLINEAR = {
    "moe_experts",
    "moe_experts_ext",
    "moe_experts_infer",
    "moe_router",
    "moe_router_infer",
    "moe_router_infer_ext",
}
# Outputs that fall with this power of the repeats, since they are means over the tokens.
MEANS = {
    ("cal_aux_loss", "l_aux_loss"): 1,
    ("cal_aux_loss", "ce"): 1,
    ("moe_sequence_aux_loss_backward", "logits_grad"): 2,
}


def sample(runner, op, backward, factor):
    sizes = SIZES | {"tokens": 256 if runner.on_cpu else 2048}
    if op in ALONG_TOKENS:
        sizes |= {"tokens": factor * sizes["tokens"], "experts": 128}
    else:
        sizes["hidden"] *= factor
    case = OpTest.sample(op, narrowest_dtype(op), **sizes)
    return case.raw_gradient(runner.run(op, case.arguments)) if backward else case


def pieces(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def growth(small, large):
    """For each axis, by how much the second array is longer."""
    return [b - a for a, b in zip(small.shape, large.shape)]


def run_repeated(runner, case, doubled, repeats):
    """Repeats the axes that are longer in `doubled`, and returns each output's pieces."""

    def repeated(small, large):
        times = [repeats if extra else 1 for extra in growth(small, large)]
        return runner.memory.tile(runner.memory.upload(small), times)

    arguments = dict(case.arguments)
    for name, value in case.inputs.items():
        tensors = list(map(repeated, pieces(value), pieces(doubled.inputs[name])))
        arguments[name] = tensors if isinstance(value, list) else next(iter(tensors), None)
    outputs = runner.library.call(case.op, **arguments)
    return {(n, i): piece for n in outputs for i, piece in enumerate(pieces(outputs[n]))}


def assert_predicted(memory, name, two, four, many, repeats, power):
    extra = growth(two, four)
    assert growth(two, many) == [n * (repeats - 2) // 2 for n in extra], name
    if any(extra) or power:
        ends = [-(-n // 8) for n in extra]
        for end in (tuple(slice(n or None) for n in ends), tuple(slice(-n, None) for n in ends)):
            actual, expected = memory.download(many[end]), memory.download(two[end])
            if power:
                expected = expected.astype(np.float64) * (2 / repeats) ** power
            assert_matches(np.asarray(actual), np.asarray(expected), name, roundings=4)
        return
    two, four, many = map(memory.download, (two, four, many))
    two, four = (a.astype(np.float64 if is_float(a) else np.int64) for a in (two, four))
    assert_matches(many, two + (four - two) * (repeats // 2 - 1), name, sum_error=0.02)


@pytest.mark.parametrize(
    ("op", "backward"), [call for call in EVERY_CALL if op_of(call[0]) not in LIMITED | NONLINEAR]
)
def test_past_2_to_the_31_elements(c_runner, op, backward):
    case, doubled = (sample(c_runner, op, backward, factor) for factor in (1, 2))
    two, four = (run_repeated(c_runner, case, doubled, repeats) for repeats in (2, 4))
    pairs = [(case.inputs[name], value) for name, value in doubled.inputs.items()]
    sizes = [
        a.size
        for small, large in pairs
        for a, b in zip(pieces(small), pieces(large))
        if a.size < b.size
    ]
    assert sizes, f"no input of {op} grows: name it in one of the sets above"
    repeats = 6 if c_runner.on_cpu else 2 * (2**30 // max(sizes) + 1)
    for key, output in run_repeated(c_runner, case, doubled, repeats).items():
        power = MEANS.get((case.op, key[0]), 0)
        assert_predicted(c_runner.memory, key[0], two[key], four[key], output, repeats, power)
