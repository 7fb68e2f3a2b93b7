"""The launch of two ranks saves into the shared folder, and that of four resumes from it."""

import copy
import io

import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed import fleet

from paddle_moe_ops._runtime.paddle_internals import create_optimizer_state
from paddle_moe_ops.distributed import (
    gather_state_dict,
    load_checkpoint,
    save_checkpoint,
    shard_state_dict,
)
from tests.binding.checkpoint_files import PREFIX, save_published
from tests.binding.plain_moe import assert_close, make_layer, normal, wide
from tests.distributed.runs import (
    HIDDEN,
    STEPS,
    Model,
    arrays,
    assert_follows_one_process,
    make_model,
    make_optimizer,
    on_two_ranks,
    one_process,
    train,
)
from tests.distributed.stand_ins import fleet_with, own_group
from tools.registry import ROOT

RANK, RANKS = dist.get_rank(), dist.get_world_size()


@pytest.fixture(params=["data_parallel", "sharding_v2", "sharding_v1"][: 3 if RANKS == 2 else 2])
def trainer(request):
    """Its name, the layer's group, and what wraps a model and its optimizer."""
    one_process()
    if request.param == "data_parallel":
        yield request.param, dist.get_group(), lambda m: (paddle.DataParallel(m), make_optimizer(m))
        return

    def wrap(model):
        optimizer = make_optimizer(model, main_grad=True)
        return fleet.distributed_model(model), fleet.distributed_optimizer(optimizer)

    if request.param == "sharding_v1":
        with fleet_with({"split_param": False}, sharding_degree=RANKS):
            yield request.param, None, wrap
        return
    degrees = {"sharding_degree": RANKS, "ep_degree": 2, "moe_sharding_degree": RANKS // 2}
    with fleet_with({"split_param": True, "release_gradients": RANKS == 4}, **degrees) as hcg:
        yield request.param, hcg.get_expert_parallel_group(), wrap


if RANKS == 2:

    def test_a_run_is_saved(trainer, shared_folder):
        name, group, wrap = trainer
        model = make_model(group)
        wrapped, optimizer = wrap(model)
        train(model, wrapped, optimizer, range(1))
        save_checkpoint(shared_folder / name, wrapped, optimizer)
        train(model, wrapped, optimizer, range(1, STEPS))
        assert_follows_one_process(model)

    def test_the_first_releases_state_dicts_load(group):
        path = ROOT / f"tests/fixtures/rank_{RANK}_of_2_format_1.pdparams"
        stored = paddle.load(str(path))
        layer = make_layer(group=group)
        assert layer.set_state_dict(stored) == ([], [])
        assert_close(arrays(gather_state_dict(layer)), arrays(make_layer().state_dict()), 0)

    def test_stored_state_dicts_that_name_their_rank_load_there_alone(group):
        layer = make_layer(group=group)
        own, other = (
            paddle.load(str(ROOT / f"tests/fixtures/rank_{rank}_of_2_format_2.pdparams"))
            for rank in (RANK, 1 - RANK)
        )
        with pytest.raises(ValueError, match=f"holds those of rank {1 - RANK} of 2"):
            layer.set_state_dict(other)
        assert layer.set_state_dict(own) == ([], [])
        assert_close(arrays(gather_state_dict(layer)), arrays(make_layer().state_dict()), 0)


@pytest.mark.parametrize("saved_by", ["data_parallel", "sharding_v2"])
def test_a_resumed_run_follows_the_uninterrupted_one(trainer, shared_folder, saved_by):
    _, group, wrap = trainer
    model = Model(group)
    wrapped, optimizer = wrap(model)
    load_checkpoint(shared_folder / saved_by, model, optimizer)
    train(model, wrapped, optimizer, range(1, STEPS))
    assert_follows_one_process(model)


def test_master_weights_and_moments_come_back_with_their_experts(group, shared_folder):
    def state_of(layer, optimizer):
        weights = optimizer.sharded_state_dict(layer.sharded_state_dict())
        return {key: weight.local_tensor for key, weight in sorted(weights.items())}

    def build(group):
        layer = make_layer(group=group, params_dtype="bfloat16")
        optimizer = paddle.optimizer.AdamW(parameters=layer.parameters(), multi_precision=True)
        create_optimizer_state(optimizer)
        return layer, optimizer

    def numbered(layer, key, tensor):
        """Each expert has its own number, which a 16-bit weight could not hold."""
        numbers = paddle.to_tensor(list(layer.local_experts), "float32") + len(key) + 2**-12
        return numbers.reshape([-1, 1, 1]).expand(tensor.shape).contiguous()

    saved, loaded = build(group), build(own_group(RANKS // 2))
    stacks = [key for key, t in state_of(*saved).items() if key[:8] == "experts." and t.ndim == 3]
    assert {"experts.w1.w_0", "experts.w2.moment2_0"} <= set(stacks)
    for key, tensor in state_of(*saved).items():
        if key in stacks:
            tensor.set_value(numbered(saved[0], key, tensor))
    save_checkpoint(shared_folder / f"masters_{RANKS}", *saved)
    load_checkpoint(shared_folder / f"masters_{RANKS}", *loaded)
    for key, tensor in state_of(*loaded).items():
        assert key not in stacks or (tensor == numbered(loaded[0], key, tensor)).all()


def test_paddles_own_calls_keep_every_expert_or_refuse(shared_folder):
    path, model = str(shared_folder / f"own_calls_{RANKS}"), make_model(own_group(2))
    optimizer = make_optimizer(model)
    train(model, paddle.DataParallel(model), optimizer, range(1))
    for plain in (model.state_dict(), {"optimizer": optimizer.state_dict()}):
        with pytest.raises(ValueError, match="Use sharded_state_dict"):
            dist.save_state_dict(plain, path)
    dist.save_state_dict(model.sharded_state_dict(), path)
    dist.barrier()
    loaded = Model(dist.get_group())
    with pytest.raises(ValueError, match="Use sharded_state_dict"):
        dist.load_state_dict(loaded.state_dict(), path)
    load_checkpoint(path, loaded)
    assert_close(*(arrays(gather_state_dict(each)) for each in (loaded, model)), 0)


@on_two_ranks
def test_another_ranks_state_dict_is_refused_before_anything_loads(group):
    stream, files = io.BytesIO(), []
    paddle.save(make_model(group).state_dict(), stream)
    dist.all_gather_object(files, stream.getvalue())
    model = Model(group)
    wrapped = paddle.DataParallel(model)
    before = arrays(model.state_dict())
    with pytest.raises(ValueError, match=f"this is rank {RANK} .* rank {(RANK - 1) % RANKS} of"):
        wrapped.set_dict(paddle.load(io.BytesIO(files[RANK - 1])))
    with pytest.raises(
        ValueError, match=r"moe.experts.w1 must have this rank's .*shard_state_dict"
    ):
        model.set_state_dict(make_model().state_dict())
    with pytest.raises(
        ValueError, match=r"state\['moe.experts.w1'\] must have shape \[8, 24, 20\]"
    ):
        shard_state_dict(model, model.state_dict())
    assert_close(arrays(model.state_dict()), before, 0)
    assert model.set_state_dict(paddle.load(io.BytesIO(files[RANK]))) == ([], [])


@pytest.mark.parametrize("save_dtype", [None, "float32"])
@on_two_ranks
def test_all_experts_are_gathered_exactly_and_one_at_a_time(group, save_dtype, monkeypatch):
    whole, own = (make_layer(group=g, params_dtype="bfloat16") for g in (None, group))
    own.set_state_dict(shard_state_dict(own, whole.state_dict()))
    if save_dtype:  # as amp.decorate does, on a GPU
        hook = paddle.amp.auto_cast.__globals__["StateDictHook"](save_dtype)
        for layer in own.sublayers(include_self=True):
            layer.register_state_dict_hook(hook)
    shapes, broadcast = set(), dist.broadcast
    monkeypatch.setattr(dist, "broadcast", lambda t, *a: shapes.add(t.ndim) or broadcast(t, *a))
    gathered = gather_state_dict(own)
    assert gathered["experts.w1"].dtype == getattr(paddle, save_dtype or "bfloat16")
    assert_close(arrays(gathered), arrays(whole.state_dict()), 0)
    assert shapes == {2}


@on_two_ranks
def test_a_copy_is_on_the_same_group(group):
    model = make_model(group)
    twin = copy.deepcopy(model)
    x = normal(RANK, 7, HIDDEN)
    with paddle.no_grad():
        assert (wide(twin(x)[0]) == wide(model(x)[0])).all()
    train(twin, paddle.DataParallel(twin), make_optimizer(twin))
    assert_follows_one_process(twin)
    assert_close(arrays(gather_state_dict(model)), arrays(make_model().state_dict()), 0)


@on_two_ranks
def test_each_rank_loads_its_experts_from_safetensors(group, tmp_path):
    whole, own = make_layer(), make_layer(group=group)
    own.load_safetensors(save_published(whole, tmp_path / "model.safetensors"), PREFIX)
    assert_close(arrays(gather_state_dict(own)), arrays(whole.state_dict()), 0)
