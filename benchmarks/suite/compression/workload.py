"""Training on real text, and the weights and gradients that it gives to send."""

import functools
import re
import sysconfig
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mycoll._cli.bench.cases import Copies, all_gather_single, reduce_scatter_single
from suite.compression.rig import Rig, Work
from suite.compression.scales import Shape
from suite.gpt2 import Gpt2

TEXT_BYTES = 2 << 20
STEPS_BEFORE_SAMPLING = 8


@functools.cache
def tokens_of_text(words: int) -> Tensor:
    """Returns Python's standard library as bytes, or as hashed words for a larger vocabulary."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(file.read_bytes() for file in files)[:TEXT_BYTES]
    if words == 256:
        return torch.frombuffer(bytearray(text), dtype=torch.uint8).long()
    return torch.tensor([zlib.crc32(word) % words for word in re.findall(rb"\w+|\S|\n", text)])


class Batches:
    """Random passages of the text. Its last tenth is held out."""

    def __init__(self, shape: Shape, device: torch.device, seed: int) -> None:
        tokens = tokens_of_text(shape.words).to(device)
        passages = tokens.unfold(0, shape.context + 1, 1)
        border = len(passages) * 9 // 10
        self._training, self._held_out = passages[: border - shape.context], passages[border:]
        self._rows = shape.rows
        self._generator = torch.Generator(device)
        self._generator.manual_seed(seed)

    def draw(self) -> Tensor:
        choices, device = len(self._training), self._training.device
        rows = torch.randint(choices, (self._rows,), generator=self._generator, device=device)
        return self._training[rows]

    def held_out(self, rows: int) -> Tensor:
        """Returns the same passages on every rank and for every seed."""
        return self._held_out[:: len(self._held_out) // rows][:rows].contiguous()


def new_model(shape: Shape, device: torch.device, seed: int = 0) -> Gpt2:
    """Returns the same weights on every rank."""
    torch.manual_seed(seed)
    with device:
        return Gpt2(shape.width, shape.layers, shape.words, shape.context)


def data_parallel(model: Gpt2, group: dist.ProcessGroup) -> DistributedDataParallel:
    return DistributedDataParallel(
        model, process_group=group, gradient_as_bucket_view=True, init_sync=False
    )


class Trainer:
    def __init__(
        self, model: nn.Module, batches: Batches, rate: float = 3e-4, autocasts: bool = True
    ) -> None:
        self.model, self._batches, self._autocasts = model, batches, autocasts
        self.optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

    def step(self, accumulated: int = 1) -> None:
        """Takes one step on so many batches. DDP sums the gradients only after the last."""
        for _ in range(accumulated - 1):
            assert isinstance(self.model, DistributedDataParallel)
            with self.model.no_sync():
                self.backward(1 / accumulated)
        self.backward(1 / accumulated)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def backward(self, weight: float = 1) -> None:
        batch = self._batches.draw()
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=self._autocasts):
            loss = self.model(batch)
        (weight * loss).backward()


@dataclass
class Sample:
    """The transformer blocks of a briefly trained model, as flat float32 tensors."""

    weights: Tensor
    gradients: Tensor  # Of this rank's batch, under autocast.


def sample(rig: Rig) -> Sample:
    """All ranks first train on the same batches, which keeps them alike without using the link."""
    shape = rig.scale.model
    model = new_model(shape, rig.device)
    trainer = Trainer(model, Batches(shape, rig.device, seed=dist.get_world_size()))
    for _ in range(STEPS_BEFORE_SAMPLING):
        trainer.step()
    Trainer(model, Batches(shape, rig.device, seed=dist.get_rank())).backward()
    parameters = list(model.blocks.parameters())
    return Sample(_flat(parameters), _flat(one.grad for one in parameters))


def _flat(tensors: Iterable[Tensor | None]) -> Tensor:
    return torch.cat([one.detach().flatten() for one in tensors if one is not None])


def first_bytes(values: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    count = size // dtype.itemsize
    assert count <= len(values), "the model is too small for this tensor"
    return values[:count].to(dtype, copy=True)


def collective(name: str, whole: Tensor, group: dist.ProcessGroup) -> Work:
    """Returns a call whose larger buffer has the size of `whole`, and whose input comes from it."""
    part = whole.chunk(group.size())[group.rank()].clone()
    if name == "all_gather":
        gathered = torch.empty_like(whole)
        return Work(group, lambda: all_gather_single(gathered, part, group=group))
    if name == "reduce_scatter":
        return Work(group, lambda: reduce_scatter_single(part, whole, group=group))
    inputs = Copies(whole.clone)
    return Work(group, lambda: dist.all_reduce(inputs.take(), group=group), inputs.refill)
