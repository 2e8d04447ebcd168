"""`python -m ln_layers`: prints `info()`, and checks the kernels against float64 standard ops."""

import argparse
import sys

import ln_layers
from ln_layers import _backends, _self_check


def main() -> int:
    argparse.ArgumentParser(prog="python -m ln_layers", description=__doc__).parse_args()
    try:
        xp, with_keras = _backends.in_use()
    except RuntimeError as error:
        print(f"self-check: FAILED: {error}")
        return 1
    for name, value in ln_layers.info().items():
        if value is not None:
            print(f"{name}: {value}")
    errors = _self_check.errors(xp, with_keras)
    failed = [f"{name} is off by {e:.1e}" for name, e in errors.items() if not e < 1e-4]
    print("self-check:", f"FAILED: {'; '.join(failed)}" if failed else "passed", end="")
    print(f" (largest relative error {max(errors.values()):.1e})")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
