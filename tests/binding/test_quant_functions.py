"""The FP8 and SwiGLU functions, as model code calls them."""

import inspect

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

from paddle_moe_ops._runtime import checks
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing import self_check
from paddle_moe_ops._testing.samples import Sampler
from paddle_moe_ops.compat import FusedQuantOps as FQO
from paddle_moe_ops.incubate.nn import functional as ops
from tests.binding.old_paddle import skip_under_paddle_3_0

E4M3 = paddle.float8_e4m3fn


def varied(rows, columns, stream=0):
    return bridge.to_paddle(Sampler("bfloat16").varied(stream, rows, columns), paddle.get_device())


def contents(result):
    return [(t.dtype, t.shape, t.numpy().tobytes()) for t in paddle.utils.flatten(result)]


X = varied(384, 256)
PROBS = paddle.linspace(0, 1, 384)
KEYWORDS = {
    "fused_act_quant": "x transpose_output padding_last_dim_to_8x using_pow2_scaling",
    "fused_act_dequant": "x xscale",
    "fused_act_dequant_transpose_act_quant": "x xscale padding_last_dim_to_8x using_pow2_scaling",
    "fused_spaq": "x prob using_pow2_scaling",
    "fused_swiglu_act_quant": "x y transpose_output to_e4m3 using_pow2_scaling "
    "padding_last_dim_to_8x",
    "fused_swiglu_probs_bwd": "o1 do2_s unzipped_probs inplace",
    "fused_stack_quant": "x",
    "fused_stack_transpose_quant": "x",
    "fused_transpose_split_quant": "x outs scales pow_2_scales",
}


def test_names_and_keywords_are_upstreams():
    ours = {op: " ".join(inspect.signature(getattr(FQO, op)).parameters) for op in FQO.__all__}
    assert ours == KEYWORDS


def test_the_flags_choose_the_results():
    both = ops.fp8_quant_blockwise(X, input_transpose=True)
    assert [t.shape for t in both] == [[384, 256], [2, 384], [256, 384], [3, 256]]
    assert contents(ops.fp8_quant_blockwise(X)) == contents(both[:2])
    only = ops.fp8_quant_blockwise(X, input_transpose=True, return_transpose_only=True)
    assert contents(only) == contents(both[2:]) == contents(ops.fp8_quant_blockwise(X.T))


def test_old_ops_give_lists_of_what_paddles_give():
    codes, scales = ops.fp8_quant_blockwise(X, output_scale_transpose=False)
    pairs = [
        (FQO.fused_act_quant(X, False, False, True), (codes, scales)),
        (FQO.fused_spaq(X, None, False), ops.fused_weighted_swiglu_act_quant(X)),
        (FQO.fused_stack_quant([X, X]), ops.fused_stack_transpose_quant([X, X], False)),
        (FQO.fused_stack_transpose_quant([X, X]), ops.fused_stack_transpose_quant((X, X))),
    ]
    for old, new in pairs:
        assert (type(old), type(new)) == (list, tuple) and contents(old) == contents(new)
    assert contents(FQO.fused_act_dequant(codes, scales)) == contents(
        ops.fused_act_dequant(codes, scales)
    )


def by_expert(x, counts):
    """What the split ops should give, from the op that transposes one tensor."""
    ends = np.cumsum(counts).tolist()
    results = [
        FQO.fused_act_quant(x[end - count : end], True, False, True)
        for count, end in zip(counts, ends)
    ]
    return [codes for codes, _ in results], [scales.T for _, scales in results]


@pytest.mark.parametrize(
    "counts", [[128, 0, 256], np.array([384.0]), paddle.to_tensor([0, 128, 256])], ids=type
)
def test_split_makes_its_lists(counts):
    outs, scales = ops.fused_transpose_split_quant(X[:, :200], None, counts, True)
    assert (type(outs), type(scales)) == (list, list)
    assert contents([outs, scales]) == contents(by_expert(X[:, :200], [int(n) for n in counts]))


def test_split_of_codes_goes_through_bfloat16():
    codes, scales = FQO.fused_act_quant(X, False, False, False)
    result = ops.fused_transpose_split_quant(codes, scales, [128, 256], True)
    assert contents(result) == contents(by_expert(ops.fused_act_dequant(codes, scales), [128, 256]))


def test_only_wlch_keeps_empty_experts_when_there_are_no_rows():
    assert ops.fused_transpose_split_quant(X[:0], None, [0, 0]) == ([], [])
    assert ops.fused_transpose_split_quant(X[:, :0], None, [384]) == ([], [])
    outs, scales = ops.fused_transpose_wlch_split_quant(paddle.zeros([2, 0, 3, 5], "bfloat16"), [0])
    assert [outs[0].shape, scales[0].shape] == [[5, 0], [0, 5]]


