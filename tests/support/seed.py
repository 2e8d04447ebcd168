"""What chooses the sampled cases. Each commit runs others."""

import os
import subprocess
from pathlib import Path


def _commit():
    command = "git rev-parse --short HEAD"
    done = subprocess.run(
        command, shell=True, cwd=Path(__file__).parent, capture_output=True, text=True
    )
    return done.stdout.strip() or "0"


SEED = os.environ.get("LN_TEST_SEED") or _commit()
