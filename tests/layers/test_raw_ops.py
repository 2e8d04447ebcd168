"""The ops check their own inputs, since a SavedModel reaches them without our Python."""

import pytest
import tensorflow as tf

from ln_layers._backends.tensorflow.loading import kernels


def arguments(op):
    ones = tf.ones
    if op == "norm":
        return {"x": ones([2, 3]), "residual": [], "gamma": [ones(3)], "beta": []}
    if op == "norm_grad":
        return {"x": ones([2, 3]), "dy": ones([2, 3]), "stats": ones([2, 2, 1]), "gamma": []}
    state = [ones([2, 1])]
    cell = {
        "cell": "gru",
        "states": state,
        "params": [ones(3), ones(3), ones([2, 3])],
        "zoneout": [],
        "input_offset": [ones(3)],
        "carry": [],
        "wide_states": [],
    }
    if op.startswith("cell_step"):
        step = {**cell, "xw": ones([2, 3]), "hu": ones([2, 3])}
        return step if op == "cell_step" else step | {"dnew_states": state, "wide_dnew_states": []}
    cell |= {"xw": ones([2, 4, 3]), "recurrent_kernel": ones([1, 3]), "dropout": [], "mask": []}
    cell |= {"reset": [], "projection_kernel": []}
    if op.startswith("layer"):
        del cell["xw"]
        cell |= {"x": ones([2, 4, 5]), "kernel": ones([5, 3])}
        saved = tf.zeros(2 * 4 * 7 * 4, tf.uint8)
        upstream = {"dy": ones([2, 4, 1]), "dnew_states": state, "saved": saved}
        upstream["wide_dnew_states"] = []
        return cell if op == "layer" else cell | upstream
    saved = {"saved_products": ones(24), "saved_h": ones(8), "saved_c": ones(0)}
    saved |= {"wide_saved_c": [], "wide_dlast_states": []}
    return (
        cell
        if op == "sequence"
        else {**cell, **saved, "dy": ones([2, 4, 1]), "dlast_states": state}
    )


OPS = [op + end for op in ("norm", "cell_step", "sequence", "layer") for end in ("", "_grad")]


@pytest.mark.parametrize("op", OPS)
def test_every_input_has_its_shape_checked(op):
    run, good = getattr(kernels.ops, f"ln_layers_{op}"), arguments(op)
    run(**good)
    flat = tf.nest.flatten(good)
    for index in (i for i, value in enumerate(flat) if tf.is_tensor(value)):
        for shape in ([], [7], [7, 7], [7, 7, 7]):
            bad = tf.nest.pack_sequence_as(
                good, [*flat[:index], tf.ones(shape, flat[index].dtype), *flat[index + 1 :]]
            )
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"must have|out of range"):
                run(**bad)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("norm", lambda: {"axis": 2}, "axis 2 with axis_count 1 is out of range for x of rank 2"),
        ("norm", lambda: {"axis": -3}, "axis -3"),
        ("norm", lambda: {"axis_count": 2}, "axis_count 2"),
        ("norm", lambda: {"gamma": [tf.ones(4)]}, r"gamma must have shape \[3\], got \[4\]"),
        ("norm", lambda: {"gamma": [tf.ones(3)] * 2}, "at most one"),
        ("norm", lambda: {"beta": [tf.ones(3, tf.float64)]}, "Tbeta must be float .* got double"),
        ("norm", lambda: {"P": tf.float64}, "P must be float"),
        ("norm", lambda: {"residual": [tf.ones([1, 3])]}, "residual must have shape"),
        ("norm", lambda: {"x": tf.ones([2, 3], tf.int32)}, "int32"),
        ("cell_step", lambda: {"cell": "lstm"}, "states must hold 2 tensors, got 1"),
        ("cell_step", lambda: {"normalize_input": False}, "params must hold 2 tensors, got 3"),
        ("cell_step", lambda: {"zoneout": [tf.ones(2)]}, "zoneout"),
        ("sequence", lambda: {"mask": [tf.ones([2, 3], tf.bool)]}, r"mask must have shape \[2,4\]"),
        (
            "sequence",
            lambda: {"reset": [tf.ones([4, 2], tf.bool)]},
            r"reset must have shape \[2,4\]",
        ),
        (
            "sequence",
            lambda: {"max_gradient_growth": 0.5},
            "max_gradient_growth must be .* got 0.5",
        ),
        ("layer_grad", lambda: {"saved": tf.zeros(1, tf.uint8)}, "the layer ran on a GPU"),
        ("cell_step", lambda: {"cell": "rnn"}, "cell must name a kind of cell, got 'rnn'"),
        ("sequence", lambda: {"dropout": [tf.ones([1, 1])]}, "dropout must have shape"),
        *[(op, lambda: {"epsilon": -1.0}, "epsilon must be finite and >= 0, got -1") for op in OPS],
    ],
)
def test_bad_arguments(op, change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        getattr(kernels.ops, f"ln_layers_{op}")(**{**arguments(op), **change()})
