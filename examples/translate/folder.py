"""The model folder, which every later release must open. `migrations` reads the older formats.

    model.json        `format`, the fields of `Architecture`, and `trained_on`, the corpus's name.
    vocabulary.model  A SentencePiece model. Ids 0 to 3 are padding, unknown, start and end.
    weights.npz       The best weights on dev, in float32: `table`, `query`, and `LAYER.N` for the
                      Nth weight of `forward`, `backward`, `forward2`, `backward2`, `lower`
                      and `upper`.
    checkpoint.npz    Only for --resume: the last weights, the best (`best.NAME`), the optimizer's
                      state (`NAME.m`, `.v`, `.axes`, `.covariance`), the random state (`seeds`),
                      and the budget and losses as JSON (`run`).
    loss.png          The training and dev loss.

--overwrite trains in `replacement.partial/`, and --resume goes on with that. To give it up, delete
that folder and `replacement.announced`, which marks an --overwrite that died while starting.
`replacement.complete/` is left only by a kill while the new files were being moved up.
"""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from . import migrations
from .files import replacing
from .messages import UserError
from .settings import Architecture, Run
from .vocabulary import Vocabulary

FORMAT = 4

Arrays = dict[str, np.ndarray]
Variables = Mapping[str, Any]  # Of tf.Variable or of arrays, by name.

_NAMES = ("checkpoint.npz", "weights.npz", "loss.png", "vocabulary.model", "model.json")
_DAMAGE = (ValueError, KeyError, TypeError, RuntimeError, EOFError, MemoryError)


class ModelFolder:
    """Each file is replaced whole, and the checkpoint does not depend on weights.npz.

    A model that is to replace this one trains in a subfolder. One rename of that subfolder makes
    it the model, and its files are then read from there until each has been moved up.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.announcement = path / "replacement.announced"
        self._moving = path / "replacement.complete"

    def _file(self, name: str) -> Path:
        return self._moving / name if (self._moving / name).exists() else self.path / name

    @property
    def description(self) -> Path:
        return self._file("model.json")

    @property
    def vocabulary(self) -> Path:
        return self._file("vocabulary.model")

    @property
    def weights(self) -> Path:
        return self._file("weights.npz")

    @property
    def checkpoint(self) -> Path:
        return self._file("checkpoint.npz")

    @property
    def plot(self) -> Path:
        return self._file("loss.png")

    @property
    def replacement(self) -> "ModelFolder":
        return ModelFolder(self.path / "replacement.partial")

    def files(self) -> list[Path]:
        """Those files here that training would replace."""
        return [file for file in map(self._file, _NAMES) if file.exists()]

    def holds_model(self) -> bool:
        """Whether there is enough here to translate or to resume."""
        described = self.description.is_file() and self.vocabulary.is_file()
        return described and (self.weights.is_file() or self.checkpoint.is_file())

    def create(self, architecture: Architecture, vocabulary: Vocabulary, trained_on: str) -> None:
        """Starts a model. Only a `replacement` may be created where one is already."""
        self.path.mkdir(parents=True, exist_ok=True)
        for old in self.files():  # Weights go first, so they never meet a new vocabulary.
            old.unlink()
        self.describe(architecture, trained_on)
        with replacing(self.vocabulary) as file:
            file.write(vocabulary.serialised)

    def describe(self, architecture: Architecture, trained_on: str) -> None:
        description = {"format": FORMAT, **asdict(architecture), "trained_on": trained_on}
        with replacing(self.description) as file:
            file.write(json.dumps(description, indent=2).encode() + b"\n")

    @contextlib.contextmanager
    def announcing(self) -> Iterator[None]:
        """Marks what is here as about to be replaced, so that it is not taken for the new run.

        Input that is refused takes the mark back. Any other way of dying leaves it.
        """
        new = not self.announcement.exists() and (self.files() or self.replacement.files())
        if new:
            self.announcement.touch()
        try:
            yield
        except UserError:
            if new:
                self.announcement.unlink(missing_ok=True)
            raise

    def unstarted_replacement(self) -> Path | None:
        """What shows that a replacement died before its first checkpoint, if one did."""
        if self.announcement.exists():
            return self.announcement
        if self.replacement.path.is_dir() and not self.replacement.checkpoint.exists():
            return self.replacement.path
        return None

    def adopt_replacement(self) -> None:
        self.finish_moving()
        self.replacement.path.rename(self._moving)
        self.finish_moving()

    def finish_moving(self) -> None:
        if self._moving.is_dir():
            for file in list(self._moving.iterdir()):
                file.replace(self.path / file.name)
            self._moving.rmdir()

    def save_weights(self, weights: Variables) -> None:
        with replacing(self.weights) as file:
            np.savez(file, **weights)

    def save(self, weights: Variables, state: Variables, run: Run) -> None:
        for file_of_killed_run in self.path.glob(".*.npz.*.partial"):
            file_of_killed_run.unlink(missing_ok=True)
        self.save_weights(weights)
        with replacing(self.checkpoint) as file:
            np.savez(file, run=json.dumps(asdict(run)).encode(), **state)

    def read_description(self) -> tuple[Architecture, str]:
        """Returns the architecture, and the name of the corpus that it was trained on."""
        with reading(self.description):
            stored = json.loads(self.description.read_bytes())
            if stored["format"] not in range(1, FORMAT + 1):
                raise UserError(
                    f"{self.path} has format {stored['format']!r}, and this release reads formats "
                    f"up to {FORMAT}; use a newer ln-layers"
                )
            stored = migrations.description(stored)
            architecture = Architecture(
                **{field.name: stored[field.name] for field in fields(Architecture)}
            )
            return architecture, stored["trained_on"]

    def read_vocabulary(self) -> Vocabulary:
        with reading(self.vocabulary):
            return Vocabulary(self.vocabulary.read_bytes())

    def read_run(self) -> Run:
        with reading(self.checkpoint), np.load(self.checkpoint) as arrays:
            return Run(**json.loads(arrays["run"].item()))

    def read_arrays(self, path: Path) -> Arrays:
        """Reads the weights or the checkpoint, and checks what it can before a model is built."""
        table = (len(self.read_vocabulary()), self.read_description()[0].units)
        with reading(path), np.load(path) as stored:
            arrays = {name: stored[name] for name in stored if name != "run"}
            if arrays["table"].shape != table:
                raise ValueError(f"table has shape {arrays['table'].shape}, not {table}")
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    raise ValueError(f"{name} holds NaN or infinity")
            return arrays


def assign(variables: Variables, arrays: Arrays) -> None:
    """Raises ValueError, which `reading` reports, unless the names and shapes are the same."""
    if misfits := arrays.keys() ^ variables.keys():
        raise ValueError(f"{min(misfits)} is in only one of the file and the model")
    for name, variable in variables.items():
        if arrays[name].shape != variable.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {variable.shape}")
        variable.assign(arrays[name])


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blames `path`, in one line, for what goes wrong with its contents."""
    if not path.is_file():
        raise UserError(f"{path.parent} is not a complete model folder: it has no {path.name}")
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UserError(f"{path} is damaged or belongs to another model ({reason})") from None
