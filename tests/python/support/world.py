"""Ranks as processes, which run test functions on request."""

import faulthandler
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from mycoll._torch import loader

TIMEOUT = timedelta(seconds=120)

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["torch", "torch._dynamo", "pytest", "mycoll._topo.probe"])


@dataclass
class Rank:
    """What a test sees of the rank that it runs on."""

    index: int
    size: int
    device: torch.device
    is_on_one_host: bool = True
    _groups: dict = field(default_factory=dict)

    def new_group(self, timeout=TIMEOUT, env=None, **tuning):
        """A group of all ranks, with these environment variables and private thresholds."""
        options = loader.load().Tuning()
        for name, value in tuning.items():
            setattr(options, name, value)
        with mock.patch.dict(os.environ, env or {}):
            return dist.new_group(backend="mycoll", pg_options=options, timeout=timeout)

    def group(self, env=None, **tuning):
        """Like `new_group`, but cached by its arguments and reused by later tests."""
        key = repr((env, tuning))
        if key not in self._groups:
            self._groups[key] = self.new_group(env=env, **tuning)
        return self._groups[key]

    @contextmanager
    def passing_group(self, env=None, **tuning):
        """Yields a new group and then destroys it, since live groups shrink later ones' staging."""
        group = self.new_group(env=env, **tuning)
        yield group
        dist.destroy_process_group(group)

    @contextmanager
    def doomed_group(self, env=None, **options):
        """Yields a connected group that the test may break without ending the process."""
        group = self.new_group(
            env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"} | (env or {}), **options
        )
        dist.all_reduce(self.tensor([0.0]), group=group)
        dist.barrier()
        yield group
        dist.barrier()
        dist.destroy_process_group(group)

    def tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=self.device)

    @property
    def share(self):
        return self.index, self.size

    @property
    def is_time_sliced(self):
        """Whether CUDA ranks take turns on a GPU, and so default to the stream-ordered executor."""
        return self.size > torch.cuda.device_count() and "CUDA_MPS_PIPE_DIRECTORY" not in os.environ

    def neighbour(self, distance):
        return (self.index + distance) % self.size


def device_for(device_type, index):
    """Selects and returns rank `index`'s device. Ranks share GPUs if there are too few."""
    if device_type == "cpu":
        return torch.device("cpu")
    torch.cuda.set_device(index % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def serve(index, hosts, device_type, store, pipe):
    faulthandler.register(signal.SIGUSR2, chain=True)  # For World.stop().
    torch.set_num_threads(1)
    os.environ["MYCOLL_HOSTID"] = hosts[index]
    size = len(hosts)
    rank = Rank(index, size, device_for(device_type, index), len(set(hosts)) == 1)
    dist.init_process_group("mycoll", store, TIMEOUT, world_size=size, rank=index)
    for test, arguments in iter(pipe.recv, None):
        try:
            test(rank=rank, **arguments)
            dist.barrier()
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())
            # Leaving the groups ends the peers' waits, so that they need not be killed: killing a
            # rank inside a kernel would break MPS for all later tests.
            return loader.load().leave_all_groups(timedelta())
    return dist.destroy_process_group()


class World:
    def __init__(self, device_type, hosts, timeout=2 * TIMEOUT.seconds):
        """`hosts` has a letter for each rank, and equal letters share a host."""
        self.device_type, self.hosts, self.timeout = device_type, hosts, timeout
        self.processes, self.pipes = [], []

    def start(self):
        loader.find_or_build()
        self.folder = tempfile.TemporaryDirectory()
        store = Path(self.folder.name, "store").as_uri()
        for index in range(len(self.hosts)):
            ours, theirs = SERVER.Pipe()
            arguments = (index, self.hosts, self.device_type, store, theirs)
            self.processes.append(SERVER.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def run(self, test, arguments):
        if not self.processes:
            self.start()
        for pipe in self.pipes:
            pipe.send((test, arguments))
        if failure := self.first_failure():
            self.stop(grace=5)
            pytest.fail(failure, pytrace=False)

    def first_failure(self):
        busy = list(self.pipes)
        while busy:
            ready = wait(busy, self.timeout)
            if not ready:
                return f"ranks {[self.pipes.index(pipe) for pipe in busy]} hang"
            for pipe in ready:
                busy.remove(pipe)
                try:
                    failure = pipe.recv()
                except (EOFError, ConnectionError):
                    failure = "the process died"
                if failure:
                    return f"rank {self.pipes.index(pipe)}: {failure}"
        return None

    def stop(self, grace=60):
        """Returns the ranks' exit statuses. A rank that does not end prints its Python stacks."""
        for pipe in self.pipes:
            with suppress(ConnectionError):
                pipe.send(None)
        deadline = time.monotonic() + grace
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.is_alive():
                os.kill(process.pid, signal.SIGUSR2)
                process.join(1)
            process.kill()
            process.join()
        statuses = [process.exitcode for process in self.processes]
        if self.processes:
            self.folder.cleanup()
        self.processes, self.pipes = [], []
        return statuses
