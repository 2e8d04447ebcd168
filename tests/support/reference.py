"""The equations in float64 NumPy, with gradients derived by hand. Shares no code with the library.

Each function returns its results and a `backward` closure. Kinds of cell and their parameters have
the names in cells/ln_cells.h. Leaving out `input_gamma` turns the input norm off.
"""

import numpy as np


def f64(value):
    return None if value is None else np.asarray(value).astype(np.float64)


def norm(x, gamma=None, beta=None, axis=-1, epsilon=1e-3, rms=False):
    """Returns y, and backward(dy) -> (dx, dgamma, dbeta)."""
    x = f64(x)
    axes = tuple(sorted(int(a) % x.ndim for a in np.atleast_1d(axis)))
    others = tuple(a for a in range(x.ndim) if a not in axes)
    shape = [x.shape[a] if a in axes else 1 for a in range(x.ndim)]
    width = max(int(np.prod(shape)), 1)

    def mean(v):
        return v.sum(axes, keepdims=True) / width

    centred = x if rms else x - mean(x)
    rstd = 1 / np.sqrt(mean(centred**2) + epsilon)
    unit = centred * rstd
    scale = 1.0 if gamma is None else f64(gamma).reshape(shape)
    y = unit * scale + (0.0 if beta is None else f64(beta).reshape(shape))

    def backward(dy):
        dy = f64(dy)
        g = dy * scale
        dx = rstd * (g - (0.0 if rms else mean(g)) - unit * mean(g * unit))
        return dx, (dy * unit).sum(others), dy.sum(others)

    return y, backward


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _two_norms(xw, hu, params, epsilon):
    """Returns the input's and the state's term, and backward(da, du) -> (dxw, dhu, dparams)."""
    u, u_backward = norm(hu, params["recurrent_gamma"], None, -1, epsilon)
    a, a_backward = norm(xw, params.get("input_gamma"), None, -1, epsilon)

    def backward(da, du):
        dhu, dgamma, _ = u_backward(du)
        dparams = {"recurrent_gamma": dgamma}
        if "input_gamma" in params:
            da, dparams["input_gamma"], _ = a_backward(da)
        return da, dhu, dparams

    return a if "input_gamma" in params else xw, u, backward


