"""SavedModels of 0.2 and 0.3 hold a product that skips masked steps. This is its gradient."""

from typing import Any

import tensorflow as tf

# The axes of a, b and the result.
_FORMS = {"a_b": ("bsk", "kn", "bsn"), "a_bt": ("bsk", "nk", "bsn"), "at_b": ("bsk", "bsn", "kn")}


@tf.RegisterGradient("LnLayersMatmul")
def _gradient(op: tf.Operation, upstream: Any) -> list[tf.Tensor | None]:
    (a, b, *masks), dc = op.inputs, tf.convert_to_tensor(upstream)
    of_a, of_b, of_c = _FORMS[tf.compat.as_str(op.get_attr("form"))]
    if masks:  # A masked step may hold NaN.
        live, pairs = masks[0][..., None], ((a, of_a), (b, of_b), (dc, of_c))
        a, b, dc = (tf.where(live, t, 0) if len(axes) == 3 else t for t, axes in pairs)
    da = tf.einsum(f"{of_c},{of_b}->{of_a}", dc, b)
    db = tf.einsum(f"{of_a},{of_c}->{of_b}", a, dc)
    return [da, db, *[None] * len(masks)]
