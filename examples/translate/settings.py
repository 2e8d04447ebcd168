"""What is trained, and how."""

import math
from dataclasses import dataclass, field

CELLS = ("lstm", "gru")
NORMS = ("fused", "composite", "none")
PRECISIONS = ("float32", "bfloat16")
LAYOUTS = (1, 2)
MAX_UNITS = 4096
BEAM, MAX_BEAM = 5, 100


@dataclass(frozen=True)
class Architecture:
    """Everything needed to rebuild a model, apart from its vocabulary. Stored in model.json."""

    cell: str = "lstm"
    norm: str = "fused"
    units: int = 256
    # Only a model from an older folder has other values for these three: see `migrations`.
    layout: int = 2
    offset: bool = True  # Whether our layers have their input's offset.
    raw_carry: bool = True  # Whether our LSTM carries its state unnormalised.

    def __post_init__(self) -> None:
        if self.cell not in CELLS or self.norm not in NORMS:
            raise ValueError(f"unknown cell {self.cell!r} or norm {self.norm!r}")
        if not isinstance(self.units, int) or self.units not in range(2, MAX_UNITS + 1, 2):
            raise ValueError(f"units must be even, from 2 to {MAX_UNITS}, got {self.units!r}")
        if self.layout not in LAYOUTS:
            raise ValueError(f"unknown layout {self.layout!r}")


@dataclass(frozen=True)
class Recipe:
    """Tuned for ten minutes on two CPU cores."""

    seed: int = 0
    vocabulary_size: int = 8000
    batch_tokens: int = 1500
    sampled_subwords: int = 600
    learning_rate: float = 0.005
    learning_rate_without_norm: float = 0.002
    warm_up_steps: int = 50
    clip_norm: float = 1.0
    weight_decay: float = 0.14
    label_smoothing: float = 0.1

    def peak_rate(self, norm: str) -> float:
        return self.learning_rate_without_norm if norm == "none" else self.learning_rate

    def schedule(self, step: int, fraction_done: float) -> float:
        """The share of the peak rate: warms up, holds, then falls to zero as the budget ends."""
        return min((step + 1) / self.warm_up_steps, 1.0, (1 - fraction_done) / 0.7)

    def dropout(self, passes: float) -> float:
        """Grows with the passes over the corpus, since only repetition lets a model memorise.

        On 20,000 of Tatoeba's pairs, with 128 units and 20 epochs, the rule's 0.3 gave a dev BLEU
        of 30.6, and no dropout 28.1 (one seed).
        """
        return min(round(3 * math.log2(max(passes / 5, 1))), 7) / 20


@dataclass
class Run:
    """The budget of a training run, and how far it has come. Stored in checkpoint.npz."""

    corpus: str  # A fingerprint of the training pairs.
    seed: int
    minutes: float | None = 10.0  # The budget is either this or `epochs`.
    epochs: int | None = None
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)
    dev_losses: list[tuple[int, float]] = field(default_factory=list)  # (step, loss)
    learning_rate: float | None = None  # With None, here or for dropout, `Recipe` decides.
    dropout: float | None = None
    best_step: int = 0

    def __post_init__(self) -> None:
        budget = self.minutes or self.epochs or math.nan
        numbers = [budget, self.seconds, self.learning_rate or 0, self.dropout or 0, *self.losses]
        numbers += [step + loss for step, loss in self.dev_losses]
        if not all(map(math.isfinite, numbers)) or budget < 0 or not 0 <= self.seed < 2**31:
            raise ValueError("the budget, the seed or the losses are out of range")

    @property
    def step(self) -> int:
        return len(self.losses)

    def fraction_done(self, steps_per_epoch: int) -> float:
        if self.minutes:
            return self.seconds / (60 * self.minutes)
        assert self.epochs
        return self.step / (self.epochs * steps_per_epoch)

    def passes(self, steps_per_epoch: int) -> float:
        """The epochs that the whole budget allows, at the speed so far."""
        if self.minutes:
            return self.step / steps_per_epoch / (self.fraction_done(steps_per_epoch) or 1)
        assert self.epochs
        return self.epochs
