import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

pytestmark = [pytest.mark.device("cpu"), pytest.mark.ranks(3, 4)]


def monitored_barrier(group, seconds, wait_all_ranks=False):
    dist.monitored_barrier(group, timedelta(seconds=seconds), wait_all_ranks)


def test_nobody_leaves_before_the_last_enters_even_past_the_groups_timeout(rank):
    with rank.doomed_group() as group:
        dist.barrier()
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.1))
        time.sleep(0.4 * (rank.index == 1))
        entered = torch.tensor(time.monotonic(), dtype=torch.float64)
        monitored_barrier(group, 60)
        left = time.monotonic()
        dist.all_reduce(entered, dist.ReduceOp.MAX)
        assert left >= entered.item()


@pytest.mark.parametrize("wait_all_ranks", [False, True])
def test_every_rank_that_came_hears_who_did_not(rank, wait_all_ranks):
    absent = [1, rank.size - 1]
    names = f"Ranks 1, {rank.size - 1}" if wait_all_ranks else "Rank 1"
    with rank.doomed_group() as group:
        if rank.index not in absent:
            with pytest.raises(dist.DistBackendError, match=f"{names} failed to pass"):
                monitored_barrier(group, 1, wait_all_ranks)


def test_ranks_that_came_are_not_blamed_for_one_that_left(rank):
    with rank.doomed_group() as group:
        if rank.index == 1:
            time.sleep(0.5)
            group.shutdown()
        else:
            with pytest.raises(dist.DistBackendError, match="rank 1 left the group") as failure:
                monitored_barrier(group, 60, wait_all_ranks=True)
            assert rank.index != 0 or "Ranks 1 failed" in str(failure.value)
