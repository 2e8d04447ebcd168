"""Tolerances, and random cell parameters, shared by the C-level and TensorFlow-level tests."""

import numpy as np

from tests.support.reference import f64

# A few units of rounding in the 16-bit types; room for long sums in the others.
TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
GATES = {"lstm": 4, "gru": 3, "lstm_sum": 4, "lstm_gates": 4, "gru_sum": 3}
STATES = {kind: 2 if kind.startswith("lstm") else 1 for kind in GATES}


def assert_close(actual, expected, tolerance, name="value", scale=0.0):
    """The largest error, relative to the largest expected value, is within `tolerance`.

    Where terms cancel, as in the gradient of a norm of width 1, `scale` gives the terms' size.
    """
    actual, expected = f64(actual), f64(expected)
    assert actual.shape == expected.shape, f"{name}: shape {actual.shape}, not {expected.shape}"
    if expected.size:
        error, scale = np.abs(actual - expected).max(), max(np.abs(expected).max(), scale)
        assert error <= tolerance * scale, (
            f"{name}: error {error:.3g} is over {tolerance:.3g} of {scale:.3g}"
        )


def parameter_dtype(dtype):
    return "float64" if dtype == "float64" else "float32"


def random_params(rng, kind, units, dtype="float32", normalize_input=True):
    gates = GATES[kind] * units
    two_norms = kind in ("lstm", "gru")
    params = {
        "recurrent_gamma" if two_norms else "gate_gamma": rng.normal(0.5, 0.2, gates),
        "bias": rng.normal(0, 0.3, (2, gates) if kind == "gru" else gates),
    }
    if kind.startswith("lstm"):
        params["state_gamma"] = rng.normal(1, 0.2, units)
        params["state_beta"] = rng.normal(0, 0.3, units)
    if normalize_input and two_norms:
        params["input_gamma"] = rng.normal(1, 0.2, gates)
    return {name: value.astype(parameter_dtype(dtype)) for name, value in params.items()}


def random_mask(rng, batch, steps):
    """Rows cycle through holes, right padding, left padding, wholly masked and unmasked."""
    cut, time = rng.integers(0, steps + 1, (batch, 1)), np.arange(steps)
    holes = rng.random((batch, steps)) < 0.6
    kinds = [holes, time < cut, time >= cut, holes & False, holes | True]
    return np.stack(kinds)[np.arange(batch) % len(kinds), np.arange(batch)]
