"""TSV and CSV files, as spreadsheets and people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from hf_semisup.corpus.columns import find_columns, names_a_language, text_column
from hf_semisup.corpus.lines import MAX_LINE_CHARACTERS, read_raw_lines, tidy
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.scripts import LETTER
from hf_semisup.errors import InputError

_SEPARATORS = "\t;,|"
_SAMPLE_CHARACTERS = 200_000
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')
_HEADER_WITHIN = 20

Columns = tuple[int, ...]
Header = Callable[[list[str]], Columns | None]


def _rows(lines: Iterable[str], separator: str, quoted: bool, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    if not quoted:
        yield from ((number, line.split(separator)) for number, line in enumerate(lines, 1) if line.strip())
        return
    # A lone CR inside a sentence would end the row, and space after a closing quote would be an error.
    reader = csv.reader(
        (line.rstrip(" \r\n").replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        strict=True,
        skipinitialspace=True,
    )
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start:,} has a stray quote ({error}). Put that field in quotes, and double those inside."
        ) from error


def _is_quoted_tsv(sample: list[str]) -> bool:
    """In a TSV file a quote is part of the text, unless all its quotes are as a spreadsheet writes them."""
    text = "".join(sample).replace("\r\n", "\n")
    cells = _QUOTED_CELL.findall(text)
    bare = _QUOTED_CELL.sub("", text)
    return '"' not in bare and (not bare.strip() or any('""' in cell for cell in cells))


def _sample_rows(sample: list[str], separator: str, quoted: bool) -> list[tuple[int, list[str]]]:
    """Read leniently, to see whether the separator fits."""
    lines = (line.rstrip("\r\n").replace("\r", " ") for line in sample)
    reader = csv.reader(
        lines, delimiter=separator, skipinitialspace=True, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )
    return [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    return next(iter(Counter(len(cells) for _, cells in rows if len(cells) > 1).most_common(1)), (0, 0))


def _cells(path: Path, encoding: str, is_csv: bool, header: Header, advice: str | None = None) -> Iterator[list[str]]:
    """The cells of the columns that `header` finds.

    If no row is a header, that is an error with this `advice` or, without any, the two columns that hold text are read.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))
    lines = read_raw_lines(path, encoding)
    sample, size = [], 0
    while size < _SAMPLE_CHARACTERS and (text := next(lines, "")):
        sample.append(text)
        size += len(text)
    if sample and re.fullmatch(r"sep=.\s*", sample[0]):
        sample[0] = "\n"
    quoted_tabs = is_csv or _is_quoted_tsv(sample)
    layouts = {
        separator: _sample_rows(sample, separator, quoted_tabs or separator != "\t")
        for separator in ("," if is_csv else "\t") + _SEPARATORS
    }
    headers = (
        (separator, line, columns, len(cells))
        for separator, rows in layouts.items()
        for line, cells in rows[:_HEADER_WITHIN]
        if (columns := header(cells))
    )
    if found := next(headers, None):
        separator, header_line, columns, width = found
    else:
        separator = max(_SEPARATORS if is_csv else "\t", key=lambda one: _usual_width(layouts[one])[1])
        header_line, width = 0, _usual_width(layouts[separator])[0]
        columns = _text_columns(layouts[separator], width, advice, str(path))

    titles = None
    quoted = quoted_tabs or separator != "\t"
    for line, cells in _rows(chain(sample, lines), separator, quoted, str(path)):
        if quoted and line > header_line and any(map(str.strip, cells[width:])):
            raise InputError(
                f"{path}, line {line:,} has {len(cells)} fields, and other rows have {width}. "
                f"Put a field that holds {separator!r} in quotes."
            )
        texts = [tidy(cells[column]) if column < len(cells) else "" for column in columns]
        if line <= header_line:
            titles = texts
        elif texts != titles:  # files that were joined repeat their header
            yield texts


def _text_columns(rows: list[tuple[int, list[str]]], width: int, advice: str | None, name: str) -> Columns:
    if not rows:
        raise InputError(f"{name} holds no text.")
    full = [cells for _, cells in rows if len(cells) == width]
    columns = [n for n in range(width) if 2 * sum(bool(LETTER.search(cells[n])) for cells in full) >= len(full)]
    if width == 2 or columns[:2] == [0, 1]:
        columns = [0, 1]
    has_other_header = bool(full) and (
        sum(map(names_a_language, full[0])) > 1 or "id" in (c.strip().lower() for c in full[0])
    )
    if advice or len(columns) != 2 or 2 * len(full) < len(rows) or has_other_header:
        raise InputError(
            f"{name} starts with {' | '.join(rows[0][1])!r:.100}, and no row names the columns to read. "
            + (advice or "Add a header with the two language codes.")
        )
    return tuple(columns)


def spreadsheet_pairs(path: Path, languages: Pair, encoding: str, is_csv: bool) -> Iterator[Pair]:
    def header(cells: list[str]) -> Columns | None:
        source, target = find_columns(tuple(cells), languages)
        return None if source is None or target is None else (source, target)

    return ((source, target) for source, target in _cells(path, encoding, is_csv, header))


def spreadsheet_sentences(path: Path, language: str | None, encoding: str, is_csv: bool) -> Iterator[str]:
    def header(cells: list[str]) -> Columns | None:
        column = text_column(cells, language)
        return None if column is None else (column,)

    return (text for [text] in _cells(path, encoding, is_csv, header, 'Name the column "text".'))


def named_cells(path: Path, encoding: str, header: Header, names: tuple[str, ...]) -> Iterator[list[str]]:
    """The cells of some columns of a CSV or TSV file, whose header `header` knows by these `names`."""
    return _cells(path, encoding, True, header, f"It needs a header with {' and '.join(names)}.")
