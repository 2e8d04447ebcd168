"""The emulator can fail: it enforces CUDA's limits, and it catches faults put into the kernels."""

import ctypes

import pytest

from tests.cuda import cases
from tests.cuda.emulated import CheckFailedError, Emulator, build_mutant
from tests.cuda.test_kernels import in_every_order
from tests.cuda.test_trial import AUTO, prepare, problem, report

FORWARD, BACKWARD = "ops/cuda/norm_forward.cu", "ops/cuda/norm_backward.cu"
RESIDENT, MAILBOX = "cells/cuda/resident.cu", "cells/cuda/mailbox.cuh"
MASKED = cases.resident(cases.sequence("gru", 4, 8, 200, "float16", mask=True))
CROWDED = cases.resident(cases.sequence("lstm", 1, 2, 200, "float16"))
LOCAL = cases.resident(cases.sequence("lstm", 9, 3, 70, "float16"))
PRODUCT, TEAM = "cells/cuda/resident_product.cuh", "cells/cuda/row_team.cuh"
CARDS = {MASKED: {"multiprocessors": 56}, CROWDED: {"multiprocessors": 4, "crowded": 20000}}
CARDS[LOCAL] = {"multiprocessors": 1}
WRONG_RESULT = "AssertionError: check_"
SANITIZED = ("heap-buffer-overflow", "misaligned address")

# The file to compile, the file to edit, the edit, a case that shows it, and the symptom.
MUTANTS = {
    "no barrier in a sum": (
        (FORWARD, "ops/cuda/reduce.cuh", "__syncthreads();", ""),
        cases.norm((3, 2048, 1)),
        WRONG_RESULT,
    ),
    "one buffer for all sums": (
        ("cells/cuda/step.cu", "ops/cuda/reduce.cuh", "turn_ ^= 1;", ""),
        cases.step("gru", 2, 100, "float64"),
        WRONG_RESULT,
    ),
    "one buffer for a team's sums": (
        ("cells/cuda/step.cu", TEAM, "buffer_ ^= kBuffer;", ""),
        cases.step("gru", 2, 100),
        WRONG_RESULT,
    ),
    "no barrier before adding up teams": (
        (BACKWARD, BACKWARD, "__syncthreads();", ""),
        cases.norm((70, 64, 1)),
        WRONG_RESULT,
    ),
    "no tail guard on a row": (
        (FORWARD, "ops/cuda/norm_share.cuh", "if (Has(k)) visit", "visit"),
        cases.norm((1, 4092, 1)),
        "heap-buffer-overflow",
    ),
    "no tail guard on a cell's row": (
        ("cells/cuda/step.cu", "cells/cuda/visit.cuh", "wanted & unit.present", "wanted"),
        cases.sequence("gru", 3, 1, 8, dropout=True),
        "heap-buffer-overflow",
    ),
    "no alignment check": (
        ("ops/cuda/norm_plan.cc", "ops/cuda/norm_plan.cc", "bits % 16 == 0", "bits % 4 == 0"),
        cases.norm((3, 64, 1), offset=1),
        "misaligned address",
    ),
    "too little shared memory": (
        ("ops/cuda/norm_plan.cc", "ops/cuda/norm_plan.cc", "accumulators = 2 *", "accumulators ="),
        cases.norm((3, 64, 1)),
        "heap-buffer-overflow",
    ),
    "a thread leaves before a barrier": (
        ("ops/cuda/column_sums.cu", "ops/cuda/column_sums.cu", "me.Sum(", "if (result) me.Sum("),
        cases.step("gru", 40, 3),
        "diverged",
    ),
    "a wrong step tag": (
        (
            RESIDENT,
            MAILBOX,
            "return !(differences_ & 1);",
            "return turn_ % 2 == 0 || !(differences_ & 1);",
        ),
        MASKED,
        f"{WRONG_RESULT}|a thread trapped",
    ),
    "no send for a masked row": (
        (RESIDENT, "cells/cuda/visit_backward.cuh", "if (!Has(Base::kStep)) return;", "return;"),
        MASKED,
        "a thread trapped",
    ),
    "no barrier for a masked row": (
        (RESIDENT, "cells/cuda/visit_forward.cuh", "share.Any(false);", ""),
        MASKED,
        "a thread trapped",
    ),
    "no wait for the other blocks to start": (
        (RESIDENT, MAILBOX, "bool arrived = plan.local;", "bool arrived = true;"),
        CROWDED,
        "a thread trapped",
    ),
    "a swapped fragment": (
        (RESIDENT, PRODUCT, "word(1, 0), word(0, 1),", "word(0, 1), word(1, 0),"),
        MASKED,
        WRONG_RESULT,
    ),
    "no barrier after staging": (
        (
            RESIDENT,
            PRODUCT,
            "Synchronise(kMultipliersBarrier, threads);\n      Multiply",
            "Multiply",
        ),
        LOCAL,
        WRONG_RESULT,
    ),
    "no barrier before adding up the patches": (
        (
            RESIDENT,
            PRODUCT,
            "Multiply(route);\n      Synchronise(kMultipliersBarrier, threads);",
            "Multiply(route);",
        ),
        LOCAL,
        WRONG_RESULT,
    ),
    "a block's own mailboxes are not cleared": (
        (RESIDENT, MAILBOX, "Of(plan, 0)[i] = 0;", ""),
        LOCAL,
        f"{WRONG_RESULT}|a thread trapped",
    ),
    "the default stream": (
        (
            "ops/cuda/column_sums.cu",
            "ops/cuda/column_sums.cu",
            "teams}, stream)",
            "teams}, nullptr)",
        ),
        cases.step("gru", 2, 8),
        "cudaErrorInvalidResourceHandle",
    ),
}


