"""Tests that every rank of a launch runs together. The argument is a folder that they share."""

import inspect
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.communication.group import Group
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops.distributed import _expert_parallel, gather_state_dict, shard_state_dict
from tests.binding.checkpoint_files import PREFIX, save_published
from tests.binding.plain_moe import (
    SIZES,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)
from tests.processes import free_port

EXPERTS, HIDDEN, TOP_K = 12, SIZES["hidden_size"], SIZES["top_k"]
RANK, RANKS = dist.get_rank(), dist.get_world_size()


@pytest.fixture(scope="module")
def group():
    return dist.init_parallel_env()


def twins(group, preset="deepseek_v3", favoured=(), fp8_dispatch=False, **changes):
    """A one-rank layer, and this rank's part of it. All tokens choose the favoured experts."""
    # The balancing loss is of a rank's own tokens, so it differs from the one-rank layer's.
    changes = {"num_experts": EXPERTS, "aux_loss_coeff": 0} | changes
    whole = make_layer(preset, **changes)
    if favoured:
        whole.router.bias[list(favoured)] += 10
    own = make_layer(preset, group=group, fp8_dispatch=fp8_dispatch, **changes)
    if changes.get("fuse_wgrad_accumulation"):
        for parameter in (*own.experts.parameters(), *own.shared_experts.parameters()):
            parameter.main_grad = None
    assert own.set_state_dict(shard_state_dict(own, whole.state_dict())) == ([], [])
    return whole, own


def summed(array, group):
    parts = []
    dist.all_gather(parts, paddle.to_tensor(array), group)
    return sum(part.numpy() for part in parts)


def exact_in_float8(tensor):
    return paddle.to_tensor(tensor.numpy().astype(ml_dtypes.float8_e4m3fn).astype("float32"))


def compare(group, whole, own, tokens, error=1e-5, reference=plain_step, trains=True, call=None):
    """`tokens` has each rank's count."""
    mine = slice(sum(tokens[: group.rank]), sum(tokens[: group.rank + 1]))
    x, y_grad = (exact_in_float8(normal(seed, sum(tokens), HIDDEN)) for seed in (1, 2))
    x = x.astype(whole.experts.w1.dtype)
    own_x, own_y_grad = (paddle.to_tensor(wide(t)[mine], "float32") for t in (x, y_grad))
    own_x = own_x.astype(x.dtype)
    x.stop_gradient, own_x.stop_gradient = False, not trains
    expected, actual = reference(whole, x, y_grad), step(own, own_x, own_y_grad, call)
    for key in list(expected):
        if key in ("x", "y"):
            expected[key] = expected[key][mine]
        elif key.startswith("experts."):
            expected[key] = expected[key][own.local_experts]
        elif key in actual:
            actual[key] = summed(actual[key], group)
    if not trains:
        del expected["x"]
    if own.router.weight.stop_gradient:
        del expected["router.weight"]
    assert_close(actual, expected, error)
    return actual


UNEVEN = [7 + 5 * rank for rank in range(RANKS)]


@pytest.mark.parametrize("preset", ["ernie_4_5", "deepseek_v3"])
def test_outputs_and_gradients_are_the_one_rank_layers(group, preset):
    whole, own = twins(group, preset)
    assert own.experts.w1.shape[0] == EXPERTS // RANKS
    assert compare(group, whole, own, UNEVEN)["experts.w2"].any()


@pytest.mark.parametrize("idle", [0, RANKS - 1])
def test_a_rank_may_have_no_tokens(group, idle):
    compare(group, *twins(group), [0 if rank == idle else 9 for rank in range(RANKS)])


@pytest.mark.parametrize("busy", [0, RANKS - 1])
@pytest.mark.parametrize("tokens", [UNEVEN, [0, 5, 0, 0][:RANKS]])
def test_one_rank_may_receive_everything(group, busy, tokens):
    first = busy * EXPERTS // RANKS
    results = compare(group, *twins(group, "ernie_4_5", range(first, first + TOP_K)), tokens)
    assert results["experts.w1"].any() == (busy == RANK)


