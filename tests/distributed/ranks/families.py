"""The families' maths, padding, replay, LoRA and Hugging Face files, with a group."""

import functools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed import fleet

from paddle_moe_ops.distributed import (
    gather_state_dict,
    load_checkpoint,
    save_checkpoint,
    shard_state_dict,
)
from paddle_moe_ops.incubate.nn import MoELayer
from tests.binding.checkpoint_files import PREFIX, save_model
from tests.binding.plain_moe import (
    VARIANTS,
    add_trained_lora,
    assert_close,
    make_layer,
    normal,
    plain_step,
    step,
)
from tests.distributed.ranks.layer import EXPERTS, HIDDEN, UNEVEN, compare, twins
from tests.distributed.runs import ALONE, arrays, make_model, make_optimizer, train
from tests.distributed.stand_ins import fleet_with

RANK = dist.get_rank()


def twins_with_lora(group, **changes):
    whole, own = twins(group, **changes)
    add_trained_lora(whole)
    own.add_lora(4, 6)
    assert own.set_state_dict(shard_state_dict(own, whole.state_dict())) == ([], [])
    return whole, own


@pytest.mark.parametrize("make", [twins, twins_with_lora])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_matches_the_one_rank_layer(group, name, make):
    compare(group, *make(group, **VARIANTS[name] | {"z_loss_coeff": 0}), UNEVEN)


def test_adapters_over_an_fp8_base(group):
    compare(group, *twins_with_lora(group, fp8="block", params_dtype="bfloat16"), UNEVEN, 0.15)


@pytest.mark.parametrize("lora", [False, True])
def test_frozen_fp8_weights(group, shared_folder, tmp_path, lora):
    whole, own = (twins_with_lora if lora else twins)(group, params_dtype="bfloat16")
    for layer in (whole, own):
        layer.freeze_fp8()
    compare(group, whole, own, UNEVEN, 0.03, reference=step)
    expected, path = arrays(whole.state_dict()), shared_folder / f"frozen_{lora}"
    assert_close(arrays(gather_state_dict(own)), expected, 0)
    for layer, file in ((whole, tmp_path / "file"), (own, path)):
        layer.save_safetensors(file, PREFIX)
    assert path.read_bytes() == (tmp_path / "file").read_bytes()
    save_checkpoint(shared_folder / f"frozen_run_{lora}", own)
    new = make_layer(num_experts=EXPERTS, group=group, params_dtype="bfloat16", frozen_fp8=True)
    for layer in (whole, new):
        layer.load_safetensors(path, PREFIX)
    loaded, wanted = (s["experts.w1.data"] for s in (gather_state_dict(new), whole.state_dict()))
    np.testing.assert_array_equal(loaded.numpy(), wanted.numpy())
    if lora:
        new.add_lora(4, 6)
    load_checkpoint(shared_folder / f"frozen_run_{lora}", new)
    assert_close(arrays(gather_state_dict(new)), expected, 0)
    x, wrapped = normal(0, 3, HIDDEN).astype("bfloat16"), paddle.DataParallel(new)
    y = step(new, x, x.astype("float32"), wrapped)["y"]
    np.testing.assert_array_equal(y, step(own, x, x.astype("float32"))["y"])


@pytest.mark.parametrize("replays", [False, True])
def test_padding_and_replay_where_one_rank_has_nothing_but_padding(group, replays):
    whole, own = twins(group, **VARIANTS["gated_shared"])
    tokens = [0, *UNEVEN[1:]]
    ids = np.random.default_rng(0).integers(-1, EXPERTS, (sum(tokens), 3))  # some repeat
    own_ids = np.concatenate([np.full((2, 3), 99), ids[sum(tokens[:RANK]) :][: tokens[RANK]]])

    def call(x):
        padded = paddle.concat([paddle.full([2, HIDDEN], np.nan), x])
        mask = paddle.arange(len(padded)) >= 2
        y, loss = own(padded, mask, paddle.to_tensor(own_ids) if replays else None)
        assert not y.numpy()[:2].any()
        return y[2:], loss

    reference = functools.partial(plain_step, expert_ids=paddle.to_tensor(ids) if replays else None)
    compare(group, whole, own, tokens, reference=reference, call=call)
    assert own.update_bias()[0].sum() == ((ids >= 0).sum() if replays else ids.size)