def _one_norm(xw, hu, params, epsilon, groups):
    """The same, where the state's term is the norm of the sum and the input's is zero."""
    grouped = (len(xw), groups, xw.shape[1] // groups)
    unit, unit_backward = norm((xw + hu).reshape(grouped), epsilon=epsilon)
    unit = unit.reshape(xw.shape)

    def backward(_, du):
        dsum = unit_backward((du * params["gate_gamma"]).reshape(grouped))[0].reshape(xw.shape)
        return dsum, dsum, {"gate_gamma": (du * unit).sum(0)}

    return np.zeros_like(xw), unit * params["gate_gamma"], backward


def _lstm(a, u, states, params, epsilon, normalize_carry, cell_clip):
    c = states[1]
    zi, zf, zg, zo = np.split(a + u + params["bias"], 4, axis=-1)
    i, f, g, o = sigmoid(zi), sigmoid(zf), np.tanh(zg), sigmoid(zo)
    raw = f * c + i * g
    normed, norm_backward = norm(raw, params["state_gamma"], params["state_beta"], -1, epsilon)
    bound = cell_clip or np.inf
    inside, normed = np.abs(normed) <= bound, np.clip(normed, -bound, bound)

    def backward(dh, dc):
        dnormed = dh * o * (1 - np.tanh(normed) ** 2) + (dc if normalize_carry else 0)
        draw, dgamma, dbeta = norm_backward(dnormed * inside)
        draw = draw + (0 if normalize_carry else dc)
        dgates = [draw * g, draw * c, draw * i, dh * np.tanh(normed)]
        slopes = [i - i * i, f - f * f, 1 - g * g, o - o * o]
        dz = np.concatenate(dgates, -1) * np.concatenate(slopes, -1)
        dparams = {"bias": dz.sum(0), "state_gamma": dgamma, "state_beta": dbeta}
        return dz, dz, [np.zeros_like(states[0]), draw * f], dparams

    return [o * np.tanh(normed), normed if normalize_carry else raw], backward


def _gru(a, u, states, params, *_):
    h, bias = states[0], params["bias"]
    two_rows = bias.ndim == 2
    az, ar, an = np.split(a + bias[0] if two_rows else a, 3, axis=-1)
    uz, ur, un = np.split(u + (bias[1] if two_rows else bias), 3, axis=-1)
    z, r = sigmoid(az + uz), sigmoid(ar + ur)
    n = np.tanh(an + r * un)

    def backward(dh):
        dn = (dh - dh * z) * (1 - n**2)
        dz, dr = dh * (h - n) * (z - z * z), dn * un * (r - r * r)
        da, du = np.concatenate([dz, dr, dn], -1), np.concatenate([dz, dr, dn * r], -1)
        dbias = np.stack([da.sum(0), du.sum(0)]) if two_rows else du.sum(0)
        return da, du, [dh * z], {"bias": dbias}

    return [n + z * (h - n)], backward


def step(
    kind,
    xw,
    hu,
    states,
    params,
    epsilon=1e-3,
    normalize_carry=False,
    zoneout=None,
    cell_clip=None,
    multiply=np.matmul,
):
    """Returns the new states, and backward(dstates) -> (dxw, dhu, dstates, dparams).

    `params` may hold a `projection_kernel`.
    """
    states = [f64(s) for s in states]
    params = {name: f64(value) for name, value in params.items()}
    keep = 0.0 if zoneout is None else f64(zoneout)
    family, _, placement = kind.partition("_")
    if placement:
        groups = {"sum": 1, "gates": 4}[placement]
        a, u, norms_backward = _one_norm(f64(xw), f64(hu), params, epsilon, groups)
    else:
        a, u, norms_backward = _two_norms(f64(xw), f64(hu), params, epsilon)
    cell = {"lstm": _lstm, "gru": _gru}[family]
    (output, *others), cell_backward = cell(
        a, u, states, params, epsilon, normalize_carry, cell_clip
    )
    projection = params.get("projection_kernel")
    h = output if projection is None else multiply(output, projection)

    def backward(dnew):
        dh, *rest = (f64(d) for d in dnew)
        doutput, dprojection = dh * (1 - keep), {}
        if projection is not None:
            doutput, dprojection = doutput @ projection.T, {"projection_kernel": output.T @ doutput}
        da, du, dstates, dparams = cell_backward(doutput, *rest)
        dstates[0] = dstates[0] + dh * keep
        dxw, dhu, dgammas = norms_backward(da, du)
        return dxw, dhu, dstates, dparams | dgammas | dprojection

    return [keep * states[0] + (1 - keep) * h, *others], backward


def row_norms(*parts):
    return np.linalg.norm(np.concatenate(parts, 1), axis=1, keepdims=True)


def sequence(
    kind,
    xw,
    recurrent_kernel,
    states,
    params,
    mask=None,
    dropout=None,
    zoneout=None,
    reverse=False,
    zero_masked_output=False,
    reset=None,
    max_gradient_growth=None,
    **step_options,
):
    """Batch-major. Returns y, the last states, and backward(dy, dstates) -> a dict of gradients."""
    xw, kernel, states = f64(xw), f64(recurrent_kernel), [f64(s) for s in states]
    batch, steps, _ = xw.shape
    units = kernel.shape[0]
    mask = np.ones((batch, steps), bool) if mask is None else np.asarray(mask, bool)
    reset = mask & (False if reset is None else np.asarray(reset, bool))
    dropout = 1.0 if dropout is None else f64(dropout)
    y, output, tape = np.zeros((batch, steps, units)), np.zeros((batch, units)), []
    for s, t in enumerate(range(steps)[::-1] if reverse else range(steps)):
        live = mask[:, t, None]
        states = [np.where(reset[:, t, None], 0, state) for state in states]
        h_in = np.where(live, states[0] * dropout, 0)
        weight = zoneout[:, t] if np.ndim(zoneout) else zoneout
        xw_t = np.where(live, xw[:, t], 0)
        hu = step_options.get("multiply", np.matmul)(h_in, kernel)
        new, back = step(kind, xw_t, hu, states, params, zoneout=weight, **step_options)
        states = [np.where(live, n, old) for n, old in zip(new, states, strict=True)]
        y[:, s] = output = np.where(live, new[0], 0 if zero_masked_output else output)
        tape.append((s, t, live, h_in, back))

    def backward(dy, dstates):
        dy, dstates = f64(dy), [f64(d) for d in dstates]
        grads = {"xw": np.zeros_like(xw), "hu": np.zeros_like(xw), "h_in": np.zeros_like(y)}
        dparams = {name: np.zeros(np.shape(value)) for name, value in params.items()}
        doutput = np.zeros((batch, units))
        largest, grads["times_limited"] = row_norms(*dstates), 0
        for s, t, live, h_in, back in reversed(tape):
            repeats = not zero_masked_output and mask[:, [e[1] for e in tape[:s]]].any(1)[:, None]
            largest = np.maximum(largest, np.where(live | repeats, row_norms(dy[:, s]), 0))
            doutput = doutput + dy[:, s]
            dnew = [dstates[0] + doutput, *dstates[1:]]
            dxw, dhu, dold, dstep = back([np.where(live, d, 0) for d in dnew])
            dold[0] = dold[0] + dhu @ kernel.T * dropout
            dold = [np.where(reset[:, t, None], 0, d) for d in dold]
            if max_gradient_growth:
                size, bound = row_norms(*dold), max_gradient_growth * largest
                dold = [
                    d * np.divide(bound, size, np.ones_like(size), where=size > bound) for d in dold
                ]
                grads["times_limited"] += (size > bound).sum()
            dstates = [np.where(live, d, kept) for d, kept in zip(dold, dstates, strict=True)]
            doutput = np.where(live | zero_masked_output, 0, doutput)
            grads["xw"][:, t], grads["hu"][:, t], grads["h_in"][:, t] = dxw, dhu, h_in
            for name, value in dstep.items():
                dparams[name] += value
        grads["recurrent_kernel"] = np.einsum("bsh,bsg->hg", grads["h_in"], grads["hu"])
        return {**grads, "states": dstates, "params": dparams}

    return y, states, backward
