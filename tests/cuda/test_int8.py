import pytest

from tests.cuda.emulated import CheckFailedError
from tests.support import abi


def ask_for_8_bits(library):
    problem = abi.CellProblem(batch=1, steps=1, units=1, features=1)
    library.call("int8_forward", problem, abi.TENSORS["int8_forward"]())


def test_the_cuda_library_refuses_8_bit_weights(emulator):
    with pytest.raises(CheckFailedError, match="8-bit weights have kernels on a CPU only"):
        emulator.run(ask_for_8_bits)
