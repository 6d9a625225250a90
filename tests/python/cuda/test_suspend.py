"""suspend() frees a group's staging memory, and resume() brings it back as it was."""

import pytest
import torch
import torch.distributed as dist

from scenario import COLLECTIVES, Scenario

pytestmark = [pytest.mark.device("cuda"), pytest.mark.ranks(2, 4)]


def free_bytes():
    dist.barrier()
    free, _ = torch.cuda.mem_get_info()
    dist.barrier()
    return free


@pytest.mark.one_host
@pytest.mark.parametrize("executor", ["fused", "stream"])
def test_memory_is_freed_and_graphs_and_calls_work_afterwards(rank, executor):
    tensor, graph = torch.ones(500_000, device=rank.device), torch.cuda.CUDAGraph()
    with rank.passing_group({"MYCOLL_EXECUTOR": executor}) as group:
        backend = group._get_backend(rank.device)
        dist.all_reduce(tensor, group=group)
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor, group=group)
        for seed in range(2):
            before, stats = free_bytes(), backend.memory_stats()
            assert stats["total"] == stats["suspend"] + stats["persist"]
            assert stats["suspend"] > 10 * stats["persist"]
            backend.suspend()
            assert free_bytes() - before >= stats["suspend"]
            assert backend.memory_stats() == stats | {"suspended": 1}
            with pytest.raises(ValueError, match=r"suspended; call resume\(\)"):
                dist.all_reduce(tensor, group=group)
            backend.resume()
            tensor.fill_(1)
            graph.replay()
            assert tensor.unique().tolist() == [rank.size]
            for collective in COLLECTIVES:
                Scenario(collective, count=100_001, seed=seed).check(rank, group)


@pytest.mark.parametrize("transports", ["p2p,tcp", "shm,tcp"])
def test_a_message_that_is_not_received_yet_survives(rank, transports):
    tensor = rank.tensor([rank.index] * 100)
    with rank.passing_group({"MYCOLL_TRANSPORTS": transports}) as group:
        backend = group._get_backend(rank.device)
        dist.barrier(group)
        for work in dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, tensor, rank.neighbour(1), group),
                dist.P2POp(dist.irecv, tensor.clone(), rank.neighbour(-1), group),
            ]
        ):
            work.wait()
        dist.send(tensor, rank.neighbour(1), group)
        backend.suspend()
        backend.resume()
        dist.recv(tensor, rank.neighbour(-1), group)
        assert tensor.unique().tolist() == [rank.neighbour(-1)]
        dist.all_reduce(tensor, group=group)
        assert tensor.unique().tolist() == [sum(range(rank.size))]
