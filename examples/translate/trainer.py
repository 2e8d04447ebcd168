"""One step of training: a sampled softmax, dropout and gradient clipping."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import ln_layers

from . import embeddings
from .batches import IDS, Batch
from .model import Dropout, build_model, no_dropout, product
from .optimizer import Optimizer
from .settings import Architecture, Recipe
from .vocabulary import PAD, Example


def sampling_rates(examples: Sequence[Example], subwords: int, samples: int) -> np.ndarray:
    """The chance of each subword to be among about `samples` rivals. Common ones are favoured."""
    targets = np.fromiter((i for _, target in examples for i in target), np.int32)
    weights = np.sqrt(np.bincount(targets, minlength=subwords) + 1.0)
    return np.minimum(samples * weights / weights.sum(), 1.0).astype(np.float32)


def fastest_precision() -> str:
    """bfloat16 on a processor that multiplies it natively. On any other it would be slower."""
    processor = Path("/proc/cpuinfo")
    native = processor.exists() and "avx512_bf16" in processor.read_text().split()
    return "bfloat16" if native and not tf.config.get_visible_devices("GPU") else "float32"


class Trainer:
    """Owns a new model and its optimizer. Each function is traced once, for all batch shapes."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        subwords: int,
        examples: Sequence[Example],
        precision: str = "float32",
    ) -> None:
        keras.utils.set_random_seed(recipe.seed)
        self.recipe = recipe
        self.model = build_model(architecture, subwords, precision)
        self._seeds = keras.random.SeedGenerator(recipe.seed)
        weights = self.model.named_weights()
        self._weights = {name: weight for name, weight in weights.items() if weight.trainable}
        self._optimizer = Optimizer(self._weights, recipe)
        # All that training changes, by its name in checkpoint.npz.
        self.variables = {"seeds": self._seeds.state.value}
        self.variables |= weights | self._optimizer.variables
        self.rotation = self._optimizer.rotation
        self._rates = tf.constant(sampling_rates(examples, subwords, recipe.sampled_subwords))
        scalar = tf.TensorSpec([], tf.float32)
        specs = [IDS, IDS, scalar, scalar]
        self._step = tf.function(self._train, specs, autograph=False)
        # Apart, so that a run with no dropout pays nothing for it.
        self._dropout_step = tf.function(self._train, [*specs, scalar], autograph=False)
        self._scores = tf.function(self._exact_scores, [IDS, IDS], autograph=False)

    def prime(self, examples: Sequence[Example]) -> None:
        """Starts a new model's table from counts. Some noise stays, to tell unseen rows apart."""
        table = self._weights["table"]
        counted = embeddings.from_counts(examples, tuple(table.shape), self.recipe.seed)
        table.assign(0.1 * counted + 0.2 * table)

    def step(
        self, batch: Batch, step: int, rate: float, dropout: float = 0.0
    ) -> tuple[float, float, int]:
        """Returns the loss, the gradient norm before clipping, and the tokens on both sides."""
        inputs = (*batch, tf.constant(rate), tf.constant(step + 1.0))
        loss, gradient_norm, tokens = (
            self._dropout_step(*inputs, tf.constant(dropout)) if dropout else self._step(*inputs)
        )
        return float(loss), float(gradient_norm), int(tokens)

    def score(self, batches: Iterable[Batch]) -> tuple[float, float]:
        """Cross-entropy per target subword, over the whole vocabulary, and the accuracy."""
        loss, accuracy = np.concatenate([self._scores(*batch) for batch in batches], 1).mean(1)
        return float(loss), float(accuracy)

    def loss(self, batches: Iterable[Batch]) -> float:
        return self.score(batches)[0]

    def _ops(self) -> contextlib.AbstractContextManager:
        composite = self.model.architecture.norm == "composite"
        return ln_layers.standard_ops() if composite else contextlib.nullcontext()

    def _predict(
        self, source: tf.Tensor, target: tf.Tensor, training: bool, drop: Dropout = no_dropout
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns features [N, H] and labels [N] for the real tokens, without the padding."""
        features, _ = self.model((source, target), training=training, drop=drop)
        real = tf.where(target != PAD)
        return tf.gather_nd(features, real), tf.gather_nd(target, real)

    def _exact_scores(self, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        with self._ops():
            features, labels = self._predict(source, target, training=False)
        logits = self.model.logits(features)
        right = tf.gather(logits, labels, batch_dims=1) >= tf.reduce_max(logits, -1)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return tf.stack([losses, tf.cast(right, tf.float32)])

    def _dropout(self, share: tf.Tensor) -> Dropout:
        """Keras' dropout wants a constant, and this share follows the budget."""

        def drop(x: tf.Tensor) -> tf.Tensor:
            kept = keras.random.uniform(tf.shape(x), seed=self._seeds) >= share
            return x * (tf.cast(kept, x.dtype) / (1 - share))

        return drop

    def sampled_losses(self, features: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Cross-entropy over the batch's own subwords and a sample of the others.

        Scoring every subword would cost as much as the rest of the network. One that is sampled
        with chance p counts 1/p times, so the softmax's denominator is unbiased (Jean et al. 2015).
        Also returns each label's margin over the mean logit, which label smoothing penalises.
        """
        chances = tf.tensor_scatter_nd_update(
            self._rates, labels[:, None], tf.ones_like(labels, tf.float32)
        )
        chosen = keras.random.uniform(self._rates.shape, seed=self._seeds) < chances
        subwords = tf.where(chosen)[:, 0]
        positions = tf.cumsum(tf.cast(chosen, tf.int32), exclusive=True)
        vectors = tf.gather(self.model.table, subwords)
        places = tf.gather(positions, labels)
        logits = product(features, vectors, self.model.precision, transpose=True)
        logits -= tf.math.log(tf.gather(chances, subwords))
        # From the vectors, the margin needs no pass over the large matrix of logits.
        margins = features * (tf.gather(vectors, places) - tf.reduce_mean(vectors, 0))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(places, logits)
        return losses, tf.reduce_sum(margins, -1)

    def _train(
        self,
        source: tf.Tensor,
        target: tf.Tensor,
        rate: tf.Tensor,
        count: tf.Tensor,
        dropout: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        drop = no_dropout if dropout is None else self._dropout(dropout)
        with self._ops():
            with tf.GradientTape() as tape:
                predicted = self._predict(source, target, True, drop)
                losses, margins = self.sampled_losses(*predicted)
                objective = tf.reduce_mean(losses + self.recipe.label_smoothing * margins)
            gradients = tape.gradient(objective, list(self._weights.values()))
        # The table's gradient is sparse, with repeated rows; summing them gives its true norm.
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        gradients, gradient_norm = tf.clip_by_global_norm(gradients, self.recipe.clip_norm)
        self._optimizer.apply(dict(zip(self._weights, gradients, strict=True)), rate, count)
        tokens = tf.math.count_nonzero(source != PAD) + tf.math.count_nonzero(target != PAD)
        return tf.reduce_mean(losses), gradient_norm, tokens
