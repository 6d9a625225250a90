"""What the scheduler makes of described machines, and `mycoll explain`."""

import itertools
import json
import random
import re
import statistics
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile

import machines
from mycoll._cli.bench.cases import make_case
from mycoll._cli.explain.explanation import COLLECTIVES, Call, explain
from mycoll._cli.main import main
from mycoll._topo.probe import from_xml
from mycoll._topo.survey import Path, survey
from mycoll._topo.xml_writer import to_xml
from mycoll._torch import loader
from programs import ROOT

BOX, MESH, PAIRS, PCIE = (from_xml(describe()) for describe in machines.ALL)
EACH_MACHINE = pytest.mark.parametrize(
    "machine", [BOX, MESH, PAIRS, PCIE], ids=[describe.__name__ for describe in machines.ALL]
)


def only(machine, numbers):
    """The machine with only these GPUs, which get new bus ids so that they come in this order."""
    gpus = [machine.gpus[number] for number in numbers]
    gone = {gpu.bus_id for gpu in machine.gpus if gpu not in gpus}
    pci_nodes = {key: node for key, node in machine.pci_nodes.items() if key not in gone}
    text = to_xml(replace(machine, gpus=gpus, pci_nodes=pci_nodes))
    for position, gpu in enumerate(gpus):
        text = text.replace(gpu.bus_id, f"aaaa:{position:02x}:00.0")
    return from_xml(text)


def hops_of(ring):
    return list(zip(ring, [*ring[1:], ring[0]], strict=True))


def edges_of(parents):
    return [(child, parent) for child, parent in enumerate(parents) if parent >= 0]


def kinds_on(found, hops):
    return Counter(found.paths[a][b].kind for a, b in hops)


def plan(machine, collective="all_reduce", size=1 << 30, nodes=1, dtype="float32"):
    return explain(Call(collective, size, dtype, "cuda", nodes, len(machine.gpus)), machine)


def loss_of(found):
    own = found.chosen.simulated_microseconds
    return own / min(own, *(one.simulated_microseconds or own for one in found.others))


def test_paths_are_classified():
    assert survey(BOX).paths[0][7] == Path("NVLink", 360)
    assert survey(MESH).paths[0][1:6:2] == [
        Path("NVLink", 20),
        Path("NVLink", 40),
        Path("across sockets", 12),
    ]
    assert survey(PAIRS).paths[0][1:3] == [Path("NVLink", 240), Path("host bridge", 24)]
    assert [path.kind for path in survey(PCIE).paths[2][:5]] == [
        *["host bridge"] * 2,
        "same GPU",
        "PCIe switch",
        "across sockets",
    ]


def test_each_gpu_gets_its_nearest_nic():
    assert [name for name, _ in survey(BOX).nics] == [f"mlx5_{n}" for n in range(8)]
    assert [name for name, _ in survey(MESH).nics] == [f"mlx5_{n // 2}" for n in range(8)]
    assert [name for name, _ in survey(PAIRS).nics] == ["mlx5_0"] * 4 + ["mlx5_1"] * 4
    assert survey(PCIE).nics[7][1].kind == "across sockets"


