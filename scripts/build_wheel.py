"""Builds an sdist, and from it a wheel that bundles the adapters for the running TensorFlow.

With that TensorFlow, the wheel needs no compiler. Arguments are passed to `python -m build`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    os.environ["LN_LAYERS_KERNELS"] = "require"
    # Compiles the adapters if they are not cached.
    from ln_layers._backends.tensorflow.loading import kernels

    if kernels.xla_problem:
        print(f"The wheel will have no XLA kernels: {kernels.xla_problem}.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as bundle:
        for path in filter(None, (kernels.adapter_path, kernels.xla_path)):
            shutil.copy(path, bundle)
        command = [sys.executable, "-m", "build", str(ROOT), *sys.argv[1:]]
        return subprocess.call(command, env={**os.environ, "LN_LAYERS_BUNDLE": bundle})


if __name__ == "__main__":
    sys.exit(main())
