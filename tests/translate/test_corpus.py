"""Files as people have them give the pairs of a clean file, or one clear error."""

import csv
import gzip
import io
import unicodedata
import zipfile

import pytest

from examples.translate import files, grammar
from examples.translate.corpus import Pair, hold_out, read_pairs
from examples.translate.files import replacing
from examples.translate.messages import UserError

from .conftest import assert_refused, tsv

PAIRS = [
    Pair("Is it summer?", "Est-ce l'été ?"),
    Pair('"Yes," he said.', "« Oui », dit-il."),
    Pair('"Go."', '"Va."'),
    Pair('A 5" nail; a cat.', "一只猫。"),
]
TEXT = tsv(PAIRS)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def spreadsheet(rows, quoting=csv.QUOTE_MINIMAL):
    buffer = io.StringIO()
    csv.writer(buffer, "excel-tab", quoting=quoting).writerows(rows)
    return buffer.getvalue()


def write(folder, *contents):
    paths = [folder / f"corpus{n}" for n in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return paths


SAME = {
    "clean": TEXT,
    "no final newline": TEXT.rstrip(),
    "third column": TEXT.replace("\n", "\tCC BY 2.0\n"),
    "empty cells and rows": TEXT.replace("\n", "\t\t\t\n\t\t\n"),
    "header": "Source\tTarget\n" + TEXT,
    "header with the target first": "Target\tsource\n" + tsv(pair[::-1] for pair in PAIRS),
    "header with the source second": "fr\tsrc\n" + tsv(pair[::-1] for pair in PAIRS),
    "bom": TEXT.encode("utf-8-sig"),
    "bom on every line": TEXT.replace("\n", "\n\ufeff"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n" + TEXT.replace("\n", "\n \n\n"),
    "no-break spaces": TEXT.replace(" ?", "\u202f?").replace(" ", "\xa0"),
    "separators inside a sentence": TEXT.replace("it ", "it\u2028").replace("he ", "he\f"),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "utf-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "spreadsheet": spreadsheet(PAIRS).encode("utf-16"),
    "all cells quoted": spreadsheet(PAIRS, csv.QUOTE_ALL),
    "line break in a cell": spreadsheet(PAIRS).replace("Is it summer?", '"Is it\nsummer?"'),
    "tab in a cell": spreadsheet(PAIRS).replace("Is it summer?", '"Is it\tsummer?"'),
    "gzip": gzip.compress(TEXT.encode()),
    "zip": zipped({"_about.txt": "About", "fra.txt": TEXT}),
    "zip of a folder": zipped({"d/": "", "d/fra.txt": TEXT, "__MACOSX/d/._fra.txt": "x"}),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_pairs(form, tmp_path, capsys):
    assert read_pairs(write(tmp_path, SAME[form])) == PAIRS
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "pairs",
    [
        [Pair('"Go."', '"Va."'), Pair("Run.", "Cours.")],
        [Pair('"Well, go', "Va"), Pair("Run", 'Cours, vite"')],
    ],
    ids=["whole cell", "closed on another line"],
)
def test_dialogue_keeps_its_quotes(pairs, tmp_path):
    assert read_pairs(write(tmp_path, tsv(pairs))) == pairs


def test_aligned_files_stay_aligned_past_a_missing_sentence(tmp_path, capsys):
    source, target = "one\n\ntwo\nthree\n\n", "un\r\n\r\n\r\ntrois".encode("utf-16")
    pairs = read_pairs(write(tmp_path, source, gzip.compress(target)))
    assert pairs == [("one", "un"), ("three", "trois")]
    assert "1 of 3 lines, first at line 3" in capsys.readouterr().err


def test_malformed_lines_are_counted_from_the_first(tmp_path, capsys):
    text = "a\tb\n\nno tab\n\tno source\na\tb\tc\td\n" + TEXT
    assert read_pairs(write(tmp_path, text)) == [("a", "b"), *PAIRS]
    assert "3 of 8 lines, first at line 3" in capsys.readouterr().err


def test_a_stray_tab_is_reported(tmp_path, capsys):
    read_pairs(write(tmp_path, TEXT + "Good\tday.\tBonjour.\n"))
    assert "third column on only 1 lines, first at line 5" in capsys.readouterr().err


REFUSED = {
    "empty": ([""], "no sentences"),
    "blank": (["\ufeff \r\n\t\n"], "no sentences"),
    "windows-1252": (["a\tb\nsummer\tété\n".encode("cp1252")], "line 2 is not valid UTF-8"),
    "utf-16 with no mark": (["a\tb\n".encode("utf-16-le")], "UTF-16"),
    "utf-32": ([TEXT.encode("utf-32")], "UTF-32"),
    "commas": (["a,b\nc,d\n"], "tab-separated columns, found 1"),
    "numbered": (["1\ta\tb\n2\tc\td\n"], "first column holds numbers"),
    "cut gzip": ([gzip.compress(TEXT.encode())[:-9]], "cannot unpack"),
    "cut zip": ([zipped({"fra.txt": TEXT})[:-30]], "cannot unpack"),
    "two files in a zip": ([zipped({"a.txt": TEXT, "b.txt": TEXT})], "holds 2"),
    "xlsx": ([zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""})], "tab-separated"),
    "unequal": (["a\nb\nc\n", "a\nb\n"], "has 3 lines"),
    "two tables": ([TEXT, TEXT], "have columns"),
    "three files": (["a", "b", "c"], "one file or two"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_bad_file_is_refused_before_training(form, tmp_path, cli):
    contents, cause = REFUSED[form]
    paths = write(tmp_path, *contents)
    assert_refused(cli("train", "--train", *paths, "--out", tmp_path / "out"), paths[0], cause)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("form", [tsv, spreadsheet])
def test_a_huge_line_is_read_like_any_other(form, tmp_path):
    pairs = [*PAIRS, Pair("word " * 30_000 + "end", "mot")]
    assert read_pairs(write(tmp_path, form(pairs))) == pairs


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped({"a.txt": data})])
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 4000), ("MAX_LINES", 1000)])
def test_a_file_is_read_up_to_each_limit(pack, limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(files, limit, value)
    assert len(read_pairs(write(tmp_path, pack(b"a\tb\n" * 1000)))) == 1000
    with pytest.raises(UserError, match=f"corpus0 .* limit of {value:,}"):
        read_pairs(write(tmp_path, pack(b"a\tb\n" * 1001)))


def test_a_missing_file_is_named_with_its_flag(tmp_path, corpus, cli):
    result = cli("train", "--train", corpus, "--dev", tmp_path / "gone", "--out", tmp_path)
    assert_refused(result, "--dev", tmp_path / "gone")


def test_hold_out_keeps_the_translations_of_a_source_together():
    pairs = grammar.generate(200)
    pairs += [Pair(source.upper(), "Autre.") for source, _ in pairs]
    train, dev = hold_out(pairs)
    assert len(dev) == 20
    assert sorted(train + dev) == sorted(pairs)
    assert not {p.source.lower() for p in train} & {p.source.lower() for p in dev}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    [path] = write(tmp_path, "old")

    def fail():
        with replacing(path) as file:
            file.write(b"half")
            raise OSError("disk full")

    with pytest.raises(UserError, match=f"cannot write {path}: disk full"):
        fail()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
