"""Trains a stack of projected LSTMs on whole sequences, then streams it a frame at a time:
in ONNX Runtime, and on the kernels with 8-bit weights.

The generated task is to tell which of three tones is playing, from noisy frames of its samples.
It needs `pip install onnxruntime tf2onnx`.
"""

import tempfile
from collections.abc import Callable

import keras
import numpy as np
import onnxruntime

import ln_layers

FRAME, UNITS, PROJECTION = 4, 48, 12


def tones(rng: np.random.Generator, count: int, frames: int = 30) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(0, 3, (count, 1))
    phases = (0.2 + 0.3 * labels) * np.arange(frames * FRAME) + rng.uniform(0, 7, (count, 1))
    samples = np.sin(phases) + rng.normal(0, 0.5, phases.shape)
    return samples.reshape(count, frames, FRAME).astype("float32"), labels.repeat(frames, 1)


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    options: dict = {"projection_units": PROJECTION, "return_sequences": True, "return_state": True}
    stack = [ln_layers.LayerNormLSTM(UNITS, **options) for _ in range(2)]
    classify = keras.layers.Dense(3)

    x = frames = keras.Input((None, FRAME))
    for lstm in stack:
        x, _, _ = lstm(x)
    model = keras.Model(frames, classify(x))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(5e-3), loss)
    model.fit(*tones(rng, 4096), verbose=0)

    # The same layers, with each one's h and c going in and out beside the frame.
    x = frame = keras.Input((1, FRAME))
    old, new = [], []
    for lstm in stack:
        old += [keras.Input((PROJECTION,)), keras.Input((UNITS,))]
        x, *state = lstm(x, initial_state=old[-2:])
        new += state
    step = keras.Model([frame, *old], [classify(x), *new])

    audio, labels = tones(rng, 64)
    whole, zeros = model(audio), [np.zeros((len(audio), s.shape[1]), "float32") for s in old]

    def stream(where: str, run: Callable[[list], list]) -> None:
        state, differences = zeros, []
        for t in range(audio.shape[1]):
            scores, *state = run([audio[:, t : t + 1], *state])
            differences.append(np.abs(scores[:, 0] - whole[:, t]).max())
        accuracy = np.mean(np.argmax(scores[:, 0], 1) == labels[:, -1])
        print(f"{where}, the accuracy at the last frame:", accuracy)
        print(f"{where}, the largest difference from the whole sequence:", max(differences))

    step([audio[:, :1], *zeros])  # Keras exports only a model that has been called.
    with tempfile.TemporaryDirectory() as folder:
        step.export(f"{folder}/step.onnx", format="onnx", verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/step.onnx")
    names = [given.name for given in session.get_inputs()]
    stream("In ONNX Runtime", lambda given: session.run(None, dict(zip(names, given, strict=True))))

    for lstm in stack:
        lstm.quantize("int8")
    stream("In 8 bits", step.predict_on_batch)


if __name__ == "__main__":
    main()
