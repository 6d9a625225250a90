"""What the lossy modes do to a sum of gradients, and to a training run."""

import functools

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

from mycoll._cli.bench.wire import LOSSY_MODES
from suite.compression import link, workload
from suite.compression.rig import Rig, Work
from suite.compression.workload import Batches, Trainer

SEEDS = 0, 1, 2
LEARNING_RATE = 3e-3
EVALUATIONS = 20
HELD_OUT_ROWS = 128


def error(rig: Rig) -> None:
    """Records the norm of each sum's error, as a share of the norm of the true sum."""
    rig.limit_link(link.UNLIMITED)
    gradients, peers = workload.sample(rig).gradients, rig.new_peer()
    with rig.new_group() as ours:
        for name, dtype in ("fp32", torch.float32), ("bf16", torch.bfloat16):
            mine = workload.first_bytes(gradients, rig.scale.tensor_bytes, dtype)
            dist.all_reduce(true_sum := mine.double())
            for mode, group in (peers | dict.fromkeys(["lossless", *LOSSY_MODES], ours)).items():
                total = mine.clone()
                call = functools.partial(dist.all_reduce, total, group=group)
                carried = rig.run(mode, Work(group, call))
                share = float((total - true_sum).norm() / true_sum.norm())
                rig.record(f"all_reduce of {name} gradients", mode, carried, error=share)


def loss(rig: Rig) -> None:
    """Trains exactly with several seeds, and in each lossy mode with the first of them."""
    rig.limit_link(link.UNLIMITED)
    runs = [("lossless", seed) for seed in SEEDS] + [(mode, SEEDS[0]) for mode in LOSSY_MODES]
    for mode, seed in runs:
        with rig.new_group() as group:
            _train(rig, group, mode, seed)


def _train(rig: Rig, group: dist.ProcessGroup, mode: str, seed: int) -> None:
    shape, steps = rig.scale.loss_model, rig.scale.loss_steps
    model = workload.new_model(shape, rig.device, seed)
    together = workload.data_parallel(model, group)
    together.register_comm_hook(group, bf16_compress_hook)  # `narrow` needs 16-bit gradients.
    batches = Batches(shape, rig.device, seed * group.size() + group.rank())
    held_out = batches.held_out(HELD_OUT_ROWS).chunk(group.size())[group.rank()]
    trainer = Trainer(together, batches, LEARNING_RATE, autocasts=False)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        trainer.optimizer, LEARNING_RATE, steps, cycle_momentum=False
    )
    stretch = max(steps // EVALUATIONS, 1)

    def train_a_stretch() -> None:
        for _ in range(stretch):
            trainer.step()
            schedule.step()

    carried, losses = 0, []
    for step in range(stretch, steps + 1, stretch):
        carried += rig.run(mode, Work(group, train_a_stretch))
        with torch.no_grad():
            dist.all_reduce(mean := model(held_out), dist.ReduceOp.AVG)
        losses.append((step, round(float(mean), 5)))
    rig.record("DDP training", mode, carried // steps, seed=seed, losses=losses)
