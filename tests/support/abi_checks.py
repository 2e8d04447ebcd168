"""Runs one problem forward and backward through the C ABI and compares it with float64.

Outputs start as NaN, so an element that a kernel skips fails. Each check returns what the kernels
wrote, for comparing runs bit by bit.
"""

import numpy as np

from tests.support import abi, reference
from tests.support.compare import (
    GATES,
    STATES,
    TOLERANCE,
    assert_close,
    parameter_dtype,
    random_mask,
    random_params,
)


class Tensors:
    """Named buffers in a library's memory. A name that was never added gives NULL."""

    def __init__(self, library, dtype, offset, seed):
        self.library, self.dtype, self.offset = library, dtype, offset
        self.rng = np.random.default_rng(seed)
        self.buffers, self.workspaces, self.results = {}, [], {}
        # A norm of one or two values has almost no gradient: terms of this size cancel in it.
        self.cancelling = 0.0

    def put(self, name, value, dtype=None):
        """Adds an input and returns it, rounded as the kernel sees it."""
        dtype = dtype or self.dtype
        value = np.asarray(value).astype(abi.DTYPES.get(dtype, dtype))
        self.buffers[name] = self.library.memory.upload(value, self.offset)
        return value

    def random(self, name, shape, dtype=None):
        return self.put(name, self.rng.normal(size=shape), dtype)

    def output(self, name, shape, dtype=None, over=None):
        if over:
            self.buffers[name] = self.buffers[over]
        else:
            self.put(name, np.full(shape, np.nan), dtype)

    def struct(self, function, problem):
        struct = abi.TENSORS[function]
        slots = abi.slots(abi.KINDS[problem.kind]) if hasattr(problem, "kind") else {}
        named = {slots.get(name, name): buffer for name, buffer in self.buffers.items()}
        given = named.keys() & dict(struct._fields_).keys()
        return struct(**{name: self.library.memory.address(named[name]) for name in given})

    def call(self, function, problem):
        self.workspaces.append(self.library.call(function, problem, self.struct(function, problem)))

    def expect(self, name, expected, tolerance):
        self.results[name] = self.library.memory.download(self.buffers[name])
        assert_close(self.results[name], expected, tolerance, name, self.cancelling)


def check_norm(
    library,
    shape,
    dtype="float32",
    *,
    rms=False,
    gamma=True,
    beta=True,
    residual=False,
    keep_sum=True,
    in_place=False,
    offset=0,
    mean=0.0,
    spread=1.0,
    epsilon=1e-3,
    seed=0,
):
    """`shape` is (outer, width, inner). x is `mean` plus `spread` times normal noise."""
    t = Tensors(library, dtype, offset, seed)
    wide, width = parameter_dtype(dtype), shape[1]
    t.cancelling = float(width <= 2)
    problem = abi.NormProblem(list(abi.DTYPES).index(dtype), rms, *shape, epsilon)
    x = t.put("x", mean + spread * t.rng.normal(size=shape))
    if residual:
        x = (x.astype(wide) + t.random("residual", shape).astype(wide)).astype(x.dtype)
        if keep_sum:
            t.output("sum", shape, over=in_place and "residual")
    gamma_value = t.random("gamma", width, wide) if gamma else None
    beta_value = t.random("beta", width, wide) if beta else None
    y, backward = reference.norm(x, gamma_value, beta_value, 1, epsilon, rms)
    t.output("y", shape, over=in_place and "x")
    t.output("stats", (2, shape[0], shape[2]), wide)
    t.call("norm_forward", problem)
    t.expect("y", y, TOLERANCE[dtype])
    if "sum" in t.buffers:
        t.expect("sum", x, 0)

    t.put("x", x)
    dx, *dparams = backward(t.random("dy", shape))
    t.output("dx", shape, over=in_place and "dy")
    wanted = {"dgamma": gamma, "dbeta": beta}
    for name in filter(wanted.get, wanted):
        t.output(name, width, wide)
    t.call("norm_backward", problem)
    t.expect("dx", dx, TOLERANCE[dtype])
    for name, expected in zip(wanted, dparams, strict=True):
        if wanted[name]:
            t.expect(name, expected, TOLERANCE[wide])
    return t.results


