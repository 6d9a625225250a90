"""Invalid calls raise before anything is sent, so one rank can make them and the group survives."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import reference
from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from scenario import Scenario

pytestmark = pytest.mark.ranks(2, 2)


def world():
    return dist.group.WORLD


def batch_with_a_bad_receive(ones):
    good, bad = dist.P2POp(dist.isend, ones(2), 1), dist.P2POp(dist.irecv, ones(1).expand(2), 1)
    with dist._coalescing_manager(device=good.tensor.device):
        for message in good, bad:
            message.op(message.tensor, 1)


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


WRONG_CALLS = {
    "root 2 is not a rank of this group of 2": lambda ones: dist.broadcast(ones(2), group_src=2),
    "root -1 is not a rank": lambda ones: dist.reduce(ones(2), group_dst=-1),
    "peer 7 is not a rank": lambda ones: world().send([ones(2)], 7, 0),
    "tag -2147483648 is reserved": lambda ones: world().send([ones(2)], 1, -(2**31)),
    "peer -1 is not a rank": lambda ones: world().recv([ones(2)], -1, 0),
    "output has 5 elements, but needs 2 for each of 2 ranks": lambda ones: all_gather_single(
        ones(5), ones(2)
    ),
    "input has 3 elements, but needs 2": lambda ones: reduce_scatter_single(ones(2), ones(3)),
    "got 3 output tensors but needs 2": lambda ones: dist.all_gather([ones(2)] * 3, ones(2)),
    "got 1 input tensors but needs 2": lambda ones: dist.scatter(ones(2), [ones(2)], src=0),
    "has 3 elements in the input but 2": lambda ones: dist.gather(ones(3), [ones(2)] * 2, dst=0),
    "must have one size, but have 2 and 3": lambda ones: dist.gather(ones(2), [ones(2), ones(3)]),
    "must have one size, but have 2 and 1": lambda ones: dist.scatter(ones(2), [ones(2), ones(1)]),
    "3 rows do not divide equally": lambda ones: dist.all_to_all_single(ones(4), ones(3)),
    r"sizes \[1, 2\] do not add up to its 4 rows": lambda ones: dist.all_to_all_single(
        ones(4), ones(4), [2, 2], [1, 2]
    ),
    r"sizes \[-1, 5\] do not add up": lambda ones: dist.all_to_all_single(
        ones(4), ones(4), [-1, 5], [2, 2]
    ),
    "got 1 input split sizes for 2 ranks": lambda ones: dist.all_to_all_single(
        ones(4), ones(4), [2, 2], [4]
    ),
    "one dtype, but got Float and Double": lambda ones: all_gather_single(
        ones(4).double(), ones(2)
    ),
    "share one memory location": lambda ones: dist.all_reduce(ones(1).expand(3)),
    "all_gather: several elements of an output": lambda ones: all_gather_single(
        ones(5).unfold(0, 2, 1), ones(4)
    ),
    "two output tensors share memory": lambda ones: dist.all_gather([ones(2)] * 2, ones(2)),
    "gather: two output tensors": lambda ones: dist.gather(ones(2), list(ones(3).unfold(0, 2, 1))),
    "needs 8 bytes, but its storage has been freed or shrunk to 0": lambda ones: world().send(
        [freed(ones(2))], 1, 0
    ),
    "only dense tensors": lambda ones: (
        world()._get_backend(ones(1).device).broadcast(ones(2).to_sparse(), 0)
    ),
    "sparse tensors take only SUM": lambda ones: dist.all_reduce(ones(2).to_sparse(), ReduceOp.MAX),
    "SUM is not defined on Float8_e8m0fnu": lambda ones: dist.all_reduce(
        ones(2).view(torch.float8_e8m0fnu)
    ),
    "recv: several elements": batch_with_a_bad_receive,
}


def assert_still_usable(rank):
    Scenario("all_reduce").check(rank)
    Scenario("batch_isend_irecv").check(rank)


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_wrong_call(rank, message):
    if rank.index == 0:
        with pytest.raises(ValueError, match=f"mycoll: .*{message}"):
            WRONG_CALLS[message](lambda count: torch.ones(count, device=rank.device))
    assert_still_usable(rank)


def test_ops_that_mean_nothing_for_a_dtype(rank):
    for dtype in reference.DTYPES if rank.index == 0 else []:
        part, whole = (torch.empty(count, dtype=dtype, device=rank.device) for count in (1, 2))
        for op in reference.OPERATORS.keys() - reference.ops_for(dtype):
            name = str(dtype).removeprefix("torch.")
            with pytest.raises(ValueError, match=f"{op} is not defined on {name}"):
                reduce_scatter_single(part, whole, reference.reduce_op(op, 0))
    if rank.index == 0:
        with pytest.raises(ValueError, match="BXOR is not defined on float32"):
            dist.all_reduce(rank.tensor([1.0]), ReduceOp.BXOR, async_op=True)
    assert_still_usable(rank)
