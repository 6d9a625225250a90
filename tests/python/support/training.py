"""A small model and training loop, to compare parallel training with a single process.

The model is in float64, so that the tolerance is far below the effect of one lost gradient.
"""

import copy

import torch
from torch import nn

WIDTH = 12
ROWS = 24  # Of a batch, over all ranks.
STEPS = 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, hidden):
        return hidden + self.down(torch.tanh(self.up(hidden)))


def make_model(device, depth=2, dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(depth))).to(device, dtype)


def batch_for(step, device, dtype=torch.float64):
    generator = torch.Generator().manual_seed(step)
    return torch.randn(ROWS, WIDTH, generator=generator).to(device, dtype)


def loss_of(model, batch):
    return (model(batch) - batch.roll(1, dims=1)).square().mean()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def train(model, device, share=(0, 1), optimizer=None, steps=range(STEPS), dtype=torch.float64):
    """Trains `model` and returns it. `share` = (i, n) uses the i-th of n parts of each batch."""
    optimizer = optimizer or sgd(model)
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, batch_for(step, device, dtype).chunk(share[1])[share[0]]).backward()
        optimizer.step()
    return model


def weights_of(model):
    """Returns a copy of the full weights. All ranks must call it, since shards are gathered."""
    whole = {}
    for name, tensor in model.state_dict().items():
        whole[name] = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return copy.deepcopy(whole)


def assert_same_weights(model, alone):
    torch.testing.assert_close(weights_of(model), weights_of(alone), rtol=1e-9, atol=1e-11)


def assert_similar_updates(model, alone, initial, tolerance):
    """Compares lossy training with `alone`, relative to how far `alone` moved from `initial`."""
    actual, expected, start = (
        torch.cat([tensor.flatten().double() for tensor in weights_of(each).values()])
        for each in (model, alone, initial)
    )
    assert (actual - expected).norm() < tolerance * (expected - start).norm()