@pytest.mark.parametrize(("name", "nics"), [("ndv4", 8), ("ndv5", 8), ("p4d-24xl", 4)])
def test_cloud_machines_spread_their_gpus_over_the_nics_beside_them(name, nics):
    file = ROOT.parent / "shared/topologies" / f"{name}-topo.xml"
    if not file.exists():
        pytest.skip("the public topology files are not here")
    found = survey(from_xml(file.read_text()))
    assert list(Counter(nic for nic, _ in found.nics).values()) == [8 // nics] * nics
    assert {path.kind for _, path in found.nics} == {"PCIe switch"}


@pytest.mark.parametrize(
    ("machine", "optimum", "rings"),
    [
        (BOX, 18 * 20, 1),  # All of a GPU's links.
        (MESH, 6 * 20, 6),
        (only(MESH, range(4)), 4 * 20, 4),  # GPU 0 has four links to these.
        (only(PAIRS, range(4)), 2 * 24, 2),  # A pair leaves by both its PCIe links.
        (only(PAIRS, range(2)), 12 * 20, 1),
        (PAIRS, 20, 1),  # The link between the sockets.
        (PCIE, 20, 1),
        (only(PCIE, range(4)), 24, 1),
    ],
)
def test_rings_reach_the_known_optimum_with_the_fewest_channels(machine, optimum, rings):
    found = survey(machine)
    assert (found.ring_gigabytes_per_second, len(found.rings)) == (optimum, rings)
    assert all(sorted(ring) == list(range(len(machine.gpus))) for ring in found.rings)


def test_the_cube_meshs_rings_use_each_link_once_in_each_direction():
    used = Counter(hop for ring in survey(MESH).rings for hop in hops_of(ring))
    assert used == machines.CUBE_MESH | {(b, a): n for (a, b), n in machines.CUBE_MESH.items()}


@EACH_MACHINE
def test_no_ring_leaves_nvlink_where_one_need_not(machine):
    chance = random.Random(5)
    for _ in range(15):
        gpus = chance.sample(range(8), chance.randint(3, 8))
        found = survey(only(machine, gpus))
        orders = ([0, *rest] for rest in itertools.permutations(range(1, len(gpus))))
        most = max(kinds_on(found, hops_of(order))["NVLink"] for order in orders)
        assert {kinds_on(found, hops_of(ring))["NVLink"] for ring in found.rings} == {most}, gpus


def test_the_order_of_ranks_costs_no_bandwidth():
    chance = random.Random(6)
    for machine in 4 * [MESH, PAIRS, PCIE]:
        order = chance.sample(range(8), 8)
        shuffled = survey(only(machine, order))
        assert shuffled.ring_gigabytes_per_second == survey(machine).ring_gigabytes_per_second, (
            order
        )


@pytest.mark.parametrize(
    ("machine", "kinds"),
    [
        (BOX, {"NVLink": 7}),
        (MESH, {"NVLink": 7}),
        (PAIRS, {"NVLink": 4, "host bridge": 2, "across sockets": 1}),
        (PCIE, {"PCIe switch": 4, "host bridge": 2, "across sockets": 1}),
    ],
)
def test_trees_take_the_fewest_slow_paths(machine, kinds):
    found = survey(machine)
    assert [kinds_on(found, edges_of(parents)) for parents in found.trees] == [kinds] * 2


def test_the_cube_meshs_two_trees_share_no_link():
    used = Counter(tuple(sorted(edge)) for tree in survey(MESH).trees for edge in edges_of(tree))
    assert all(count <= machines.CUBE_MESH[pair] for pair, count in used.items())


@pytest.mark.parametrize(
    ("machine", "size", "nodes", "expected"),
    [
        (BOX, 1 << 10, 1, ("oneshot", "LL", 1)),
        (BOX, 1 << 30, 1, ("twoshot", "Simple", 1)),
        (only(PAIRS, range(4)), 1 << 30, 1, ("tree", "Simple", 1)),  # Each half crosses PCIe once.
        (MESH, 1 << 30, 1, ("ring", "Simple", 6)),
        (BOX, 1 << 10, 64, ("tree", "LL", 1)),
        (BOX, 1 << 30, 4, ("hierarchical", "Simple", 1)),
    ],
)
def test_the_choice_fits_the_wiring_and_the_size(machine, size, nodes, expected):
    chosen = plan(machine, size=size, nodes=nodes).chosen
    assert (chosen.algorithm, chosen.protocol, chosen.channels) == expected


def test_the_cost_model_agrees_with_the_simulator():
    errors, losses = [], []
    for case in itertools.product(
        [BOX, MESH, PAIRS, PCIE],
        ["all_reduce", "broadcast", "all_gather"],
        [1 << 12, 1 << 22],
        [1, 2],
    ):
        found = plan(*case)
        own = found.chosen.simulated_microseconds
        errors.append(abs(found.chosen.microseconds / own - 1))
        losses.append(loss_of(found))
    assert statistics.median(errors) < 0.15
    assert max(losses) < 1.15


@pytest.mark.parametrize(
    ("name", "collective", "nodes"),
    [
        ("azure-ndv2-topo", "all_reduce", 2),
        ("oci-topo-flattened-b4", "all_reduce", 2),
        ("oci-H100-topology", "all_reduce", 2),
        ("ndv4-topo", "broadcast", 4),
    ],
)
def test_plans_for_cloud_machines_are_close_to_the_best(name, collective, nodes):
    file = ROOT.parent / "shared/topologies" / f"{name}.xml"
    if not file.exists():
        pytest.skip("the public topology files are not here")
    for size in 1 << 16, 1 << 23, 1 << 30:
        assert loss_of(plan(from_xml(file.read_text()), collective, size, nodes)) < 1.15, size


@pytest.fixture
def mycoll(tmp_path, capsys):
    file = tmp_path / "mesh.xml"
    file.write_text(machines.cube_mesh())

    def run(*arguments, status=0):
        assert main([*arguments, "--file", str(file)]) == status
        return "".join(capsys.readouterr())

    return run


def test_explain_shows_the_plan_its_links_and_the_losers(mycoll):
    text = mycoll("explain", "All-Reduce", "1G")
    for line in (
        "all_reduce of 1 GiB of float32 on cuda: 8 ranks on 1 node",
        "ring, Simple, 6 channels",
        "limited by NVLink",
        "NVLink at 40 GB/s: 3-4",
        "it has no form of this call",
    ):
        assert line in text
    assert max(map(len, text.splitlines())) <= 100


def test_explain_answers_for_thousands_of_ranks_as_json(mycoll, monkeypatch):
    monkeypatch.setenv("MYCOLL_REPRODUCIBLE", "1")
    answer = json.loads(mycoll("explain", "all_reduce", "1G", "--nodes", "512", "--json"))
    assert (answer["format_version"], answer["chosen"]["algorithm"]) == (1, "pairwise")
    assert len(answer["peers"]) == 7 + 4 * 3 + 1
    objections = {other["algorithm"]: other["objection"] for other in answer["others"]}
    assert objections["ring"] == "its sums are not reproducible"
    assert objections["twoshot"] == "it would connect every pair of ranks"


def test_explain_shows_the_format_and_the_bytes_between_hosts(mycoll, monkeypatch):
    def traffic(*call):
        answer = json.loads(mycoll("explain", *call, "--nodes=2", "--json"))
        return answer["compression"], answer["network_bytes"] / answer["wire_bytes"]

    assert "Format" not in mycoll("explain", "all_reduce", "1G")
    assert traffic("all_gather", "1G", "--dtype=bfloat16") == ("auto", pytest.approx(1.4, abs=0.1))
    monkeypatch.setenv("MYCOLL_COMPRESSION", "int8")
    assert traffic("all_reduce", "1G") == ("int8", pytest.approx(4, abs=0.2))
    assert traffic("all_reduce", "1G", "--dtype=int32") == ("off", 1)
    assert traffic("all_gather", "1G")[0] == traffic("all_reduce", "32K")[0] == "auto"
    text = mycoll("explain", "all_reduce", "1G", "--nodes=2")
    assert "int8, which is lossy" in text
    assert re.search(r"GiB from all ranks; about [\d.]+ MiB on the wire", text)


def test_explain_can_do_without_p2p(mycoll, monkeypatch):
    call = "explain", "all_reduce", "1G"
    text = mycoll(*call, "--no-p2p")
    assert "8 ranks on 1 node, without P2P" in text
    assert "NVLink" not in text
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    assert mycoll(*call) == text


def test_explain_says_so_if_a_file_does_not_tell_which_devices_are_gpus(tmp_path, capsys):
    file = tmp_path / "bare.xml"
    file.write_text('<system><cpu numaid="0"><pci busid="0000:00:16.0"/></cpu></system>')
    assert main(["explain", "all_reduce", "1M", "--json", "--file", str(file)]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["call"]["device"] == "cpu"
    assert "this plan is for CPU tensors. Its PCI devices have no class" in err


def test_explain_refuses_what_no_group_could_do(mycoll):
    call = "explain", "all_reduce", "1K"
    assert "at most 16384 ranks, not 24000" in mycoll(*call, "--nodes", "3000", status=1)
    assert "at most 32 ranks on a host" in mycoll(*call, "--ranks-per-node", "33", status=1)


def test_topo_shows_what_the_scheduler_found(mycoll):
    assert "6 rings, 120 GB/s in all" in mycoll("topo")
    assert mycoll("topo", "--svg").startswith("<")


@pytest.mark.ranks(4)
@pytest.mark.one_host
@pytest.mark.device("cuda")
@pytest.mark.parametrize("algorithm", ["auto", "ring", "tree"])
def test_kernels_run_the_plans_for_a_cube_mesh(rank, algorithm):
    loader.load().pretend_host(MESH.inventory)
    try:
        group = rank.new_group(env={"MYCOLL_ALGO": algorithm}, cuda_gpu_by_local_rank=1)
    finally:
        loader.load().pretend_host(None)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        for collective, size in itertools.product(COLLECTIVES[:5], [4000, 1 << 20, 17_000_000]):
            case = make_case(collective, size, torch.float32, rank.device, group)
            case.call()
            assert case.count_wrong() == 0, (collective, size)
    sums = [event.kwinputs for event in profiler.events() if event.name == "mycoll:all_reduce"]
    # Each of a ring's many stages would cost time-sliced ranks a turn on the GPU.
    fastest = "twoshot" if rank.is_time_sliced else "ring"
    chosen = fastest if algorithm == "auto" else algorithm
    assert {"bytes": 17_000_000, "algorithm": chosen} in sums, sums
    if rank.size == 8 and torch.cuda.device_count() == 1:
        links = [group._get_backend(rank.device)._transport_to(peer, True) for peer in range(8)]
        assert (links.count("p2p"), links.count("shm")) == (4, 3)  # By NVLink, and too far for P2P.
    dist.destroy_process_group(group)
