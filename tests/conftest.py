import collections
import os
import random

import pytest

# A fallback must never hide a broken kernel. Set before anything imports ln_layers.
os.environ["LN_LAYERS_KERNELS"] = "require"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Marks all but `count` cases of a `sampled(count)` test as slow.

    The same cases stay in every run, chosen to use as many values of its parameters as they can.
    """
    tests = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            tests[item.function].append(item)

    def values(item):
        return {(name, id(value)) for name, value in item.callspec.params.items()}

    for cases in tests.values():
        (count,), used = cases[0].get_closest_marker("sampled").args, collections.Counter()
        random.Random(0).shuffle(cases)
        for _ in range(min(count, len(cases))):
            cases.remove(case := min(cases, key=lambda c: sum(used[v] for v in values(c))))
            used.update(values(case))
        for case in cases:
            case.add_marker(pytest.mark.slow)
