"""Fills matrices without starting PyTorch's threads.

Once OpenMP has started them, a forked worker hangs in its first parallel operator. Setting their
number to one for a while is no cure, since that setting reaches the program's other threads.
"""

import numpy as np
import torch

_GRAIN = 32768  # PyTorch does an operator on up to this many elements in the calling thread.


def _is_in_memory(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu


def orthogonal_(matrix: torch.Tensor) -> None:
    """As `torch.nn.init.orthogonal_`, from the same random numbers."""
    if not _is_in_memory(matrix):
        torch.nn.init.orthogonal_(matrix)
        return
    values = matrix.normal_().numpy()
    tall = values.T if len(values) < len(values.T) else values
    q, r = np.linalg.qr(tall)
    tall[:] = q * np.sign(r.diagonal())


def copy_(target: torch.Tensor, value: torch.Tensor) -> None:
    if not _is_in_memory(target):
        target.copy_(value)
        return
    rows = max(1, _GRAIN // value[0].numel())
    for to, source in zip(target.split(rows), value.split(rows), strict=True):
        to.copy_(source)
