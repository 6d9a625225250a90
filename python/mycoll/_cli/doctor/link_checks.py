"""Turns rank placements and measured links into findings: GPU sharing, P2P, RDMA, corruption."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from mycoll._cli.doctor.facts import Link, Placement
from mycoll._cli.doctor.findings import Finding, name_some, note, ok, problem
from mycoll._cli.terminal import counted


def judge_placement(placements: Sequence[Placement]) -> Iterator[Finding]:
    without_gpu = [rank for rank, placement in enumerate(placements) if not placement.gpu]
    if 0 < len(without_gpu) < len(placements):
        yield problem(
            "driver",
            "Some ranks can use no GPU while others can, so no CUDA link was measured.",
            "Give every rank a GPU, or none.",
        ).on(*without_gpu)
    ranks_by_gpu = defaultdict(list)
    for rank, placement in enumerate(placements):
        if placement.gpu and not placement.gpu.has_mps:
            ranks_by_gpu[placement.gpu.uuid].append(rank)
    if sharing := [rank for ranks in ranks_by_gpu.values() if len(ranks) > 1 for rank in ranks]:
        yield note(
            "driver",
            "Ranks share a GPU without MPS, so they take turns and each call costs 0.2 ms or more.",
            "Run one rank for each GPU, or start MPS with `nvidia-cuda-mps-control -d`.",
        ).on(*sharing)


def judge_p2p(links: Iterable[Link], placements: Sequence[Placement]) -> Iterator[Finding]:
    direct, turned_off, far, broken, unsupported = [], [], [], [], []
    for link in links:
        first, second = (placements[rank] for rank in link.ranks)
        if link.device != "cuda" or first.host != second.host:
            continue
        assert first.gpu is not None
        assert second.gpu is not None
        if link.transport == "p2p":
            direct.append(link)
        elif any(one.host == first.host and not one.allows_p2p for one in placements):
            turned_off.append(link)
        elif second.gpu.bus_id not in first.gpu.peers and first.gpu.uuid != second.gpu.uuid:
            unsupported.append(link)
        elif first.gpu.kinds.get(second.gpu.bus_id, "").startswith(first.too_far_for_p2p):
            far.append(link)
        else:
            broken.append(link)
    if direct:
        yield ok("p2p", f"{counted(len(direct), 'pair')} of ranks passed a test of P2P.")
    if turned_off:
        yield note("p2p", "MYCOLL_TRANSPORTS or NCCL_P2P_DISABLE turns P2P off.")
    if far:
        yield note(
            "p2p",
            f"The GPUs are too far apart for P2P on {_name_links(far)}, so host memory is used.",
            "Across a processor, that is usually faster. To try P2P, set NCCL_P2P_LEVEL=SYS.",
        )
    if broken:
        yield problem(
            "p2p",
            f"The driver offers P2P, but it failed a test on {_name_links(broken)}.",
            "Turn off ACS on the PCIe switches, and turn off the IOMMU or boot with iommu=pt. To "
            "go through host memory without a test, set NCCL_P2P_DISABLE=1.",
        )
    if unsupported:
        yield note(
            "p2p",
            f"The driver offers no P2P on {_name_links(unsupported)}, so host memory is used.",
            "If `nvidia-smi topo -p2p w` shows P2P, let each rank see all GPUs of its host.",
        )


def judge_rdma_use(links: Iterable[Link], placements: Sequence[Placement]) -> Iterator[Finding]:
    fallen_back = [
        link
        for link in links
        if link.transport == "tcp" and all(placements[rank].has_rdma for rank in link.ranks)
    ]
    if fallen_back:
        yield problem(
            "rdma",
            f"Both ends have RDMA ports, yet TCP is used on {_name_links(fallen_back)}.",
            "The warnings on standard error say why. Check `ulimit -l`, and that the ports are on "
            "one network; MYCOLL_IB_HCA selects them.",
        )


def judge_data(links: Iterable[Link]) -> Iterator[Finding]:
    if corrupt := [link for link in links if not link.is_intact]:
        yield problem(
            "links",
            f"Data arrived changed on {_name_links(corrupt)}.",
            "Do not train here. Look for hardware errors in `dmesg` and `nvidia-smi -q`, and try "
            "another transport with MYCOLL_TRANSPORTS.",
        )


def _name_links(links: Iterable[Link]) -> str:
    pairs = sorted({link.ranks for link in links})
    names = [f"{first} and {second}" for first, second in pairs]
    return f"the link{'s' if len(pairs) > 1 else ''} between ranks {name_some(names)}"
