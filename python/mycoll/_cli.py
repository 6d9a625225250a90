"""The `mycoll` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

import torch

from mycoll import _adapter
from mycoll._adapter_build import BuildError
from mycoll._bench import command as bench
from mycoll._doctor import command as doctor


def build(_: argparse.Namespace) -> int:
    adapter = _adapter.load()
    devices = "CPU and CUDA" if adapter.is_built_with_cuda() else "CPU only"
    print(f"mycoll is ready for torch {torch.__version__}: {devices}, {adapter.simd()} reductions")
    if not adapter.is_built_with_verbs():
        print("It lacks InfiniBand and RoCE. For those, install libibverbs-dev and reinstall it.")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="mycoll", description="Collectives for PyTorch.")
    parser.add_argument("--version", action="version", version=f"mycoll {version('mycoll')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    bench.add_arguments(
        commands.add_parser(
            "bench",
            help="check and time collectives, beside Gloo or NCCL",
            description="Checks and times collectives, on its own ranks or under torchrun.",
        )
    )
    doctor.add_arguments(
        commands.add_parser(
            "doctor",
            help="check the hosts and their links, and say what to do about problems",
            description="Checks hosts and measures links, on its own ranks or under torchrun.",
        )
    )
    commands.add_parser(
        "build", help="compile the adapter for this torch now, if needed, instead of on first use"
    ).set_defaults(run=build)

    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (BuildError, bench.BenchError) as error:
        print(error, file=sys.stderr)
        return 1
