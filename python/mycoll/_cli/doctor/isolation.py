"""Runs work in child processes, so that a crash or a stuck driver still ends in a report.

The children are forked, which saves importing torch again. CUDA does not survive a fork, so the
caller must never initialise it.
"""

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

from mycoll._cli.doctor.findings import message_of

Result = TypeVar("Result")

SECONDS_TO_EXIT = 5


@dataclass(frozen=True)
class Failure:
    reason: str


def run_isolated(tasks: Sequence[Callable[[], Result]], seconds: float) -> list[Result | Failure]:
    """Runs the tasks concurrently, each in a child process, and returns their results in order.

    A task that raises, crashes or is not done within `seconds` gives a Failure.
    """
    deadline = time.monotonic() + seconds
    children: list[_Child[Result]] = []
    try:
        children.extend(_Child(task) for task in tasks)
        late = Failure(f"it did not finish within {seconds:g} s")
        return [child.result() if child.ends_by(deadline) else late for child in children]
    finally:
        for child in children:
            child.stop()


class _Child(Generic[Result]):
    def __init__(self, task: Callable[[], Result]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, childs_end = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(task, childs_end))
        self._process.start()
        childs_end.close()

    def ends_by(self, deadline: float) -> bool:
        return self._pipe.poll(max(deadline - time.monotonic(), 0))

    def result(self) -> Result | Failure:
        results: list[Result | Failure] = []
        with contextlib.suppress(EOFError):
            results.append(self._pipe.recv())
        # Let the child exit before stop() kills it: killing one MPS client can harm the rest.
        self._process.join(SECONDS_TO_EXIT)
        if results:
            return results[0]
        status = self._process.exitcode or 0
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Failure(f"its process ended early ({how})")

    def stop(self) -> None:
        self._process.kill()
        self._process.join(SECONDS_TO_EXIT)
        self._pipe.close()


def _serve(task: Callable[[], object], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its children.
    try:
        pipe.send(task())
    except Exception as error:
        pipe.send(Failure(message_of(error)))
