"""One row of the table: its module, its random numbers, and their results in float64."""

import dataclasses
import functools
import zlib
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from tests.backends.pairs import equations
from tests.backends.pairs.columns import DEFAULTS, SIXTEEN_BITS
from tests.backends.support import array, tensor
from tests.support.compare import TOLERANCE, assert_close, parameter_dtype, random_mask

UNITS = 6
EXAMPLE = {"batch": 2, "steps": 7}  # The sizes at which a graph with open sizes is traced.
STEP = 1e-6  # of the finite differences


@dataclasses.dataclass
class Weight:
    """A variable that adds to `role` of the equations, in the `position`th of the cells."""

    variable: Any
    role: str
    position: int = 0
    base: float = 0.0
    trained: bool = True


@dataclasses.dataclass
class Input:
    axes: tuple  # sizes, or the names "batch" and "steps"
    dtype: str


def dtype_of(value):
    return keras.backend.standardize_dtype(value.dtype)


def rounded(value, dtype):
    return value.astype(dtype).astype("float64")


class Case:
    """Every front end is called alike: on x [batch, steps, features], each state, mask and reset.

    It returns the output and then each state. A front end gives `build`, `call` and `weights_of`.
    """

    zero_masked = False
    fixed_steps = False  # whether a graph is made for one length alone

    def __init__(self, values):
        self.given = values
        self.row = row = SimpleNamespace(**DEFAULTS | values)
        self.is_norm = "axis" in values
        self.widths = (
            [] if self.is_norm else [row.projection or UNITS, *[UNITS] * ("LSTM" in row.cls)]
        )
        self.cell_count = row.depth * (1 + (row.direction == "both"))
        self.module = self.build()
        self._weights = self.weights_of(self.module)
        self.weights = [weight.variable for weight in self._weights if weight.trained]
        self._choose_numbers(np.random.default_rng(zlib.crc32(repr(values).encode())))

    @property
    def precision(self):
        return self.row.dtype

    def is_open(self, axis):
        """Whether a graph can leave that size open."""
        return axis == "batch" or (axis == "steps" and not self.fixed_steps)

    def _state_specs(self, wide):
        dtypes = self.row.dtype, parameter_dtype(self.row.dtype) if wide else self.row.dtype
        pairs = zip(self.widths, dtypes, strict=False)
        return [Input(("batch", width), dtype) for width, dtype in pairs] * self.cell_count

    @functools.cached_property
    def specs(self):
        row = self.row
        x = [Input(("batch", "steps", row.features), row.dtype)] * (1 + ("Add" in row.cls))
        states = self._state_specs(row.state == "wide") if row.state else []
        return x + states + [Input(("batch", "steps"), "bool")] * (bool(row.mask) + row.reset)

    def shape(self, spec, **sizes):
        return tuple(
            sizes.get(a, getattr(self.row, a)) if isinstance(a, str) else a for a in spec.axes
        )

    def open_shape(self, spec):
        return self.shape(spec, **{axis: None for axis in EXAMPLE if self.is_open(axis)})

    def split(self, inputs):
        """x, the states, the mask and the resets."""
        x, *rest = inputs
        reset = rest.pop() if self.row.reset else None
        mask = rest.pop() if self.row.mask else None
        return x, rest, mask, reset

    def _draw_inputs(self, rng, **sizes):
        shapes = [(self.shape(spec, **sizes), spec.dtype) for spec in self.specs]
        floats = [rounded(rng.normal(size=s), dtype) for s, dtype in shapes if dtype != "bool"]
        batch, steps, _ = floats[0].shape
        lengths = rng.integers(min(steps, 1), steps + 1, (batch, 1))
        lengths[-1:] = steps
        masks = {"lengths": np.arange(steps) < lengths, "holes": random_mask(rng, batch, steps)}
        flags = [masks[self.row.mask]] if self.row.mask else []
        return floats, flags + [rng.random((batch, steps)) < 0.3] * self.row.reset

    def _tensors(self, floats, flags):
        return [tensor(v, spec.dtype) for v, spec in zip(floats + flags, self.specs, strict=True)]

    def _choose_numbers(self, rng):
        """Draws until rounding cannot explain a failure, as it could at the edge of a clip."""
        self.tolerance = TOLERANCE[self.precision] * (1 if self.is_norm else 5)
        noise = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(self.row.dtype, 2.0**-24)
        allowed = max(self.tolerance, TOLERANCE["float32"]) / 2
        for _ in range(100):
            floats, self._flags = self._draw_inputs(rng)
            drawn = [
                rounded(
                    rng.normal(0.7 * ("gamma" in w.role) - w.base, 0.3, w.variable.shape),
                    dtype_of(w.variable),
                )
                for w in self._weights
            ]
            self._fixed = [v for v, w in zip(drawn, self._weights, strict=True) if not w.trained]
            self._values = floats + [
                v for v, w in zip(drawn, self._weights, strict=True) if w.trained
            ]
            outputs, _ = self._reference(self._values)
            self._upstream = [rounded(rng.normal(size=y.shape), self.row.dtype) for y in outputs]
            self._tangents = [
                rounded(rng.normal(size=v.shape), self.row.dtype) for v in self._values
            ]
            shaken = ([v * rng.normal(1, noise, v.shape) for v in self._values] for _ in range(3))
            exact = self._gradients(self._values)
            moved = (a - b for s in shaken for a, b in zip(self._gradients(s), exact, strict=True))
            if _largest(moved) <= allowed * max(_largest(exact), 1):
                break
        for weight, value in zip(self._weights, drawn, strict=True):
            self.assign(weight.variable, tensor(value, dtype_of(weight.variable)))
        self.inputs = self._tensors(floats, self._flags)
        self.floats, self.flags = self.inputs[: len(floats)], self.inputs[len(floats) :]
        sources = zip(self._tangents, self.floats + self.weights, strict=True)
        self.tangents = [tensor(value, dtype_of(source)) for value, source in sources]
        self.upstream = list(map(tensor, self._upstream))

    def assign(self, variable, value):
        variable.assign(value)

    def example(self):
        """Inputs that differ from the row's in each size that can be open."""
        sizes = {axis: size for axis, size in EXAMPLE.items() if self.is_open(axis)}
        return self._tensors(*self._draw_inputs(np.random.default_rng(0), **sizes))

    def __call__(self, *inputs):
        return self.call(self.module, inputs)

    def _reference(self, values):
        """The outputs, and backward(upstream) -> the gradients, for the floats and the weights."""
        count = len(values) - len(self.weights)
        trained, fixed = iter(values[count:]), iter(self._fixed)
        cells = [{} for _ in range(self.cell_count)]
        for w in self._weights:
            value = next(trained if w.trained else fixed) + w.base
            cells[w.position][w.role] = cells[w.position].get(w.role, 0) + value
        if self.is_norm:
            outputs, backward = equations.norm(self.row, cells[0], values[:count], self.scaled_axes)
        else:
            x, states, mask, reset = self.split(values[:count] + self._flags)
            states = states or [np.zeros(self.shape(spec)) for spec in self._state_specs(False)]
            outputs, backward = equations.stack(
                self.row, cells, x, states, mask, reset, self.zero_masked
            )

        def gradients(upstream):
            dinputs, dcells = backward(upstream)
            return dinputs[:count] + [
                dcells[w.position][w.role] for w in self._weights if w.trained
            ]

        return outputs, gradients

    def _outputs(self, values):
        return self._reference(values)[0]

    def _gradients(self, values):
        return self._reference(values)[1](self._upstream)

    def _along_the_tangents(self, function):
        above, below = (
            function([v + step * t for v, t in zip(self._values, self._tangents, strict=True)])
            for step in (STEP, -STEP)
        )
        return [(a - b) / (2 * STEP) for a, b in zip(above, below, strict=True)]

    def check(self, name, actual):
        """Compares what a way returned under that name."""
        expected = {
            "outputs": lambda: self._outputs(self._values),
            "gradients": lambda: self._gradients(self._values),
            "input_gradient": lambda: self._gradients(self._values)[:1],
            "weight_gradients": lambda: self._gradients(self._values)[len(self.floats) :],
            "output_tangents": lambda: self._along_the_tangents(self._outputs),
            "gradient_tangents": lambda: self._along_the_tangents(self._gradients),
        }[name]()
        tolerance = max(self.tolerance, 1e-7) if "tangents" in name else self.tolerance
        # Terms cancel in a small array, and 16 bits round each to the size of the largest.
        scale = max(_largest(expected), 1) if self.row.dtype in SIXTEEN_BITS else 1
        for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
            a = a if isinstance(a, np.ndarray) else array(a)
            assert_close(a, b, tolerance, f"{name}[{index}]", scale)
        if name == "outputs" and self.precision == self.row.dtype:
            states = [spec.dtype for spec in self._state_specs(wide=True)]
            wanted = [self.row.dtype] * (len(actual) - len(states)) + states
            assert list(map(dtype_of, actual)) == wanted, list(map(dtype_of, actual))


def _largest(arrays):
    return max((np.abs(value).max(initial=0) for value in arrays), default=0)
