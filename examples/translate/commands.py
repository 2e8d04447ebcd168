"""The five commands. Each checks its input before it imports TensorFlow, which takes seconds."""

import contextlib
import functools
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from . import grammar, tatoeba
from .corpus import Pair, fingerprint, hold_out, read_pairs
from .files import CHUNK_BYTES
from .folder import ModelFolder, reading
from .messages import UserError, say, warn
from .settings import BEAM, Architecture, Recipe, Run
from .text import clean, read_lines
from .vocabulary import Vocabulary

DEMO_PAIRS = 20_000
DEMO_CORPUS = "synthetic (generated from a grammar)"


def train(arguments: Namespace) -> None:
    """Train a model, then show sample translations and scores on the dev set."""
    out = ModelFolder(arguments.out)
    if not (arguments.resume or arguments.overwrite):
        if out.holds_model() or out.replacement.holds_model():
            raise UserError(f"--out {out.path} holds a model; add --resume or --overwrite")
        _refuse_stray_files(out, "add --overwrite or choose another")
    starts_again = arguments.overwrite and not arguments.resume
    with out.announcing() if starts_again else contextlib.nullcontext():
        pairs, dev = _train_and_dev(arguments.train, arguments.dev)
        _train(arguments, pairs, dev, " and ".join(Path(name).name for name in arguments.train))


def demo(arguments: Namespace) -> None:
    """Train on a small synthetic English-French corpus; nothing is downloaded."""
    out = ModelFolder(arguments.out)
    for folder in (out, out.replacement):
        if folder.holds_model() and folder.read_description()[1] != DEMO_CORPUS:
            raise UserError(
                f"--out {out.path} holds a model that is not the demo's; choose another"
            )
    if not (out.description.is_file() and out.read_description()[1] == DEMO_CORPUS):
        _refuse_stray_files(out, "choose another")
    say(f"The demo's corpus is {DEMO_CORPUS}.")
    unset = dict.fromkeys(
        [
            "epochs",
            "cell",
            "norm",
            "units",
            "seed",
            "learning_rate",
            "dropout",
            "precision",
            "resume",
        ]
    )
    flags = Namespace(**vars(arguments), **unset, overwrite=True, beam=BEAM)
    _train(flags, *hold_out(grammar.generate(DEMO_PAIRS)), DEMO_CORPUS)
    print("These scores are on synthetic text. For real text, run `train --train tatoeba`.")


def translate(arguments: Namespace) -> None:
    """Translate standard input, one line out for each line in."""
    picture = arguments.attention
    if picture and (picture.suffix.lower() != ".png" or not picture.parent.is_dir()):
        raise UserError(f"--attention {picture}: expected a .png file in a folder that exists")
    folder = ModelFolder(arguments.model)
    folder.read_description()
    from . import plots
    from .translator import Translator

    translator, count = Translator.load(folder.path, arguments.beam), 0
    # read1 returns what has arrived: a line from a slow pipe, thousands to batch from a file.
    read = functools.partial(sys.stdin.buffer.read1, CHUNK_BYTES)  # type: ignore[union-attr]
    for lines in read_lines(iter(read, b""), "standard input"):
        print(*translator.translate(lines, first_line=count + 1), sep="\n", flush=True)
        count += len(lines)
        if picture and (first := next(filter(clean, lines), None)):
            plots.attention(*translator.align(first), picture)
            picture = None
    if picture:
        warn(f"there was no sentence to draw in {picture}")


def evaluate(arguments: Namespace) -> None:
    """Print sacreBLEU and chrF, with their signatures."""
    folder = ModelFolder(arguments.model)
    folder.read_description()
    pairs = _read("--data", arguments.data, "test")
    from .translator import Translator, scores

    translator = Translator.load(folder.path, arguments.beam)
    print(scores(translator.translate([pair.source for pair in pairs]), pairs))


def stability(arguments: Namespace) -> None:
    """Train deep seq2seq models with and without the norm, and plot the outcome."""
    pairs, dev = _train_and_dev(arguments.train, None)
    arguments.out.mkdir(parents=True, exist_ok=True)
    from .stability import compare

    compare(pairs, dev, arguments.steps, arguments.out)


def _refuse_stray_files(out: ModelFolder, advice: str) -> None:
    if names := ", ".join(file.name for file in out.files()):
        raise UserError(f"--out {out.path} has {names}, which training would replace; {advice}")


def _read(flag: str, names: list[str], tatoeba_split: str) -> list[Pair]:
    if names == ["tatoeba"]:
        return tatoeba.load()[tatoeba_split]
    if len(names) > 2:
        raise UserError(f"{flag} takes one file or two aligned files, got {' '.join(names)}")
    try:
        return read_pairs([Path(name) for name in names])
    except OSError as error:
        raise UserError(f"{flag} {error.filename}: {error.strerror}") from None


