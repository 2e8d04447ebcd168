"""Sequence to sequence with attention, in Keras ops, on any backend.

    python examples/seq2seq.py              # learns to rewrite generated dates, in about a minute
    python examples/seq2seq.py pairs.tsv    # or your own UTF-8 lines of source<TAB>target

Coming from `tfa.seq2seq`: `step` is its AttentionWrapper, `call` its TrainingSampler, and
`translate` its GreedyEmbeddingSampler.
"""

import argparse
import collections
import datetime
import random
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import ln_layers

PAD, UNKNOWN, START, END = range(4)
MAX_TOKENS, MAX_WORDS = 16, 8000


def tokens(text: str) -> list[str]:
    """Words, digits and marks. Each keeps the space before it, so joining them gives the text."""
    return re.findall(r" ?(?:[^\W\d]+|\S)", text)


@keras.saving.register_keras_serializable("examples")
class Seq2Seq(keras.Model):
    def __init__(self, words: list[str], steps: int, units: int = 96, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.words, self.steps, self.units = list(words), steps, units
        self.embed = layers.Embedding(len(words), units)
        one_way = ln_layers.LayerNormLSTM(units // 2, return_sequences=True, return_state=True)
        self.encoder = layers.Bidirectional(one_way)
        self.cell = ln_layers.LayerNormLSTMCell(units)
        self.query, self.combine = layers.Dense(units), layers.Dense(units, "tanh")
        self.score = layers.Dense(len(words))

    def get_config(self) -> dict[str, Any]:
        own = {"words": list(self.words), "steps": self.steps, "units": self.units}
        return super().get_config() | own

    def encode(self, source: Any) -> tuple[Any, Any, Any]:
        """The memory to attend to, [batch, time, units]; its mask; and the first state."""
        mask = ops.not_equal(source, PAD)
        memory, h, c, back_h, back_c = self.encoder(self.embed(source), mask=mask)
        h, c = ops.concatenate([h, back_h], 1), ops.concatenate([c, back_c], 1)
        return memory, mask, ([h, c], ops.zeros_like(h))

    def step(self, embedded: Any, state: Any, memory: Any, mask: Any) -> tuple[Any, Any]:
        """Reads one token. Returns the features that predict the next, and the new state."""
        cell_state, fed = state
        # Input feeding: the cell also sees what attention found at the step before.
        h, cell_state = self.cell(ops.concatenate([embedded, fed], 1), cell_state)
        scores = ops.sum(memory * self.query(h)[:, None], 2)
        attention = ops.softmax(ops.where(mask, scores, -1e4))
        context = ops.sum(memory * attention[:, :, None], 1)
        features = self.combine(ops.concatenate([h, context], 1))
        return features, (cell_state, features)

    def call(self, inputs: Any) -> Any:
        """Scores each target token, given the true ones before it."""
        source, previous = inputs
        memory, mask, state = self.encode(source)
        outputs = []
        for embedded in ops.unstack(self.embed(previous), self.steps, axis=1):
            features, state = self.step(embedded, state, memory, mask)
            outputs.append(features)
        return self.score(ops.stack(outputs, 1))

    def ids(self, texts: list[str]) -> np.ndarray:
        index = {word: number for number, word in enumerate(self.words)}
        rows = [[*(index.get(token, UNKNOWN) for token in tokens(text)), END] for text in texts]
        return keras.utils.pad_sequences(rows, max(self.steps, *map(len, rows)), padding="post")

    def translate(self, texts: list[str]) -> list[str]:
        """Greedy decoding: each step reads the token that the last one scored highest."""
        memory, mask, state = self.encode(self.ids(texts))
        chosen = [ops.full([len(texts)], START, "int32")]
        for _ in range(self.steps):
            features, state = self.step(self.embed(chosen[-1]), state, memory, mask)
            chosen.append(ops.argmax(self.score(features), 1))
        rows = [[*row, END] for row in ops.convert_to_numpy(ops.stack(chosen[1:], 1))]
        return ["".join(self.words[i] for i in row[: row.index(END)]) for row in rows]


def dates() -> list[list[str]]:
    styles = ["%d %B %Y", "%B %d, %Y", "%A %d %b %Y", "%d/%m/%Y"]
    days = [datetime.date(1950, 1, 1) + datetime.timedelta(n) for n in range(0, 36_000, 3)]
    return [[day.strftime(random.choice(styles)), day.isoformat()] for day in days]


def read_pairs(path: Path) -> list[list[str]]:
    """A third column is ignored, and so is a pair with too many tokens."""
    try:
        rows = [line.split("\t")[:2] for line in path.read_text("utf-8-sig").split("\n")]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {path} as UTF-8: {error}") from None
    rows = [[" ".join(text.split()) for text in row] for row in rows]
    for number, row in enumerate(rows, 1):
        if any(row) and not (len(row) == 2 and all(row)):
            raise SystemExit(f"{path}, line {number}: expected source<TAB>target, got {row}")
    pairs = [row for row in rows if any(row) and all(len(tokens(t)) < MAX_TOKENS for t in row)]
    if len(pairs) < 2:
        raise SystemExit(f"{path} needs two or more pairs of under {MAX_TOKENS} tokens")
    return pairs


def main(corpus: Path | None, epochs: int, out: Path) -> None:
    keras.utils.set_random_seed(0)
    pairs = read_pairs(corpus) if corpus else dates()
    random.shuffle(pairs)
    held = min(len(pairs) // 20 + 1, 500)
    test, train = pairs[:held], pairs[held:]
    counts = collections.Counter(token for pair in train for text in pair for token in tokens(text))
    words = ["", " ?", "", "", *(word for word, _ in counts.most_common(MAX_WORDS))]
    model = Seq2Seq(words, steps=1 + max(len(tokens(target)) for _, target in train))

    source, target = (model.ids(list(side)) for side in zip(*train, strict=True))
    previous = np.pad(target[:, :-1], [(0, 0), (1, 0)], constant_values=START)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=PAD)
    rate = keras.optimizers.schedules.CosineDecay(5e-3, epochs * (len(train) // 64 + 1))
    model.compile(keras.optimizers.Adam(rate), loss)
    out.parent.mkdir(parents=True, exist_ok=True)
    model.fit((source, previous), target, batch_size=64, epochs=epochs, verbose=2)

    model.save(out)
    outputs = keras.saving.load_model(out).translate([text for text, _ in test])
    for (text, _), output in list(zip(test, outputs, strict=True))[:5]:
        print(f"{text} -> {output}")
    right = np.mean([output == wanted for (_, wanted), output in zip(test, outputs, strict=True)])
    print(f"The model is in {out}. Share of held-out pairs that are exactly right: {right:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="?", type=Path, help="default: generated dates")
    parser.add_argument("--epochs", type=int, default=3, choices=range(1, 1000), metavar="N")
    parser.add_argument("--out", type=Path, help="a .keras file; default: a new one under runs/")
    given = parser.parse_args()
    out = given.out or Path(f"runs/seq2seq-{datetime.datetime.now():%Y%m%d-%H%M%S}.keras")
    if out.suffix != ".keras" or out.exists():
        parser.error(f"--out must be a new .keras file, got {out}")
    main(given.corpus, given.epochs, out)
