"""The command line: its flags, and errors as one line."""

import argparse
import io
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import commands
from .grid import STEPS
from .messages import UserError, say
from .settings import BEAM, CELLS, MAX_BEAM, MAX_UNITS, NORMS, PRECISIONS, Architecture, Recipe, Run


def _number(kind: type, valid: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return parse


def _folder(text: str) -> Path:
    if os.path.exists(text) and not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"expected a folder, but {text!r} is a file")
    return Path(text)


_MINUTES = _number(float, lambda m: 0 < m < math.inf, "a positive number")
_COUNT = _number(int, lambda n: n > 0, "a positive whole number")
_SEED = _number(int, lambda n: 0 <= n < 2**31, "a whole number from 0 to 2147483647")
_UNITS = _number(
    int, range(2, MAX_UNITS + 1, 2).__contains__, f"an even number from 2 to {MAX_UNITS}"
)
_BEAM = _number(int, lambda n: 1 <= n <= MAX_BEAM, f"a whole number from 1 to {MAX_BEAM}")
_RATE = _number(float, lambda r: 0 < r <= 1, "a number above 0 and at most 1")
_DROPOUT = _number(float, lambda p: 0 <= p <= 0.9, "a number from 0 to 0.9")
_CORPUS = "a tab-separated file (or a zip or .gz of one), two aligned files, or the word tatoeba"
_NORMS = "fused is our layers, composite the same on standard ops, and none Keras' with no norm"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m examples.translate", description="Train and run a small translator."
    )
    subparsers = parser.add_subparsers(required=True)

    def command(function: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        text = function.__doc__
        sub = subparsers.add_parser(
            function.__name__, help=text, description=text, allow_abbrev=False
        )
        sub.set_defaults(command=function)
        return sub

    def corpus(sub: argparse.ArgumentParser, flag: str) -> None:
        sub.add_argument(flag, nargs="+", required=True, metavar="FILE", help=_CORPUS)

    def folder(sub: argparse.ArgumentParser, flag: str, text: str = "the model folder") -> None:
        sub.add_argument(flag, type=_folder, required=True, metavar="DIR", help=text)

    def beam(sub: argparse.ArgumentParser) -> None:
        text = f"hypotheses kept in search; 1 is greedy; default: {BEAM}"
        sub.add_argument("--beam", type=_BEAM, default=BEAM, metavar="K", help=text)

    # Flags that describe the model default to None, so that --resume can tell which were given.
    train = command(commands.train)
    corpus(train, "--train")
    train.add_argument("--dev", nargs="+", metavar="FILE", help="default: held out from --train")
    folder(train, "--out")
    budget = train.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=_MINUTES, metavar="M", help=f"default: {Run.minutes:g}")
    budget.add_argument("--epochs", type=_COUNT, metavar="N", help="passes over the corpus")
    train.add_argument("--cell", choices=CELLS, help=f"default: {Architecture.cell}")
    train.add_argument("--norm", choices=NORMS, help=f"{_NORMS}; default: {Architecture.norm}")
    train.add_argument("--units", type=_UNITS, metavar="H", help=f"default: {Architecture.units}")
    train.add_argument(
        "--seed", type=_SEED, metavar="S", help="default: 0; with --epochs, it fixes the model"
    )
    rates = f"{Recipe.learning_rate}, or {Recipe.learning_rate_without_norm} with --norm none"
    train.add_argument("--learning-rate", type=_RATE, metavar="R", help=f"peak; default: {rates}")
    train.add_argument(
        "--dropout", type=_DROPOUT, metavar="P", help="default: by the passes over the corpus"
    )
    train.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of the large products in training; default: bfloat16 if the processor has it",
    )
    beam(train)
    train.add_argument(
        "--resume",
        action="store_true",
        help="go on from the last checkpoint; the budget, --learning-rate and --dropout may change",
    )
    train.add_argument("--overwrite", action="store_true", help="replace the model in --out")

    translate = command(commands.translate)
    folder(translate, "--model")
    beam(translate)
    translate.add_argument(
        "--attention", type=Path, metavar="FILE.png", help="draw the first sentence's alignment"
    )

    evaluate = command(commands.evaluate)
    folder(evaluate, "--model")
    corpus(evaluate, "--data")
    beam(evaluate)

    stability = command(commands.stability)
    corpus(stability, "--train")
    folder(stability, "--out", "the folder for the plots")
    stability.add_argument(
        "--steps", type=_COUNT, default=STEPS, metavar="N", help=f"default: {STEPS}"
    )

    demo = command(commands.demo)
    folder(demo, "--out")
    demo.add_argument("--minutes", type=_MINUTES, default=1.5, metavar="M", help="default: 1.5")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Whatever the locale, like the input.
    try:
        arguments.command(arguments)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except (UserError, OSError) as error:
        say(f"error: {error}")
        return 1
    except MemoryError:
        say("error: out of memory; use a smaller corpus, or fewer --units")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
