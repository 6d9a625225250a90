"""Programs that set torch up in another way than the default."""

import pytest
import torch

from programs import ROOT, assert_all_succeed, run_ranks

HELPERS = f"""
        sys.path.append({str(ROOT / "tests/python/support")!r})
        from scenario import COLLECTIVES, Scenario
        from training import assert_same_weights, make_model, train
        from world import Rank, device_for
        me = Rank(rank, size, device_for(device, rank))

        def train_with_ddp():
            model = make_model(me.device)
            train(torch.nn.parallel.DistributedDataParallel(model), me.device, me.share)
            assert_same_weights(model, train(make_model(me.device), me.device))
"""


@pytest.mark.device("cuda")
@pytest.mark.parametrize(
    "setting",
    [
        "CUDA_LAUNCH_BLOCKING=1",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
    ],
)
def test_cuda_settings(tmp_path, device, setting):
    body = """
        join()
        for seed, collective in enumerate(2 * COLLECTIVES):
            Scenario(collective, count=300_000, is_async=seed % 2 == 1, seed=seed).check(me)
        train_with_ddp()
    """
    environment = dict([setting.split("=")])
    assert_all_succeed(run_ranks(HELPERS + body, tmp_path, device, env=environment))


def test_debug_level_detail(tmp_path, device):
    body = """
        join()
        for collective in COLLECTIVES:
            Scenario(collective).check(me)
        train_with_ddp()
        assert "Wrapper" in type(dist.group.WORLD._get_backend(me.device)).__name__
    """
    environment = {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}
    assert_all_succeed(run_ranks(HELPERS + body, tmp_path, device, env=environment))


def test_device_id_and_split_group(tmp_path, device):
    if device == "cpu" and torch.__version__ < "2.16":
        pytest.skip("this torch binds and splits groups only on a GPU")
    body = """
        bound = torch.device(device, me.device.index or 0)
        dist.init_process_group("mycoll", store, world_size=size, rank=rank, device_id=bound)
        mesh = dist.init_device_mesh(device, (2, 2))
        halves = dist.split_group(split_ranks=[[0, 3], [1, 2]], timeout=timedelta(seconds=77))
        groups = [halves, dist.new_group([0, 2]), *mesh.get_all_groups()]
        members = [[[0, 3], [1, 2]], [[0, 2]], mesh.mesh.T.tolist(), mesh.mesh.tolist()]
        # From here on, torch's names for a group differ between ranks.
        groups.append(dist.split_group(halves, [[1]]) if rank in (0, 3) else None)
        groups.append(dist.split_group(split_ranks=[[0, 1, 3]]))
        members += [[[3]], [[0, 1, 3]]]
        for group, lists in zip(groups, members, strict=True):
            ours = next((ranks for ranks in lists if rank in ranks), None)
            assert isinstance(group, dist.ProcessGroup) == (ours is not None)
            for place in ("cpu", device) if ours else ():
                gathered = torch.zeros(len(ours), dtype=torch.int64, device=place)
                dist.all_gather(list(gathered.split(1)), torch.tensor([rank], device=place), group)
                assert gathered.tolist() == ours
        timeouts = [g._get_backend(me.device).options._timeout for g in (halves, dist.group.WORLD)]
        assert timeouts == [timedelta(seconds=77), timedelta(minutes=30)]
        dist.barrier()
        dist.destroy_process_group()
    """
    assert_all_succeed(run_ranks(HELPERS + body, tmp_path, device, size=4))


def test_beside_another_backend(tmp_path, device):
    """NCCL refuses ranks that share a GPU, so each rank has an NCCL group to itself."""
    body = """
        backend, bound = ("cpu:gloo,cuda:mycoll", me.device) if device == "cuda" else ("gloo", None)
        dist.init_process_group(backend, store, world_size=size, rank=rank, device_id=bound)
        ours = dist.new_group(backend="mycoll")
        theirs = dist.new_subgroups(1, backend="nccl")[0] if device == "cuda" else None
        for group in 2 * [ours, theirs, None]:
            tensor = torch.ones(1000, device=device)
            dist.all_reduce(tensor, group=group, async_op=True).wait()
            assert tensor.unique().tolist() == [dist.get_world_size(group)]
        train_with_ddp()
        dist.destroy_process_group()
    """
    assert_all_succeed(run_ranks(HELPERS + body, tmp_path, device))


def test_forked_data_loader_workers(tmp_path, device):
    body = """
        join()
        loader = torch.utils.data.DataLoader(
            torch.arange(8.0), batch_size=2, num_workers=2, multiprocessing_context="fork"
        )
        large = torch.ones(5_000_000, device=device)
        for epoch in range(3):
            in_flight = dist.all_reduce(large, async_op=True)
            batches = [batch.to(device) for batch in loader]
            for batch in batches:
                dist.all_reduce(batch)
            in_flight.wait()
            assert torch.cat(batches).tolist() == list(range(0, 16, 2))
        assert large.unique().tolist() == [8]
    """
    assert_all_succeed(run_ranks(body, tmp_path, device))


@pytest.mark.device("cuda")
def test_torchs_symmetric_memory_runs_over_a_group(tmp_path, device):
    program = """
        import torch.distributed._symmetric_memory as symmetric_memory
        join()
        ours = symmetric_memory.empty(64, device=torch.device(device, torch.cuda.current_device()))
        peers = symmetric_memory.rendezvous(ours.fill_(rank), dist.group.WORLD)
        dist.barrier()
        assert peers.get_buffer(1 - rank, (64,), torch.float32).tolist() == [1 - rank] * 64
        dist.barrier()
    """
    env = {"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}
    assert_all_succeed(run_ranks(program, tmp_path, device, env=env))
