"""Waits for what happens in the background or on the GPU."""

import time

import pytest
import torch
import torch.distributed as dist

A_WHILE = 100_000_000  # Clock cycles, for torch.cuda._sleep.


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def assert_fails(rank, group, message, call):
    """Asserts that `call`, or an all_reduce after it, raises a DistBackendError with `message`.

    A CUDA call fails on the GPU after it has returned, so only a later call can raise its error.
    """

    def call_and_go_on():
        call()
        for _ in range(2):
            dist.all_reduce(rank.tensor([0.0]), group=group)
            if rank.device.type == "cuda":
                torch.cuda.synchronize()

    with pytest.raises(dist.DistBackendError, match=message):
        call_and_go_on()
