import collections
import gc
import os
import random

import pytest

from tests.support.seed import SEED

# A fallback must never hide a broken kernel. Set before anything imports ln_layers.
os.environ["LN_LAYERS_KERNELS"] = "require"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
os.environ["LN_TEST_SEED"] = SEED  # So that xdist's workers choose the same cases.


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"The sampled cases are those of LN_TEST_SEED={SEED}")


def pytest_collection_finish():
    """The frameworks' imports leave millions of objects, which each full collection would visit."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Marks all but `count` cases of a `sampled(count)` test as slow.

    Those that stay follow the seed, and use as many values of its parameters as they can. Cases
    that are marked with different values of `among` are sampled apart. LN_TEST_SAMPLE gives a
    count to every test.
    """
    tests = collections.defaultdict(list)
    for item in items:
        if (count := os.environ.get("LN_TEST_SAMPLE")) and hasattr(item, "callspec"):
            item.add_marker(pytest.mark.sampled(int(count)), append=False)
        if (mark := item.get_closest_marker("sampled")) and not item.get_closest_marker("slow"):
            tests[item.function, mark.kwargs.get("among")].append(item)

    def values(item):
        return {(name, id(value)) for name, value in item.callspec.params.items()}

    for cases in tests.values():
        (count,), used = cases[0].get_closest_marker("sampled").args, collections.Counter()
        random.Random(SEED).shuffle(cases)
        for _ in range(min(count, len(cases))):
            cases.remove(case := min(cases, key=lambda c: sum(used[v] for v in values(c))))
            used.update(values(case))
        for case in cases:
            case.add_marker(pytest.mark.slow)
