"""Our layers through `fit` on Keras' present backend and device, checked and timed beside its own.

gpu_check runs this once for each backend. It prints its rows as JSON, on the last line.
"""

import contextlib
import json
import os
import sys
import time

import keras
import numpy as np


def import_with(folder):
    """Imports the copy of the package in `folder`."""
    os.environ["LN_LAYERS_KERNELS"] = "require"
    sys.path.insert(0, folder)
    import ln_layers

    return ln_layers


def trained(make, sizes, updates):
    """The first updates' losses, and the milliseconds that an update takes after them."""
    batch, steps, units = sizes
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(updates * batch, steps, units)).astype("float32")
    x[::3, steps // 2 :] = 0
    stack = [keras.layers.Masking(), make(units), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    y = np.zeros(model.compute_output_shape(x.shape), "float32") + 1
    losses = model.fit(x, y, batch, epochs=2, shuffle=False, verbose=0).history["loss"]
    start = time.perf_counter()
    model.fit(x, y, batch, shuffle=False, verbose=0)
    return losses, 1e3 * (time.perf_counter() - start) / updates


def main(folder, device, sizes, updates):
    ln_layers = import_with(folder)
    info = ln_layers.info()
    assert info["cuda" if device == "cuda" else "native"], info
    pairs = {
        "norm": (lambda _: ln_layers.FusedLayerNorm(), lambda _: keras.layers.LayerNormalization()),
        "lstm": (ln_layers.LayerNormLSTM, keras.layers.LSTM),
        "gru": (ln_layers.LayerNormGRU, keras.layers.GRU),
    }
    rows = {}
    for name, (ours, theirs) in pairs.items():
        runs = []
        for path in (contextlib.nullcontext, ln_layers.standard_ops):
            with path():
                runs.append(trained(ours, sizes, updates))
        (losses, milliseconds), (expected, standard) = runs
        # The framework's own products may use TF32.
        np.testing.assert_allclose(losses, expected, rtol=0.02, err_msg=f"{name}'s losses")
        assert losses[1] < losses[0], f"{name}'s loss did not fall: {losses}"
        stock = trained(theirs, sizes, updates)[1]
        rows[name] = {"ours": milliseconds, "standard ops": standard, "Keras": stock}
        rows[name]["ratio"] = milliseconds / stock
    print(json.dumps(rows))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
