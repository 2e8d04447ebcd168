"""The static shapes of an op's outputs, which a shape function of the C API cannot work out.

It sees too few of the attributes. A SavedModel stores the shapes that are set here.
"""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from ln_layers._native.calls import Tensors
from ln_layers._spec import tables

Shapes = Mapping[str, tf.TensorShape]


def _norm(options: Mapping[str, Any], given: Shapes) -> dict[str, Any]:
    x, first, count = given["x"], options["first"], options["end"] - options["first"]
    parameter = x[first:][:count] if x.rank is not None else None
    like_x = dict.fromkeys(["y", "sum", "dx"], x)
    return like_x | {"stats": [2, None, None], "dgamma": parameter, "dbeta": parameter}


def _cell(options: Mapping[str, Any], given: Shapes) -> dict[str, Any]:
    """An output's axis is as long as any input's axis of the same letter."""
    grid = {None: "B", False: "BS", True: "SB"}[options.get("time_major")]
    h = "Y" if given.keys() & {"projection_kernel", "projection_codes"} else "H"
    axes = {
        name: letters.replace("Bs", "BS" if options.get("return_sequences") else "B")
        .replace("BS", grid)
        .replace("Y", h)
        for name, letters in tables.axes(tables.KINDS[options["cell"]]).items()
        if not name.startswith("saved")  # These are flat.
    }
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        if name in axes and shape.rank == len(axes[name]):
            sizes = {a: n for a, n in zip(axes[name], shape, strict=True) if n is not None} | sizes
    return {name: [sizes.get(letter) for letter in letters] for name, letters in axes.items()}


def fill_in(options: tuple, inputs: Tensors, outputs: Tensors, unread: Collection[str]) -> None:
    """`options` are a call's. Every tensor has its C name."""
    describe = _cell if "cell" in dict(options) else _norm
    found = describe(dict(options), {name: tf.TensorShape(t.shape) for name, t in inputs.items()})
    for name, output in outputs.items():
        output.set_shape([0] if name in unread else found.get(name, [None]))
