import copy

import torch
from torch.nn.parallel import DistributedDataParallel

from examples.train_ddp import Transformer, draw_batch, load_text, loss_of


def test_ddp_trains_the_same_weights_as_one_process(rank):
    # In float64, so that the tolerance is far below the effect of one lost gradient.
    torch.manual_seed(0)
    initial = Transformer(width=32).to(rank.device, torch.float64)
    alone = copy.deepcopy(initial)
    torch.manual_seed(rank.index)  # DDP must hand out rank 0's weights.
    replica = Transformer(width=32).to(rank.device, torch.float64)
    together = DistributedDataParallel(replica, bucket_cap_mb=0.05)

    text = load_text(None)
    for model in alone, together:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for step in range(5):
            batch = draw_batch(text, step, 2 * rank.size).to(rank.device)
            optimizer.zero_grad()
            loss_of(
                model, batch if model is alone else batch.chunk(rank.size)[rank.index]
            ).backward()
            optimizer.step()

    torch.testing.assert_close(replica.state_dict(), alone.state_dict(), rtol=1e-9, atol=1e-11)
    assert (replica.positions - initial.positions).abs().max() > 1e-4
