"""The five commands. Each checks its input before it imports TensorFlow, which takes seconds."""

import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from . import grammar, tatoeba
from .corpus import Pair, fingerprint, hold_out, read_pairs
from .files import clean, decode, split_lines
from .folder import ModelFolder, restore
from .messages import UserError, say, warn
from .settings import Architecture, Recipe, Run
from .vocabulary import Vocabulary

DEMO_PAIRS = 20_000
DEMO_CORPUS = "synthetic (generated from a grammar)"


def train(arguments: Namespace) -> None:
    """Train a model, then show sample translations and scores on the dev set."""
    out = ModelFolder(arguments.out)
    if out.is_taken() and not (arguments.resume or arguments.overwrite):
        raise UserError(f"--out {out.path} holds a model; add --resume or --overwrite")
    pairs, dev = _train_and_dev(arguments.train, arguments.dev)
    _train(arguments, pairs, dev, " and ".join(Path(name).name for name in arguments.train))


def demo(arguments: Namespace) -> None:
    """Train on a small synthetic English-French corpus; nothing is downloaded."""
    out = ModelFolder(arguments.out)
    if out.is_taken() and out.read_description()[1] != DEMO_CORPUS:
        raise UserError(f"--out {out.path} holds a model that is not the demo's; choose another")
    say(f"The demo's corpus is {DEMO_CORPUS}.")
    unset = dict.fromkeys(["epochs", "cell", "norm", "units", "seed", "resume"])
    _train(
        Namespace(**vars(arguments), **unset), *hold_out(grammar.generate(DEMO_PAIRS)), DEMO_CORPUS
    )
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

    translator = Translator.load(folder)
    # A person gets each answer at once; a file or pipe is read whole, to be sorted into batches.
    for data in sys.stdin.buffer if sys.stdin.isatty() else [sys.stdin.buffer.read()]:
        sentences = split_lines(decode(data, "standard input"))
        for translation in translator.translate(sentences):
            print(translation, flush=True)
        if picture and (first := next(filter(clean, sentences), None)):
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

    print(scores(Translator.load(folder).translate([pair.source for pair in pairs]), pairs))


def stability(arguments: Namespace) -> None:
    """Train with and without the norm in hard settings, and plot the outcome."""
    pairs, dev = _train_and_dev(arguments.train, None)
    arguments.out.mkdir(parents=True, exist_ok=True)
    from .stability import compare

    compare(pairs, dev, arguments.steps, arguments.out)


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


def _resume(arguments: Namespace, pairs: list[Pair]) -> tuple[Architecture, Vocabulary, Run]:
    out = ModelFolder(arguments.out)
    (architecture, trained_on), run = out.read_description(), out.read_run()
    for flag, stored in {**asdict(architecture), "seed": run.seed}.items():
        if (given := getattr(arguments, flag)) not in (None, stored):
            raise UserError(f"--{flag} {given}: {out.path} was started with --{flag} {stored}")
    if run.corpus != fingerprint(pairs):
        raise UserError(
            f"{out.path} was started on other pairs ({trained_on}); "
            "--resume needs the same --train, and --dev if it had one"
        )
    say(f"Resuming from step {run.step}, after {run.seconds / 60:.1f} minutes.")
    return architecture, out.read_vocabulary(), run


def _train(arguments: Namespace, pairs: list[Pair], dev: list[Pair], corpus_name: str) -> None:
    out = ModelFolder(arguments.out)
    architecture, vocabulary, run = (_resume if arguments.resume else _start)(arguments, pairs)
    if arguments.minutes or arguments.epochs:
        run.minutes, run.epochs = arguments.minutes, arguments.epochs
    examples, dev_examples = vocabulary.examples(pairs, "training"), vocabulary.examples(dev, "dev")
    from .loop import fit
    from .trainer import Trainer
    from .translator import Translator, scores

    trainer = Trainer(architecture, Recipe(seed=run.seed), len(vocabulary), examples)
    if arguments.resume:
        restore(trainer.variables, out.checkpoint)
    else:
        out.create(architecture, vocabulary, corpus_name)
    say(
        f"{len(examples):,} training pairs, {len(dev):,} dev pairs, {len(vocabulary):,} subwords, "
        f"{trainer.model.count_params():,} weights ({architecture.cell}, norm {architecture.norm})"
    )
    say(f"First pair: {pairs[0].source} -> {pairs[0].target}")  # Shows swapped columns at once.
    fit(trainer, examples, dev_examples, run, out)

    translations = Translator(trainer.model, vocabulary).translate([pair.source for pair in dev])
    for n in range(0, len(dev), -(-len(dev) // 5)):
        print(f"\n   source: {dev[n].source}\n    model: {translations[n]}")
        print(f"reference: {dev[n].target}")
    print(f"\nOn the dev set, after {run.step} steps:\n{scores(translations, dev)}")
    print(f"The model is in {out.path}, and its loss plot is {out.plot}.")
