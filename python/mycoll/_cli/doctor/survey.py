"""Runs the checks that need no other rank."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from mycoll._cli.doctor import host_checks, system
from mycoll._cli.doctor.facts import Gpu, Placement
from mycoll._cli.doctor.findings import Finding, message_of, problem
from mycoll._torch import loader
from mycoll._torch.adapter_build import BuildError

Fact = TypeVar("Fact")

REPORT_IT = "If the message points to nothing on this host, report it as a bug in mycoll."
FIX_SETTING = "Correct or unset that variable."
FIX_INTERFACES = (
    "Bring an interface up, or correct or unset MYCOLL_SOCKET_IFNAME and NCCL_SOCKET_IFNAME."
)


@dataclass
class Survey:
    findings: list[Finding] = field(default_factory=list)
    # One placement for each GPU, or a single one if there is no GPU. Empty if this host cannot join
    # a group.
    placements: list[Placement] = field(default_factory=list)

    def placement_of(self, local_rank: int) -> Placement | None:
        return self.placements[local_rank % len(self.placements)] if self.placements else None


def take_survey(ranks: int, local_rank: int, store_host: str) -> Survey:
    findings: list[Finding] = []

    def read(check: str, reader: Callable[[], Fact], remedy: str = REPORT_IT) -> Fact | None:
        try:
            return reader()
        except BuildError as error:
            findings.append(problem(check, "mycoll does not load.", message_of(error)))
        except ValueError as error:  # The engine refuses a setting.
            findings.append(problem(check, f"{message_of(error)}.", remedy))
        except Exception as error:
            findings.append(problem(check, f"The check failed: {message_of(error)}", remedy))
        return None

    # Reading the settings needs a build that loads, and listing RDMA ports needs valid settings.
    build = read("build", system.read_build, f"Please {loader.REINSTALL}.")
    settings = read("settings", system.read_settings, FIX_SETTING) if build else None
    rdma = read("rdma", system.read_rdma) if settings else None

    gpus: list[Gpu] = []
    if driver := read("driver", system.read_driver):
        findings += host_checks.judge_driver(driver)
        gpus = driver.gpus
    uses_rdma = bool(settings and settings.allows_ib and rdma and rdma.usable)
    if limits := read("limits", system.read_limits):
        findings += host_checks.judge_limits(limits, uses_rdma, ranks)
    if build:
        findings += host_checks.judge_build(build, bool(gpus), bool(rdma and rdma.states))
    if not build or not settings:
        return Survey(findings)

    findings += host_checks.judge_settings(settings)
    if not build.has_cuda:
        gpus = []
    # If there are RDMA devices but the build lacks verbs, judge_build has already reported it.
    if rdma and (build.has_verbs or not rdma.states):
        findings += host_checks.judge_rdma(rdma, settings)
    if uses_rdma and gpus:
        support = read("rdma", lambda: system.read_gpu_direct(local_rank % len(gpus)))
        findings += [host_checks.judge_gpu_direct(support)] if support else []
    if gpus:
        storage = read("storage", lambda: system.read_gpu_storage(local_rank % len(gpus)))
        findings += [host_checks.judge_gpu_storage(storage)] if storage else []
    if chosen := read("interfaces", lambda: system.read_interfaces(store_host), FIX_INTERFACES):
        findings.append(host_checks.judge_interfaces(chosen))

    host, name = system.read_host(settings)
    choices: list[Gpu | None] = [*gpus] or [None]
    placements = [
        Placement(host, name, gpu, settings.allows_p2p, uses_rdma, settings.too_far_for_p2p)
        for gpu in choices
    ]
    return Survey(findings, placements)
