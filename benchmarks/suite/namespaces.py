"""Hosts as network namespaces of this process's own making, and networks between them."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000


def _run(*command: str, text: str | None = None) -> str:
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode != 0:
        raise OSError(f"{' '.join(command)}: {result.stderr.strip()}")
    return result.stdout


class Host:
    def __init__(self, label: object) -> None:
        self.name = f"mycoll-{os.getpid()}-{label}"
        self.prefix = ("ip", "netns", "exec", self.name)

    def ip(self, command: str) -> None:
        _run("ip", "-n", self.name, *command.split())

    def add_address(self, interface: str, address: str) -> None:
        self.ip(f"address add {address} dev {interface}{' nodad' if ':' in address else ''}")
        self.ip(f"link set {interface} up")

    def limit(self, interface: str, megabits: float) -> None:
        """Limits what leaves by the interface."""
        shaper = f"tbf rate {megabits}mbit burst 64k latency 100ms"
        _run(*self.prefix, *f"tc qdisc add dev {interface} root {shaper}".split())

    def bytes_sent(self, interface: str) -> int:
        return int(_run(*self.prefix, "cat", f"/sys/class/net/{interface}/statistics/tx_bytes"))

    def enter(self) -> None:
        """Moves the calling thread into this namespace. Threads that it starts later inherit it."""
        with Path("/run/netns", self.name).open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "setns failed")

    @contextmanager
    def cut_off(self, interface: str) -> Iterator[None]:
        """Drops all packets on the interface, in both directions, within the block."""
        rules = f"""table inet cut_{interface} {{
            chain in {{ type filter hook input priority 0; iifname "{interface}" drop; }}
            chain out {{ type filter hook output priority 0; oifname "{interface}" drop; }}
        }}
        """
        _run(*self.prefix, "nft", "-f", "-", text=rules)
        try:
            yield
        finally:
            _run(*self.prefix, "nft", f"delete table inet cut_{interface}")


def why_no_namespaces() -> str | None:
    if not shutil.which("ip"):
        return "iproute2 is not installed"
    try:
        with unconnected_hosts(["probe"]):
            return None
    except OSError as error:
        return f"cannot make a network namespace: {error}"


@contextmanager
def unconnected_hosts(labels: Sequence[object]) -> Iterator[list[Host]]:
    hosts = [Host(label) for label in labels]
    try:
        for host in hosts:
            _run("ip", "netns", "add", host.name)
            host.ip("link set lo up")
        yield hosts
    finally:
        for host in hosts:
            subprocess.run(("ip", "netns", "delete", host.name), capture_output=True)


@contextmanager
def two_hosts() -> Iterator[list[Host]]:
    """Yields two namespaces joined by a veth pair named `wire`, which has no addresses yet."""
    with unconnected_hosts(range(2)) as pair:
        pair[0].ip(f"link add wire index 90 type veth peer name wire index 91 netns {pair[1].name}")
        yield pair


@contextmanager
def switched_hosts(count: int, megabits: Sequence[float | None]) -> Iterator[list[Host]]:
    """A switch for each of the rates. Host i reaches switch k by ethk, at 10.77.k.(i + 1)."""
    with unconnected_hosts(["switches", *range(count)]) as (switches, *hosts):
        for k, rate in enumerate(megabits):
            switches.ip(f"link add switch{k} up type bridge")
            for i, host in enumerate(hosts):
                port = f"port{k}-{i} up master switch{k}"
                switches.ip(f"link add {port} type veth peer name eth{k} netns {host.name}")
                host.add_address(f"eth{k}", f"10.77.{k}.{i + 1}/24")
                if rate:
                    host.limit(f"eth{k}", rate)
        yield hosts


def cable_in_a_ring(hosts: Sequence[Host]) -> None:
    """Joins each host's interface `next` to the following host's `previous`."""
    for i, (host, following) in enumerate(zip(hosts, [*hosts[1:], hosts[0]], strict=True)):
        host.ip(f"link add next type veth peer name previous netns {following.name}")
        host.add_address("next", f"10.78.{i}.1/24")
        following.add_address("previous", f"10.78.{i}.2/24")
