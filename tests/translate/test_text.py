"""From a stream of bytes to lines, and from a line to sentences."""

import pytest

from examples.translate import sentences
from examples.translate.messages import UserError
from examples.translate.text import read_lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_do_not_depend_on_where_chunks_end(encoding, end):
    lines = ["été", "", "猫 🐈"]
    data = end.join(lines).encode(encoding)
    for size in (1, 3, len(data)):
        chunks = [data[n : n + size] for n in range(0, len(data), size)]
        assert [line for block in read_lines(chunks, "input") for line in block] == lines


def test_a_line_is_not_held_back_for_the_next():
    chunks = iter([b"ab\n", b"b\n\xff"])
    blocks = read_lines(chunks, "input")
    assert next(blocks) == ["ab"]
    with pytest.raises(UserError, match="input: line 3 is not valid UTF-8"):
        next(blocks)


@pytest.mark.parametrize(
    "parts",
    [
        [],
        ["I am tired.", "Tom is here.", "We are happy."],
        ["really?!", "yes...", "so do I.", "and you"],
        ["Mr. J. Smith paid 3.50 at 5 p.m. today.", "I am 20.", "It's Tom's."],
        ['"Why?" he asked.', '"Go."', "She went."],
        ["« Quoi ? » dit-il.", "« Rien ! »", "Bon."],
        ["我累了。", "「汤姆在吗？」"],
        ["मैं थक गया हूँ।", "Tom is here."],
    ],
)
def test_a_line_splits_into_its_sentences_and_joins_again(parts):
    line = " ".join(parts).replace("。 ", "。")
    assert sentences.split(line) == parts
    assert sentences.join(parts) == line
