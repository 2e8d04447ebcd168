"""`python -m ln_layers`: prints `info()`, and checks the kernels against float64 standard ops."""

import argparse
import sys
from typing import Any

import keras
import numpy as np

import ln_layers
from ln_layers import _backends

_SHAPE = 3, 4, 21


def _error(layer: keras.Layer) -> float:
    """The largest in the output and all the gradients."""
    native, rng = _backends.of_keras().native, np.random.default_rng(0)
    exact = type(layer).from_config({**layer.get_config(), "dtype": "float64"})
    layer.build(_SHAPE)
    shapes = [_SHAPE, *(weight.shape for weight in layer.trainable_weights)]
    arrays = [rng.normal(0, 0.5, shape).astype("float32") for shape in shapes]

    def results(model: keras.Layer, on: Any) -> list[np.ndarray]:
        def call(x: Any, *weights: Any) -> Any:
            if not model.built:  # Here, because JAX has float64 only within `evaluate`.
                model.build(_SHAPE)
            return model.stateless_call(weights, model.non_trainable_variables, x)[0]

        return list(native.evaluate(call, arrays, [model.compute_dtype] * len(arrays), on))

    with ln_layers.standard_ops():
        expected = results(exact, native.device(None))
    with native.without_tf32():
        pairs = zip(results(layer, native.device(None)), expected, strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def main() -> int:
    argparse.ArgumentParser(prog="python -m ln_layers", description=__doc__).parse_args()
    try:
        _backends.of_keras()
    except RuntimeError as error:
        print(f"self-check: FAILED: {error}")
        return 1
    for name, value in ln_layers.info().items():
        if value is not None:
            print(f"{name}: {value}")
    layers = [
        ln_layers.FusedLayerNorm(),
        ln_layers.FusedRMSNorm(),
        ln_layers.LayerNormLSTM(9),
        ln_layers.LayerNormGRU(9),
    ]
    errors = {type(layer).__name__: _error(layer) for layer in layers}
    failed = [f"{name} is off by {e:.1e}" for name, e in errors.items() if not e < 1e-4]
    print("self-check:", f"FAILED: {'; '.join(failed)}" if failed else "passed", end="")
    print(f" (largest relative error {max(errors.values()):.1e})")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
