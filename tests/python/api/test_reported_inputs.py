"""Inputs that users have reported against other backends, as they reported them.

test_tensors.py, test_work.py and test_refusals.py try such inputs in every collective.
faults/test_processes.py covers exiting without destroying the group.
"""

import pytest
import torch
import torch.distributed as dist

from waiting import wait_until

pytestmark = pytest.mark.ranks(2, 2)


def test_broadcasting_a_column_changes_only_that_column(rank):
    matrix = rank.tensor([[1, 2], [3, 4]]) + 10 * rank.index
    dist.broadcast(matrix[:, 0], 0)
    assert matrix.tolist() == [[1, 2 + 10 * rank.index], [3, 4 + 10 * rank.index]]


def test_scattering_every_other_element(rank):
    part, output = torch.arange(6, device=rank.device)[::2], rank.tensor([0, 0, 0])
    dist.scatter(output, [part, part] if rank.index == 0 else None, src=0)
    assert output.tolist() == [0, 2, 4]


def test_reduce_leaves_the_other_ranks_tensor_alone(rank):
    tensor = rank.tensor([1.0 + rank.index] * 4)
    dist.reduce(tensor, 0)
    assert tensor.tolist() == [[3] * 4, [2] * 4][rank.index]


def test_polling_alone_completes_a_message(rank):
    tensor = rank.tensor([rank.index + 5])
    wait_until([dist.isend, dist.irecv][rank.index](tensor, 1 - rank.index).is_completed)
    assert tensor.item() == 5


def test_an_isend_whose_handle_is_dropped_arrives(rank):
    received = torch.zeros(3_000_000, device=rank.device)
    if rank.index == 0:
        dist.isend(received + 7, 1)
        received + 8  # Would overwrite the send buffer if it had been freed.
    else:
        dist.recv(received, 0)
        assert received.unique().tolist() == [7]


def test_a_batch_to_oneself_is_a_copy(rank):
    sent, received = rank.tensor([1, 2]), rank.tensor([0, 0])
    ops = [dist.P2POp(dist.isend, sent, rank.index), dist.P2POp(dist.irecv, received, rank.index)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    assert received.tolist() == [1, 2]


def test_a_sum_of_bools_is_their_or(rank):
    tensor = rank.tensor([True, rank.index == 0, False])
    dist.all_reduce(tensor)
    assert tensor.view(torch.uint8).tolist() == [1, 1, 0]


def test_floats_have_no_xor(rank):
    with pytest.raises(ValueError, match="BXOR is not defined on float32"):
        dist.all_reduce(rank.tensor([1.0]), dist.ReduceOp.BXOR)
