"""The C headers, their tables and their Python binding agree."""

import ctypes
import re
import subprocess

import pytest

from scripts import write_tables
from tests.kernels.conftest import ROOT
from tests.support import abi
from tests.support.abi_checks import Tensors


def assert_layouts(structs):
    """Compiles the headers as C, and compares each field's place with that in ctypes."""
    lines = ['#include "cells/ln_cells.h"']
    for name, struct in structs.items():
        checks = [f"sizeof({name}) == {ctypes.sizeof(struct)}"]
        for field, _ in struct._fields_:
            place = getattr(struct, field)
            field = re.sub(r"(\d)$", r"[\1]", field) if name == "LnCellTensors" else field
            checks.append(f"offsetof({name}, {field}) == {place.offset}")
            checks.append(f"sizeof((({name}*)0)->{field}) == {place.size}")
        lines += [f'_Static_assert({check}, "{check}");' for check in checks]
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", f"-I{ROOT}", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_written_tables_are_current():
    for path, text in write_tables.files().items():
        assert path.read_text() == text, "run `python -m scripts.write_tables`"


def test_the_binding_matches_the_headers():
    structs = [abi.Runtime, abi.NormProblem, abi.CellProblem, abi.MatmulProblem]
    structs += abi.TENSORS.values()
    assert_layouts({struct.__name__: struct for struct in structs})


def normalise(library, problem):
    t = Tensors(library, "float32", 0, 0)
    t.put("x", [1, 3])
    t.output("y", 2)
    t.call("norm_forward", problem)
    return t.buffers["y"]


@pytest.mark.parametrize("size", [0, 40, 56, 2**40])
def test_a_wrong_size_is_an_error(library, size):
    problem = abi.NormProblem(0, 0, 1, 2, 1)
    problem.size = size
    with pytest.raises(abi.KernelError, match=f"problem->size must be .* got {size}"):
        normalise(library, problem)


def test_the_norm_does_not_depend_on_the_cells():
    sources = [p for p in (ROOT / "ops").rglob("*") if p.suffix in (".h", ".cc", ".cu", ".cuh")]
    assert sources
    assert [p for p in sources if '#include "cells/' in p.read_text()] == []
