"""The `mycoll` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

import torch

import _mycoll_command
from mycoll._cli.bench import command as bench
from mycoll._cli.doctor import command as doctor
from mycoll._cli.explain import command as explain
from mycoll._cli.explain.explanation import ExplainError
from mycoll._cli.topo import command as topo
from mycoll._topo.model import TopologyError
from mycoll._torch import loader
from mycoll._torch.adapter_build import BuildError

COMMANDS = {
    "bench": (bench, "check and time collectives, beside Gloo or NCCL"),
    "topo": (topo, "show how this machine is wired, with its rings and trees"),
    "explain": (explain, "show the plan for a call, its predicted time, and why others lost"),
    "doctor": (doctor, "check the hosts and their links, and say what to do about problems"),
}
RUN_SUMMARY = 'run a command, with mycoll in place of NCCL and of torch\'s "gloo" backend'


def build(_: argparse.Namespace) -> int:
    adapter = loader.load()
    devices = "CPU and CUDA" if adapter.is_built_with_cuda() else "CPU only"
    print(f"mycoll is ready for torch {torch.__version__}: {devices}, {adapter.simd()} reductions")
    if not adapter.is_built_with_cuda():
        print(f"It lacks CUDA, because {loader.why_no_cuda()}. For that, {loader.CUDA_REMEDY}.")
    if not adapter.is_built_with_verbs():
        print("It lacks InfiniBand and RoCE. For those, install libibverbs-dev and reinstall it.")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="mycoll", description="Collectives for PyTorch.")
    parser.add_argument("--version", action="version", version=f"mycoll {version('mycoll')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=module.__doc__))
    commands.add_parser(
        "build", help="compile the adapter for this torch now, if needed, instead of on first use"
    ).set_defaults(run=build)
    commands.add_parser(
        "libnccl", help="print the path of mycoll's replacement for NCCL's library"
    ).set_defaults(run=lambda _options: _mycoll_command.print_libnccl())
    run = commands.add_parser("run", help=RUN_SUMMARY, description=RUN_SUMMARY)
    run.add_argument("command", nargs="+", metavar="COMMAND", help="a program and its arguments")
    run.set_defaults(run=lambda options: _mycoll_command.run(options.command))

    options = parser.parse_args(arguments)
    try:
        status = int(options.run(options))
        sys.stdout.flush()
        return status
    except (BuildError, bench.BenchError) as error:
        print(error, file=sys.stderr)
    except (ExplainError, TopologyError) as error:
        print(f"mycoll: {str(error).removeprefix('mycoll: ')}", file=sys.stderr)
    # A reader such as `head` closed the pipe. Point stdout at /dev/null, or Python's flush at exit
    # would fail again.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1
