"""Trains a small transformer with FSDP2 on mycoll, on GPUs in mixed precision if there are any.

    torchrun --standalone --nproc-per-node 2 examples/train_fsdp.py

The only line that concerns mycoll is the one that names it.
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from char_model import Transformer, parse_options, pick_device, train


def main() -> None:
    options, device = parse_options(__doc__), pick_device()
    dist.init_process_group("mycoll")
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))

    # Most CPUs compute slowly in bfloat16.
    precision = MixedPrecisionPolicy(torch.bfloat16 if device.type == "cuda" else None)
    torch.manual_seed(0)
    model = Transformer().to(device)
    for module in *model.layers, model:
        fully_shard(module, mesh=mesh, mp_policy=precision)
    train(model, device, options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
