"""`from_weights` against each source's own equations, in its own layout of weights."""

import numpy as np
import pytest

import ln_layers
from tests.support.compare import assert_close

F, H, P = 5, 4, 3
TF1_NORMS = "input", "transform", "forget", "output", "state"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def norm(x, gamma, beta, epsilon):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(
        x.var(1, keepdims=True) + epsilon
    ) * gamma + beta


def addons_lstm(w, x, h, c):
    def named(value, name):
        return norm(value, w[f"{name}_norm/gamma"], w[f"{name}_norm/beta"], 1e-3)

    gates = named(x @ w["kernel"], "kernel") + named(h @ w["recurrent_kernel"], "recurrent")
    i, f, g, o = np.split(gates + w["bias"], 4, 1)
    c = named(sigmoid(f) * c + sigmoid(i) * np.tanh(g), "state")
    return sigmoid(o) * np.tanh(c), c


def tf1_lstm(w, x, h, c):
    def named(value, name):
        return norm(value, w[f"{name}/gamma"], w[f"{name}/beta"], 1e-12)

    i, j, f, o = map(named, np.split(np.hstack([x, h]) @ w["kernel"], 4, 1), TF1_NORMS)
    c = named(c * sigmoid(f + 1) + sigmoid(i) * np.tanh(j), "state")
    return np.tanh(c) * sigmoid(o) @ w["projection/kernel"], c


def torchaudio_lstm(w, x, h, c):
    gates = x @ w["x2g.weight"].T + h @ w["p2g.weight"].T
    i, f, g, o = np.split(norm(gates, w["g_norm.weight"], w["g_norm.bias"], 1e-3), 4, 1)
    c = norm(sigmoid(f) * c + sigmoid(i) * np.tanh(g), w["c_norm.weight"], w["c_norm.bias"], 1e-3)
    return sigmoid(o) * np.tanh(c), c


def dreamer_gru(w, x, h):
    gates = np.hstack([h, x]) @ w["linear.weight"].T + w["linear.bias"]
    r, n, u = np.split(norm(gates, w["layer_norm.weight"], w["layer_norm.bias"], 1e-5), 3, 1)
    return (sigmoid(u - 1) * np.tanh(sigmoid(r) * n) + (1 - sigmoid(u - 1)) * h,)


def haste_sides(w, x, h):
    products = x @ w["kernel"], h @ w["recurrent_kernel"]
    return map(norm, products, w["gamma"], [w["bias"], w.get("recurrent_bias", 0)], [1e-5] * 2)


def haste_lstm(w, x, h, c):
    i, g, f, o = np.split(sum(haste_sides(w, x, h)), 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(norm(c, w["gamma_h"], w["beta_h"], 1e-5)), c


def haste_gru(w, x, h):
    (a_z, a_r, a_n), (u_z, u_r, u_n) = (np.split(side, 3, 1) for side in haste_sides(w, x, h))
    z = sigmoid(a_z + u_z)
    return (z * h + (1 - z) * np.tanh(a_n + sigmoid(a_r + u_r) * u_n),)


def norms(parts, **widths):
    return {name + part: width for name, width in widths.items() for part in parts}


def usual(gates):
    return {"kernel": (F, gates * H), "recurrent_kernel": (H, gates * H), "bias": gates * H}


SLASHED, DOTTED = ("/gamma", "/beta"), (".weight", ".bias")
SHAPES = {
    addons_lstm: usual(4) | norms(SLASHED, kernel_norm=4 * H, recurrent_norm=4 * H, state_norm=H),
    tf1_lstm: {"kernel": (F + P, 4 * H), "projection/kernel": (H, P)}
    | norms(SLASHED, **dict.fromkeys(TF1_NORMS, H)),
    torchaudio_lstm: {"x2g.weight": (4 * H, F), "p2g.weight": (4 * H, H)}
    | norms(DOTTED, g_norm=4 * H, c_norm=H),
    dreamer_gru: {"linear.weight": (3 * H, H + F), "linear.bias": 3 * H}
    | norms(DOTTED, layer_norm=3 * H),
    haste_lstm: usual(4) | {"gamma": (2, 4 * H), "gamma_h": H, "beta_h": H},
    haste_gru: usual(3) | {"gamma": (2, 3 * H), "recurrent_bias": 3 * H},
}


@pytest.mark.parametrize("step", SHAPES, ids=lambda step: step.__name__)
def test_a_source_gives_what_its_equations_do(step):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0.2, 0.5, shape) for name, shape in SHAPES[step].items()}
    for given in [weights, *[list(weights.values())] * (step is addons_lstm)]:
        layer = ln_layers.from_weights(step.__name__, given, return_state=True, dtype="float64")
        x, state = rng.normal(size=(2, 3, F)), [rng.normal(size=(2, n)) for n in layer.state_size]
        _, *found = layer(x, initial_state=state)
        for now in x.swapaxes(0, 1):
            state = step(weights, now, *state)
        assert_close(np.hstack(found), np.hstack(state), 1e-11)