def check_matmul(library, form, rows, depth, columns, dtype="float32", *, live=None, offset=0):
    """With `live`, the share of unmasked rows, the others hold NaN."""
    t = Tensors(library, dtype, offset, seed=rows)
    code, masked = list(abi.DTYPES).index(dtype), live is not None
    problem = abi.MatmulProblem(code, abi.FORMS.index(form), masked, rows, depth, columns)
    keep = t.put("mask", t.rng.random((rows, 1)) < live, "uint8") if masked else True

    def by_row(name, width):
        value = t.put(name, np.where(keep, t.rng.normal(size=(rows, width)), np.nan))
        return np.where(keep, value, 0).astype(float)

    a = by_row("a", depth)
    if form == "at_b":
        expected = a.T @ by_row("b", columns)
    elif form == "a_bt":
        expected = a @ t.random("b", (columns, depth)).astype(float).T
    else:
        expected = a @ t.random("b", (depth, columns)).astype(float)
    t.output("c", expected.shape)
    t.call("matmul", problem)
    t.expect("c", expected, TOLERANCE[dtype])
    return t.results


class CellTensors(Tensors):
    def set_up(
        self,
        kind,
        batch,
        units,
        normalize_input,
        normalize_carry,
        zoneout,
        epsilon,
        gain=1,
        projection=0,
        wide_state=False,
    ):
        """Adds the states and parameters, and room for their gradients. Returns the problem."""
        self.names, self.state_shape = "hc"[: STATES[kind]], (batch, projection or units)
        self.shapes = {"h": self.state_shape, "c": (batch, units)}
        self.dtypes = {"h": self.dtype, "c": parameter_dtype(self.dtype) if wide_state else None}
        self.states = self.random_states("")
        self.params = random_params(self.rng, kind, units, self.dtype, normalize_input)
        self.params["recurrent_gamma" if kind in abi.DEFAULT_KINDS else "gate_gamma"] *= gain
        self.cancelling = float(units <= 2)
        for name, value in self.params.items():
            self.put(name, value, value.dtype.name)
            self.output("d" + name, value.shape, value.dtype.name)
        self.output_states("d")
        return abi.CellProblem(
            kind=abi.KINDS.index(kind),
            dtype=list(abi.DTYPES).index(self.dtype),
            normalize_input=normalize_input,
            normalize_carry=normalize_carry,
            zoneout=abi.ZONEOUTS.index(zoneout),
            batch=batch,
            units=units,
            epsilon=epsilon,
            projection=projection,
            wide_state=wide_state,
        )

    def shift(self, xw, wanted):
        """xw plus an input offset, if one is wanted."""
        if not wanted:
            return xw
        offset = self.random("input_offset", xw.shape[-1], parameter_dtype(self.dtype))
        return xw.astype(float) + offset

    def zoneout_weights(self, mode, shape):
        return self.rng.random(shape) < 0.3 if mode == "each" else np.array(0.25)

    def random_states(self, prefix):
        return [self.random(prefix + n, self.shapes[n], self.dtypes[n]) for n in self.names]

    def output_states(self, prefix):
        for name in self.names:
            self.output(prefix + name, self.shapes[name], self.dtypes[name])

    def expect_states(self, prefix, values, tolerance):
        for name, value in zip(self.names, values, strict=True):
            self.expect(prefix + name, value, tolerance)

    def expect_gradients(self, dstates, dparams, tolerance):
        self.expect_states("d", dstates, tolerance)
        for name, value in dparams.items():
            self.expect("d" + name, value, tolerance)