def test_no_rank_may_have_tokens(group):
    results = step(twins(group)[1], normal(0, 0, HIDDEN, trains=True), normal(0, 0, HIDDEN))
    assert results["x"].shape == results["y"].shape == (0, HIDDEN)
    assert not results["experts.w1"].any()


@pytest.mark.parametrize("training_ranks", [[], [1]])
def test_ranks_whose_inputs_are_frozen_still_join_the_backward_pass(group, training_ranks):
    whole, own = twins(group)
    own.router.weight.stop_gradient = True
    compare(group, whole, own, UNEVEN, trains=RANK in training_ranks)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"params_dtype": "bfloat16"}, 0.03),
        ({"params_dtype": "float16"}, 0.004),
        ({"fuse_wgrad_accumulation": True}, 1e-5),
        ({"fp8_dispatch": True}, 1e-5),
        ({"fp8_dispatch": True, "fp8": "block", "params_dtype": "bfloat16"}, 0.2),
    ],
    ids=str,
)
def test_other_precisions(group, changes, error):
    compare(group, *twins(group, **changes), UNEVEN, error)


@pytest.mark.parametrize(
    "wrap",
    [lambda layer: lambda x: recompute(layer, x), paddle.jit.to_static],
    ids=["re", "static"],
)
def test_recompute_and_to_static(group, wrap):
    whole, own = twins(group)
    compare(group, whole, own, UNEVEN, call=wrap(own))


@pytest.mark.parametrize("fp8_dispatch", [False, True])
def test_the_traffic_is_one_copy_of_a_token_for_each_rank(group, monkeypatch, fp8_dispatch):
    def spy(name):
        calls, function = [], getattr(_expert_parallel, name)
        monkeypatch.setattr(_expert_parallel, name, lambda *a: calls.append(a) or function(*a))
        return calls

    own = twins(group, params_dtype="bfloat16", fp8_dispatch=fp8_dispatch)[1]
    exchanges, gathers = spy("all_to_all"), spy("all_gather")
    x = normal(RANK, 60, HIDDEN, trains=True).astype("bfloat16")
    step(own, x, normal(9, 60, HIDDEN))
    owners = own.router(x)[0].numpy() // (EXPERTS // RANKS)
    copies = [int((owners == rank).any(1).sum()) for rank in range(RANKS)]
    assert sum(copies) < owners.size and len(gathers) == 1
    assert exchanges[0][1][RANK] == [max(count, 1) for count in copies]
    token = [HIDDEN, 4] if fp8_dispatch else [2 * HIDDEN]
    forward, backward = [8 * TOP_K, *token, 2 * HIDDEN], [*token, 2 * HIDDEN, 4 * TOP_K]
    assert [rows.shape[1] * rows.element_size() for rows, *_ in exchanges] == forward + backward


def test_the_nccl_branch_asks_for_the_right_splits(group, monkeypatch):
    """With a stand-in that follows the contract of Paddle's function."""
    signature, calls = inspect.signature(dist.alltoall_single), []

    def alltoall_single(**given):
        signature.bind(**given)
        ends = np.cumsum(given["in_split_sizes"])
        assert ends[-1] == len(given["in_tensor"]) and min(given["in_split_sizes"]) > 0
        sent = []
        dist.all_gather_object(sent, np.split(given["in_tensor"].numpy(), ends[:-1]), group)
        parts = [pieces[RANK] for pieces in sent]
        assert [len(part) for part in parts] == given["out_split_sizes"]
        given["out_tensor"].set_value(np.concatenate(parts))
        calls.append(given["group"])

    monkeypatch.setattr(dist, "alltoall_single", alltoall_single)
    monkeypatch.setattr(Group, "backend", "NCCL")
    compare(group, *twins(group, fp8_dispatch=True), [0, *UNEVEN[1:]])
    assert calls == [group] * 8


