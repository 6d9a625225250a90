"""Hosts as network namespaces of this process's own making."""

import ctypes
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from programs import output_of, run

CLONE_NEWNET = 0x40000000


class Host:
    def __init__(self, index):
        self.name = f"mycoll-{os.getpid()}-{index}"
        self.prefix = ("ip", "netns", "exec", self.name)

    def ip(self, command):
        output_of("ip", "-n", self.name, *command.split())

    def add_address(self, interface, address):
        self.ip(f"address add {address} dev {interface}{' nodad' if ':' in address else ''}")
        self.ip(f"link set {interface} up")

    def enter(self):
        """Moves the calling thread into this namespace. Threads that it starts later inherit it."""
        with Path("/run/netns", self.name).open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "setns failed")

    @contextmanager
    def cut_off(self):
        """Drops all packets on this host's `wire`, in both directions, within the block."""
        rules = """table inet cut {
            chain in { type filter hook input priority 0; iifname "wire" drop; }
            chain out { type filter hook output priority 0; oifname "wire" drop; }
        }
        """
        output_of(*self.prefix, "nft", "-f", "-", input=rules)
        try:
            yield
        finally:
            output_of(*self.prefix, "nft", "delete table inet cut")


def why_no_namespaces():
    if not shutil.which("ip"):
        return "iproute2 is not installed"
    name = Host("probe").name
    if (attempt := run("ip", "netns", "add", name)).returncode != 0:
        return f"cannot make a network namespace: {attempt.stderr.strip()}"
    run("ip", "netns", "delete", name)
    return None


@contextmanager
def two_hosts():
    """Yields two namespaces joined by a veth pair named `wire`, which has no addresses yet."""
    pair = Host(0), Host(1)
    try:
        for host in pair:
            output_of("ip", "netns", "add", host.name)
            host.ip("link set lo up")
        pair[0].ip(f"link add wire index 90 type veth peer name wire index 91 netns {pair[1].name}")
        yield pair
    finally:
        for host in pair:
            run("ip", "netns", "delete", host.name)
