"""Hosts as network namespaces, which share a hostname but neither sockets nor memory."""

import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks.suite.namespaces import two_hosts, why_no_namespaces
from programs import ROOT, assert_all_succeed, outcomes_of, output_of, reserved_port, run, run_ranks

REPORT_TRANSPORTS = """
    os.environ |= {"MYCOLL_DEBUG": "info", "NCCL_IB_DISABLE": "1"}
    join()
    for count in 1, 1 << 20:
        tensor = torch.full((count,), rank + 1.0)
        dist.all_reduce(tensor)
        assert tensor.unique().tolist() == [size * (size + 1) / 2]
    backend = dist.group.WORLD._get_backend(tensor.device)
    print("links:", *(backend._transport_to(peer, False) for peer in range(size)))
"""


@pytest.fixture
def hosts(unavailable):
    """Two hosts, each with Docker's bridge and with a decoy network that swallows all packets.

    The kernel lists docker0 and decoy before `wire`, the only interface that joins the hosts.
    """
    if reason := why_no_namespaces():
        unavailable(reason)
    with two_hosts() as pair:
        for index, host in enumerate(pair):
            for number, (interface, address) in enumerate(
                (
                    ("docker0", "172.17.0.1/16"),
                    ("decoy", f"203.0.113.{index + 1}/24"),
                )
            ):
                ends = f"{interface} index {10 + number}", f"{interface}-end index {20 + number}"
                host.ip(f"link add {ends[0]} type veth peer name {ends[1]}")
                host.ip(f"link set {interface}-end up")
                host.add_address(interface, address)
            host.ip(f"neighbour add 203.0.113.{2 - index} lladdr 02:00:00:00:00:01 dev decoy")
        yield pair


def test_two_torchrun_agents_train_ddp(hosts):
    for index, host in enumerate(hosts):
        host.add_address("wire", f"192.0.2.{index + 1}/24")
    agents = [
        subprocess.Popen(
            [
                *host.prefix,
                *(
                    sys.executable,
                    "-m",
                    "torch.distributed.run",
                    "--nnodes=2",
                    f"--node-rank={index}",
                ),
                *(
                    f"--nproc-per-node={2 - index}",
                    "--master-addr=192.0.2.1",
                    "--master-port=29500",
                ),
                *(ROOT / "examples/train_ddp.py", "--steps=30", "--batch=10"),
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ
            | {"CUDA_VISIBLE_DEVICES": "", "NCCL_DEBUG": "INFO", "OMP_NUM_THREADS": "1"},
        )
        for index, host in enumerate(hosts)
    ]
    results = outcomes_of(agents)
    assert_all_succeed(results)
    first, second = (output for _, output in results)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", first)]
    assert losses[-1] < 0.65 * losses[0]
    assert "3 ranks on 2 hosts" in first
    assert re.findall(r"rank 2 listens on (\w+)", second) == ["wire", "decoy", "docker0"]


@pytest.mark.parametrize("network", ["192.0.2.{}/24", "2001:db8::{}/64"], ids=["ipv4", "ipv6"])
def test_the_working_interface_is_found_behind_the_decoys(hosts, tmp_path, network):
    for index, host in enumerate(hosts):
        host.add_address("wire", network.format(index + 1))
    # The store is a file, so mycoll cannot pick an interface by the route to the store's server.
    results = run_ranks(
        REPORT_TRANSPORTS, tmp_path, size=3, prefixes=[hosts[i].prefix for i in (0, 1, 0)]
    )
    assert_all_succeed(results)
    output = results[0][1]
    assert re.findall(r"listens on (\w+)", output)[0] == "decoy"
    assert "links: shm tcp shm" in output
    assert f"by tcp to {network.format(2).split('/')[0]} " in output


def test_a_host_that_cannot_be_reached_is_named_with_the_addresses_tried(hosts, tmp_path):
    hosts[0].add_address("wire", "192.0.2.1/24")
    hosts[1].add_address("wire", "192.0.2.2/24")
    program = """
        os.mkdir(f"rank {rank} has started")
        while len(os.listdir()) < size:
            time.sleep(0.01)
        join(seconds=3)
    """
    prefixes = [host.prefix for host in hosts]
    results = run_ranks(program, tmp_path, prefixes=prefixes, env={"NCCL_SOCKET_IFNAME": "^wire"})
    for index, (status, output) in enumerate(results):
        assert status == 1
        tried = rf"had not yet reached rank {1 - index} \(203.0.113.{2 - index}:\d+: no answer"
        assert re.search(tried, output), output


@pytest.mark.parametrize("ending", ["os._exit(0)", "dist.destroy_process_group()"])
def test_a_finished_call_survives_its_ranks_end_on_a_slow_link(hosts, tmp_path, ending):
    for index, host in enumerate(hosts):
        host.add_address("wire", f"192.0.2.{index + 1}/24")
    shaper = "tc qdisc add dev wire root tbf rate 8mbit burst 16k latency 2s"
    output_of(*hosts[0].prefix, *shaper.split())
    program = f"""
        join()
        tensor = torch.full((1 << 19,), float(rank))
        dist.broadcast(tensor, 0)
        assert not tensor.any()
        {ending}
    """
    prefixes = [host.prefix for host in hosts]
    env = {"MYCOLL_SOCKET_IFNAME": "wire", "NCCL_IB_DISABLE": "1"}
    assert_all_succeed(run_ranks(program, tmp_path, prefixes=prefixes, env=env))


@pytest.fixture
def named_containers(unavailable):
    """Two command prefixes, for containers that share the network but not their host names."""
    if (attempt := run("unshare", "--uts", "--ipc", "true")).returncode != 0:
        unavailable(f"cannot make a namespace: {attempt.stderr.strip()}")
    script = 'hostname "$0" && exec "$@"'
    return [("unshare", "--uts", "--ipc", "sh", "-c", script, name) for name in ("one", "two")]


def test_the_doctor_tells_hosts_apart_as_the_engine_does(tmp_path, named_containers):
    program = """
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        from mycoll._cli.main import main
        main(["doctor", "--json"])
    """
    env = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(reserved_port()),
        "CUDA_VISIBLE_DEVICES": "",
    }
    (_, output), _ = run_ranks(program, tmp_path, prefixes=named_containers, env=env)
    report = json.loads(output[output.index("{\n") :])
    assert report["hosts"] == [{"name": "one", "ranks": [0, 1]}]
    assert [(link["transport"], link["kind"]) for link in report["links"]] == [
        ("shm", "within a host")
    ]


def test_containers_with_different_names_still_share_memory(tmp_path, named_containers):
    results = run_ranks(REPORT_TRANSPORTS, tmp_path, prefixes=named_containers)
    assert_all_succeed(results)
    assert all("links: shm shm" in output and "listens" not in output for _, output in results)