def check_step(
    library,
    kind,
    batch,
    units,
    dtype="float32",
    *,
    normalize_input=True,
    normalize_carry=True,
    carry_as_tensor=False,
    zoneout=None,
    input_offset=False,
    cell_clip=0,
    wide_state=False,
    offset=0,
    spread=1.0,
    rows=None,
    epsilon=1e-3,
    seed=0,
):
    """`zoneout` is None, "scalar" or "each". `spread` scales xw.

    `rows` may give "xw", "hu" or "c" a (mean, spread). Values are then uniform within that.
    """
    t = CellTensors(library, dtype, offset, seed)
    options = normalize_input, normalize_carry, zoneout, epsilon
    problem = t.set_up(kind, batch, units, *options, wide_state=wide_state)
    problem.cell_clip = cell_clip
    if carry_as_tensor:
        t.put("carry", np.array(normalize_carry), parameter_dtype(dtype))
        problem.normalize_carry = not normalize_carry
    shape, tolerance = (batch, GATES[kind] * units), TOLERANCE[dtype]
    xw, hu = t.put("xw", spread * t.rng.normal(size=shape)), t.random("hu", shape)
    given = dict(zip(t.names, t.states, strict=True), xw=xw, hu=hu)
    for name, (mean, size) in (rows or {}).items():
        values = mean + size * t.rng.uniform(-1, 1, given[name].shape)
        given[name] = t.put(name, values, t.dtypes.get(name))
    xw, hu, t.states = given["xw"], given["hu"], [given[name] for name in t.names]
    weights = t.put("zoneout", t.zoneout_weights(zoneout, t.state_shape)) if zoneout else None
    options = epsilon, normalize_carry, weights, cell_clip
    new, backward = reference.step(
        kind, t.shift(xw, input_offset), hu, t.states, t.params, *options
    )
    t.output_states("new_")
    t.call("step_forward", problem)
    t.expect_states("new_", new, tolerance)
    if wide_state and "c" in t.names and not rows:  # Nothing on its way is rounded to 16 bits.
        t.expect("new_c", new[1], TOLERANCE[parameter_dtype(dtype)])

    dxw, dhu, dstates, dparams = backward(t.random_states("dnew_"))
    t.output("dxw", shape)
    t.output("dhu", shape)
    t.call("step_backward", problem)
    t.expect("dxw", dxw, tolerance)
    t.expect("dhu", dhu, tolerance)
    t.expect_gradients(dstates, dparams, tolerance)
    return t.results


