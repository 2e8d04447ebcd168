"""One SentencePiece vocabulary for both languages."""

import io
import re
from collections.abc import Sequence

import sentencepiece

from .corpus import Pair
from .messages import UserError, warn
from .text import clean

PAD, UNKNOWN, START, END = range(4)
MAX_LENGTH = 100  # Subwords in a sentence, not counting END.
_SUBWORD_CHARACTERS = 16  # At most.
_RESERVED = 4 + 256  # The ids above, and one for each byte.

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")

Example = tuple[list[int], list[int]]  # The subwords of a source and of its target.


class Vocabulary:
    """Turns cleaned text into subword ids and back, with no change to spacing or punctuation."""

    def __init__(self, serialised: bytes) -> None:
        self.serialised = serialised
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(serialised)

    @classmethod
    def learn(cls, pairs: Sequence[Pair], size: int) -> "Vocabulary":
        """Learns up to `size` subwords by byte-pair encoding, or more for a large alphabet."""
        texts = [text for pair in pairs if _may_fit(pair) for text in pair]
        if not texts:
            raise _all_too_long("training")
        # Each character is a subword, and Chinese has thousands. Leave room for longer ones too.
        size = max(size, _RESERVED + 3 * len(set("".join(texts))) // 2 + 2)
        # Subwords may span apostrophes and hyphens ("n'est", "a-t-il"), which shortens sentences.
        # Other punctuation is set apart while learning, so that "chat." is never a subword.
        # SentencePiece would leave out any sentence with U+2585, which it reserves.
        sentences = (
            re.sub(r'[.,!?;:"()]', r" \g<0> ", text).replace("\u2585", "?") for text in texts
        )
        serialised = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=sentences,
                model_writer=serialised,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                max_sentencepiece_length=_SUBWORD_CHARACTERS,
                max_sentence_length=4 * _SUBWORD_CHARACTERS * MAX_LENGTH,  # In bytes.
                split_by_unicode_script=False,
                normalization_rule_name="identity",
                character_coverage=0.9999,
                byte_fallback=True,
                pad_id=PAD,
                unk_id=UNKNOWN,
                bos_id=START,
                eos_id=END,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(f"cannot learn {size} subwords from --train: {error}") from None
        return cls(serialised.getvalue())

    def __len__(self) -> int:
        return len(self._processor)

    def encode(self, sentence: str) -> list[int]:
        return self._processor.encode(sentence)

    def encode_source(self, sentence: str) -> list[int]:
        """Straightens quotes too: a phone's "don’t" means what the corpus's "don't" does."""
        return self.encode(clean(sentence).translate(_STRAIGHT_QUOTES))

    def decode(self, ids: list[int]) -> str:
        return clean(self._processor.decode(ids))  # A byte subword could be a line break.

    def pieces(self, ids: list[int]) -> list[str]:
        return [self._processor.id_to_piece(i) for i in ids]

    def examples(self, pairs: Sequence[Pair], name: str) -> list[Example]:
        """Encodes the pairs, and skips those with a side longer than MAX_LENGTH."""
        encoded = ((self.encode_source(s), self.encode(t)) for s, t in filter(_may_fit, pairs))
        kept = [example for example in encoded if max(map(len, example)) <= MAX_LENGTH]
        if not kept:
            raise _all_too_long(name)
        if skipped := len(pairs) - len(kept):
            warn(f"skipped {skipped} of {len(pairs)} {name} pairs: over {MAX_LENGTH} subwords")
        return kept


def _may_fit(pair: Pair) -> bool:
    return max(map(len, pair)) <= MAX_LENGTH * _SUBWORD_CHARACTERS


def _all_too_long(name: str) -> UserError:
    return UserError(f"every {name} pair is longer than the limit of {MAX_LENGTH} subwords")
