"""mycoll.history and mycoll.stats."""

import time

import pytest
import torch
import torch.distributed as dist

import mycoll


@pytest.mark.ranks(2, 2)
def test_history_lists_the_last_calls(rank):
    on_cuda = rank.device.type == "cuda"
    before = time.time()
    with rank.doomed_group() as group:
        for _ in range(70):
            dist.broadcast(rank.tensor([1, 2, 3]), 1, group)
        exchange = dist.send if rank.index == 0 else dist.recv
        exchange(rank.tensor([1.0, 2.0]), 1 - rank.index, group)
        dist.barrier()
        group.abort()
        *earlier, broadcast, message = mycoll.history(group)

    assert [call.number for call in earlier] == list(range(9, 71))
    assert broadcast.description == f"{'CUDA ' * on_cuda}call 71, broadcast of 3 int64 with root 1"
    assert (broadcast.name, broadcast.number, broadcast.bytes) == ("broadcast", 71, 24)
    assert before - 0.01 < broadcast.began < message.began < time.time() + 0.01
    assert broadcast.seconds is None if on_cuda else broadcast.seconds > 0
    assert (message.name, message.number, message.bytes) == (exchange.__name__, None, 8)
    assert ["to rank 1", "from rank 0"][rank.index] in message.description


@pytest.mark.ranks(2, 4)
def test_stats_find_the_straggler_from_any_rank(rank):
    group = rank.new_group()
    tensor = torch.ones(1000, device=rank.device)
    dist.all_reduce(tensor, group=group)
    dist.barrier()
    mycoll.reset_stats(group)
    for _ in range(3):
        time.sleep(0.3 * (rank.index == 1))
        dist.all_reduce(tensor, group=group)
        tensor[0].item()

    for asker in 0, 1:  # One rank asks while the others wait in the default group's barrier.
        if rank.index == asker:
            stats = mycoll.stats(group)
            assert (stats.calls, stats.bytes, stats.straggler) == (3, 12_000, 1)
            assert stats.delay > 0.4
            assert (stats.waited > 0.4) == (asker == 0)
            assert stats.waited <= stats.seconds < 60
        dist.barrier()
    dist.destroy_process_group(group)


@pytest.mark.ranks(1, 1)
def test_a_lone_rank_has_no_straggler_and_misses_nobody(rank):
    dist.all_reduce(rank.tensor([1.0]))
    assert mycoll.history()[-1].name == "all_reduce"
    assert (mycoll.stats().straggler, mycoll.missing_ranks()) == (None, [])


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_a_group_that_is_not_ours_is_refused(rank):
    gloo, only_rank_0 = dist.new_group(backend="gloo"), dist.new_group([0])
    with pytest.raises(ValueError, match="backend is gloo, not mycoll"):
        mycoll.stats(gloo)
    if rank.index == 1:
        with pytest.raises(ValueError, match="of which this rank is a member"):
            mycoll.history(only_rank_0)
    dist.barrier()  # Gloo fails on a rank that is still connecting when its peer leaves.
    dist.destroy_process_group(gloo)
    dist.destroy_process_group(only_rank_0)
