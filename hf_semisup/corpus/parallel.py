"""Sentence pairs, from files of any format or from the rows of a dataset."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count, islice, takewhile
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
from hf_semisup.corpus.normalising import ENTITY, normalise, unescape
from hf_semisup.corpus.pair_store import BrokenRow, Pair
from hf_semisup.corpus.records import EMPTY_LINE, file_records, hub_dataset
from hf_semisup.corpus.spreadsheet import spreadsheet_pairs
from hf_semisup.errors import InputError

Row = Mapping[str, Any]
Rows = Iterable[Row] | str | Path  # rows, or the name of a corpus
_TOKENISED_END = re.compile(r" \.( &quot;)?$")
Sides = tuple[list[str], list[str]]  # in each language one text, or several references


def _sides(rows: Iterable[Row], languages: Pair, name: str, needs_both: bool = True) -> Iterator[Sides]:
    """A side that a row lacks is a `BrokenRow`."""
    keys_seen: set[str] = set()
    has_both = False
    for number, row in enumerate(rows, 1):
        if row is EMPTY_LINE:
            continue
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
        has_both = has_both or places.count(None) <= (not needs_both)
        if not has_both:
            keys_seen.update(keys[:20] if len(keys_seen) < 20 else ())
        found = [None if place is None else values[place] for place in places]
        sides = [one if isinstance(one, list | tuple) else [one] for one in found]
        if not all(text is None or (isinstance(text, str) and is_text(text)) for side in sides for text in side):
            raise InputError(f"Row {number:,} of {name} holds something other than text: {row!r:.80}.")
        missing = (
            BrokenRow.pair_at(f"{Path(name).name}, row {number:,}")[0] if any(one is None for one in found) else ""
        )
        source, target = ([missing if text is None else tidy(text) for text in side or [""]] for side in sides)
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
        return _sides(file_records(path, encoding, languages), languages, str(path))
    if format_of(path) not in (*SPREADSHEETS, ".txt"):
        raise InputError(
            f"{path} is not a TSV, CSV, XLSX, JSONL, Parquet, TMX or XLIFF file. For aligned files give their common "
            f"prefix, such as {unpacked(path).with_suffix('')}."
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
            "prefix of two aligned files, one TSV, CSV, XLSX, JSONL, Parquet, TMX or XLIFF file, a glob, or a "
            "Hub dataset."
        )


def _readable(text: str) -> str:
    return text and normalise(tidy(unescape(text)) if "&" in text else text)


def _refuse_moses(sample: list[Sides], name: str) -> None:
    for texts in zip(*((source[0], target[0]) for source, target in sample), strict=True):
        is_tokenised = sum(bool(_TOKENISED_END.search(text)) for text in texts) > len(texts) / 2
        if is_tokenised and (escaped := next(filter(None, map(ENTITY.search, texts)), None)):
            raise InputError(
                f"{name} was tokenised for Moses: it has {escaped[0]} and a space before each full stop, which a model "
                "would learn to write. Give the raw text, or restore it with `sacremoses detokenize`."
            )


def read_sides(
    rows: Rows, languages: Pair, name: str, encoding: str = "utf-8", split: str = "train", filters: bool = True
) -> Iterator[Sides]:
    """Every row, normalised. `split` is that of a Hub dataset, and a test set's rows need only one side."""
    is_name = isinstance(rows, str | Path)
    found = _read(str(rows), languages, encoding, split) if is_name else _sides(rows, languages, name, split != "test")  # type: ignore[arg-type]
    sample = list(islice(found, 1_000))
    if filters:
        _refuse_moses(sample, name)
    for source, target in chain(sample, found):
        yield list(map(_readable, source)), list(map(_readable, target))


def read_pairs(
    rows: Rows, languages: Pair, encoding: str = "utf-8", name: str = "the text", filters: bool = True
) -> Iterator[Pair]:
    for (source, *_), (target, *_) in read_sides(rows, languages, name, encoding, "train", filters):
        yield source, target
