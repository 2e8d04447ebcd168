"""The first-use check, with PyTorch's host tensors as the emulated card's memory."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.cuda.emulated import STREAM, Emulator, build_mutant
from tests.support import abi

STEP, RESIDENT = "cells/cuda/step.cu", "cells/cuda/resident.cu"
FORWARD, BACKWARD = "cells/cuda/visit_forward.cuh", "cells/cuda/visit_backward.cuh"
NORM = "ops/cuda/norm_forward.cu"
GRU = {"part": "sequence", "kind": "gru", "width": 20}
# An edit as `build_mutant` takes it, and a use that it spoils.
FAULTS = {
    "a reset that lets the gradient through": (
        (STEP, BACKWARD, "Has(Base::kReset) ? 0 : unit[kGradient + i]", "unit[kGradient + i]"),
        GRU,
    ),
    "a mask that keeps no state": (
        (STEP, FORWARD, "if (LN_USUALLY(Has(Base::kLive)))", "if (true)"),
        GRU,
    ),
    "zoneout's gradient, 1% off": (
        (STEP, BACKWARD, "* unit[kZoneout] : 0", "* unit[kZoneout] * 1.01f : 0"),
        {"part": "step", "kind": "lstm_gates", "width": 40},
    ),
    "a clip that lets the gradient through": (
        (STEP, "cells/cuda/lstm.cuh", "dnorm = ClipGradient", "ClipGradient"),
        {"part": "sequence", "width": 20, "clipped": True},
    ),
    "a fault in time-major sequences alone": (
        ("cells/cuda/backend.cc", "cells/cuda/job.h", "p.time_major ? batch : 1", "1"),
        GRU | {"time_major": True},
    ),
    "a fault in the widest tile alone": (
        (NORM, NORM, ": NormForward<T, Tile::kLarge,", ": NormForward<T, Tile::kSmall,"),
        {"part": "norm", "width": 16384},
    ),
    "a fault in the resident loop alone": (
        (RESIDENT, FORWARD, "link, !Has(Base::kReset)", "link, true"),
        GRU,
    ),
}


def verdict(library, use, dtype="float32", loop="auto"):
    import torch

    from ln_layers import _backends
    from ln_layers._native import abi as native_abi
    from ln_layers._native import checks
    from ln_layers._spec.backend import Device

    xp, kernels = _backends.named("torch"), native_abi.declared(library.c)
    launch = xp.plan.Plan.launch
    torch.set_num_threads(1)
    with (
        mock.patch.object(xp.plan, "libraries", SimpleNamespace(cpu=kernels, obstacle=None)),
        mock.patch.object(xp.plan.Plan, "launch", lambda *given: launch(*given, stream=STREAM)),
        mock.patch.object(checks, "_verdicts", {}),
        mock.patch.dict(os.environ, LN_LAYERS_RECURRENCE=loop),
    ):
        return checks.obstacle(xp, checks.Use(**use), dtype, Device("cuda", "cpu"))


@pytest.mark.parametrize("dtype", abi.DTYPES)
@pytest.mark.parametrize(
    ("use", "loop"),
    [
        ({"part": "norm", "width": 64, "inner": True}, "auto"),
        ({"part": "step", "kind": "gru_sum", "width": 33}, "auto"),
        ({"part": "sequence", "width": 24, "projection": 7}, "auto"),
        ({"part": "sequence", "width": 9, "clipped": True, "time_major": True}, "auto"),
        (GRU, "resident"),
    ],
    ids=str,
)
def test_sound_kernels_pass(emulator, use, dtype, loop):
    assert emulator.run(verdict, use, dtype, loop) is None


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.sampled(1)
def test_a_planted_fault_is_caught(emulator_build, tmp_path, name):
    edit, use = FAULTS[name]
    library = build_mutant(emulator_build, tmp_path, *edit, sanitize=False)
    with Emulator(emulator_build, library) as mutant:
        loop = "resident" if edit[0] == RESIDENT else "auto"
        assert "gave the wrong answer" in mutant.run(verdict, use, "float32", loop)
        assert mutant.run(verdict, {"part": "norm"}) is None
