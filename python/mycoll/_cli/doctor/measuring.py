"""One rank's part in measuring links."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from mycoll._cli.doctor.facts import Reading
from mycoll._cli.doctor.findings import message_of
from mycoll._cli.doctor.schedule import Turns
from mycoll._torch.backends import backend_of

GROUP_TIMEOUT = timedelta(seconds=30)
TRIALS = 3
ROUND_TRIPS = 4  # In a trial of latency.
WORD = torch.int32  # Integers are never compressed, so a rate measured with them is the link's own.
FIRST_WORDS = 1 << 14
BUFFER_WORDS = {"cpu": 1 << 21, "cuda": 1 << 24}


@dataclass(frozen=True)
class Assignment:
    """One rank's work in a measurement: the device type, and its peer in each round."""

    device: str
    turns: Turns
    trial_seconds: float


@dataclass(frozen=True)
class Outcome:
    """One rank's result for an Assignment."""

    readings: list[Reading]
    error: str | None = None  # What ended the work early.
    is_lost: bool = False  # The process died or hung, rather than raise an error.
    host: int | None = None  # The engine's number for the rank's host. None after an error.


def measure(
    assignment: Assignment, open_store: Callable[[], Store], rank: int, ranks: int, local_rank: int
) -> Outcome:
    """Joins a new default group and measures the links in `assignment`.

    Run it in a throwaway process: it changes the environment, and may initialise CUDA.
    """
    os.environ["MYCOLL_ASYNC_ERROR_HANDLING"] = "0"  # A fault must raise, to be reported.
    torch.set_num_threads(1)
    readings: list[Reading] = []
    try:
        device = torch.device("cpu")
        if assignment.device == "cuda":
            device = torch.device("cuda", local_rank % torch.cuda.device_count())
            torch.cuda.set_device(device)
        dist.init_process_group(
            "mycoll", store=open_store(), rank=rank, world_size=ranks, timeout=GROUP_TIMEOUT
        )
        meter = LinkMeter(device, assignment.trial_seconds)
        _cpu_barrier()
        for peer in assignment.turns:
            reading = [] if peer is None else [meter.read(peer)]
            # Raises if a CUDA call failed, so that its meaningless reading is not kept.
            _cpu_barrier()
            readings += reading
        host = backend_of(None)._host()
        dist.destroy_process_group()
    except Exception as error:
        return Outcome(readings, message_of(error))
    return Outcome(readings, host=host)


def _cpu_barrier() -> None:
    dist.all_reduce(torch.zeros(1))  # Unlike dist.barrier, a CPU all_reduce never uses the GPU.


class LinkMeter:
    """Measures latency, bandwidth and data integrity on a link. Both ends call `read` together."""

    def __init__(self, device: torch.device, trial_seconds: float) -> None:
        self._device = device
        self._trial_seconds = trial_seconds
        self._rank = dist.get_rank()
        self._outbox = self._pattern(self._rank, BUFFER_WORDS[device.type])
        self._inbox = torch.empty_like(self._outbox)
        self._token = torch.zeros(1, device=device)

    def read(self, peer: int) -> Reading:
        self._inbox.zero_()
        self._time_round_trips(peer, 1)  # Untimed: the first message may set up the connection.
        round_trip = min(self._time_round_trips(peer, ROUND_TRIPS) for _ in range(TRIALS))
        if self._rank < peer:
            bandwidth = self._send_trials(peer, round_trip)
            is_intact = self._receive_trials(peer)
        else:
            is_intact = self._receive_trials(peer)
            bandwidth = self._send_trials(peer, round_trip)
        transport = backend_of(None)._transport_to(peer, self._device.type == "cuda")
        return Reading(peer, transport, round_trip / 2, bandwidth, is_intact)

    def _time_round_trips(self, peer: int, count: int) -> float:
        began = self._now()
        for _ in range(count):
            if self._rank < peer:
                dist.send(self._token, peer)
                dist.recv(self._token, peer)
            else:
                dist.recv(self._token, peer)
                dist.send(self._token, peer)
        return (self._now() - began) / count

    def _send_trials(self, peer: int, round_trip: float) -> float:
        """Returns the best bandwidth towards `peer` in TRIALS trials, in bytes a second.

        The size doubles until a trial lasts long enough, so slow and fast links take about equally
        long. Each size is announced to `_receive_trials` first, and a size of 0 ends the trials.
        """
        words = FIRST_WORDS
        rates: list[float] = []
        while len(rates) < TRIALS:
            dist.send(torch.tensor([words]), peer)
            began = self._now()
            for piece in _pieces(self._outbox, words):
                dist.send(piece, peer)
            dist.recv(self._token, peer)
            seconds = self._now() - began
            if seconds >= max(self._trial_seconds, 3 * round_trip):
                rates.append(words * WORD.itemsize / seconds)
            else:
                # Earlier trials of this size lasted long enough only because of noise.
                rates.clear()
                words *= 2
        dist.send(torch.tensor([0]), peer)
        return max(rates)

    def _receive_trials(self, peer: int) -> bool:
        """Receives the peer's bandwidth trials, and returns whether the data arrived unchanged."""
        announced = torch.tensor([0])
        filled = 0
        while True:
            dist.recv(announced, peer)
            if not (words := int(announced)):
                return torch.equal(self._inbox[:filled], self._pattern(peer, filled))
            for piece in _pieces(self._inbox, words):
                dist.recv(piece, peer)
            dist.send(self._token, peer)
            filled = min(words, len(self._inbox))

    def _pattern(self, sender: int, words: int) -> torch.Tensor:
        odd_multiplier = 0x5BD1E995  # Makes all bits vary.
        counting = torch.arange(sender + 1, sender + 1 + words, dtype=WORD, device=self._device)
        return counting.mul_(odd_multiplier)

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


def _pieces(buffer: torch.Tensor, words: int) -> list[torch.Tensor]:
    """Returns views of `buffer` that total `words`, repeating it if it is too short.

    `words` and the buffer's length must be powers of two.
    """
    return [buffer[:words]] * max(words // len(buffer), 1)
