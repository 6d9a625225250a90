"""Groups that take in ranks which were not there at the start."""

import pytest
import torch.distributed as dist

from programs import assert_all_succeed, run_ranks

SHARED = """
    import mycoll
    shared = dist.FileStore(store.removeprefix("file://"))
    def ranks_in(group):
        parts = [torch.empty(1, device=device) for _ in range(group.size())]
        dist.all_gather(parts, torch.tensor([float(rank)], device=device), group)
        return [int(part) for part in parts]
"""


def test_a_group_is_made_from_a_store_beside_or_without_a_default_group(tmp_path, device):
    body = """
    if rank < 2:
        dist.init_process_group("mycoll", store=shared, rank=rank, world_size=2)
    apart = dist.PrefixStore("apart", shared)
    for _ in range(2):
        group = mycoll.make_group(apart, size - 1 - rank, size, timedelta(seconds=60))
        assert ranks_in(group) == [2, 1, 0]
        dist.broadcast(weights := torch.tensor(rank, device=device), group=group, group_src=0)
        assert (weights.item(), mycoll.stats(group).calls) == (2, 2)
        group.shutdown()
    assert rank == 2 or ranks_in(dist.group.WORLD) == [0, 1]
    try:
        mycoll.make_group(apart, 3, 3)
    except ValueError as error:
        print(error)
    """
    results = run_ranks(SHARED + body, tmp_path, device, size=3)
    assert_all_succeed(results)
    assert all("there is no rank 3 in a group of 3" in output for _, output in results)


@pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this torch cannot reconfigure")
def test_reconfiguring_drops_a_dead_rank_and_takes_in_a_new_one(tmp_path):
    body = """
    import pytest
    # No two ranks share a store, so they can meet only by their handles.
    own = dict(store=dist.HashStore(), rank=rank, world_size=size, enable_reconfigure=True)
    dist.init_process_group("mycoll", timeout=timedelta(seconds=60), **own)
    with pytest.raises(ValueError, match="has no ranks until it is reconfigured"):
        dist.barrier()
    shared.set(f"handle {rank}", dist._get_reconfigure_handle())
    handles = [shared.get(f"handle {other}").decode() for other in range(size)]
    for bad, cause in (["gloo:0"], "not made by mycoll"), ([handles[rank - 1]], "this rank's own"):
        with pytest.raises(ValueError, match=cause):
            dist._reconfigure(0, bad)

    def reconfigure(uuid, members, collection=list):
        if rank in members:
            dist._reconfigure(uuid, collection(handles[member] for member in members)).wait()
            assert (dist.get_rank(), dist.get_world_size()) == (members.index(rank), len(members))
            assert ranks_in(dist.group.WORLD) == members

    reconfigure(1, [0, 1, 2], set)
    if rank == 0:
        time.sleep(0.5)
        os._exit(0)
    if rank < 3:
        with pytest.raises(dist.DistBackendError, match="rank 0 exited"):
            dist.barrier()
    reconfigure(2, [2, 1])
    reconfigure(3, [1, 3, 2])
    """
    assert_all_succeed(run_ranks(SHARED + body, tmp_path, size=4))
