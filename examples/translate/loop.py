"""The training loop: budget, progress bar, best weights, checkpoints and interruptions."""

import contextlib
import math
import signal
import statistics
import sys
import time
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from . import migrations, plots
from .batches import Batches
from .folder import Arrays, ModelFolder, assign
from .messages import UserError, say
from .settings import Run
from .trainer import Trainer
from .vocabulary import Example

CHECKPOINT_SECONDS = 45
# Scorings follow the budget and not the clock, so that --epochs gives one model for one seed.
SCORINGS = 10
SCORED_PAIRS = 1000
BEST = "best."  # Ahead of a weight's name in the checkpoint.


class Loop:
    """Trains until a run's budget is spent, and keeps the weights that do best on dev."""

    def __init__(
        self,
        trainer: Trainer,
        train: Sequence[Example],
        dev: Sequence[Example],
        run: Run,
        out: ModelFolder,
    ) -> None:
        self._trainer, self._run, self._out = trainer, run, out
        self._weights = trainer.model.named_weights()
        self._batches = Batches(train, trainer.recipe.batch_tokens, run.seed)
        spread = dev[:: math.ceil(len(dev) / SCORED_PAIRS)]
        self._dev = list(Batches(spread, trainer.recipe.batch_tokens, run.seed).epoch(0))
        self._best: Arrays = {}
        self._best_accuracy = 0.0

    def restore(self, checkpoint: Arrays) -> None:
        checkpoint = migrations.checkpoint(
            checkpoint, self._run, self._weights, self._trainer.rotation
        )
        best = {n.removeprefix(BEST): a for n, a in checkpoint.items() if n.startswith(BEST)}
        if best:  # Scored again, because --dev may have changed.
            assign(self._weights, best)
            self._best, self._best_accuracy = best, self._trainer.score(self._dev)[1]
        assign(
            self._trainer.variables, {n: a for n, a in checkpoint.items() if not n.startswith(BEST)}
        )

    def fit(self) -> None:
        """Leaves the best weights in the folder. Ctrl-C or SIGTERM saves before it stops."""
        run, out = self._run, self._out
        with _deferred_signals() as signals:
            if self._done() >= 1:
                say(
                    "The budget is already spent; give more --minutes or --epochs to train further."
                )
                out.save_weights(self._best or self._weights)  # They may be lost or damaged.
            else:
                out.describe(*out.read_description())  # The checkpoint is about to be in FORMAT.
                self._save()  # So that even a run killed at once can be resumed.
                self._steps(signals)
                self._save()
        plots.losses(run, out.plot)
        if signals:
            say(f"Saved step {run.step} in {out.path}. Repeat the command with --resume to go on.")
            raise SystemExit(128 + signals[0])
        if self._best and run.best_step != run.step:
            say(f"Kept the weights of step {run.best_step}, which did best on the dev set.")

    def _done(self) -> float:
        return min(self._run.fraction_done(len(self._batches)), 1)

    def _steps(self, signals: list[int]) -> None:
        run, recipe = self._run, self._trainer.recipe
        peak_rate = run.learning_rate or recipe.peak_rate(self._trainer.model.architecture.norm)
        stream, done = self._batches.from_step(run.step), self._done()
        started = saved = time.monotonic()
        earlier_seconds, tokens = run.seconds, 0
        with _progress_bar(done) as bar:
            while done < 1 and not signals:
                rate, dropout = peak_rate * recipe.schedule(run.step, done), self._dropout()
                loss, norm, count = self._trainer.step(next(stream), run.step, rate, dropout)
                self._require_finite(loss + norm, run.step + 1)
                now = time.monotonic()
                tokens += count
                run.losses.append(loss)
                run.seconds = earlier_seconds + now - started
                before, done = done, self._done()

                bar.set_postfix_str(
                    f"epoch {run.step / len(self._batches):.2f}, "
                    f"loss {statistics.fmean(run.losses[-50:]):.3f}, dropout {dropout:.2f}, "
                    f"{tokens / (now - started):,.0f} tokens/s",
                    refresh=False,
                )
                bar.update(done - bar.n)
                if int(done * SCORINGS) > int(before * SCORINGS):
                    self._score()
                if now - saved >= CHECKPOINT_SECONDS and done < 1:
                    self._save()
                    saved = now

    def _dropout(self) -> float:
        if self._run.dropout is not None:
            return self._run.dropout
        return self._trainer.recipe.dropout(self._run.passes(len(self._batches)))

    def _score(self) -> None:
        """Judges by accuracy: the loss turns up while translations are still improving."""
        loss, accuracy = self._trainer.score(self._dev)
        self._require_finite(loss, self._run.step)
        self._run.dev_losses.append((self._run.step, loss))
        if accuracy >= self._best_accuracy:
            self._best = {name: weight.numpy() for name, weight in self._weights.items()}
            self._best_accuracy, self._run.best_step = accuracy, self._run.step

    def _require_finite(self, value: float, step: int) -> None:
        if not math.isfinite(value):
            raise UserError(
                f"training diverged at step {step}; {self._out.path} keeps the last checkpoint, "
                "so try --resume with a lower --learning-rate"
            )

    def _save(self) -> None:
        best = {BEST + name: array for name, array in self._best.items()}
        self._out.save(self._best or self._weights, self._trainer.variables | best, self._run)


def _progress_bar(done: float) -> tqdm:
    return tqdm(
        total=1.0,
        initial=done,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=0.2 if sys.stderr.isatty() else 15,  # A log file keeps every update.
        maxinterval=60,
        miniters=0,
    )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM in a list, so that neither lands in the middle of an update."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
