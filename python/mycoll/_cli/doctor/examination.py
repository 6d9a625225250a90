"""The doctor's main sequence: check the hosts, measure the links, then remeasure slow links."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mycoll._cli.doctor import link_checks, schedule, slow_links
from mycoll._cli.doctor.facts import Link, Pair, Placement
from mycoll._cli.doctor.findings import Finding, merge, note, ok, problem
from mycoll._cli.doctor.measuring import Assignment, Outcome
from mycoll._cli.doctor.rank_pool import RankPool
from mycoll._cli.terminal import counted

TRIAL_SECONDS = 0.003
SECOND_TRIAL_SECONDS = 0.02

LOST_RANK_REMEDY = "See standard error, and `dmesg` on that host for a crash or a lack of memory."
FAILURE_REMEDIES = {
    "cpu": "Start with any rank that the message names. All need the same mycoll and settings, and "
    "a firewall must let hosts reach each other's ephemeral ports. MYCOLL_DEBUG=info shows more.",
    "cuda": "See whether the GPUs are free and healthy (`nvidia-smi`, `dmesg`), and whether "
    "mycoll was built for them and with a toolkit that the driver supports.",
}


@dataclass(frozen=True)
class Diagnosis:
    placements: Sequence[Placement | None]
    findings: list[Finding]
    links: list[Link] = field(default_factory=list)

    @property
    def problems(self) -> int:
        return sum(finding.level == "problem" for finding in self.findings)


def examine(pool: RankPool) -> Diagnosis:
    members = pool.survey()
    findings = [one.on(rank) for rank, member in enumerate(members) for one in member.findings]
    placements = [member.placement for member in members if member.placement]
    if len(placements) < len(members):
        findings.append(note("links", "Not measured, since some ranks cannot join a group."))
        return Diagnosis([member.placement for member in members], merge(findings))
    if len(placements) == 1:
        return Diagnosis(placements, merge([*findings, note("links", "A single rank has none.")]))

    links: list[Link] = []
    placements, failures = _on_the_engines_hosts(pool, placements)
    for device in ["cpu", "cuda"] if all(placement.gpu for placement in placements) else ["cpu"]:
        # Each step depends on those before it, so after a failure it would only fail too, one
        # timeout later.
        if failures:
            break
        measured, failures = _measure_and_recheck(pool, placements, device)
        links += measured

    # After a failure no link is called slow, since suspects may not have been remeasured.
    verdicts = failures or list(slow_links.judge_speed(links, placements))
    verdicts += link_checks.judge_data(links)
    sound = f"Measured {counted(len(links), 'link')}: the data is intact, and none stands out."
    findings += verdicts or [ok("links", sound)]
    findings += link_checks.judge_placement(placements)
    findings += link_checks.judge_p2p(links, placements)
    findings += link_checks.judge_rdma_use(links, placements)
    return Diagnosis(placements, merge(findings), links)


def _on_the_engines_hosts(
    pool: RankPool, placements: list[Placement]
) -> tuple[list[Placement], list[Finding]]:
    """Has the ranks join a group, and takes from it which of them share a host.

    Host names would mislead: containers that share a network namespace may differ in them.
    """
    outcomes = pool.measure([Assignment("cpu", [], TRIAL_SECONDS)] * len(placements))
    if failures := _failures_in(outcomes, "cpu"):
        return placements, failures
    pairs = zip(placements, outcomes, strict=True)
    return [replace(placement, host=str(outcome.host)) for placement, outcome in pairs], []


def _measure_and_recheck(
    pool: RankPool, placements: list[Placement], device: str
) -> tuple[list[Link], list[Finding]]:
    """Measures the links for one device type. Returns them, and a finding for each failed rank.

    Noise only ever slows a link, so one that looks slow is measured again with longer trials, and
    keeps its better figures.
    """
    pairs = schedule.choose_pairs(placements, device)
    links, failures = _measure(pool, placements, device, pairs, TRIAL_SECONDS)
    repeated: set[Pair] = set()
    # Remeasuring can raise the norm that links are compared with, and so make new suspects.
    while not failures and (
        suspects := {link.ranks for link in slow_links.find_slow(links.values())} - repeated
    ):
        again, failures = _measure(pool, placements, device, sorted(suspects), SECOND_TRIAL_SECONDS)
        links |= {pair: _best_of(links[pair], link) for pair, link in again.items()}
        repeated |= suspects
    return list(links.values()), failures


def _best_of(first: Link, second: Link) -> Link:
    return replace(
        max(first, second, key=lambda link: link.bandwidth),
        latency=min(first.latency, second.latency),
        is_intact=first.is_intact and second.is_intact,
    )


def _measure(
    pool: RankPool,
    placements: list[Placement],
    device: str,
    pairs: list[Pair],
    trial_seconds: float,
) -> tuple[dict[Pair, Link], list[Finding]]:
    assignments = [
        Assignment(device, turns, trial_seconds)
        for turns in schedule.assign_turns(pairs, placements)
    ]
    outcomes = pool.measure(assignments)
    readings = {
        (rank, reading.peer): reading
        for rank, outcome in enumerate(outcomes)
        for reading in outcome.readings
    }
    links = {}
    for first, second in pairs:
        if (out := readings.get((first, second))) and (back := readings.get((second, first))):
            links[first, second] = Link(
                (first, second),
                device,
                out.transport,
                slow_links.kind_of(device, placements[first], placements[second]),
                # The lower rank starts the ping-pong, so only it times whole round trips.
                out.latency,
                min(out.bandwidth, back.bandwidth),
                out.is_intact and back.is_intact,
            )
    return links, _failures_in(outcomes, device)


def _failures_in(outcomes: list[Outcome], device: str) -> list[Finding]:
    return [
        problem(
            "links",
            f"Measuring with {device.upper()} tensors failed: {outcome.error}",
            LOST_RANK_REMEDY if outcome.is_lost else FAILURE_REMEDIES[device],
        ).on(rank)
        for rank, outcome in enumerate(outcomes)
        if outcome.error
    ]
