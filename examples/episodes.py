"""An agent learns a memory task from rewards, from episodes packed end to end with `reset`.

An episode shows one of four cues, then noise, and at its last step rewards the action that names
the cue. Rows of a batch hold as many episodes as fit, so there is no padding.

python -m examples.episodes
"""

import keras
import numpy as np

import ln_layers

CUES, ROWS, STEPS = 4, 32, 48
EXPLORATION = 0.2


def packed_episodes(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The observations, where episodes start and end, and each step's cue."""
    observations = rng.normal(0, 0.1, (ROWS, STEPS, CUES + 1)).astype("float32")
    starts, ends = np.zeros((2, ROWS, STEPS), bool)
    cues = np.zeros((ROWS, STEPS), "int32")
    for row in range(ROWS):
        start = 0
        while start < STEPS:
            end, cue = start + int(rng.integers(3, 10)), rng.integers(CUES)
            starts[row, start], cues[row, start:end] = True, cue
            observations[row, start, cue] = 1
            ends[row, end - 1 : end] = True  # The row's last episode may be cut short.
            start = end
    observations[ends, CUES] = 1
    return observations, starts, ends, cues


def main(updates: int = 200) -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    seen, reset = keras.Input([None, CUES + 1]), keras.Input([None], dtype="bool")
    memory = ln_layers.LayerNormGRU(32, return_sequences=True, dropconnect=0.1)
    agent = keras.Model([seen, reset], keras.layers.Dense(CUES)(memory(seen, reset=reset)))
    agent.compile(keras.optimizers.Adam(0.01), "mse")

    for update in range(1, updates + 1):
        observations, starts, ends, cues = packed_episodes(rng)
        values = np.array(agent.predict_on_batch([observations, starts]))  # of each action
        best, explores = values.argmax(-1), rng.random(cues.shape) < EXPLORATION
        actions = np.where(explores, rng.integers(CUES, size=cues.shape), best)
        # The agent learns only what the action that it took paid.
        np.put_along_axis(values, actions[..., None], (actions == cues)[..., None], -1)
        agent.train_on_batch([observations, starts], values, ends.astype("float32"))
        if update % 50 == 0:
            print(f"update {update}: reward of the best action {(best == cues)[ends].mean():.2f}")


if __name__ == "__main__":
    main()