# What a user sees if such a fault, or one in the compiler or the card, reaches the trial.
TRIAL_REASONS = {
    "no send for a masked row": "backward stepwise (the resident kernel's blocks waited",
    "a swapped fragment": "forward stepwise (the two loops disagree by",
}


@pytest.mark.parametrize("name", MUTANTS)
@pytest.mark.slow
def test_a_fault_turns_a_check_red(emulator, emulator_build, tmp_path, name):
    edit, case, symptom = MUTANTS[name]
    card = CARDS.get(case, {})
    emulator.run(in_every_order, [case], **card)
    library = build_mutant(emulator_build, tmp_path, *edit, sanitize=symptom in SANITIZED)
    with Emulator(emulator_build, library) as mutant:
        if name in TRIAL_REASONS:
            for fields in (problem(), problem(units=12)):
                mutant.run(prepare, fields)
            assert mutant.run(report).count(TRIAL_REASONS[name]) == 2
            assert mutant.printed().count("ln-layers: using the stepwise loop for GPU 0") == 1
            assert "dxw" in mutant.run(AUTO)
        with pytest.raises(CheckFailedError, match=symptom):
            mutant.run(in_every_order, [case], **card)


def try_launch(library, *sizes):
    return library.c.emulator_try_launch(*map(ctypes.c_uint, sizes)).decode()


@pytest.mark.parametrize(
    ("blocks", "threads", "shared_bytes", "status"),
    [
        (2**31 - 1, 1024, 48 << 10, "cudaSuccess"),
        (2**31, 32, 0, "cudaErrorInvalidConfiguration"),
        (0, 32, 0, "cudaErrorInvalidConfiguration"),
        (1, 1025, 0, "cudaErrorInvalidConfiguration"),
        (1, 0, 0, "cudaErrorInvalidConfiguration"),
        (1, 32, (48 << 10) + 1, "cudaErrorInvalidValue"),
    ],
)
def test_launch_limits(emulator, blocks, threads, shared_bytes, status):
    assert emulator.run(try_launch, blocks, threads, shared_bytes, last_blocks=1) == status
