"""Runs ranks as whole programs, to test what a reused World cannot: start-up, exit and crashes."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from _mycoll_command import LIBNCCL

ROOT = Path(__file__).parents[3]
# Beside torch, which need not be in the running environment's own site-packages.
NVIDIA_PACKAGES = Path(torch.__file__).parents[1] / "nvidia"
MYCOLL_RUN = (str(Path(sys.executable).with_name("mycoll")), "run")

needs_libnccl = pytest.mark.skipif(not LIBNCCL.exists(), reason="mycoll was built without CUDA")

PRELUDE = """
import faulthandler, gc, os, signal, sys, time, torch, torch.distributed as dist
faulthandler.enable()
faulthandler.register(signal.SIGUSR2, chain=True)  # For outcomes_of().
gc.freeze()  # Or exiting would go through all of torch again.
from datetime import timedelta
rank, size, store, device = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
if device == "cuda":
    torch.cuda.set_device(rank % torch.cuda.device_count())
def join(backend="mycoll", seconds=60):
    dist.init_process_group(backend, store, timedelta(seconds=seconds), world_size=size, rank=rank)
"""


def reserved_port():
    """A port on which a server can listen, and which the kernel gives to no other socket.

    A port that was merely free could go to a parallel test while the server is still starting. The
    server must set SO_REUSEADDR, as those of torch and JAX do.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def run(*command, env=None, timeout=600, **options):
    environment = os.environ | (env or {})
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, **options
    )


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def run_ranks(
    body, folder, device="cpu", size=2, python=(sys.executable,), env=None, prefixes=None
):
    """Runs PRELUDE and `body` in a process for each rank. Returns their (exit status, output).

    `prefixes` has a command for each rank to run under, such as `ip netns exec NAME`.
    """
    program = PRELUDE + textwrap.dedent(body)
    store = Path(folder, "store").as_uri()
    processes = [
        subprocess.Popen(
            [*prefix, *python, "-c", program, str(index), str(size), store, device],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=folder,
            env=os.environ | (env or {}),
        )
        for index, prefix in enumerate(prefixes or [()] * size)
    ]
    return outcomes_of(processes)


def outcomes_of(processes, timeout=400):
    """Fails if a process hangs, with its Python stacks and with what all processes printed."""
    try:
        return [outcome_of(process, timeout) for process in processes]
    except subprocess.TimeoutExpired:
        for process in processes:
            process.send_signal(signal.SIGUSR2)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
        outcomes = [outcome_of(process, timeout) for process in processes]
        pytest.fail(f"a process hung for {timeout} s\n{report_of(outcomes)}")
    finally:
        for process in processes:
            process.kill()


def outcome_of(process, timeout):
    output, _ = process.communicate(timeout=timeout)
    return process.returncode, output


def report_of(outcomes):
    return "\n".join(f"status {status}:\n{output[-3000:]}" for status, output in outcomes)


def assert_all_succeed(results):
    assert not any(status for status, _ in results), report_of(results)
