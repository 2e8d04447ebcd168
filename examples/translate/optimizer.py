"""AdamW, run for each matrix in the principal axes of its gradient."""

from collections.abc import Mapping

import tensorflow as tf

from .settings import Recipe

BETA_1, BETA_2 = 0.9, 0.98
TURN_EVERY = 10  # Steps. The axes drift slowly, and finding them is the costly part.


class Optimizer:
    """SOAP (Vyas et al. 2024) on the input side only, which costs two small products a matrix.

    A layer's inputs are correlated, and Adam scales each on its own. In these axes they are not.
    The axes start as the identity, which gives plain AdamW. Vectors and the table keep that.
    """

    def __init__(self, weights: Mapping[str, tf.Variable], recipe: Recipe) -> None:
        self._weights, self._recipe = weights, recipe
        self.variables = {
            f"{name}.{moment}": tf.Variable(tf.zeros_like(weight))
            for name, weight in weights.items()
            for moment in "mv"
        }
        self.rotation: dict[str, tf.Variable] = {}  # The state that plain AdamW lacks.
        self._updates = {}  # Scratch space for Adam's op, which can only write to a variable.
        for name, weight in weights.items():
            # The GRU's bias has two rows, but is no map.
            if name != "table" and weight.shape.rank == 2 and weight.shape[0] > 2:
                identity = tf.eye(weight.shape[0])
                self.rotation[f"{name}.axes"] = tf.Variable(identity)
                self.rotation[f"{name}.covariance"] = tf.Variable(0 * identity)
                self._updates[name] = tf.Variable(tf.zeros_like(weight))
        self.variables |= self.rotation

    def apply(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor, count: tf.Tensor) -> None:
        """Makes update number `count`, from 1."""

        def turn() -> None:
            for name in self._updates:
                self._turn(name, gradients[name])

        tf.cond((count <= 5) | (count % TURN_EVERY == 0), turn, lambda: None)
        for name, weight in self._weights.items():
            gradient = gradients[name]
            if weight.shape.rank == 2:
                weight.assign(weight * (1 - rate * self._recipe.weight_decay))
            if name in self._updates:
                axes, update = self.rotation[f"{name}.axes"], self._updates[name]
                update.assign(tf.zeros_like(update))
                self._adam(name, update, tf.matmul(axes, gradient, transpose_a=True), rate, count)
                weight.assign_add(tf.matmul(axes, update))
            else:
                self._adam(name, weight, gradient, rate, count)

    def _turn(self, name: str, gradient: tf.Tensor) -> None:
        """Moves the axes by one step of power iteration, and takes Adam's moments along."""
        m, v, axes, covariance = (
            self.variables[f"{name}.{part}"] for part in ("m", "v", "axes", "covariance")
        )
        covariance.assign(0.9 * covariance + tf.matmul(gradient, gradient, transpose_b=True))
        ridge = 1e-6 * tf.linalg.trace(covariance) + 1e-20  # Holds the axes that have no gradient.
        turned, _ = tf.linalg.qr(tf.matmul(covariance, axes) + ridge * axes)
        change = tf.matmul(turned, axes, transpose_a=True)
        m.assign(tf.matmul(change, m))
        v.assign(tf.matmul(change * change, v))
        axes.assign(turned)

    def _adam(
        self, name: str, target: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, count: tf.Tensor
    ) -> None:
        # One op for each weight takes about half the time of keras.optimizers.Adam.
        tf.raw_ops.ResourceApplyAdam(
            var=target.handle,
            m=self.variables[f"{name}.m"].handle,
            v=self.variables[f"{name}.v"].handle,
            beta1_power=BETA_1**count,
            beta2_power=BETA_2**count,
            lr=rate,
            beta1=BETA_1,
            beta2=BETA_2,
            epsilon=1e-8,
            grad=gradient,
        )
