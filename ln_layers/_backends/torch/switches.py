"""PyTorch's switches for precision and determinism, read as `torch.nn.LSTM` reads them on a GPU."""

import contextlib
from collections.abc import Iterator

import torch

from ln_layers._native import abi


def fields() -> dict[str, int]:
    """Those of a sequence's problem that the switches decide."""
    cudnn = torch.backends.cudnn
    # Without cuDNN, PyTorch's own RNN is a loop of matrix products.
    precision = (cudnn.rnn if cudnn.enabled else torch.backends.cuda.matmul).fp32_precision
    deterministic = torch.are_deterministic_algorithms_enabled() or cudnn.deterministic
    return {
        "allow_tf32": precision == "tf32",
        "recurrence": abi.RECURRENCES.index("repeatable" if deterministic else "auto"),
    }


def allows_tf32() -> bool:
    """In the loop, or in the products around it."""
    return bool(fields()["allow_tf32"]) or torch.backends.cuda.matmul.fp32_precision == "tf32"


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    matmul, rnn = torch.backends.cuda.matmul, torch.backends.cudnn.rnn
    before = matmul.fp32_precision, rnn.fp32_precision
    matmul.fp32_precision = rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision, rnn.fp32_precision = before
