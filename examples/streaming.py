"""Trains a stack of projected LSTMs on whole sequences, then streams it in ONNX Runtime.

The generated task is to tell which of three tones is playing, from noisy frames of its samples.
It needs `pip install onnxruntime tf2onnx`.
"""

import tempfile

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
    whole, differences = model(audio), []
    state = [np.zeros((len(audio), tensor.shape[1]), "float32") for tensor in old]
    step([audio[:, :1], *state])  # Keras exports only a model that has been called.
    with tempfile.TemporaryDirectory() as folder:
        step.export(f"{folder}/step.onnx", format="onnx", verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/step.onnx")
    names = [given.name for given in session.get_inputs()]
    for t in range(audio.shape[1]):
        scores, *state = session.run(
            None, dict(zip(names, [audio[:, t : t + 1], *state], strict=True))
        )
        differences.append(np.abs(scores[:, 0] - whole[:, t]).max())
    print("Accuracy at the last frame:", np.mean(np.argmax(scores[:, 0], 1) == labels[:, -1]))
    print("Largest difference between streaming and the whole sequence:", max(differences))


if __name__ == "__main__":
    main()
