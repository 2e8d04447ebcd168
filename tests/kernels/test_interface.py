"""The C interface's promise: programs compiled against any release keep working."""

import ctypes
import subprocess

import numpy as np
import pytest

from tests.kernels.conftest import ROOT
from tests.support import abi, abi_0_1
from tests.support.abi_checks import Tensors, check_norm, check_sequence, check_step


def assert_layouts(structs):
    """Compiles the headers as C, and compares each field's place with that in ctypes."""
    lines = ['#include "cells/ln_cells.h"']
    for name, struct in structs.items():
        checks = [f"sizeof({name}) == {ctypes.sizeof(struct)}"]
        for field, _ in struct._fields_:
            place = getattr(struct, field)
            checks.append(f"offsetof({name}, {field}) == {place.offset}")
            checks.append(f"sizeof((({name}*)0)->{field}) == {place.size}")
        lines += [f'_Static_assert({check}, "{check}");' for check in checks]
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", f"-I{ROOT}", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_layouts_of_0_1_are_unchanged():
    names = {"Params": "CellParams", "Saved": "SequenceSaved"}
    structs = {
        "Ln" + names.get(name, name): value
        for name, value in vars(abi_0_1).items()
        if isinstance(value, type) and issubclass(value, ctypes.Structure)
    }
    assert len(structs) == 14
    assert_layouts(structs)


def test_the_binding_matches_the_headers():
    structs = [abi.Runtime, abi.NormProblem, abi.CellProblem, abi.MatmulProblem]
    structs += abi.TENSORS.values()
    assert_layouts({struct.__name__: struct for struct in structs})


@pytest.mark.parametrize("kind", abi.KINDS)
def test_the_entry_points_of_0_1_work(library, kind):
    old = abi_0_1.Library(library.c._name)
    check_norm(old, (3, 40, 2), residual=True)
    check_norm(old, (3, 40, 1), "float16", rms=True)
    check_step(old, kind, 3, 9, zoneout="each", normalize_carry=False)
    check_step(old, kind, 3, 9, "float64", normalize_input=False)
    check_sequence(old, kind, 5, 4, 9, mask=True, dropout=True, reverse=True, zoneout="scalar")
    check_sequence(old, kind, 5, 4, 9, time_major=True, return_sequences=False, in_place=True)
    check_sequence(old, kind, 5, 4, 9, mask=True, zero_masked_output=True, save=False)
    assert library.c.ln_norm_forward(None, None, None) == 1
    assert library.c.ln_last_error() == b"problem is NULL"


def normalise(library, problem):
    t = Tensors(library, "float32", 0, 0)
    t.put("x", [1, 3])
    t.output("y", 2)
    t.call("norm_forward", problem)
    return t.buffers["y"]


def test_a_struct_from_a_newer_header_works_unless_it_sets_a_new_field(library):
    class Newer(abi.NormProblem):
        _fields_ = (("added", ctypes.c_int64),)

    np.testing.assert_array_equal(normalise(library, Newer(0, 0, 1, 2, 1)), [-1, 1])
    with pytest.raises(abi.KernelError, match=r"sets a field at byte 48, .* newer library"):
        normalise(library, Newer(0, 0, 1, 2, 1, added=1))


@pytest.mark.parametrize("size", [0, 40, 2**40])
def test_a_wrong_size_is_an_error(library, size):
    problem = abi.NormProblem(0, 0, 1, 2, 1)
    problem.size = size
    with pytest.raises(abi.KernelError, match=f"problem->size must be .* got {size}"):
        normalise(library, problem)


def test_the_norm_does_not_depend_on_the_cells():
    sources = [p for p in (ROOT / "ops").rglob("*") if p.suffix in (".h", ".cc", ".cu", ".cuh")]
    assert sources
    assert [p for p in sources if '#include "cells/' in p.read_text()] == []
