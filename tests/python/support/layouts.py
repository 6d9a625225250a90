"""Unusual memory layouts for test tensors. Each of VIEWS takes flat memory and a row count."""

import torch

ROW = (2, 3, 4)
SPREAD = 2  # A view spans at most this many times its elements.


class ForeignBuffer:
    """GPU memory as another library would offer it, through `__cuda_array_interface__`."""

    def __init__(self, tensor):
        self.owner = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__


def foreign(tensor):
    if tensor.is_cuda:
        return torch.as_tensor(ForeignBuffer(tensor), device=tensor.device)
    return torch.from_numpy(tensor.numpy())


def dense(flat, *shape):
    return flat[: torch.Size(shape).numel()].view(shape)


VIEWS = {
    "transposed": lambda flat, rows: dense(flat, 4, 3, 2, rows).permute(3, 2, 1, 0),
    "channels last": lambda flat, rows: dense(flat, rows, 3, 4, 2).permute(0, 3, 1, 2),
    "band of columns": lambda flat, rows: dense(flat, rows, 2, 3, 8)[..., 2:6],
    "interleaved": lambda flat, rows: flat.as_strided((rows, *ROW), (40, 20, 4, 3)),
    "odd stride on a size of one": lambda flat, rows: flat.as_strided((rows, 1, 24), (24, 7, 1)),
    "foreign": lambda flat, rows: dense(foreign(flat), rows, *ROW),
    "foreign and strided": lambda flat, rows: dense(foreign(flat), rows, *ROW, 2)[..., 1],
    "zero-dimensional": lambda flat, rows: flat[0] if rows == 1 else flat[:rows],
}


def row_size(layout):
    return 1 if layout in ("", "zero-dimensional") else torch.Size(ROW).numel()
