"""The op for the products in SavedModels of 0.2 and 0.3, against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf

from ln_layers._backends.tensorflow.loading import kernels
from tests.support.tf_helpers import assert_all_close, normal, random_loss

MASK = tf.constant([[True, False, True], [False, True, True]])
# Each form's equation, and the shape of b, for an `a` of [2, 3, 4].
FORMS = {
    "a_b": ("bsk,kn->bsn", (4, 5)),
    "a_bt": ("bsk,nk->bsn", (5, 4)),
    "at_b": ("bsk,bsn->kn", (2, 3, 5)),
}


def matmul(a, b, mask, form):
    return kernels.ops.ln_layers_matmul(a, b, [] if mask is None else [mask], form=form)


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
