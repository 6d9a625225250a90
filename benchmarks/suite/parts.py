"""The parts that compare.py runs, each as one job per number of ranks."""

import gc
import os
from collections.abc import Callable
from dataclasses import dataclass

import torch

from mycoll._cli.bench import command, timing
from suite import collectives, overlap, training
from suite.harness import Harness
from suite.results import Recorder


@dataclass
class Part:
    name: str
    device: str
    measure: Callable[[Harness], None]
    most_jobs: int | None = None  # Limits the part to the first so many numbers of ranks.
    is_time_sliced: bool = False  # The ranks share one GPU without MPS.


def compute(harness: Harness) -> None:
    overlap.measure(harness)
    training.measure(harness)


ALL = [
    Part("all_reduce", "cpu", collectives.on_cpu),
    Part("training", "cpu", training.measure, most_jobs=1),
    Part("collectives", "gpu", collectives.on_gpu),
    Part("training", "gpu", compute, most_jobs=1),
    Part("turns", "gpu", collectives.time_sliced, is_time_sliced=True),
    Part("registered", "gpu", collectives.on_registered_buffers),
]


def limit_blocks(ranks: int) -> None:
    """Gives mycoll and NCCL equally many blocks, few enough that all ranks fit a shared GPU."""
    shares = ranks > torch.cuda.device_count()
    os.environ["MYCOLL_MAX_CTAS"] = os.environ["NCCL_MAX_CTAS"] = (
        "16" if shares and ranks > 2 else "32"
    )
    os.environ.update(command.best_nccl_environment(ranks_share_a_gpu=True))


def run_on_rank(part: Part, recorder: Recorder, device: torch.device) -> int:
    gc.freeze()  # Otherwise the gc.collect() in each graph capture may walk all of torch's objects.
    if device.type == "cuda":
        timing.REPEAT_SECONDS = 0.01  # A GPU's times vary less than a processor's.
    part.measure(Harness(recorder, device))
    return 0
