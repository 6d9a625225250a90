"""Goes on training after a rank is killed: torchrun starts all ranks again, from a checkpoint.

    torchrun --standalone --nproc-per-node 3 --max-restarts 1 examples/train_restart.py

The last rank kills itself halfway through the first attempt.
"""

import os
import signal
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from char_model import Transformer, load_text, loss_at, parse_options, pick_device

CHECKPOINT_INTERVAL = 10


def main() -> None:
    options, device = parse_options(__doc__), pick_device()
    checkpoint = Path(tempfile.gettempdir(), f"mycoll-{os.environ['TORCHELASTIC_RUN_ID']}.pt")
    dist.init_process_group("mycoll")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    is_doomed = rank == ranks - 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"

    torch.manual_seed(0)
    text, model = load_text(options.text), DistributedDataParallel(Transformer().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    done = 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint, map_location=device)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    if rank == 0:
        print(f"{ranks} ranks start after step {done}", flush=True)

    for step in range(done + 1, options.steps + 1):
        if is_doomed and step == options.steps // 2:
            os.kill(os.getpid(), signal.SIGKILL)
        loss = loss_at(step, model, text, device, options.batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % CHECKPOINT_INTERVAL == 0:
            print(f"step {step:4}  loss {loss.item():.3f}", flush=True)
            draft = checkpoint.with_suffix(".draft")  # A kill must not leave half a checkpoint.
            torch.save((step, model.state_dict(), optimizer.state_dict()), draft)
            draft.replace(checkpoint)

    dist.barrier()
    checkpoint.unlink(missing_ok=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
