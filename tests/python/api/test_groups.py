"""Making, configuring and destroying groups."""

import os
import re

import pytest
import torch
import torch.distributed as dist

from programs import assert_all_succeed, run_ranks
from scenario import COLLECTIVES, Scenario


@pytest.mark.ranks(3)
def test_overlapping_subgroups(rank):
    memberships = [[0, rank.size - 1], list(range(1, rank.size)), [1]]
    groups = [dist.new_group(members) for members in memberships]
    mine = [group for group, ranks in zip(groups, memberships, strict=True) if rank.index in ranks]
    for seed, collective in enumerate(COLLECTIVES):
        for group in mine:
            Scenario(collective, seed=seed).check(rank, group)
    for group in mine:
        dist.destroy_process_group(group)


@pytest.mark.ranks(2, 2)
def test_destroying_a_group_finishes_its_calls(rank):
    group, tensor = rank.new_group(), torch.ones(1_000_000, device=rank.device)
    dist.all_reduce(tensor, group=group, async_op=True)
    dist.destroy_process_group(group)
    assert tensor.unique().tolist() == [2]


@pytest.mark.device("cpu")
@pytest.mark.ranks(1, 1)
@pytest.mark.parametrize(
    ("variable", "value", "accepted"),
    [
        ("MYCOLL_ALGO", "star", "one of auto, oneshot, twoshot, ring, tree, hierarchical"),
        ("MYCOLL_MAX_CTAS", "0", "a whole number from 1 to 128"),
        ("MYCOLL_MAX_CTAS", "1.5", "a whole number"),
        ("MYCOLL_MAX_CTAS", "99999999999999999999", "a whole number"),
        ("MYCOLL_TRANSPORTS", "shm,nvlink", "a comma-separated list out of p2p, shm, ib, tcp"),
        ("MYCOLL_IB_GID_INDEX", "three", "a whole number from -1 to 255"),
    ],
)
def test_a_bad_setting_is_named(rank, variable, value, accepted):
    with pytest.raises(
        ValueError, match=re.escape(f"{variable} is '{value}', but must be {accepted}")
    ):
        rank.new_group(env={variable: value})


@pytest.mark.ranks(2, 2)
@pytest.mark.one_host
def test_spelling_of_settings_does_not_matter(rank):
    spellings = [
        {"MYCOLL_ALGO": "twoshot", "MYCOLL_TRANSPORTS": "p2p,shm", "MYCOLL_MAX_CTAS": "4"},
        {
            "MYCOLL_ALGO": " Two-Shot",
            "MYCOLL_TRANSPORTS": "SHM, tcp, P2P,",
            "MYCOLL_MAX_CTAS": " 4",
        },
    ]
    Scenario("all_reduce").check(rank, rank.group(spellings[rank.index]))


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_ranks_with_different_settings_refuse_each_other(rank):
    message = "rank 1 has MYCOLL_ALGO=oneshot and rank 0 MYCOLL_ALGO=ring"
    with pytest.raises(dist.DistBackendError, match=message):
        rank.new_group(env={"MYCOLL_ALGO": ["ring", "oneshot"][rank.index]})


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize(
    ("env", "on_cpu", "on_cuda"),
    [
        ({"NCCL_P2P_DISABLE": "1"}, "shm", "shm"),
        ({"NCCL_SHM_DISABLE": "1"}, "tcp", "p2p"),
        ({"MYCOLL_TRANSPORTS": "tcp"}, "tcp", "tcp"),
        ({"MYCOLL_TRANSPORTS": "p2p"}, "shm", "p2p"),
    ],
)
def test_ranks_use_the_transports_that_both_allow(rank, env, on_cpu, on_cuda):
    for restricted in 0, 1:
        own = {"NCCL_IB_DISABLE": "1"} | (env if rank.index == restricted else {})
        with rank.passing_group(own) as group:
            Scenario("all_reduce", count=50_000).check(rank, group)
            is_cuda = rank.device.type == "cuda"
            transport = group._get_backend(rank.device)._transport_to(1 - rank.index, is_cuda)
            assert transport == (on_cuda if is_cuda else on_cpu)
            dist.barrier()


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("local", [0, 1])
def test_ranks_with_no_transport_in_common_are_told(rank, local):
    with pytest.raises(dist.DistBackendError, match=f"rank {local}: its MYCOLL_TRANSPORTS has no"):
        rank.new_group(env={"MYCOLL_TRANSPORTS": "shm" if rank.index == local else "tcp"})


