"""Several ranks against one process on the whole batch, with no hook or remedy."""

import contextlib
import copy

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_parallel.sharding import (
    group_sharded_optimizer_stage2,
    group_sharded_stage3,
)
from paddle.distributed.fleet.meta_parallel.zero_bubble_utils import WeightGradStore
from paddle.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients

from paddle_moe_ops.distributed import gather_state_dict
from paddle_moe_ops.incubate.nn import GroupedLinear
from tests.binding.blind_copies import bits_of_copy, blind_the_device
from tests.binding.plain_moe import assert_close, gradients, make_layer, normal, wide
from tests.distributed.runs import (
    ALONE,
    CLIP,
    HIDDEN,
    Model,
    arrays,
    assert_follows_one_process,
    backward,
    make_model,
    make_optimizer,
    on_two_ranks,
    one_process,
    train,
)
from tests.distributed.stand_ins import fleet_with, own_group

RANK, RANKS = dist.get_rank(), dist.get_world_size()
FUSED, DELAYED = {"fuse_wgrad_accumulation": True}, {"delay_wgrad_compute": True}
V1, V2 = {"split_param": False}, {"split_param": True}
# Of the layer's group. 1 is no group, and 2 of four ranks is 2 x 2.
each_size = pytest.mark.parametrize("size", [RANKS // 2, RANKS])
each_group_size = pytest.mark.parametrize("size", sorted({2, RANKS}))


@pytest.fixture(autouse=True)
def reference():
    one_process()


def on_all_ranks(tensor):
    parts = []
    dist.all_gather(parts, tensor.detach())
    return np.stack([wide(part) for part in parts])


@each_size
@pytest.mark.parametrize(
    ("options", "main_grad", "no_sync"),
    [({}, False, False), ({}, True, True), (FUSED, True, False), (DELAYED, False, True)],
    ids=str,
)
def test_data_parallel(size, options, main_grad, no_sync):
    model = make_model(own_group(size), **options)
    optimizer = make_optimizer(model, main_grad)
    train(model, paddle.DataParallel(model), optimizer, no_sync=no_sync)
    assert_follows_one_process(model)
    for shared in (model.moe.router.weight, model.moe.router.bias):
        assert (on_all_ranks(shared) == wide(shared)).all()


def expected_gradients(model):
    whole = make_model()
    backward(whole, whole, 0, place=ALONE)
    return {
        key: value[model.moe.local_experts] if ".experts." in key else value
        for key, value in gradients(whole).items()
    }


def give_main_grads(model):
    """To the fused weights alone."""
    for layer in (model.moe.experts, model.moe.shared_experts):
        layer.w1.main_grad = layer.w2.main_grad = None
    model.last.weight.main_grad = None


@each_size
@pytest.mark.parametrize("options", [{}, FUSED, FUSED | DELAYED], ids=str)
def test_gradients_are_right_as_soon_as_the_backward_pass_ends(size, options):
    model = make_model(own_group(size), **options)
    wrapped = paddle.DataParallel(model)
    if options:
        give_main_grads(model)
    backward(model, wrapped, 0)
    assert_close(gradients(model), expected_gradients(model))


@each_group_size
def test_gradients_from_the_weight_grad_store_are_averaged(size, monkeypatch):
    model = make_model(own_group(size))
    wrapped = paddle.DataParallel(model)
    with monkeypatch.context() as patch:
        patch.setattr(WeightGradStore, "enabled", True)
        backward(model, wrapped, 0)
    assert not gradients(model.moe.experts).get("w1", np.zeros(1)).any()
    WeightGradStore.flush()
    WeightGradStore.pop()
    assert_close(gradients(model), expected_gradients(model))


@on_two_ranks
def test_a_model_whose_only_gradient_is_late_and_that_some_ranks_leave_out():
    class Either(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.a, self.b = (GroupedLinear(1, 3, 2, False, **FUSED | DELAYED) for _ in "ab")
            self.a.weight.main_grad = self.b.weight.main_grad = None

        def forward(self, x):
            return (self.b if RANK else self.a)(x, [1])

    model = Either()
    wrapped = paddle.DataParallel(model, find_unused_parameters=True)
    wrapped(paddle.ones([1, 3])).sum().backward()
    (model.b if RANK else model.a).backward_dw()
    np.testing.assert_allclose(wide(model.a.weight.main_grad), 1 / RANKS)
    np.testing.assert_allclose(wide(model.b.weight.main_grad), 1 - 1 / RANKS)


@each_size
@pytest.mark.parametrize("skips_experts", [False, True])
def test_fused_allreduce_gradients(size, skips_experts):
    """paddleformers' Trainer leaves out the parameters that are marked `no_sync`."""
    model = make_model(own_group(size))
    wrapped = paddle.DataParallel(model) if skips_experts else model
    reduced = [p for p in model.parameters() if not (skips_experts and hasattr(p, "no_sync"))]
    with wrapped.no_sync() if skips_experts else contextlib.nullcontext():
        optimizer = make_optimizer(model)
        train(
            model, wrapped, optimizer, before_step=lambda: fused_allreduce_gradients(reduced, None)
        )
    assert_follows_one_process(model)


def layouts():
    """Fleet's degrees, its sharding, and which of its groups holds the experts."""
    yield {"dp_degree": RANKS}, None, "data"
    yield {"sharding_degree": RANKS}, V1, None
    yield {"sharding_degree": RANKS}, V2, None
    yield {"sharding_degree": RANKS}, V2, "sharding"
    ep = {"sharding_degree": RANKS, "ep_degree": 2, "moe_sharding_degree": RANKS // 2}
    yield ep, V2, "expert"
    if RANKS == 4:
        yield {"dp_degree": 2, "sharding_degree": 2}, V1, "data"
        yield {"dp_degree": 2, "sharding_degree": 2}, V2, "data"
        yield {"dp_degree": 2, "sharding_degree": 2}, V2, "sharding"


def fleet_group(hcg, name):
    return name and getattr(hcg, f"get_{name}_parallel_group")()


@pytest.mark.parametrize("main_grad", [False, True])
@pytest.mark.parametrize(("degrees", "sharding", "name"), list(layouts()), ids=str)
def test_fleet(degrees, sharding, name, main_grad):
    with fleet_with(sharding, **degrees) as hcg:
        model = make_model(fleet_group(hcg, name), **FUSED if main_grad else {})
        optimizer = make_optimizer(model, main_grad)
        train(model, fleet.distributed_model(model), fleet.distributed_optimizer(optimizer))
        assert_follows_one_process(model)


@pytest.mark.parametrize("sharding", [V1, V2], ids=str)
@on_two_ranks
def test_the_copies_of_weights_follow_a_sharded_optimizer(sharding, monkeypatch):
    conversions = blind_the_device(monkeypatch)
    with fleet_with(sharding, sharding_degree=RANKS):
        model = make_model()
        wrapped = fleet.distributed_model(model)
        optimizer = fleet.distributed_optimizer(make_optimizer(model))
        weights = [p for p in model.parameters() if p.ndim == 3]
        for step in range(2):
            before = [bits_of_copy(weight) for weight in weights]
            backward(model, wrapped, step)
            assert [bits_of_copy(weight) for weight in weights] == before
            assert len(conversions) == (step + 1) * len(weights)
            optimizer.step()
            assert all(bits_of_copy(weight) != old for weight, old in zip(weights, before))


@on_two_ranks
def test_the_copies_of_weights_follow_collectives(monkeypatch):
    blind_the_device(monkeypatch)
    weight = GroupedLinear(2, 3, 4).weight
    for write in (
        lambda: dist.broadcast(weight, 0),
        lambda: dist.all_reduce(weight.detach()[1]),
        lambda: dist.recv(weight, 0) if RANK else dist.send(weight, 1),
        lambda: dist.stream.all_gather(weight, normal(RANK, 1, 4, 3)),
    ):
        weight.set_value(normal(5 + RANK, *weight.shape))
        before = bits_of_copy(weight)
        with paddle.no_grad():
            write()
        assert bits_of_copy(weight) != before or RANK == 0


@pytest.mark.parametrize("name", [None, "sharding"])
@on_two_ranks
def test_sharding_v2_where_only_the_fused_weights_have_a_main_grad(name):
    with fleet_with(V2, sharding_degree=RANKS) as hcg:
        model = make_model(fleet_group(hcg, name), **FUSED)
        give_main_grads(model)
        optimizer = fleet.distributed_optimizer(make_optimizer(model))
        train(model, fleet.distributed_model(model), optimizer)
        assert_follows_one_process(model)
        assert hasattr(copy.deepcopy(model.moe).experts.w1, "no_sync") == bool(name)


def test_sharding_v2_that_reduces_late_gradients_during_the_backward_pass():
    overlap = V2 | {"comm_overlap": True, "accumulate_steps": 8 // RANKS}
    degrees = {"sharding_degree": RANKS, "ep_degree": 2, "moe_sharding_degree": RANKS // 2}
    with fleet_with(overlap, **degrees) as hcg:
        model = make_model(hcg.get_expert_parallel_group(), **DELAYED)
        optimizer = fleet.distributed_optimizer(make_optimizer(model))
        train(model, fleet.distributed_model(model), optimizer)
        assert_follows_one_process(model)


if RANKS == 4:

    def test_the_norm_covers_the_experts_of_all_pipeline_stages():
        """Both stages train a copy of the model, so their norm is that of one times sqrt(2)."""
        degrees = {"pp_degree": 2, "sharding_degree": 2, "ep_degree": 2, "moe_sharding_degree": 1}
        with fleet_with(V2, **degrees) as hcg:
            model = make_model(hcg.get_expert_parallel_group())
            optimizer = fleet.distributed_optimizer(make_optimizer(model, True, CLIP * 2**0.5))
            train(model, model, optimizer, place=(hcg.get_sharding_parallel_rank(), 2))
            assert_follows_one_process(model)


@pytest.mark.parametrize("stored", [False, True])
@on_two_ranks
def test_under_dualpipev_a_weights_hooks_run_once_its_gradient_is_there(stored, monkeypatch):
    x, plain = normal(0, 9, HIDDEN), make_model()
    plain(x)[0].sum().backward()
    with fleet_with(pp_degree=RANKS):
        fleet.fleet._user_defined_strategy.hybrid_configs["pp_configs"].use_dualpipev = True
        model, seen = make_model(), []
        model.moe.experts.w1._register_backward_hook(lambda: seen.append(gradients(model)))
        loss = model(x)[0].sum()
        monkeypatch.setattr(WeightGradStore, "enabled", stored)
        loss.backward()
        assert len(seen) == (not stored)
        WeightGradStore.flush()
        WeightGradStore.pop()
    assert len(seen) == 1 and seen[0]["moe.experts.w1"].any()
    assert_close(gradients(model), gradients(plain))


@each_group_size
def test_an_optimizer_with_parameter_groups(size):
    def run(group, **options):
        model = make_model(group)
        dense = [p for p in model.parameters() if p.ndim < 3]
        stacked = [p for p in model.parameters() if p.ndim == 3]
        groups = [{"params": dense}, {"params": stacked, "learning_rate": 0.5}]
        optimizer = paddle.optimizer.SGD(0.1, groups, grad_clip=paddle.nn.ClipGradByGlobalNorm(0.1))
        train(model, paddle.DataParallel(model) if group else model, optimizer, **options)
        return arrays(gather_state_dict(model))

    assert_close(run(own_group(size)), run(None, place=ALONE))


def refused(message):
    return pytest.raises(ValueError, match=rf"MoELayer: .*{message}")


@on_two_ranks
def test_what_fleet_cannot_do_is_refused_with_what_works():
    with fleet_with(V1, sharding_degree=RANKS) as hcg:
        model = make_model(hcg.get_sharding_parallel_group())
        with refused("sharding V1 .* sharding V2"):
            fleet.distributed_optimizer(make_optimizer(model))
    for colour, message in [({"color": "moe_expert"}, "scaled again"), ("mine", "colour of your")]:
        with fleet_with(V2, sharding_degree=RANKS) as hcg, refused(message):
            model = make_model(hcg.get_sharding_parallel_group())
            model.moe.experts.w1.color = colour
            fleet.distributed_optimizer(make_optimizer(model))
    for name, message in [("mp", "mp_degree"), ("pp", "a pipeline whose stages share")]:
        with fleet_with(**{f"{name}_degree": RANKS}), refused(message):
            make_optimizer(make_model(dist.get_group())).step()
    with refused("group_sharded_parallel"):
        stage_2 = group_sharded_optimizer_stage2.GroupShardedOptimizerStage2
        stage_2(model.parameters(), make_optimizer(model))
    with refused("group_sharded_parallel"):
        group_sharded_stage3.GroupShardedStage3(model, make_optimizer(model))


@pytest.mark.parametrize("mistake", ["no wrapper", "clip_grad_norm_", "ClipGradByNorm", "Lamb"])
@on_two_ranks
def test_what_would_part_the_ranks_is_refused_before_a_weight_changes(group, mistake):
    model = make_model(group)
    before = arrays(model.state_dict())
    backward(model, model if mistake == "no wrapper" else paddle.DataParallel(model), 0)
    if mistake == "clip_grad_norm_":
        paddle.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    clip = paddle.nn.ClipGradByNorm(1) if mistake == "ClipGradByNorm" else None
    kind = paddle.optimizer.Lamb if mistake == "Lamb" else paddle.optimizer.SGD
    with refused("ClipGradByGlobalNorm"):
        kind(parameters=model.parameters(), grad_clip=clip).step()
    assert_close(arrays(model.state_dict()), before, 0)


@each_group_size
def test_an_overflow_in_one_ranks_experts_skips_the_step_on_all(size, monkeypatch):
    with monkeypatch.context() as patch:  # a GradScaler turns itself off on a CPU
        patch.setattr(paddle.base.core.Place, "is_gpu_place", lambda _: True)
        scaler = paddle.amp.GradScaler(init_loss_scaling=64, decr_every_n_nan_or_inf=2)
    monkeypatch.setattr(
        paddle.amp.auto_cast.__globals__["amp_global_state"](), "amp_dtype", "float16"
    )
    model = make_model(own_group(size))
    wrapped, optimizer = paddle.DataParallel(model), make_optimizer(model)
    for step, overflows in [(0, False), (1, True), (1, False), (2, False)]:
        backward(model, wrapped, step, scale=scaler.scale)
        if overflows and RANK == 1:
            model.moe.experts.w2.grad[0, 0, 0] = np.inf
        scaler.step(optimizer)
        scaler.update()
        assert scaler.state_dict()["decr_count"] == overflows
        optimizer.clear_grad()
        model.moe.router.load.zero_() if overflows else model.moe.update_bias()
    assert_follows_one_process(model)


def reinitialised(initializer):
    def build(group):
        model = Model(group)
        for parameter in model.moe.parameters():
            initializer(parameter)
        return model

    return build


def with_global_initializer(group):
    paddle.nn.initializer.set_global_initializer(paddle.nn.initializer.XavierUniform())
    try:
        return Model(group)
    finally:
        paddle.nn.initializer.set_global_initializer(None)


def lazily(group):
    with paddle.LazyGuard():
        model = Model(group)
    for parameter in model.parameters():
        parameter.initialize()
    return model


@pytest.mark.parametrize("seed", [3, 3 + RANK], ids=["one seed", "own seeds"])
@pytest.mark.parametrize(
    "build",
    [
        Model,
        with_global_initializer,
        lazily,
        reinitialised(paddle.nn.initializer.Normal()),
        reinitialised(paddle.nn.initializer.Orthogonal()),
    ],
)
def test_ranks_start_with_different_experts_and_replicas_with_the_same(build, seed):
    paddle.seed(seed)
    model = build(own_group(2))
    paddle.DataParallel(model)
    whole = gather_state_dict(model)["moe.experts.w1"]
    assert len(np.unique(wide(whole), axis=0)) == len(whole)
    assert (on_all_ranks(whole) == wide(whole)).all()


@on_two_ranks
def test_making_experts_leaves_ranks_of_one_seed_in_step(group):
    paddle.seed(3)
    last = Model(group).last.weight
    assert (on_all_ranks(last) == wide(last)).all()


def test_fleet_gives_replicas_the_same_experts():
    with fleet_with(V2, sharding_degree=RANKS, ep_degree=2, moe_sharding_degree=RANKS // 2) as hcg:
        paddle.seed(RANK)
        model = Model(hcg.get_expert_parallel_group())
        fleet.distributed_model(model)
        whole = gather_state_dict(model)["moe.experts.w2"]
        assert (on_all_ranks(whole) == wide(whole)).all()


@on_two_ranks
def test_one_stack_on_all_ranks_is_refused_but_copies_of_one_expert_are_not(group):
    layer = make_layer(group=group)
    count, *shape = layer.experts.w1.shape
    layer.experts.w1.set_value(normal(0, count, *shape))
    with refused("each rank of the group must hold its own experts"):
        layer(normal(1, 3, HIDDEN))
    layer.experts.w1.set_value(normal(0, 1, *shape).tile([count, 1, 1]))
    assert layer(normal(1, 3, HIDDEN))[0].shape == [3, HIDDEN]


@on_two_ranks
def test_any_parameter_that_is_added_to_the_experts_is_theirs(group):
    experts = make_layer(group=group).experts
    experts.gain = experts.create_parameter([8 // RANKS, 3])
    experts.add_sublayer("more", paddle.nn.Linear(8 // RANKS, 3, bias_attr=False))
    assert all(parameter.no_sync for parameter in experts.parameters())
    assert experts.sharded_state_dict()["more.weight"].global_shape == (8, 3)
    assert len(np.unique(wide(gather_state_dict(experts)["gain"]), axis=0)) == 8
