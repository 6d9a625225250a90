"""Times a call on all ranks, which are synchronised through the default group."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

REPEATS = 5
MAX_CALLS = 200  # In one repeat.
REPEAT_SECONDS = 0.03

# Makes some calls and returns the seconds that each took on this rank.
Trial = Callable[[], float]
# Restores the inputs of the next so many calls.
Refill = Callable[[int], None]


def slowest(seconds: float) -> float:
    """Returns the maximum of `seconds` over all ranks. Every rank must call it."""
    value = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return float(value)


def median_times(trials: Sequence[Trial]) -> list[float]:
    """Returns each trial's median over REPEATS runs, taking the slowest rank's time in each.

    The trials are interleaved, so that a burst of noise does not fall on one of them alone.
    """
    rounds = [[slowest(trial()) for trial in trials] for _ in range(REPEATS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def eager_trial(
    call: Callable[[], object], device: torch.device, refill: Refill | None = None
) -> Trial:
    calls = _calls_per_repeat(call, device, refill)
    return lambda: _time_eagerly(call, calls, device, refill)


def graph_trial(
    call: Callable[[], object], device: torch.device, refill: Refill | None = None
) -> Trial:
    """Returns a trial that replays the calls from a CUDA graph, which excludes host overhead."""
    calls = _calls_per_repeat(call, device, refill)
    if refill:
        refill(calls)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        _repeat(call, calls)

    def lead_in() -> None:
        graph.replay()
        if refill:
            refill(calls)

    return lambda: _time(graph.replay, lead_in, device) / calls


def _repeat(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        call()


def _calls_per_repeat(
    call: Callable[[], object], device: torch.device, refill: Refill | None
) -> int:
    once = slowest(_time_eagerly(call, 1, device, refill))
    return max(2, min(MAX_CALLS, int(REPEAT_SECONDS / once)))


def _time_eagerly(
    call: Callable[[], object], calls: int, device: torch.device, refill: Refill | None
) -> float:
    if refill:
        refill(1 + calls)
    return _time(lambda: _repeat(call, calls), call, device) / calls


def _time(work: Callable[[], object], lead_in: Callable[[], object], device: torch.device) -> float:
    """Returns the seconds that `work` takes, after an untimed `lead_in` absorbs the ranks' skew."""
    dist.barrier()
    lead_in()
    if device.type == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000
