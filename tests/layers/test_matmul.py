"""The op for the products around a sequence, against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf

from ln_layers._backends.tensorflow.native import matmul
from tests.support.tf_helpers import LAYERS, assert_all_close, normal, op_counts, random_loss

MASK = tf.constant([[True, False, True], [False, True, True]])
# Each form's equation, and the shape of b, for an `a` of [2, 3, 4].
FORMS = {
    "a_b": ("bsk,kn->bsn", (4, 5)),
    "a_bt": ("bsk,nk->bsn", (5, 4)),
    "at_b": ("bsk,bsn->kn", (2, 3, 5)),
}


@pytest.mark.parametrize("jit", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize("form", FORMS)
def test_two_derivatives_ignore_nan_at_masked_steps(form, jit):
    equation, shape = FORMS[form]
    live = MASK[..., None]

    def derivatives(product, *inputs):
        with tf.GradientTape() as outer:
            outer.watch(inputs)
            with tf.GradientTape() as inner:
                inner.watch(inputs)
                c = product(*inputs)
                loss = tf.reduce_sum(tf.sin(c))
            first = inner.gradient(loss, inputs)
            loss = random_loss(list(first))
        return c, first, outer.gradient(loss, inputs)

    clean = normal(0, (2, 3, 4)), normal(1, shape)
    expected = derivatives(lambda a, b: tf.einsum(equation, tf.where(live, a, 0), b), *clean)
    spoilt = [tf.where(live, t, np.nan) if t.shape.rank == 3 else t for t in clean]
    ours = tf.function(derivatives, jit_compile=jit, autograph=False)
    assert_all_close(ours(lambda a, b: matmul(a, b, MASK, form), *spoilt), expected, 1e-12)


@pytest.mark.parametrize(
    ("form", "b", "mask", "message"),
    [
        ("a_b", (5, 4), None, r"b must have shape \[4,4\], got \[5,4\]"),
        ("a_bt", (4, 5), None, r"b must have shape \[4,4\], got \[4,5\]"),
        ("at_b", (4, 5), None, r"b must have rank 3, got shape \[4,5\]"),
        ("at_b", (3, 2, 5), None, r"b must have shape \[2,3,5\], got \[3,2,5\]"),
        ("a_b", (4, 5), tf.transpose(MASK), r"mask must have shape \[2,3\], got \[3,2\]"),
        ("b_a", (4, 5), None, "b_a"),
    ],
)
def test_bad_arguments(form, b, mask, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        matmul(tf.ones([2, 3, 4]), tf.ones(b), mask, form)


@pytest.mark.parametrize(("policy", "ours"), [("float32", 4), ("mixed_bfloat16", 0)])
def test_all_four_products_are_ours_except_in_16_bits(policy, ours):
    layer, x = LAYERS["lstm"](5, dtype=policy), normal(0, (2, 3, 4), "float32")
    layer.build(x.shape)

    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, mask=MASK)
        return tape.gradient(y, [x, *layer.trainable_weights])

    counts = op_counts(gradients)
    assert (counts["LnLayersMatmul"], counts["MatMul"]) == (ours, 4 - ours)