def test_the_old_split_fills_its_lists():
    counts = [256, 0, 128]
    outs = [paddle.empty([256, count], E4M3) for count in counts]
    scales = [paddle.full([count // 128, 256], -1.0) for count in counts]
    FQO.fused_transpose_split_quant(X, outs, scales, True)
    assert contents([outs, scales]) == contents(by_expert(X, counts))


@pytest.mark.parametrize("full_graph", [True, False])
def test_quantising_in_a_graph(full_graph):
    if not full_graph:
        skip_under_paddle_3_0("float8 in the default mode")

    def forward(x):
        codes, scales = ops.fp8_quant_blockwise(x, output_scale_transpose=False)
        split = ops.fused_transpose_split_quant(codes, scales, [128, 0, 256])
        wlch = ops.fused_transpose_wlch_split_quant(x.reshape([2, 3, 64, 256]), [128, 256])
        return ops.fused_act_dequant(codes, scales), split, wlch

    static = paddle.jit.to_static(forward, full_graph=full_graph)
    # Subnormal values and scales, which the static executor would flush to zero.
    for x in (
        X,
        bridge.to_paddle((Sampler().varied(0, 384, 256) * 1e-39).astype("bfloat16"), "cpu"),
    ):
        assert contents(static(x)) == contents(forward(x))
        assert static(x)[0].numpy().any()


def test_a_graph_needs_fixed_shapes_to_fill():
    skip_under_paddle_3_0("float8")

    def forward(x, out):
        FQO.fused_transpose_split_quant(x, [out], [paddle.empty([3, 256])], True)

    specs = [InputSpec(X.shape, X.dtype), InputSpec([256, None], E4M3)]
    with pytest.raises(ValueError, match="each element of outs must have a fixed shape"):
        paddle.jit.to_static(forward, specs, full_graph=True)(X, paddle.empty([256, 384], E4M3))


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_the_gradient_in_place(layout):
    whole = varied(384, 384)
    o1, do2_s = whole[:, :256], whole[:, 256:]
    if layout == "contiguous":
        o1, do2_s = o1.contiguous(), do2_s.contiguous()
    expected = contents(FQO.fused_swiglu_probs_bwd(o1, do2_s, PROBS))
    result = FQO.fused_swiglu_probs_bwd(o1, do2_s, PROBS, inplace=True)
    assert type(result) is list and result[0] is o1 and result[2] is do2_s
    assert contents(result) == expected
    if layout == "strided":
        assert contents([whole[:, :256], whole[:, 256:]]) == expected[::2]


@pytest.mark.parametrize("weighted", [False, True])
def test_swiglu_trains_as_plain_ops_do(weighted):
    x, prob = paddle.randn([2, 5, 12]), paddle.rand([2, 5, 1])
    x.stop_gradient = prob.stop_gradient = False
    ours = ops.fused_weighted_swiglu(x, prob) if weighted else ops.fused_weighted_swiglu(x)
    plain = paddle.nn.functional.silu(x[..., :6]) * x[..., 6:] * (prob if weighted else 1)
    results = (
        [y, *paddle.grad(y.square().sum(), [x, prob][: 1 + weighted])] for y in (ours, plain)
    )
    for got, expected in zip(*results):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


NEEDS_FLOAT8 = [
    (ops.fp8_quant_blockwise, (X,)),
    (ops.fused_transpose_split_quant, (X, None, [384])),
    (ops.fused_transpose_wlch_split_quant, (X, [384])),
    (ops.moe_gate_dispatch_and_quant, (X, PROBS, None, 1, 1, True, True)),
    (FQO.fused_act_dequant, (X, X)),
    (FQO.fused_stack_transpose_quant, ([X],)),
    (FQO.fused_transpose_split_quant, (X, [X], [X], True)),
]


@pytest.mark.parametrize(("function", "arguments"), NEEDS_FLOAT8)
def test_a_paddle_without_float8_is_told_its_version(monkeypatch, function, arguments):
    monkeypatch.setattr(checks, "_FLOAT8_DTYPES", [])
    with pytest.raises(RuntimeError, match=rf"{function.__name__}: needs .* Paddle 3\.0 or later"):
        function(*arguments)
    assert ops.fused_weighted_swiglu(X).shape == [384, 128]


def test_the_self_check_names_what_such_a_paddle_lacks(monkeypatch, capsys):
    monkeypatch.setattr(bridge, "has_dtype", lambda name: "float8" not in name)
    monkeypatch.setattr(self_check, "_SIZES", self_check._SIZES[:1])
    assert self_check.check("cpu")
    assert "absent fused_spaq, which needs Paddle 3.0 or later" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (
            ops.fused_transpose_split_quant,
            (X, None, [100, 284]),
            ValueError,
            "each count of tokens_per_expert must be 0 or a positive multiple of 128",
        ),
        (ops.fused_transpose_split_quant, (X, None, [512, -128]), ValueError, "each count of"),
        (
            ops.fused_transpose_split_quant,
            (X, None, [128]),
            ValueError,
            "the sum of tokens_per_expert must equal the 384 rows of x, but received 128",
        ),
        (
            ops.fused_transpose_split_quant,
            (X, None, 384),
            TypeError,
            "tokens_per_expert must be a list of ints",
        ),
        (ops.fused_transpose_split_quant, (None, None, [384]), TypeError, "x must be a Tensor"),
        (
            ops.fused_transpose_split_quant,
            (PROBS.reshape([384, 1]), None, [384]),
            TypeError,
            "x must have dtype",
        ),
        (
            ops.fused_transpose_wlch_split_quant,
            (X, [384]),
            ValueError,
            "x must have shape [W, L, C, H]",
        ),
        (
            FQO.fused_transpose_split_quant,
            (X, [paddle.empty([384, 256], E4M3).T], [PROBS], True),
            ValueError,
            "each element of outs must be contiguous",
        ),
        (
            FQO.fused_act_dequant,
            (paddle.empty([2, 2], E4M3), PROBS),
            ValueError,
            "xscale must have rank 2",
        ),
        (
            FQO.fused_swiglu_probs_bwd,
            (X, X.clone(), PROBS, True),
            ValueError,
            "do2_s must have shape",
        ),
        (
            ops.fused_weighted_swiglu,
            (X, PROBS[:3]),
            ValueError,
            "prob must have a value for each row",
        ),
    ],
)
def test_an_error_names_the_function_that_was_called(function, arguments, error, message):
    with pytest.raises(error) as raised:
        function(*arguments)
    assert f"{function.__name__}: {message}" in str(raised.value)
