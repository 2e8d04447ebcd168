"""What Keras does with a model on any backend. Each way returns results for `Case.check`."""

import keras
import numpy as np

from tests.backends.support import array

RATE = 2.0**4  # A large step, so that a 16-bit weight's own size does not blur its gradient.


class Dot(keras.Loss):
    """Its gradient is the target, at masked steps too."""

    def __call__(self, upstream, y, sample_weight=None):
        return keras.ops.sum(keras.ops.cast(upstream, "float64") * keras.ops.cast(y, "float64"))


def fit_and_predict(case, _):
    model, before = case.module, [array(weight.value).copy() for weight in case.weights]
    losses = [Dot(dtype="float64") for _ in case.upstream]
    model.compile(keras.optimizers.SGD(RATE), losses, auto_scale_loss=False)
    outputs = keras.tree.flatten(model.predict_on_batch(case.inputs))
    if case.row.zoneout:  # The masks of training are not public. test_conformance.py has them.
        return {"outputs": outputs}
    model.train_on_batch(case.inputs, case.upstream)
    steps = [(old - array(new.value)) / RATE for old, new in zip(before, case.weights, strict=True)]
    return {"outputs": outputs, "weight_gradients": list(map(np.asarray, steps))}


def keras_file(case, folder):
    case.module.save(folder / "model.keras")
    return {"outputs": case.call(keras.saving.load_model(folder / "model.keras"), case.inputs)}


def weights_file(case, folder):
    case.module.save_weights(folder / "model.weights.h5")
    (rebuilt := case.build()).load_weights(folder / "model.weights.h5")
    return {"outputs": case.call(rebuilt, case.inputs)}


def cloned(case, _):
    (clone := keras.models.clone_model(case.module)).set_weights(case.module.get_weights())
    return {"outputs": case.call(clone, case.inputs)}
