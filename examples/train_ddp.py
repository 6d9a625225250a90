"""Trains a small transformer with DDP on mycoll, on GPUs if there are any.

    torchrun --standalone --nproc-per-node 2 examples/train_ddp.py

The only line that concerns mycoll is the one that names it.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from char_model import Transformer, parse_options, pick_device, train


def main() -> None:
    options, device = parse_options(__doc__), pick_device()
    dist.init_process_group("mycoll")

    torch.manual_seed(0)
    train(DistributedDataParallel(Transformer().to(device)), device, options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
