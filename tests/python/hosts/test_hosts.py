"""Ranks that act as if they were on several hosts, and so talk over loopback."""

import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from mycoll._torch import loader
from programs import assert_all_succeed, run_ranks
from scenario import COLLECTIVES, Scenario

NO_RDMA = {"NCCL_IB_DISABLE": "1"}


def placed(rank, hosts, env=None, **tuning):
    """A group in which ranks with the same letter share a host."""
    return rank.new_group(
        env={"MYCOLL_HOSTID": hosts[rank.index]} | NO_RDMA | (env or {}), **tuning
    )


def transports(rank, group):
    """Connects all ranks with an all_to_all, and returns the transport to each peer, by rank."""
    Scenario("all_to_all_single").check(rank, group)
    backend = group._get_backend(rank.device)
    on_cuda = rank.device.type == "cuda"
    peers = (peer for peer in range(rank.size) if peer != rank.index)
    return {peer: backend._transport_to(peer, on_cuda) for peer in peers}


@pytest.mark.one_host
@pytest.mark.ranks(3)
@pytest.mark.parametrize("algorithm", ["auto", "ring", "tree", "pairwise"])
def test_hosts_of_unequal_size_with_interleaved_ranks(rank, algorithm):
    hosts = "abacbada"[: rank.size]
    # Small slots force many passes, and a small limit on the kernel's argument splits a plan into
    # several kernels.
    tuning = {"net_slot_limit": 8192, "net_stripes": 2, "cuda_argument_limit": 480}
    group = placed(rank, hosts, {"MYCOLL_ALGO": algorithm, "MYCOLL_MAX_CTAS": "2"}, **tuning)
    for seed, collective in enumerate(COLLECTIVES):
        for dtype, count in (torch.float32, 3), (torch.bfloat16, 200_001):
            Scenario(collective, dtype, count, is_async=seed % 2 == 0, seed=seed).check(rank, group)
    for peer, transport in transports(rank, group).items():
        assert transport in (("p2p", "shm") if hosts[peer] == hosts[rank.index] else ("tcp",))
    dist.destroy_process_group(group)


@pytest.mark.device("cuda")
@pytest.mark.one_host
@pytest.mark.ranks(3, 4)
@pytest.mark.parametrize("algorithm", ["auto", "ring", "tree", "pairwise"])
def test_ll_within_hosts_beside_simple_between_them(rank, algorithm):
    """Running sums of the narrow types cross both kinds of link in the wide type. Flags wrap."""
    env = {"MYCOLL_ALGO": algorithm, "MYCOLL_PROTO": "ll", "MYCOLL_COMPRESSION": "lossless"}
    group = placed(rank, "abab", env | {"MYCOLL_MAX_CTAS": "1"}, ll_flag_bits=2)
    for seed, collective in enumerate(COLLECTIVES):
        for dtype, count in (torch.float32, 2500), (torch.bfloat16, 1001), (torch.int8, 77):
            Scenario(collective, dtype, count, offset=seed % 2, seed=seed).check(rank, group)
    dist.destroy_process_group(group)


@pytest.mark.device("cuda")
@pytest.mark.one_host
@pytest.mark.ranks(3)
def test_exchanges_share_a_small_pool(rank):
    def staged_bytes():
        maps = re.findall(r"(\w+)-(\w+) .*memfd:mycoll", Path("/proc/self/maps").read_text())
        return sum(int(end, 16) - int(begin, 16) for begin, end in maps)

    pool = 1 << 20
    group = placed(rank, "abacbada", {"MYCOLL_COMPRESSION": "lossless"}, net_pool_bytes=pool)
    dist.all_reduce(rank.tensor([1.0]), group=group)
    before = staged_bytes()
    Scenario("all_to_all_single").check(rank, group)
    assert staged_bytes() - before <= pool + (2 << 20)  # A whole granule is allocated.
    for seed, collective in enumerate(2 * COLLECTIVES):
        Scenario(collective, count=(3, 200_001)[seed % 2], seed=seed).check(rank, group)
    dist.destroy_process_group(group)


@pytest.mark.one_host
@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize(
    "env",
    [{"MYCOLL_TRANSPORTS": " TCP"}, {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"} | NO_RDMA],
    ids=["ours", "nccl"],
)
def test_ranks_that_may_not_share_memory_use_the_network(rank, env):
    group = rank.new_group(env=env)
    assert transports(rank, group) == {1 - rank.index: "tcp"}
    dist.destroy_process_group(group)


@pytest.mark.one_host
@pytest.mark.ranks(3, 4)
def test_a_first_isend_does_not_wait_for_its_peer(rank):
    group = placed(rank, "abcd")
    sent, received = rank.tensor([rank.index] * 5), rank.tensor([-1] * 5)
    sending = dist.isend(sent, rank.neighbour(1), group)
    dist.recv(received, rank.neighbour(-1), group)
    sending.wait()
    assert received.tolist() == [rank.neighbour(-1)] * 5
    dist.destroy_process_group(group)


@pytest.mark.one_host
@pytest.mark.ranks(8, 8)
def test_a_barrier_after_any_collective_does_not_connect_everyone(rank):
    group = placed(rank, "abcdefgh")
    dist.all_reduce(rank.tensor([1.0]), group=group)
    dist.barrier(group)
    backend = group._get_backend(rank.device)
    assert [backend._transport_to(peer, False) for peer in range(8)].count("tcp") <= 6
    dist.barrier()
    dist.destroy_process_group(group)


def test_a_killed_rank_on_another_host_is_named(tmp_path, device):
    if device == "cuda" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("killing a client of MPS can take the others along")
    program = """
        os.environ |= {"MYCOLL_HOSTID": "aab"[rank], "MYCOLL_DEBUG": "Info", "NCCL_IB_DISABLE": "1"}
        join()
        tensor = torch.ones(1 << 18, device=device)
        dist.all_reduce(tensor)
        assert tensor[0] == 3
        dist.barrier()
        if rank == 2:
            if os.fork() == 0:  # A worker that outlives us must not keep our sockets open.
                os.closerange(0, 3)
                time.sleep(5)
                os._exit(0)
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(tensor)
        tensor[0].item()
        dist.barrier()
    """
    results = run_ranks(program, tmp_path, device, size=3)
    for status, output in results[:2]:
        assert status == 1
        assert re.search(r"rank 2 exited while rank [01] waited for it in (CUDA )?call", output), (
            output
        )
    assert "rank 0 listens on lo, 127.0.0.1:" in results[0][1]
    assert f"reaches rank 2 for {device.upper()} tensors by tcp to 127.0.0.1 (ib: " in results[0][1]


def test_a_rank_that_exits_at_once_still_delivers_across_hosts(tmp_path, device):
    program = """
        os.environ["MYCOLL_HOSTID"] = str(rank)
        join()
        tensor = torch.full((3 << 18,), float(rank), device=device)
        dist.broadcast(tensor, 1)
        if rank == 0:
            assert tensor.unique().tolist() == [1]
    """
    assert_all_succeed(run_ranks(program, tmp_path, device))


@pytest.mark.device("cuda")
@pytest.mark.ranks(1, 1)
def test_gpu_memory_is_exported_as_a_dma_buf(rank):
    exported = loader.load().try_dma_buf_export(rank.device.index, 5 << 20)
    if exported == 0:
        pytest.skip("this GPU or its driver has no dma-buf")
    assert exported == 6 << 20
