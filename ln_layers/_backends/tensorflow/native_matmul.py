"""The gradient of the product op that SavedModels of 0.2 and 0.3 hold. It is the same op."""

from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import gradients
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._backends.tensorflow.signatures import listed, only


def matmul(a: tf.Tensor, b: tf.Tensor, mask: tf.Tensor | None, form: str = "a_b") -> tf.Tensor:
    return kernels.ops.ln_layers_matmul(a=a, b=b, mask=listed(mask), form=form)


@gradients.register("LnLayersMatmul")
def _gradient(op: tf.Operation, upstream: Any) -> list[tf.Tensor | None]:
    (a, b, *masks), dc = op.inputs, tf.convert_to_tensor(upstream)
    products = {
        "a_b": [(dc, b, "a_bt"), (a, dc, "at_b")],
        "a_bt": [(dc, b, "a_b"), (dc, a, "at_b")],
        "at_b": [(b, dc, "a_bt"), (a, dc, "a_b")],
    }[tf.compat.as_str(op.get_attr("form"))]
    # An eager tape says which gradients it does not want. A graph prunes them.
    unwanted = getattr(op, "skip_input_indices", None) or ()
    return [
        None if i in unwanted else matmul(left, right, only(masks), form)
        for i, (left, right, form) in enumerate(products)
    ] + [None] * len(masks)
