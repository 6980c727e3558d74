"""Files as people save them give the pairs of a clean file, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tracemalloc

import pyarrow
import pytest
from openpyxl import Workbook
from pyarrow import parquet
from xopen import xopen

from hf_semisup import InputError, TrainingText
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.parallel import read_pairs
from hf_semisup.corpus.sentences import TextFiles

PAIRS = [("你好", '"Hello," he said'), ("空", "null"), ("无", "NA"), ("七", "007"), ("一；二", "one; two, three")]
ROWS = [{"zh": zh, "en": en} for zh, en in PAIRS]


def read(path, languages=("zh", "en"), encoding="utf-8"):
    return [pair for pair in read_pairs(str(path), languages, encoding) if any(pair)]


def write(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize("inside", ["\u2028", "\x85", "\x0c", "\r"])
@pytest.mark.parametrize(("start", "end", "last"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\n", "\n\n \n")])
def test_only_line_feeds_end_aligned_lines(tmp_path, inside, start, end, last):
    write(tmp_path / "x[1].zh", f"{start}一{end}{end}三{last}")
    write(tmp_path / "x[1].EN", f"one{inside}more\ntwo\nthree\n")
    assert read(tmp_path / "x[1]") == [("一", "one more"), ("", "two"), ("三", "three")]


def test_files_of_different_lengths_are_refused_with_both_counts(tmp_path):
    write(tmp_path / "train.zh", "一\n二\n三\n")
    write(tmp_path / "train.en", "1\n2\n3\n4\n")
    with pytest.raises(InputError, match=r"train.en has 4 lines but .*train.zh has 3"):
        read(tmp_path / "train")


FILES = {
    "plain.tsv": as_tsv(PAIRS),
    "header.TSV": "\ufeff" + as_tsv([("EN", "ZH"), *(pair[::-1] for pair in PAIRS)]).replace("\n", "\r\n"),
    "third.tsv": as_tsv((*pair, "CC-BY someone") for pair in PAIRS),
    "numbered.txt": as_tsv((str(number), zh, str(number), en) for number, (zh, en) in enumerate(PAIRS)),
    "title.tsv": "My corpus\n\n"
    + as_tsv([("id", "Chinese (Simplified)", "English"), ("", "", ""), *(("1", *p) for p in PAIRS)]),
    "joined.tsv": as_tsv([("source", "target"), *PAIRS[:2], ("source", "target"), *PAIRS[2:]]),
    "spreadsheet.tsv": as_csv(PAIRS, delimiter="\t"),
    "all-quoted.tsv": as_csv([("zh", "en"), *PAIRS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "addresses.tsv": as_tsv(
        (f"s_{n}", f"https://a.org/{n}", f"www.b.org/{n}", "news", *pair) for n, pair in enumerate(PAIRS)
    ),
    "mac.csv": as_csv(PAIRS, lineterminator="\r"),
    "plain.csv": as_csv(PAIRS),
    "semicolons.csv": "sep=;\n" + as_csv([("zh-CN", "en_US"), *PAIRS], delimiter=";"),
    "tabs.csv": as_csv([("zh", "en"), *PAIRS], delimiter="\t"),
    "title.csv": as_csv([("Exported", ""), (), ("zh", "en"), ("", ""), *PAIRS], quoting=csv.QUOTE_ALL),
    "flat.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "nested.json": "\n".join(json.dumps({"id": 1, "translation": {"EN": en, "zho_Hans": zh}}) for zh, en in PAIRS),
    "array.json": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", FILES)
def test_tables_keep_their_text_exactly(tmp_path, name):
    assert read(write(tmp_path / name, FILES[name])) == PAIRS


@pytest.mark.parametrize("texts", [['"Hi."', "x"], ['"Open', 'closed"'], ['"Open', '"A ""b"""']])
def test_quotes_in_a_tsv_file_are_text(tmp_path, texts):
    pairs = [("一", text) for text in texts]
    assert read(write(tmp_path / "a.tsv", as_tsv(pairs))) == pairs


