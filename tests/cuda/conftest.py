import fcntl
import os
from pathlib import Path

import pytest

from tests.cuda import emulated


@pytest.fixture(scope="session")
def emulator_build(tmp_path_factory):
    """The emulated library's folder. Under xdist, the first worker to ask builds it for all.

    LN_LAYERS_EMULATOR_BUILD names a folder to keep it in, so that later runs build only changes.
    """
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent
    folder = Path(os.environ.get("LN_LAYERS_EMULATOR_BUILD", base / "emulator")).resolve()
    with open(base / "emulator.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        emulated.build(folder)
    return folder


@pytest.fixture(scope="session")
def emulator(emulator_build):
    with emulated.Emulator(emulator_build) as running:
        yield running
