"""Splitting a line into sentences, since a model trained on single ones drops the rest."""

import re
from collections.abc import Iterable

# Closing marks stay with their sentence. Chinese and Japanese put no space after theirs.
_END = re.compile(
    r"""[.!?…।؟۔።։](?P<closing>(?:["'”’“)\]]| ?»)*) (?![»!?.])|[。！？]+[”’」』）]* ?"""
)
# A title, an initial other than "I", or the end of "a.m." or "U.S.".
_ABBREVIATION = re.compile(
    r"(?<![\w'’-])(?:Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sra?|Mme|Mlle|vs|[A-HJ-Z]|[^\W\d]\.[^\W\d])\.$"
)


def split(line: str) -> list[str]:
    """Splits a cleaned line after each sentence's last mark."""
    sentences, start = [], 0
    for end in _END.finditer(line):
        abbreviated = _ABBREVIATION.search(line, max(end.start() - 4, 0), end.start() + 1)
        goes_on = end["closing"] and line[end.end()].islower()  # "Why?" he asked.
        if not (abbreviated or goes_on):
            sentences.append(line[start : end.end()].strip())
            start = end.end()
    return [*sentences, line[start:]] if line[start:] else sentences


def join(sentences: Iterable[str]) -> str:
    return re.sub("(?<=[。！？]) ", "", " ".join(filter(None, sentences)))