def _train_and_dev(train: list[str], dev: list[str] | None) -> tuple[list[Pair], list[Pair]]:
    if train == ["tatoeba"] and not dev:
        splits = tatoeba.load()
        return splits["train"], splits["dev"]
    pairs = _read("--train", train, "train")
    return (pairs, _read("--dev", dev, "dev")) if dev else hold_out(pairs)


def _start(arguments: Namespace, pairs: list[Pair]) -> tuple[Architecture, Vocabulary, Run]:
    given = {flag: getattr(arguments, flag) for flag in ("cell", "norm", "units")}
    architecture = Architecture(**{flag: value for flag, value in given.items() if value})
    vocabulary = Vocabulary.learn(pairs, Recipe.vocabulary_size)
    return architecture, vocabulary, Run(fingerprint(pairs), arguments.seed or 0)


def _resume(
    arguments: Namespace, pairs: list[Pair], out: ModelFolder
) -> tuple[Architecture, Vocabulary, Run]:
    (architecture, trained_on), run = out.read_description(), out.read_run()
    for flag, stored in {**asdict(architecture), "seed": run.seed}.items():
        if (given := getattr(arguments, flag, None)) not in (None, stored):
            raise UserError(f"--{flag} {given}: {out.path} was started with --{flag} {stored}")
    if run.corpus != fingerprint(pairs):
        raise UserError(
            f"{out.path} was started on other pairs ({trained_on}); "
            "--resume needs the same --train, and --dev if it had one"
        )
    return architecture, out.read_vocabulary(), run


def _train(arguments: Namespace, pairs: list[Pair], dev: list[Pair], corpus_name: str) -> None:
    home = ModelFolder(arguments.out)
    home.finish_moving()
    out = home.replacement if home.replacement.path.is_dir() else home
    unstarted = home.unstarted_replacement()
    nothing_saved = unstarted or not out.checkpoint.exists()
    resume = arguments.resume and not (arguments.overwrite and nothing_saved)
    if resume:
        if unstarted:
            raise UserError(
                f"the --overwrite of {home.path} stopped before its first checkpoint; add "
                f"--overwrite to start it again, or delete {unstarted} to resume the run before it"
            )
        architecture, vocabulary, run = _resume(arguments, pairs, out)
        checkpoint = out.read_arrays(out.checkpoint)
    else:
        if home.files():
            out = home.replacement
        architecture, vocabulary, run = _start(arguments, pairs)
    if arguments.minutes or arguments.epochs:
        run.minutes, run.epochs = arguments.minutes, arguments.epochs
    run.learning_rate = arguments.learning_rate or run.learning_rate
    run.dropout = run.dropout if arguments.dropout is None else arguments.dropout
    examples, dev_examples = vocabulary.examples(pairs, "training"), vocabulary.examples(dev, "dev")
    from .loop import Loop
    from .trainer import Trainer, fastest_precision
    from .translator import Translator, scores

    precision = arguments.precision or fastest_precision()
    trainer = Trainer(architecture, Recipe(seed=run.seed), len(vocabulary), examples, precision)
    loop = Loop(trainer, examples, dev_examples, run, out)
    if resume:
        with reading(out.checkpoint):
            loop.restore(checkpoint)
        say(f"Resuming from step {run.step}, after {run.seconds / 60:.1f} minutes.")
    else:
        trainer.prime(examples)
        out.create(architecture, vocabulary, corpus_name)
        home.announcement.unlink(missing_ok=True)
    say(
        f"{len(examples):,} training pairs, {len(dev):,} dev pairs, {len(vocabulary):,} subwords, "
        f"{trainer.model.count_params():,} weights "
        f"({architecture.cell}, norm {architecture.norm}, {precision})"
    )
    # Shows swapped columns at once.
    say(f"First pair: {pairs[0].source[:200]} -> {pairs[0].target[:200]}")
    if out is not home and home.holds_model():
        say(f"{home.path} keeps its old model until this run, in {out.path}, has finished.")
    loop.fit()

    translator = Translator.load(out.path, arguments.beam)
    translations = translator.translate([pair.source for pair in dev])
    if out is not home:
        home.adopt_replacement()
    for n in range(0, len(dev), -(-len(dev) // 5)):
        print(f"\n   source: {dev[n].source}\n    model: {translations[n]}")
        print(f"reference: {dev[n].target}")
    print(f"\nOn the dev set, after {run.step} steps:\n{scores(translations, dev)}")
    print(f"The model is in {home.path}, and its loss plot is {home.plot}.")