@pytest.mark.parametrize("level", ["", "none"])
def test_variables_without_effect_warn_once(tmp_path, level):
    env = {"NCCL_IB_TC": "high", "MYCOLL_TRANSPORT": "tcp", "MYCOLL_DEBUG": level}
    results = run_ranks("join(); dist.barrier(dist.new_group())", tmp_path, env=env)
    assert_all_succeed(results)
    warnings = [
        "mycoll: ignoring NCCL_IB_TC=high: it must be a whole number from -1 to 255",
        "mycoll: ignoring MYCOLL_TRANSPORT: there is no such setting; did you mean "
        "MYCOLL_TRANSPORTS?",
    ]
    for _, output in results:
        assert re.findall("mycoll: .*", output) == ([] if level else warnings)


@pytest.mark.device("cpu")
@pytest.mark.ranks(3, 3)
@pytest.mark.parametrize(
    ("algorithm", "sums"), [("oneshot", {0}), ("twoshot", {0}), ("ring", {0, 1})]
)
def test_the_forced_algorithm_is_the_one_that_runs(rank, algorithm, sums):
    # Only a ring starts the sums of different parts at different ranks.
    tensor = torch.full((3000,), (1e10, 1.0, -1e10)[rank.index])
    dist.all_reduce(tensor, group=rank.group({"MYCOLL_ALGO": algorithm}))
    assert set(tensor.tolist()) == sums


@pytest.mark.ranks(2, 2)
@pytest.mark.one_host
def test_object_collectives_work_whatever_the_transports(rank):
    gathered = [None, None]
    dist.all_gather_object(gathered, f"r{rank.index}", rank.group({"MYCOLL_TRANSPORTS": "p2p"}))
    assert gathered == ["r0", "r1"]


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_a_forked_child_leaves_the_group_alone(rank):
    # Keep the store alive in the child: torch deletes a FileStore's file once as many copies as
    # there are ranks have been destroyed.
    _store = dist.distributed_c10d._get_default_store()
    child = os.fork()
    if child == 0:
        dist.destroy_process_group()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    Scenario("all_reduce", is_async=True).check(rank)


@pytest.mark.parametrize("hosts", ["aaa", "aab"])
def test_a_store_that_cannot_append(tmp_path, hosts):
    body = f"""
        class PlainStore(dist.Store):
            def set(self, key, value): inner.set(key, value)
            def get(self, key): return inner.get(key)
            def add(self, key, amount): return inner.add(key, amount)
            def wait(self, keys, timeout=None): inner.wait(keys)
            def check(self, keys): return inner.check(keys)

        inner, plain = dist.FileStore("store"), PlainStore()
        os.environ["MYCOLL_HOSTID"] = {hosts!r}[rank]
        for algorithm in "ring", "star" if rank == 2 else "ring", "ring":
            os.environ["MYCOLL_ALGO"] = algorithm
            try:
                dist.init_process_group("mycoll", store=plain, rank=rank, world_size=size)
            except (ValueError, dist.DistBackendError) as error:
                print("refused:", error)
            else:
                dist.all_reduce(total := torch.ones(1))
                print("sum:", total.item())
                dist.destroy_process_group()
    """
    results = run_ranks(body, tmp_path, size=3)
    assert_all_succeed(results)
    for _, output in results:
        assert re.search(r"sum: 3.0\nrefused: .*MYCOLL_ALGO is 'star'.*\nsum: 3.0", output), output
