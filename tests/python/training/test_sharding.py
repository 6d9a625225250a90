"""FSDP, DTensor and checkpoints, each against the same training in one process."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel

from checkpoints import shared_folder
from training import Block, assert_same_weights, assert_similar_updates, make_model, sgd, train

pytestmark = pytest.mark.ranks(2, 3)


def line_of(rank):
    return init_device_mesh(rank.device.type, (rank.size,))


def grid_of(rank, *names):
    return init_device_mesh(rank.device.type, (2, rank.size // 2), mesh_dim_names=names)


def fsdp1(model, rank, **options):
    policy = ModuleWrapPolicy([Block])
    return fsdp.FullyShardedDataParallel(
        model, auto_wrap_policy=policy, device_id=rank.device, **options
    )


def fsdp2(model, mesh, **options):
    for module in *model, model:
        fsdp.fully_shard(module, mesh=mesh, **options)
    return model


def assert_trains_like_one_process(model, rank, share=None):
    train(model, rank.device, share or rank.share)
    assert_same_weights(model, train(make_model(rank.device), rank.device))


@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1(rank, use_orig_params):
    model = fsdp1(make_model(rank.device), rank, use_orig_params=use_orig_params)
    assert_trains_like_one_process(model, rank)


def test_fsdp2(rank):
    assert_trains_like_one_process(fsdp2(make_model(rank.device), line_of(rank)), rank)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("reduce_dtype", [torch.bfloat16, torch.float32], ids=str)
def test_mixed_precision(rank, version, reduce_dtype):
    model, alone, initial = (make_model(rank.device, dtype=torch.float32) for _ in range(3))
    dtypes = {"param_dtype": torch.bfloat16, "reduce_dtype": reduce_dtype}
    if version == 1:
        model = fsdp1(model, rank, mixed_precision=fsdp.MixedPrecision(**dtypes))
    else:
        model = fsdp2(model, line_of(rank), mp_policy=fsdp.MixedPrecisionPolicy(**dtypes))
    train(model, rank.device, rank.share, dtype=torch.float32)
    assert_similar_updates(model, train(alone, rank.device, dtype=torch.float32), initial, 0.02)


@pytest.mark.ranks(4, 4)
@pytest.mark.parametrize("version", [1, 2])
def test_hybrid_sharding(rank, version):
    model, mesh = make_model(rank.device), grid_of(rank, "replicate", "shard")
    if version == 1:
        groups = mesh["shard"].get_group(), mesh["replicate"].get_group()
        strategy = fsdp.ShardingStrategy.HYBRID_SHARD
        model = fsdp1(model, rank, process_group=groups, sharding_strategy=strategy)
    else:
        model = fsdp2(model, mesh)
    assert_trains_like_one_process(model, rank)


@pytest.mark.ranks(4, 4)
def test_fsdp2_with_tensor_parallelism(rank):
    model, mesh = make_model(rank.device), grid_of(rank, "data", "tensor")
    for block in model:
        styles = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh["tensor"], styles)
    share = mesh["data"].get_local_rank(), mesh["data"].size()
    assert_trains_like_one_process(fsdp2(model, mesh["data"]), rank, share)


def test_dtensor_moves_between_all_placements(rank):
    mesh, whole = line_of(rank), torch.arange(35.0, device=rank.device).view(5, 7)
    placements = Replicate(), Shard(0), Shard(1)
    sources = [distribute_tensor(whole * (rank.index == 0), mesh, [each]) for each in placements]
    sources.append(DTensor.from_local(whole * (whole % rank.size == rank.index), mesh, [Partial()]))
    for source in sources:
        for placement in placements:
            assert torch.equal(source.redistribute(mesh, [placement]).full_tensor(), whole)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


@pytest.mark.parametrize("is_async", [False, True])
def test_training_resumes_from_a_checkpoint(rank, is_async):
    model, resumed = (fsdp2(make_model(rank.device), line_of(rank)) for _ in range(2))
    optimizer, resumed_optimizer = sgd(model), sgd(resumed)
    # As with Gloo, two threads must not make CPU collectives in one group.
    group = rank.group() if is_async and rank.device.type == "cpu" else None
    with shared_folder() as folder:
        train(model, rank.device, rank.share, optimizer, range(2))
        save = dcp.async_save if is_async else dcp.save
        saving = save(state_of(model, optimizer), checkpoint_id=folder, process_group=group)
        train(model, rank.device, rank.share, optimizer, range(2, 6))
        if is_async:
            saving.result()
        state = state_of(resumed, resumed_optimizer)
        dcp.load(state, checkpoint_id=folder)
    set_state_dict(
        resumed,
        resumed_optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
    )
    train(resumed, rank.device, rank.share, resumed_optimizer, range(2, 6))
    alone = train(make_model(rank.device), rank.device, steps=range(6))
    assert_same_weights(model, alone)
    assert_same_weights(resumed, alone)
