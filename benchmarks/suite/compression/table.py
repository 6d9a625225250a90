"""Training steps and collectives on the slow link, beside NCCL or Gloo."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from suite.compression import workload
from suite.compression.rig import Rig, Work
from suite.compression.workload import Batches, Trainer
from suite.gpt2 import Gpt2

ACCUMULATED = 4

Wrapper = Callable[[Gpt2, dist.ProcessGroup], nn.Module]


def steps_on_two_hosts(rig: Rig) -> None:
    peers = rig.new_peer()
    with rig.new_group() as ours:
        steps = Steps(rig, workload.data_parallel, ours, peers)
        steps.compare("DDP step", ["off", "auto", "int8", "int4"])
        steps.compare(f"DDP step of {ACCUMULATED} batches", ["auto"], ACCUMULATED)
        Steps(rig, _sharded, ours, peers).compare("FSDP2 step", ["off", "auto"])


def steps_on_three_hosts(rig: Rig) -> None:
    with rig.new_group() as ours:
        Steps(rig, workload.data_parallel, ours, rig.new_peer()).compare("DDP step", ["auto"])


def collectives(rig: Rig) -> None:
    sample, peers = workload.sample(rig), rig.new_peer()
    cases = [
        ("all_reduce", sample.gradients, ["off", "auto", "narrow"]),
        ("reduce_scatter", sample.gradients, ["off", "auto", "narrow"]),
        ("all_gather", sample.weights, ["off", "auto"]),
    ]
    with rig.new_group() as ours:
        for name, values, modes in cases:
            whole = workload.first_bytes(values, rig.scale.tensor_bytes, torch.bfloat16)
            works = {peer: workload.collective(name, whole, peers[peer]) for peer in peers}
            works |= dict.fromkeys(modes, workload.collective(name, whole, ours))
            rig.compare(f"bf16 {name}", works, rig.scale.call_repeats)


class Steps:
    """A model in training for mycoll, and one for its peer."""

    def __init__(
        self,
        rig: Rig,
        wrap: Wrapper,
        ours: dist.ProcessGroup,
        peers: dict[str, dist.ProcessGroup],
    ) -> None:
        self._rig, self._ours, self._peers = rig, ours, peers
        self._trainers = {}
        for group in ours, *peers.values():
            model = wrap(workload.new_model(rig.scale.model, rig.device), group)
            batches = Batches(rig.scale.model, rig.device, seed=dist.get_rank())
            self._trainers[group] = Trainer(model, batches)
            # With the warm-up in `compare` that makes two, and DDP rearranges its buckets in the
            # second step.
            self._trainers[group].step()

    def compare(self, case: str, modes: Sequence[str], accumulated: int = 1) -> None:
        works = {
            name: Work(group, functools.partial(self._trainers[group].step, accumulated))
            for name, group in (self._peers | dict.fromkeys(modes, self._ours)).items()
        }
        self._rig.compare(case, works, self._rig.scale.step_repeats)


def _sharded(model: Gpt2, group: dist.ProcessGroup) -> nn.Module:
    mesh = DeviceMesh.from_group(group, model.words.device.type)
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    return model
