"""Sentence pairs, from files of any format or from the rows of a dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from hf_semisup.corpus.columns import find_columns
from hf_semisup.corpus.lines import is_text, read_aligned, tidy
from hf_semisup.corpus.locating import (
    RECORDS,
    SPREADSHEETS,
    format_of,
    is_dataset_name,
    matching_files,
    unpacked,
    with_ending,
)
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.records import hub_dataset, json_records, parquet_records, tmx_records
from hf_semisup.corpus.scripts import refuse_swapped
from hf_semisup.corpus.spreadsheet import spreadsheet_pairs
from hf_semisup.errors import InputError

Row = Mapping[str, Any]
Rows = Iterable[Row] | str | Path  # rows, or the name of a corpus
Sides = tuple[list[str], list[str]]  # in each language one text, or several references


def file_records(path: Path, encoding: str) -> Iterator[Any]:
    if format_of(path) == ".parquet":
        return parquet_records(path)
    return tmx_records(path) if format_of(path) == ".tmx" else json_records(path, encoding)


def _sides(rows: Iterable[Row], languages: Pair, name: str) -> Iterator[Sides]:
    """A side that a row lacks is blank."""
    keys_seen: set[str] = set()
    has_both = False
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"Row {number:,} of {name} is {row!r:.80}. It needs the keys {' and '.join(languages)}.")
        texts = next(
            (one for key, one in row.items() if str(key).lower() == "translation" and isinstance(one, Mapping)), row
        )
        keys, values = tuple(map(str, texts)), list(texts.values())
        try:
            places = find_columns(keys, languages)
        except InputError as error:
            raise InputError(f"In row {number:,} of {name}, {error}") from None
        has_both = has_both or None not in places
        if not has_both:
            keys_seen.update(keys[:20] if len(keys_seen) < 20 else ())
        found = [None if place is None else values[place] for place in places]
        sides = [one if isinstance(one, list | tuple) else [one] for one in found]
        if not all(text is None or (isinstance(text, str) and is_text(text)) for side in sides for text in side):
            raise InputError(f"Row {number:,} of {name} holds something other than text: {row!r:.80}.")
        source, target = ([tidy(text or "") for text in side or [""]] for side in sides)
        yield source, target
    if keys_seen and not has_both:
        raise InputError(
            f'No row of {name} has both {" and ".join(languages)}, at the top or under "translation". '
            f"It has: {', '.join(sorted(keys_seen))}."
        )


def _aligned_sides(prefix: str, languages: Pair, encoding: str, with_references: bool) -> Iterator[Sides]:
    """Further references for `dev.en` are `dev.en.2`, `dev.en.3` and so on."""
    files: list[list[Path]] = []
    for language in languages:
        if not (first := with_ending(prefix, language)):
            raise InputError(f"{prefix}.{language} does not exist. Aligned text needs a file for each language.")
        further = (with_ending(prefix, f"{language}.{number}") for number in count(2)) if with_references else ()
        files.append([first, *filter(None, takewhile(bool, further))])
    split = len(files[0])
    return ((list(texts[:split]), list(texts[split:])) for texts in read_aligned(files[0] + files[1], encoding))


def _file_sides(path: Path, languages: Pair, encoding: str) -> Iterator[Sides]:
    if format_of(path) in RECORDS:
        return _sides(file_records(path, encoding), languages, str(path))
    if format_of(path) not in (*SPREADSHEETS, ".txt"):
        raise InputError(
            f"{path} is not a TSV, CSV, JSONL, Parquet or TMX file. For aligned files give their common prefix, "
            f"such as {unpacked(path).with_suffix('')}."
        )
    pairs = spreadsheet_pairs(path, languages, encoding, is_csv=format_of(path) == ".csv")
    return (([source], [target]) for source, target in pairs)


def _read(corpus: str, languages: Pair, encoding: str, split: str) -> Iterator[Sides]:
    if languages[0] == languages[1]:
        raise InputError(f"The source and target language are both {languages[0]!r}. Give two different codes.")
    endings = {f".{language.lower()}" for language in languages}
    if any(with_ending(corpus, language) for language in languages):
        yield from _aligned_sides(corpus, languages, encoding, split != "train")
    elif Path(corpus).exists() and not Path(corpus).is_dir():
        yield from _file_sides(Path(corpus), languages, encoding)
    elif files := matching_files(corpus) or [one for one in matching_files(f"{corpus}.*") if format_of(one) in endings]:
        for prefix in dict.fromkeys(unpacked(path).with_suffix("") for path in files if format_of(path) in endings):
            yield from _aligned_sides(str(prefix), languages, encoding, split != "train")
        for path in files:
            if format_of(path) not in endings:
                yield from _file_sides(path, languages, encoding)
    elif is_dataset_name(corpus):
        yield from _sides(hub_dataset(corpus, languages, split), languages, corpus)
    else:
        raise InputError(
            f"There is no {corpus}.{languages[0]} and {corpus}.{languages[1]}, and no file {corpus}. A corpus is the "
            "prefix of two aligned files, one TSV, CSV, JSONL, Parquet or TMX file, a glob, or a Hub dataset."
        )


def read_pairs(corpus: str, languages: Pair, encoding: str = "utf-8") -> Iterator[Pair]:
    return ((source[0], target[0]) for source, target in _read(corpus, languages, encoding, "train"))


def pairs_of(rows: Rows, languages: Pair, name: str, encoding: str = "utf-8") -> Iterator[Pair]:
    if isinstance(rows, str | Path):
        return read_pairs(str(rows), languages, encoding)
    return ((source[0], target[0]) for source, target in _sides(rows, languages, name))


@dataclass(frozen=True)
class HeldOutSet:
    """A dev or test set: for each language, each sentence's references. The first is the other direction's input."""

    references: dict[str, list[list[str]]]

    @classmethod
    def read(cls, rows: Rows, languages: Pair, name: str, encoding: str = "utf-8") -> "HeldOutSet":
        split = "test" if name == "the test set" else "validation"
        found = (
            _read(str(rows), languages, encoding, split)
            if isinstance(rows, str | Path)
            else _sides(rows, languages, name)
        )
        kept = [sides for sides in found if sides[0][0] and sides[1][0]]
        if not kept:
            raise InputError(f"{name} holds no sentence pair.")
        references = {language: [sides[index] for sides in kept] for index, language in enumerate(languages)}
        for language, sentences in references.items():
            if len({len(texts) for texts in sentences}) > 1:
                raise InputError(f"Every row of {name} needs the same number of {language} references.")
        held_out = cls(references)
        refuse_swapped(held_out.pairs(), languages, name)
        return held_out

    def inputs(self, language: str) -> list[str]:
        return [texts[0] for texts in self.references[language]]

    def pairs(self) -> list[Pair]:
        return list(zip(*map(self.inputs, self.references), strict=True))

    def sentences(self) -> Iterator[str]:
        return (text for side in self.references.values() for texts in side for text in texts)
