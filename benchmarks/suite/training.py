"""Times whole DDP and FSDP2 training steps of GPT-2 small, on random tokens."""

import os
import time
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from mycoll._cli.bench import timing
from suite.gpt2 import Gpt2
from suite.harness import Harness


def wrap(wrapper: str, model: Gpt2, group: dist.ProcessGroup, device: torch.device) -> nn.Module:
    if wrapper == "DDP":
        return DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
    mesh = DeviceMesh.from_group(group, device.type)
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh)
    return model


def time_steps(
    harness: Harness, model: nn.Module, optimizer: torch.optim.Optimizer, tokens: Tensor
) -> float:
    steps = 5 if tokens.is_cuda else 1
    harness.barrier_when_idle()
    began = time.perf_counter()
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
            loss = model(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    harness.barrier_when_idle()
    return (time.perf_counter() - began) / steps


def measure(harness: Harness) -> None:
    device = harness.device
    torch.set_num_threads(max(len(os.sched_getaffinity(0)) // dist.get_world_size(), 1))
    tokens = torch.randint(1000, (4, 1025) if device.type == "cuda" else (1, 129), device=device)
    for wrapper in "DDP", "FSDP2":
        trials = []
        for group in harness.groups.values():
            with device:
                model = Gpt2(48, 2, 1000) if harness.recorder.is_quick else Gpt2()
            wrapped = wrap(wrapper, model, group, device)
            optimizer = torch.optim.AdamW(wrapped.parameters(), fused=True)
            trials.append(partial(time_steps, harness, wrapped, optimizer, tokens))
            for _ in range(2):  # DDP rearranges its buckets in the second step.
                trials[-1]()
        times = [seconds * 1e3 for seconds in timing.median_times(trials)]
        harness.recorder.add(
            f"{wrapper} step", dict(zip(harness.groups, times, strict=True)), unit="ms"
        )
