"""Finds links far slower than others of their kind, and the host or rank they have in common."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mycoll._cli.doctor.facts import Link, Placement
from mycoll._cli.doctor.findings import Finding, name_ranks, problem
from mycoll._cli.doctor.schedule import ranks_by_host

BETWEEN_HOSTS = "between hosts"
WITHIN_A_HOST = "within a host"
WITHIN_A_GPU = "within a GPU"

BANDWIDTH_FACTOR = 2
MEMORY_BANDWIDTH_FACTOR = 4  # Cores that share a cache are several times as fast as others.
LATENCY_FACTOR = 10


@dataclass(frozen=True)
class Norm:
    """The figures of a healthy link: the better quartile among links of the same kind."""

    latency: float
    bandwidth: float


def kind_of(device: str, first: Placement, second: Placement) -> str:
    gpus = (first.gpu, second.gpu) if device == "cuda" and first.gpu and second.gpu else None
    if gpus and gpus[0].uuid == gpus[1].uuid:
        return WITHIN_A_GPU
    if first.host != second.host:
        return BETWEEN_HOSTS
    return gpus[0].kinds.get(gpus[1].bus_id, WITHIN_A_HOST) if gpus else WITHIN_A_HOST


def group_alike(links: Iterable[Link]) -> list[list[Link]]:
    groups = defaultdict(list)
    for link in links:
        groups[link.device, link.transport, link.kind].append(link)
    return list(groups.values())


def find_slow(links: Iterable[Link]) -> dict[Link, Norm]:
    slow: dict[Link, Norm] = {}
    for alike in group_alike(links):
        # The better quartile rather than the median, because one slow host out of three is on two
        # thirds of the links.
        quartile = (len(alike) - 1) // 4
        norm = Norm(
            sorted(link.latency for link in alike)[quartile],
            sorted((link.bandwidth for link in alike), reverse=True)[quartile],
        )
        slow |= {link: norm for link in alike if _lacks_bandwidth(link, norm) or _lags(link, norm)}
    # Ranks on one GPU have no wire between them: their figures show only how the GPU schedules its
    # processes.
    return {link: norm for link, norm in slow.items() if link.kind != WITHIN_A_GPU}


def _lacks_bandwidth(link: Link, norm: Norm) -> bool:
    is_memory = link.device == "cpu" and link.kind == WITHIN_A_HOST
    factor = MEMORY_BANDWIDTH_FACTOR if is_memory else BANDWIDTH_FACTOR
    return link.bandwidth * factor < norm.bandwidth


def _lags(link: Link, norm: Norm) -> bool:
    return link.latency > norm.latency * LATENCY_FACTOR


def judge_speed(links: Sequence[Link], placements: Sequence[Placement]) -> Iterator[Finding]:
    slow = find_slow(links)
    # Links within and between hosts are judged apart: a bad NIC slows only a rank's links to other
    # hosts, and a local problem only those within its host.
    links_by_scope = defaultdict(list)
    for link in links:
        links_by_scope[link.device, link.kind == BETWEEN_HOSTS].append(link)
    for scope_links in links_by_scope.values():
        for subject, blamed in _find_culprits(scope_links, slow, placements):
            yield _describe(subject, blamed, slow)


def _find_culprits(
    links: list[Link], slow: dict[Link, Norm], placements: Sequence[Placement]
) -> Iterator[tuple[str, list[Link]]]:
    """Yields a heading and the slow links that it covers, for each culprit.

    Hosts whose links are all slow come first, then ranks whose links are, then the remaining links.
    """

    def name(rank: int) -> str:
        return f"rank {rank} on {placements[rank].host_name}"

    links_of = defaultdict(set)
    for link in links:
        for rank in link.ranks:
            links_of[rank].add(link)
    suspects = [
        (f"host {placements[ranks[0]].host_name} ({name_ranks(ranks)})", ranks)
        for ranks in ranks_by_host(placements)
    ]
    suspects += [(name(rank), [rank]) for rank in range(len(placements))]

    unexplained = slow.keys() & links
    for suspect, ranks in suspects:
        own = set().union(*(links_of[rank] for rank in ranks))
        if own <= slow.keys() and len(own & unexplained) > 1:
            yield f"All {len(own)} links of {suspect} are slow", list(own)
            unexplained -= own
    for link in sorted(unexplained, key=lambda link: link.ranks):
        yield "The link between {} and {} is slow".format(*map(name, link.ranks)), [link]


def _describe(subject: str, links: list[Link], norms: dict[Link, Norm]) -> Finding:
    bandwidths = [link.bandwidth for link in links]
    typical = links[bandwidths.index(statistics.median_low(bandwidths))]
    norm = norms[typical]
    if _lacks_bandwidth(typical, norm):
        figures = f"{typical.bandwidth / 1e9:.3g} GB/s", f"{norm.bandwidth / 1e9:.3g}"
    else:
        figures = f"a latency of {typical.latency * 1e6:.0f} us", f"{norm.latency * 1e6:.0f}"
    return problem(
        "links",
        f"{subject} for {typical.device.upper()} tensors by {typical.transport} ({typical.kind}): "
        f"{figures[0]}, where others have {figures[1]}.",
        _remedy(typical),
    )


def _remedy(link: Link) -> str:
    if link.transport == "ib":
        return (
            "Check the port's rate (`ibstat`), its error counters (`perfquery`), the cable, and "
            "the card's PCIe width (`lspci -vv`)."
        )
    if link.transport == "tcp":
        return (
            "Check the interface's speed and errors (`ethtool`), traffic shaping (`tc qdisc`) and "
            "other traffic. MYCOLL_DEBUG=info shows the address that is used."
        )
    if link.device == "cuda":
        return (
            "Check for other work on the GPUs (`nvidia-smi`), their NVLinks (`nvidia-smi nvlink "
            "-s`), their PCIe width (`nvidia-smi -q`), and ACS on the PCIe switches."
        )
    return "Check for other work on the cores (`top`), and how ranks are bound to them."