def test_adapters_train_under_data_parallel_as_in_one_process(group, shared_folder):
    whole, own = twins_with_lora(group)
    wrapped = paddle.DataParallel(own)
    batches = [
        (normal(rank, 9, HIDDEN), normal(9 + rank, 9, HIDDEN)) for rank in range(group.nranks)
    ]
    for layer, call, mine in ((own, wrapped, [batches[RANK]]), (whole, whole, batches)):
        optimizer = paddle.optimizer.SGD(0.01, parameters=layer.parameters())
        for x, y_grad in mine:
            step(layer, x, y_grad / len(mine), call)
        optimizer.step()
    assert_close(arrays(gather_state_dict(own)), arrays(whole.state_dict()))
    save_checkpoint(shared_folder / "with_adapters", own)
    (resumed := make_layer(num_experts=EXPERTS, group=group)).add_lora(4, 6)
    load_checkpoint(shared_folder / "with_adapters", resumed)
    for layer in (resumed, whole):
        layer.merge_lora()
    assert_close(arrays(gather_state_dict(resumed)), arrays(whole.state_dict()))


def test_adapters_train_under_sharding_as_in_one_process():
    def with_lora(group):
        model, whole = make_model(group), make_model()
        add_trained_lora(whole.moe)
        model.moe.add_lora(4, 6)
        assert model.set_state_dict(shard_state_dict(model, whole.state_dict())) == ([], [])
        return model

    alone = with_lora(None)
    train(alone, alone, make_optimizer(alone), place=ALONE)
    degrees = {"sharding_degree": 2, "ep_degree": 2, "moe_sharding_degree": 1}
    with fleet_with({"split_param": True}, **degrees) as hcg:
        model = with_lora(hcg.get_expert_parallel_group())
        optimizer = fleet.distributed_optimizer(make_optimizer(model, main_grad=True))
        train(model, fleet.distributed_model(model), optimizer)
        assert_close(arrays(gather_state_dict(model)), arrays(alone.state_dict()), 2e-5)


def test_adapters_that_data_parallel_has_not_seen_are_refused():
    layer, x = make_layer(), normal(0, 3, HIDDEN)
    wrapped = paddle.DataParallel(layer)
    layer.add_lora(2)
    with pytest.raises(RuntimeError, match="add_lora must come before"):
        wrapped(x)
    paddle.DataParallel(layer)(x)


@pytest.mark.parametrize("name", ["clamp", "gpt_oss"])
def test_the_ranks_write_the_files_of_one_rank(group, shared_folder, tmp_path, name):
    changes = VARIANTS[name] | {"params_dtype": "bfloat16"}
    whole, own = twins_with_lora(
        group, **changes | ({"num_shared_experts": 0} if name == "gpt_oss" else {})
    )
    if name == "gpt_oss":
        for layer in (whole, own):
            layer.family = name
            layer.router.bias.zero_()
    for layer, folder in ((whole, tmp_path), (own, shared_folder)):
        layer.save_safetensors(folder / name, PREFIX)
        layer.save_lora(folder / f"{name}_adapters")
    for file in (name, f"{name}_adapters"):
        assert (shared_folder / file).read_bytes() == (tmp_path / file).read_bytes()
    own.merge_lora()
    own.load_lora(shared_folder / f"{name}_adapters")
    loaded, expected = arrays(gather_state_dict(own)), arrays(whole.state_dict())
    assert_close(*({k: t for k, t in s.items() if "lora" in k} for s in (loaded, expected)), 0)


def test_a_save_that_fails_raises_on_every_rank(group, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RuntimeError if RANK else OSError, match="File exists"):
        make_layer(group=group).save_safetensors(tmp_path / "file/layer", PREFIX)


def test_a_rank_needs_only_the_shards_of_its_own_experts(group, tmp_path):
    folder = save_model(make_layer(), tmp_path)
    if RANK:
        (folder / "0.safetensors").unlink()
    own = MoELayer.from_pretrained(folder, 1, group=group)
    assert_close(arrays(gather_state_dict(own)), arrays(make_layer().state_dict()), 0)