def check_sequence(
    library,
    kind,
    batch,
    steps,
    units,
    dtype="float32",
    *,
    normalize_input=True,
    normalize_carry=True,
    carry_as_tensor=False,
    zoneout=None,
    input_offset=False,
    cell_clip=0,
    wide_state=False,
    projection=0,
    features=0,
    compact=False,
    mask=False,
    reset=False,
    dropout=False,
    time_major=False,
    reverse=False,
    zero_masked_output=False,
    return_sequences=True,
    max_gradient_growth=0,
    recurrence="stepwise",
    allow_tf32=False,
    loss_scale=1.0,
    spread=1.0,
    save=True,
    in_place=False,
    offset=0,
    epsilon=1e-3,
    seed=0,
):
    """With `save=False`, only the forward call is checked. `spread` scales xw.

    With `features`, the calls are the whole layer's.
    """
    t = CellTensors(library, dtype, offset, seed)
    # The guard's cases need a gradient that grows.
    gain = 4 if max_gradient_growth == 1 else 1
    options = normalize_input, normalize_carry, zoneout, epsilon, gain, projection, wide_state
    problem, width = t.set_up(kind, batch, units, *options), projection or units
    problem.cell_clip = cell_clip
    if carry_as_tensor:
        t.put("carry", np.array(normalize_carry), parameter_dtype(dtype))
        problem.normalize_carry = not normalize_carry
    problem.steps, problem.time_major, problem.reverse = steps, time_major, reverse
    problem.zero_masked_output, problem.return_sequences = zero_masked_output, return_sequences
    problem.max_gradient_growth = max_gradient_growth
    problem.recurrence = abi.RECURRENCES.index(recurrence)
    gates = GATES[kind] * units
    # The products are rounded at every step, and the recurrence amplifies that.
    # TF32 has the precision of float16.
    problem.allow_tf32 = allow_tf32
    tolerance = 5 * TOLERANCE["float16" if allow_tf32 and dtype == "float32" else dtype]

    def laid(value):
        return np.swapaxes(value, 0, 1) if time_major and np.ndim(value) else value

    def put(name, value, dtype=None):
        return laid(t.put(name, laid(value), dtype))

    live = put("mask", random_mask(t.rng, batch, steps), "uint8") if mask else None
    part, problem.features, problem.compact = "layer" if features else "sequence", features, compact
    x = spread * t.rng.normal(size=(batch, steps, features or gates))
    xw = x = put("x" if features else "xw", np.where(live[..., None], x, np.nan) if mask else x)
    if features:
        w = t.put("kernel", t.rng.normal(size=(features, gates)) / np.sqrt(features)).astype(float)
        x = np.where(live[..., None], x, 0).astype(float) if mask else x.astype(float)
        xw = x @ w
    if projection:
        kernel = t.rng.normal(size=(units, width)) / np.sqrt(units)
        t.params["projection_kernel"] = t.put("projection_kernel", kernel)
    y, last, backward = reference.sequence(
        kind,
        t.shift(xw, input_offset),
        t.put("recurrent_kernel", t.rng.normal(size=(width, gates)) / np.sqrt(width)),
        t.states,
        t.params,
        live,
        t.put("dropout", (t.rng.random(t.state_shape) < 0.8) / 0.8) if dropout else None,
        put("zoneout", t.zoneout_weights(zoneout, (batch, steps, width))) if zoneout else None,
        reverse,
        zero_masked_output,
        reset=put("reset", t.rng.random((batch, steps)) < 0.3, "uint8") if reset else None,
        max_gradient_growth=max_gradient_growth,
        epsilon=epsilon,
        normalize_carry=normalize_carry,
        cell_clip=cell_clip,
    )
    wide, narrow = laid(xw).shape, laid(y).shape
    each_unit = (*narrow[:2], units)
    t.output("y", narrow if return_sequences else t.state_shape)
    t.output_states("new_")
    if save and features:
        wide_c = wide_state and parameter_dtype(dtype) != dtype
        record = 2 * gates + width + ("c" in t.names) * units * (1 + wide_c)
        t.output("saved", (batch, steps, record))
    elif save:
        t.output("saved_products", wide)
        for name in t.names:
            t.output("saved_" + name, narrow if name == "h" else each_unit, t.dtypes[name])
    t.call(f"{part}_forward", problem)
    t.expect("y", laid(y) if return_sequences else y[:, -1:].sum(1), tolerance)
    t.expect_states("new_", last, tolerance)
    if not save:
        return t.results
    for name in () if features else ("products", *t.names):
        saved = library.memory.download(t.buffers["saved_" + name])
        assert np.isfinite(saved.astype(float)).all(), f"saved_{name} was not wholly written"

    def upstream(shape):
        return loss_scale * t.rng.normal(size=shape)

    if return_sequences:
        dy = put("dy", upstream(y.shape))
    else:
        dy = np.zeros_like(y)
        dy[:, -1:] = t.put("dy", upstream(t.state_shape))[:, None]
    dlast = [t.put("dnew_" + n, upstream(t.shapes[n]), t.dtypes[n]) for n in t.names]
    grads = backward(dy, dlast)
    if max_gradient_growth == 1 and batch * steps >= 20:
        assert grads["times_limited"], "this case never reaches the guard's bound"
    if features:
        expected = {
            "dx": laid(grads["xw"] @ w.T),
            "dkernel": np.tensordot(x, grads["xw"], [(0, 1)] * 2),
            "drecurrent_kernel": grads["recurrent_kernel"],
            "dinput_offset": grads["xw"].sum((0, 1)),
        }
        if in_place:  # Nothing is in place here, so this asks for only some of the gradients.
            del expected["dx"], expected["dinput_offset"]
        if projection:
            expected["dprojection_kernel"] = grads["params"].pop("projection_kernel")
        for name, value in expected.items():
            t.output(name, value.shape, parameter_dtype(dtype) if "offset" in name else dtype)
        t.call("layer_backward", problem)
        for name, value in expected.items():
            t.expect(name, value, tolerance)
        t.expect_gradients(grads["states"], grads["params"], tolerance)
        return t.results
    t.output("dxw", wide, over=in_place and "xw")
    t.output("dhu", wide, over=in_place and "saved_products")
    t.output("h_in", narrow, over=in_place and "saved_h")
    if projection:
        t.output("projection_in", each_unit)
        t.output("dprojected", narrow)
    t.call("sequence_backward", problem)
    if projection:  # The caller multiplies these two.
        for name in ("projection_in", "dprojected"):
            t.results[name] = library.memory.download(t.buffers[name])
        factors = (t.results[name].astype(float) for name in ("projection_in", "dprojected"))
        expected = grads["params"].pop("projection_kernel")
        assert_close(np.einsum("bsh,bsp->hp", *factors), expected, tolerance, "dprojection_kernel")
    for name, key in [("dxw", "xw"), ("dhu", "hu"), ("h_in", "h_in")]:
        t.expect(name, laid(grads[key]), tolerance)
    t.expect_gradients(grads["states"], grads["params"], tolerance)
    return t.results
