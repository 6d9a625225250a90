"""Goes on training after a rank is killed, and then takes a spare process in to replace it.

    python examples/train_shrink.py

It starts three ranks and the spare itself, since torchrun would end all of them when one dies. The
last rank kills itself halfway. The others shrink the group, lose at most a step, and return to full
size at the next round number of steps. None of them restarts.
"""

import argparse
import multiprocessing
import os
import signal
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

import mycoll
from char_model import Transformer, load_text, loss_at, parse_options, pick_device

RANKS = 3
INVITATION = "invitation"  # The store's key by which the spare is called in, or sent home.


class Trainer:
    def __init__(self, options: argparse.Namespace, is_doomed: bool) -> None:
        self.options, self.is_doomed, self.device = options, is_doomed, pick_device()
        self.text = load_text(options.text)
        torch.manual_seed(0)
        self.model: nn.Module = Transformer().to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        self.done = 0

    def follow_rank_0(self) -> nn.Module:
        """Copies rank 0's step count and optimizer state, and returns the model wrapped in DDP.

        A fault can leave ranks a step apart. DDP's constructor copies rank 0's weights.
        """
        state = [self.done, self.optimizer.state_dict()]
        dist.broadcast_object_list(state, src=0)
        self.done, moments = state  # type: ignore[assignment]
        self.optimizer.load_state_dict(moments)  # type: ignore[arg-type]
        return DistributedDataParallel(self.model)

    def train(self) -> None:
        """Returns at the end, or at a round number of steps if the group lacks a rank."""
        model = self.follow_rank_0()
        self.say(f"{dist.get_world_size()} ranks start after step {self.done}")
        for step in range(self.done + 1, self.options.steps + 1):
            if self.is_doomed and step == self.options.steps // 2:
                os.kill(os.getpid(), signal.SIGKILL)
            loss = loss_at(step, model, self.text, self.device, self.options.batch)
            self.optimizer.zero_grad()
            loss.backward()
            dist.barrier()  # Raises if a CUDA call has failed, before its gradients are used.
            self.optimizer.step()
            self.done = step
            if step % 10 == 0:
                self.say(f"step {step:4}  loss {loss.item():.3f}")
                if dist.get_world_size() < RANKS:
                    return

    def say(self, news: str) -> None:
        if dist.get_rank() == 0:
            print(news, flush=True)


def join(store: TCPStore, name: str, rank: int) -> None:
    dist.init_process_group("mycoll", store=PrefixStore(name, store), rank=rank, world_size=RANKS)


def run_rank(rank: int, port: int, options: argparse.Namespace) -> None:
    # By default a failed CUDA call ends the process. Make it raise instead, so that the survivors
    # can shrink the group.
    os.environ |= {"MYCOLL_ASYNC_ERROR_HANDLING": "0", "LOCAL_RANK": str(rank)}
    torch.set_num_threads(1)
    trainer = Trainer(options, is_doomed=rank == RANKS - 1)
    store = TCPStore("127.0.0.1", port)
    if rank < RANKS:
        join(store, "first", rank)
    else:
        store.wait([INVITATION], timedelta(days=7))
        if store.get(INVITATION) != b"join":
            return
        join(store, "second", RANKS - 1)
    while trainer.done < options.steps:
        try:
            trainer.train()
        except dist.DistBackendError:
            if not (missing := mycoll.missing_ranks()):
                raise
            dist.shrink_group(missing)
            continue
        if trainer.done < options.steps:
            store.set(INVITATION, "join")
            rank = dist.get_rank()
            dist.destroy_process_group()
            join(store, "second", rank)
    dist.destroy_process_group()


def main() -> None:
    options = parse_options(__doc__, needs_torchrun=False)
    # The survivors meet in the store again, so no rank may be its server.
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    start = multiprocessing.get_context("spawn").Process
    processes = [start(target=run_rank, args=(n, store.port, options)) for n in range(RANKS + 1)]
    *survivors, doomed, spare = processes
    for process in processes:
        process.start()
    for process in doomed, *survivors:
        process.join()
    store.compare_set(INVITATION, "", "stay away")
    spare.join()
    raise SystemExit(any(process.exitcode for process in [*survivors, spare]))


if __name__ == "__main__":
    main()
