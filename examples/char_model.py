"""What the examples share: a small character-level transformer, its text and its training.

The default text is Python's language reference, which ships with Python.
"""

import argparse
import os
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import Tensor, nn

CONTEXT = 64
SYMBOLS = 256


class Transformer(nn.Module):
    def __init__(self, width: int = 96, heads: int = 4, depth: int = 2) -> None:
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, width)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 4 * width, dropout=0.0, batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, SYMBOLS))

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.symbols(text) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device, hidden.dtype)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


def load_text(path: Path | None) -> Tensor:
    try:
        text = path.read_bytes() if path else "\n".join(topics.values()).encode()
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from error
    if len(text) <= CONTEXT:
        raise SystemExit(f"{path} has {len(text)} bytes, but more than {CONTEXT} are needed")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def draw_batch(text: Tensor, step: int, rows: int) -> Tensor:
    """Returns the global batch for `step`. It is seeded by the step, so all ranks get the same."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(len(text) - CONTEXT, (rows, 1), generator=generator)
    return text[starts + torch.arange(CONTEXT + 1)].long()


def loss_of(model: nn.Module, batch: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def loss_at(step: int, model: nn.Module, text: Tensor, device: torch.device, rows: int) -> Tensor:
    """Returns the loss on this rank's `rows` rows of the step's global batch."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    return loss_of(model, draw_batch(text, step, rows * ranks).chunk(ranks)[rank].to(device))


def parse_options(description: str, needs_torchrun: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--text", type=Path, help="a file to train on")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=16, help="rows for each rank")
    options = parser.parse_args()
    if needs_torchrun and "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    return options


def pick_device() -> torch.device:
    """Selects this rank's GPU, or the CPU if there is none. With too few GPUs, ranks share."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def train(model: nn.Module, device: torch.device, options: argparse.Namespace) -> None:
    text = load_text(options.text)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    if rank == 0:
        print(f"{ranks} ranks on {device.type}, {len(text):,} bytes of text")

    began = time.perf_counter()
    for step in range(1, options.steps + 1):
        loss = loss_at(step, model, text, device, options.batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, options.steps) or step % 25 == 0:
            mean = loss.detach()
            dist.all_reduce(mean, dist.ReduceOp.AVG)
            if rank == 0:
                print(f"step {step:4}  loss {mean:.3f}  {time.perf_counter() - began:.1f} s")
