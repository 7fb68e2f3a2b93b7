"""Pairs of ops that undo each other, at random sizes and routings."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.op_test import OpTest

sizes = st.integers(1, 40).flatmap(
    lambda experts: st.fixed_dictionaries(
        {
            "tokens": st.integers(0, 300),
            "hidden": st.integers(1, 300),
            "experts": st.just(experts),
            "k": st.integers(1, min(experts, 9)),
            "seed": st.integers(0, 1000),
            "crowded": st.booleans(),
        }
    )
)
dtypes = st.sampled_from(["float32", "float16", "bfloat16"])


def assert_multiples(actual, x, times):
    """A float32 sum of a few equal 16-bit values is exact."""
    expected = (x.astype(np.float64) * times[:, None]).astype(x.dtype)
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=1e-6)


@given(sizes=sizes, dtype=dtypes)
def test_combine_gives_back_each_token_once_for_each_kept_pair(runner, sizes, dtype):
    case = OpTest.sample("moe_gate_dispatch", dtype, **sizes)
    routed = runner.run(case.op, case.arguments)
    kept = routed["combine_weights"] != 0
    back = {
        "x": routed["y"],
        "combine_weights": kept.astype(dtype),
        "scatter_index": routed["scatter_index"].T.copy(),
    }
    assert_multiples(runner.run("moe_combine", back)["y"], case.inputs["x"], kept.sum(1))


@given(sizes=sizes, dtype=dtypes)
def test_unpermute_gives_back_each_token_and_its_probabilities(runner, sizes, dtype):
    case = OpTest.sample("moe_permute", dtype, **sizes)
    permuted, ids = runner.run(case.op, case.arguments), case.inputs["expert_routemap_topk"]
    back = OpTest.sample("moe_unpermute", dtype, **sizes).given(
        hidden_states_unzipped=permuted["rows"],
        zipped_expertwise_rowmap=permuted["rowmap"],
        expert_routemap_topk=ids,
        token_prob_unzipped=permuted["row_probs"],
    )
    tokens, probs = runner.run(back.op, back.arguments).values()
    assert_multiples(tokens, case.inputs["hidden_states"], (ids >= 0).sum(1))
    np.testing.assert_array_equal(probs, np.where(ids >= 0, case.inputs["expert_prob_topk"], 0))


@given(sizes=sizes)
def test_dequantised_values_are_near_and_quantise_to_themselves(runner, sizes):
    case = OpTest.sample("fp8_quant_blockwise", "bfloat16", **sizes).given(
        using_pow2_scale=True, output_scale_transpose=False, input_transpose=False
    )

    def round_trip(x):
        quantised = runner.run(case.op, case.arguments | {"x": x})
        codes = {"x": quantised["codes"], "x_scale": quantised["scales"]}
        return runner.run("fused_act_dequant", codes)["out"]

    x, once = case.inputs["x"].astype(np.float64), round_trip(case.inputs["x"])
    smallest_step = np.abs(x).max(1, keepdims=True) * 2.0**-17
    assert (np.abs(once.astype(np.float64) - x) <= np.maximum(np.abs(x) / 16, smallest_step)).all()
    assert round_trip(once).tobytes() == once.tobytes()