@pytest.mark.parametrize("seed", range(20))
def test_any_csv_that_python_writes_reads_back(tmp_path, seed):
    generator = random.Random(seed)
    pairs = [["a" + "".join(generator.choices(',;|\t" 中\n', k=4)) + "z" for _ in range(2)] for _ in range(8)]
    text = as_csv([("zh", "en"), *pairs], delimiter=generator.choice(",;\t|"))
    assert [[text.split() for text in pair] for pair in read(write(tmp_path / "a.csv", text))] == [
        [text.split() for text in pair] for pair in pairs
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'zh,en\n一,"one\n二,two\n', "line 2 has a stray quote"),
        ("a.csv", "zh,en\n一,one\n二,two, too\n", "line 3 has 3 fields"),
        ("a.tsv", "de\tfr\neins\tun\n", "no row names the columns"),
        ("a.tsv", "zh-CN\tzh-TW\ten\n一\t一\tone\n", "zh-CN and zh-TW could each be zh"),
        ("a.tsv", "", "holds no text"),
        ("a.jsonl", '{"zh": "一", "en": "one"}\n{"zh": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"de": "eins", "en": "one"}', "It has: de, en"),
        ("a.jsonl", '{"zh": "一", "en": 1}', "other than text"),
        ("a.jsonl", '{"zh": "一", "en": "\\ud800"}', "other than text"),
        ("a.tmx", "<tmx><body><tu>", "Cannot read"),
        ("a.parquet", "not parquet", "Cannot read"),
        ("a.xlsx", "PK", "Cannot read"),
        ("a.xls", "x", "Save the sheet as XLSX"),
        ("a.tsv", 'zh\ten\n"一\n二"\t"one\ntwo"\n三\t5" wide\n', "line 2 starts a quoted cell"),
        ("a.tsv", "http://a.org/1\thttp://a.org/2\n", "no row names"),
        ("a.zh", "一\n", "common prefix"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / name, text))


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    path = write(tmp_path / "a.tsv", as_tsv([("zh", "en"), *PAIRS]), encoding)
    with pytest.raises(InputError, match=r"a.tsv, line \d .*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == PAIRS


def test_globs_compression_and_parquet(tmp_path):
    (tmp_path / "part1.tsv.gz").write_bytes(gzip.compress(as_tsv(PAIRS[:1]).encode()))
    (tmp_path / "part2.csv.bz2").write_bytes(bz2.compress(as_csv(PAIRS[1:2]).encode()))
    with xopen(tmp_path / "part3.jsonl.zst", "w") as file:
        json.dump(ROWS[2], file)
    parquet.write_table(pyarrow.Table.from_pylist([{"translation": ROWS[3]}]), tmp_path / "part4.parquet")
    for language, text in ROWS[4].items():
        (tmp_path / f"part5.{language}.xz").write_bytes(lzma.compress(text.encode()))
    assert sorted(read(tmp_path / "part*")) == sorted(PAIRS)
    assert read(tmp_path / "part5") == PAIRS[4:]
    (tmp_path / "cut.tsv.gz").write_bytes(gzip.compress(as_tsv(PAIRS * 50).encode())[:-12])
    with pytest.raises(InputError, match=r"Cannot read .*cut"):
        read(tmp_path / "cut.tsv.gz")


def test_a_dataset_is_streamed_in_the_configuration_that_the_languages_name(tmp_path):
    card = "".join(f"- config_name: {name}\n  data_files: {name}.parquet\n" for name in ("de-en", "en-zh"))
    write(tmp_path / "README.md", f"---\nconfigs:\n{card}---\n")
    for name, rows in (("de-en", [{"de": "eins", "en": "one"}]), ("en-zh", ROWS)):
        parquet.write_table(
            pyarrow.Table.from_pylist([{"translation": row} for row in rows]), tmp_path / f"{name}.parquet"
        )
    assert read(tmp_path) == PAIRS
    assert read(f"{tmp_path}:de-en:train", ("de", "en")) == [("eins", "one")]


TMX = """<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "{dtd}" [{entities}]>
<tmx version="1.4"><header/><body>
<tu><note>skip</note><tuv xml:lang="EN-US"><seg>Press <bpt i="1">&lt;b></bpt>OK<ept i="1">&lt;/b></ept> <hi>now</hi>
<!-- no --> &amp; &extra;</seg></tuv><tuv xml:lang="de"><seg>x</seg></tuv>
<tuv lang="zh-CN"><seg>按<ph/>确定</seg></tuv></tu>
<tu><tuv xml:lang="en"><seg>alone</seg></tuv></tu>
</body></tmx>"""


def test_tmx_drops_formatting_and_never_reads_another_file(tmp_path):
    dtd, secret = write(tmp_path / "tmx.dtd", "<!broken"), write(tmp_path / "secret", "secret")
    path = write(tmp_path / "a.tmx", TMX.format(dtd=dtd, entities='<!ENTITY extra "go">'), "utf-16")
    assert read(path) == [("按确定", "Press OK now  & go"), ("", "alone")]
    write(path, TMX.format(dtd=dtd, entities=f'<!ENTITY extra SYSTEM "{secret}">'), "utf-16")
    with pytest.raises(InputError, match="extra"):
        read(path)


@pytest.mark.parametrize("name", ["big.tsv", "big.jsonl", "big.csv"])
def test_a_gigabyte_with_no_newline_is_refused_in_little_memory(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.write(b"word " * 400_000)
        file.truncate(1 << 30)
    tracemalloc.start()
    with pytest.raises(InputError, match="line 1 has over 1,000,000 characters"):
        read(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_further_references_are_read_and_a_short_one_is_refused(tmp_path):
    for name, text in {"zh": "一\n二\n", "en": "one\ntwo\n", "en.2": "a\nb\n"}.items():
        write(tmp_path / f"dev.{name}", text)
    assert HeldOutSet.read(tmp_path / "dev", ("zh", "en"), "dev").references["en"] == [["one", "a"], ["two", "b"]]
    write(tmp_path / "dev.en.2", "a\n")
    with pytest.raises(InputError, match=r"dev.en.2 has 1"):
        HeldOutSet.read(tmp_path / "dev", ("zh", "en"), "dev")


def test_monolingual_text_reads_from_every_format(tmp_path):
    write(tmp_path / "m1.txt", "\ufeffone, too\r\n")
    write(tmp_path / "m2.csv", 'id,Text\n1,"two, too"\n')
    write(tmp_path / "m3.jsonl", '{"text": "three"}\n')
    (tmp_path / "m4.en.gz").write_bytes(gzip.compress(b"four\n"))
    write(tmp_path / "m5.tsv", "zh\ten\n五\tfive\n")
    files, expected = TextFiles(str(tmp_path / "m*"), language="en"), ["one, too", "two, too", "three", "four", "five"]
    assert list(files.lines()) == expected


@pytest.mark.parametrize(
    ("name", "text", "places"),
    [
        ("a.tsv", "fr\tes\nOui\tSí\nNon\tmerci\tNo gracias\nSeul solo\n\nChat\tGato\t\n", ["line 3", "line 4"]),
        (
            "a.jsonl",
            '{"fr":"Oui","es":"Sí"}\n\n{"fr":"un","es":null}\n{"es":"x"}\n{"fr":"Chat","es":"Gato"}',
            ["row 3", "row 4"],
        ),
    ],
)
def test_broken_rows_give_no_pair_and_are_named(tmp_path, name, text, places):
    found = TrainingText("fr", "es", write(tmp_path / name, text))
    assert list(found.pairs) == [("Oui", "Sí"), ("Chat", "Gato")]
    assert found.counts["parallel"].dropped == {"broken row": 2}
    assert found.counts["parallel"].examples == {"broken row": [f"{name}, {place}" for place in places]}


@pytest.mark.parametrize("seed", range(10))
def test_a_spreadsheets_tsv_reads_back_wherever_its_first_quote_is(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("hf_semisup.corpus.spreadsheet._SAMPLE_CHARACTERS", 200)
    generator = random.Random(seed)
    pairs = [[f"句{n}", f"line {n}"] for n in range(60)]
    for row in generator.sample(pairs[40:], 2):
        for side in generator.sample([0, 1], generator.randint(1, 2)):
            row[side] += generator.choice(['"said"', "\nmore"])
    found = read(write(tmp_path / "a.tsv", as_csv(pairs, delimiter="\t")))
    assert found == [tuple(text.replace("\n", " ") for text in pair) for pair in pairs]


@pytest.mark.parametrize("header", [[], [["My memory"], [], ["id", "English", "Chinese"]]])
def test_a_workbook_gives_its_cells(tmp_path, header):
    book = Workbook()
    sheets = [book.active, book.create_sheet()] if header else [book.active]
    for sheet in sheets:
        for row in header + [[n, *pair[:: -1 if header else 1]] for n, pair in enumerate(PAIRS)]:
            sheet.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == PAIRS * len(sheets)


XLIFF = {
    "a.xlf": """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en-US"><body><group>
<trans-unit><source>Good<x ctype="lb"/><g>night</g></source><target>晚<ph>&lt;b></ph>安</target>
<alt-trans><source>no</source><target>不</target></alt-trans></trans-unit></group>
<trans-unit><source>Later</source><target state="needs-translation">Later on</target></trans-unit>
</body></file></xliff>""",
    "a.xliff": """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0"
srcLang="en" trgLang="zh-Hans">
<file><unit>
<segment><source><pc>Good</pc><ph subType="xlf:lb"/>night</source><target>晚安</target></segment>
<segment><source>Later</source></segment></unit></file></xliff>""",
    "a.tmx": """<tmx><body><tu><tuv xml:lang="zh"><seg>晚安</seg></tuv>
<tuv xml:lang="en"><seg>Good<ph>&lt;BR /></ph>night</seg></tuv></tu></body></tmx>""",
}


@pytest.mark.parametrize("name", XLIFF)
def test_translators_files_give_finished_units_with_their_line_breaks_as_spaces(tmp_path, name):
    assert list(filter(all, read(write(tmp_path / name, XLIFF[name])))) == [("晚安", "Good night")]
