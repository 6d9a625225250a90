"""Point-to-point calls."""

import itertools
import random
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from waiting import wait_until

LARGE = 3_000_000  # Elements: more than a link holds, so a send cannot finish alone.


def filled(rank, value, count=LARGE):
    return torch.full((count,), float(value), device=rank.device)


@pytest.mark.ranks(2)
def test_unbatched_ring_as_a_groups_first_calls(rank):
    group, received = rank.new_group(), filled(rank, -1)
    sent = filled(rank, rank.index)
    works = [
        dist.isend(sent, rank.neighbour(1), group),
        dist.irecv(received, rank.neighbour(-1), group),
    ]
    wait_until(lambda: all(work.is_completed() for work in works))
    assert received.unique().tolist() == [rank.neighbour(-1)]
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, 2)
def test_batched_and_plain_calls_match_in_order(rank):
    counts = [LARGE, 0, 5, 40_000] + [9] * 100  # More than one kernel can take.
    tensors = [filled(rank, i if rank.index == 0 else -1, n) for i, n in enumerate(counts)]
    if rank.index == 0:
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, t, 1) for t in tensors]):
            work.wait()
    else:
        for tensor in tensors:
            dist.recv(tensor, 0)
    assert all(bool((tensor == i).all()) for i, tensor in enumerate(tensors))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("beside_a_large_one", [False, True])
def test_small_messages_of_any_length_and_alignment(rank, beside_a_large_one):
    """On a GPU, a large message puts ranks 0 and 1 on the interpreter kernel.

    Their other neighbours still use the transfer kernel, so the two kernels must interoperate.
    """
    lengths = 0, 1, 15, 16, 511, 513, 1024, 1500, 4099, 16_384, 65_536

    def message(sender, length):
        return ((torch.arange(length, device=rank.device) * 7 + sender + length) % 251).byte()

    for length, offset in itertools.product(lengths, [0, 3]):
        memory = torch.full((2, length + 32), 255, dtype=torch.uint8, device=rank.device)
        sent, received = memory[:, offset : offset + length]
        sent.copy_(message(rank.index, length))
        ops = [
            dist.P2POp(dist.isend, sent, rank.neighbour(1)),
            dist.P2POp(dist.irecv, received, rank.neighbour(-1)),
        ]
        if beside_a_large_one and rank.index < 2:
            direction = dist.irecv if rank.index else dist.isend
            ops.append(dist.P2POp(direction, filled(rank, 0, 100_000), 1 - rank.index))
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        assert torch.equal(received, message(rank.neighbour(-1), length))
        assert int((memory[1] == 255).sum()) == 32


@pytest.mark.ranks(2, 2)
def test_a_send_that_has_no_room_does_not_hold_up_the_receive_beside_it(rank):
    """A link holds two messages, so each rank's third needs the other to have taken its first."""
    peer = 1 - rank.index
    sent = [rank.tensor([10 * rank.index + i]) for i in range(3)]
    received = [rank.tensor([-1]) for _ in sent]
    works = [dist.isend(tensor, peer) for tensor in sent[:2]]
    works += dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, sent[2], peer), dist.P2POp(dist.irecv, received[0], peer)]
    )
    works += [dist.irecv(tensor, peer) for tensor in received[1:]]
    for work in works:
        work.wait()
    assert torch.cat(received).tolist() == [10 * peer + i for i in range(3)]


@pytest.mark.ranks(2)
def test_a_long_batch_both_ways(rank):
    sent = [filled(rank, 100 * rank.index + i, 50) for i in range(60)]
    received = [filled(rank, -1, 50) for _ in sent]
    ops = [dist.P2POp(dist.irecv, tensor, rank.neighbour(-1)) for tensor in received]
    ops += [dist.P2POp(dist.isend, tensor, rank.neighbour(1)) for tensor in sent]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    assert torch.cat(received).unique().tolist() == [
        100 * rank.neighbour(-1) + i for i in range(60)
    ]


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_a_receive_times_out_only_while_it_is_waited_for(rank):
    with rank.doomed_group() as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.2))
        if rank.index == 0:
            work = dist.irecv(rank.tensor([0]), 1, group)
            time.sleep(0.5)
            assert not work.is_completed()
            with pytest.raises(
                dist.DistBackendError,
                match="waiting for rank 1 in a message from rank 1 with tag 0",
            ):
                work.wait()


@pytest.mark.ranks(2, 2)
def test_messages_do_not_queue_behind_collectives(rank):
    message, summed = filled(rank, rank.index), rank.tensor([1.0])
    dist.all_reduce(summed)
    if rank.index == 0:
        work = dist.all_reduce(summed, async_op=True)
        dist.recv(message, 1)
        work.wait()
    else:
        dist.send(message, 0)
        dist.all_reduce(summed)
    assert (message.unique().tolist(), summed.item()) == ([1], 4)


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_tags_pick_messages_out_of_order(rank):
    tags = [5, -1, 5, 2**31 - 1]
    if rank.index == 0:
        for value, tag in enumerate(tags):
            dist.send(filled(rank, value), 1, tag=tag)
        return
    for value in 3, 0, 2, 1:
        received = filled(rank, -1)
        dist.recv(received, 0, tag=tags[value])
        assert received.unique().tolist() == [value]


@pytest.mark.device("cpu")
@pytest.mark.ranks(2)
def test_receiving_from_any_rank_tells_the_sender(rank):
    if rank.index > 0:
        dist.send(rank.tensor([rank.index]), 0)
        return
    received = rank.tensor([0])
    pairs = sorted((dist.recv(received), received.item()) for _ in range(1, rank.size))
    assert pairs == [(index, index) for index in range(1, rank.size)]


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("seed", range(4))
def test_thousands_of_messages_match_by_sender_tag_and_order(rank, seed):
    """Rank 0 posts half of its receives early, and all in a random order."""
    choices = random.Random(seed)
    tags = [choices.randrange(1500 if seed % 2 else 9) for _ in range(3000)]
    with rank.passing_group() as group:
        if rank.index != 0:
            dist.barrier()
            sent = [torch.tensor([rank.index, tag, order]) for order, tag in enumerate(tags)]
            for work in [dist.isend(one, 0, group, one[1].item()) for one in sent]:
                work.wait()
            return
        wanted = list(itertools.product(range(1, rank.size), tags))
        choices.shuffle(wanted)
        received, works = torch.zeros(len(wanted), 3, dtype=torch.int64), []
        for row, (sender, tag) in zip(received, wanted, strict=True):
            if len(works) == len(wanted) // 2:
                dist.barrier()
            works.append(dist.irecv(row, sender if tag % 3 else None, group, tag))
        for work in works:
            work.wait()
    assert received[:, 1].tolist() == [tag for _, tag in wanted]
    for sender in range(1, rank.size):
        theirs = received[received[:, 0] == sender].tolist()
        in_order = sorted([sender, tag, order] for order, tag in enumerate(tags))
        assert sorted(theirs, key=lambda row: row[1]) == in_order
    assert all(
        row[0] == sender for row, (sender, tag) in zip(received, wanted, strict=True) if tag % 3
    )