def test_the_bias_follows_the_load_of_all_ranks(group):
    whole, own = twins(group, bias_update_rate=0.25)
    compare(group, whole, own, UNEVEN, reference=step)
    before = wide(own.router.bias)
    assert own.update_bias()[0].tolist() == whole.update_bias()[0].tolist()
    np.testing.assert_array_equal(wide(own.router.bias), wide(whole.router.bias))
    assert (wide(own.router.bias) != before).any()


def test_ranks_with_one_seed_start_with_different_experts(group):
    paddle.seed(3)
    state = gather_state_dict(make_layer(num_experts=EXPERTS, group=group))
    assert len(np.unique(wide(state["experts.w1"]), axis=0)) == EXPERTS
    router = wide(state["router.weight"])
    np.testing.assert_allclose(summed(router, group), RANKS * router)


def test_data_parallelism_leaves_the_experts_alone(group):
    whole, own = twins(group)
    replica = paddle.DataParallel(own)
    x, y_grad = normal(1, RANKS, 6, HIDDEN), normal(2, RANKS, 6, HIDDEN)
    (replica(x[RANK])[0] * y_grad[RANK]).sum().backward()
    totals = plain_step(whole, x, y_grad)
    expected = {
        key: totals[key][own.local_experts] if key.startswith("experts.") else totals[key] / RANKS
        for key, _ in own.named_parameters()
    }
    assert_close(gradients(own), expected)


def test_weights_move_between_world_sizes(group):
    """The folder has a one-rank state, and gets this world's for the next."""
    folder = Path(sys.argv[1])
    model = paddle.nn.Sequential(make_layer(num_experts=EXPERTS, group=group))
    state = paddle.load(str(folder / "given.pdparams"))
    assert model.set_state_dict(shard_state_dict(model, state)) == ([], [])
    gathered = gather_state_dict(model)
    if RANK == RANKS - 1:
        paddle.save(gathered, str(folder / "gathered.pdparams"))
    with pytest.raises(ValueError, match=r"state\['0.experts.w1'\] must have shape \[12, 24, 20\]"):
        shard_state_dict(model, model.state_dict())


def test_16_bit_weights_are_gathered_exactly(group):
    whole, own = twins(group, params_dtype="bfloat16")
    gathered = gather_state_dict(own)
    assert gathered["experts.w1"].dtype == paddle.bfloat16
    assert_close(*({k: wide(t) for k, t in s.items()} for s in (gathered, whole.state_dict())), 0)


def test_each_rank_loads_its_experts_from_safetensors(group, tmp_path):
    whole = make_layer(num_experts=EXPERTS, aux_loss_coeff=0)
    own = make_layer(num_experts=EXPERTS, aux_loss_coeff=0, group=group)
    own.load_safetensors(save_published(whole, tmp_path / "model.safetensors"), PREFIX)
    compare(group, whole, own, UNEVEN)


def test_an_expert_count_that_the_group_does_not_divide_is_refused(group):
    message = f"MoELayer: num_experts must be a multiple of the group's {RANKS} ranks, .* 13"
    with pytest.raises(ValueError, match=message):
        make_layer("ernie_4_5", num_experts=13, group=group)


if RANKS == 4 and not paddle.is_compiled_with_cuda():

    def test_two_groups_of_two_ranks(group):
        # Paddle's `new_group` fails now and then under gloo, so each group gets its own store.
        core, place, ranks = paddle.base.core, RANK // 2, [RANK % 2, RANK % 2 + 2]
        ports = []
        dist.all_gather(ports, paddle.to_tensor([free_port()]), group)
        store = core.TCPStore("127.0.0.1", ports[ranks[0]].item(), place == 0, 2)
        own_group = Group(place, 1, ranks, core.ProcessGroupGloo.create(store, place, 2, 1))
        other = Group(-1, 2, [1 - RANK % 2, 3 - RANK % 2])
        compare(own_group, *twins(own_group), [5, 11 + RANK % 2])
        with pytest.raises(ValueError, match=f"group must hold this rank, {RANK}"):
            make_layer(group=other)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-x", "-q", "--tb=short", "-p", "no:cacheprovider"]))
