import pytest
import torch
import torch.distributed as dist

from reference import assert_equal

pytestmark = pytest.mark.ranks(1, 4)


def entries_of(index, sparse_dims, dtype):
    """Returns rank `index`'s sparse tensor: empty on rank 1, with duplicate indices elsewhere."""
    generator, shape = torch.Generator().manual_seed(index), (5, 4, 3)
    count = 0 if index == 1 else 10 + index
    indices = torch.randint(3, (sparse_dims, count), generator=generator)
    values = torch.randint(-9, 9, (count, *shape[sparse_dims:]), generator=generator)
    return torch.sparse_coo_tensor(indices, values.to(dtype), shape, check_invariants=True)


@pytest.mark.parametrize("sparse_dims", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_sum(rank, sparse_dims, dtype):
    tensor = entries_of(rank.index, sparse_dims, dtype).to(rank.device)
    work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    total = sum(entries_of(index, sparse_dims, dtype).to_dense() for index in range(rank.size))
    assert tensor.is_coalesced()
    assert work._get_duration() > 0
    assert_equal(tensor.to_dense(), total)
    assert_equal(work.get_future().value()[0].to_dense(), total)


@pytest.mark.ranks(4, 4)
def test_an_average_is_rounded_once(rank):
    tensor = rank.tensor([0, 256 if rank.index == 0 else 1], torch.bfloat16).to_sparse()
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    assert_equal(tensor.to_dense(), torch.tensor([0, 259 / 4]).bfloat16())


@pytest.mark.ranks(2, 2)
def test_ranks_with_different_shapes(rank):
    tensor = torch.ones(3 + rank.index, device=rank.device).to_sparse()
    message = r"ranks disagree: .* shape \[[34]\], but rank . has another shape"
    with rank.doomed_group() as group, pytest.raises(dist.DistBackendError, match=message):
        dist.all_reduce(tensor, group=group)


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_an_async_call_does_not_wait_for_the_peers(rank):
    tensor = torch.ones(3).to_sparse().requires_grad_()
    if rank.index == 1:
        dist.recv(torch.zeros(1), 0)
    work = dist.all_reduce(tensor, async_op=True)
    if rank.index == 0:
        dist.send(torch.zeros(1), 1)
    work.wait()
    assert tensor.to_dense().tolist() == [2, 2, 2]
