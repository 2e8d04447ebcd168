"""Our layers through `fit` on Keras' present backend and device, checked and timed beside its own.

gpu_check runs this once for each backend. It prints its rows as JSON on the last line, or a string
that says why there are none. Every precision switch stays at the framework's default.
"""

import contextlib
import itertools
import json
import os
import sys
import time

import keras
import numpy as np

# The timed epoch repeats the data, so that the cost of starting it cannot hide a difference.
REPEATS = 5


def import_with(folder):
    """Imports the copy of the package in `folder`."""
    os.environ["LN_LAYERS_KERNELS"] = "require"
    sys.path.insert(0, folder)
    import ln_layers

    return ln_layers


def trained(make, masked, sizes, updates):
    """The first updates' losses, and the milliseconds that an update takes after them."""
    batch, steps, units = sizes
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(updates * batch, steps, units)).astype("float32")
    x[::3, steps // 2 :] = 0
    stack = [*([keras.layers.Masking()] if masked else []), make(units), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    y = np.zeros(model.compute_output_shape(x.shape), "float32") + 1
    losses = model.fit(x, y, batch, epochs=2, shuffle=False, verbose=0).history["loss"]
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    x, y = (np.concatenate([array] * REPEATS) for array in (x, y))
    model.fit(x, y, batch, epochs=2, shuffle=False, verbose=0, callbacks=[clock])
    return losses, 1e3 * (ends[1] - ends[0]) / (updates * REPEATS)


def main(folder, device, sizes, updates):
    ln_layers = import_with(folder)
    if ln_layers._backends.of_keras().native.device(None).kind != device:
        return f"skipped: this build of {keras.backend.backend()} does not run on {device}"
    info = ln_layers.info()
    assert info["cuda" if device == "cuda" else "native"], info
    pairs = {
        "norm": (lambda _: ln_layers.FusedLayerNorm(), lambda _: keras.layers.LayerNormalization()),
        "lstm": (ln_layers.LayerNormLSTM, keras.layers.LSTM),
        "gru": (ln_layers.LayerNormGRU, keras.layers.GRU),
    }
    rows = {}
    # On JAX and PyTorch, Keras' layers use cuDNN only for a batch with no mask.
    for kind, masked in itertools.product(pairs, (False, True)):
        (ours, theirs), name = pairs[kind], f"{kind}, {'masked' if masked else 'unmasked'}"
        runs = []
        for path in (contextlib.nullcontext, ln_layers.standard_ops):
            with path():
                runs.append(trained(ours, masked, sizes, updates))
        (losses, milliseconds), (expected, standard) = runs
        # The products may use TF32.
        np.testing.assert_allclose(losses, expected, rtol=0.02, err_msg=f"{name}: the losses")
        assert losses[1] < losses[0], f"{name}: the loss did not fall: {losses}"
        stock = trained(theirs, masked, sizes, updates)[1]
        rows[name] = {"ours": milliseconds, "standard ops": standard, "Keras": stock}
        rows[name]["ratio"] = milliseconds / stock
    if device == "cuda":
        rows["the loops"] = ln_layers.info()["recurrence"]
    return rows


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
