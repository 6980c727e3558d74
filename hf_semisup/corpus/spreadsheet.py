"""TSV, CSV and XLSX files, as spreadsheets and people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_semisup.corpus.columns import find_columns, names_a_language, text_column
from hf_semisup.corpus.lines import MAX_LINE_CHARACTERS, open_bytes, read_raw_lines, tidy
from hf_semisup.corpus.locating import format_of
from hf_semisup.corpus.normalising import has_words
from hf_semisup.corpus.pair_store import BrokenRow, Pair
from hf_semisup.errors import InputError

_SEPARATORS = "\t;,|"
_SAMPLE_CHARACTERS = 200_000
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')
_OPEN_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+\Z')
_IDENTIFIER = re.compile(r"[!-~]*[\d_][!-~]*")
_HEADER_WITHIN = 20
_MAX_LINES_IN_A_ROW = 50
_MAX_COLUMNS = 256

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


def _is_quoted_tsv(path: Path, encoding: str) -> bool:
    """In a TSV file a quote is part of the text, unless all its quotes are as a spreadsheet writes them."""
    has_bare_quote = has_bare_text = has_doubled_quote = False
    broken_line, open_lines = 0, list[str]()
    for number, line in enumerate(read_raw_lines(path, encoding), 1):
        if '"' not in line and not open_lines:
            has_bare_text = has_bare_text or bool(line.strip())
            continue
        open_lines.append(line.replace("\r\n", "\n"))
        bare = _QUOTED_CELL.sub("", row := "".join(open_lines))
        if _OPEN_CELL.search(bare) and len(open_lines) < _MAX_LINES_IN_A_ROW and len(row) < _SAMPLE_CHARACTERS:
            continue
        if '"' in bare:
            has_bare_quote = True
        else:
            has_bare_text = has_bare_text or bool(bare.strip())
            has_doubled_quote = has_doubled_quote or any('""' in cell for cell in _QUOTED_CELL.findall(row))
            # Read as they stand, the lines of a cell with a line break would not be whole rows.
            if len(open_lines) > 1 and any(one.count("\t") != max(bare.count("\t"), 1) for one in open_lines):
                broken_line = broken_line or number - len(open_lines) + 1
        open_lines = []
    if (has_bare_quote or open_lines) and broken_line:
        raise InputError(
            f"{path}, line {broken_line:,} starts a quoted cell with a line break, but other quotes in the file are "
            "plain text. Save it as XLSX or CSV, or join that cell's lines."
        )
    return not (has_bare_quote or open_lines) and (has_doubled_quote or bool(broken_line) or not has_bare_text)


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
    if format_of(path) == ".xlsx":
        yield from _workbook_cells(path, header, advice)
        return
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))
    lines = read_raw_lines(path, encoding)
    sample, size = [], 0
    while size < _SAMPLE_CHARACTERS and (text := next(lines, "")):
        sample.append(text)
        size += len(text)
    if sample and re.fullmatch(r"sep=.\s*", sample[0]):
        sample[0] = "\n"
    quoted_tabs = is_csv or _is_quoted_tsv(path, encoding)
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

    titles, sampled = None, [len(cells) for _, cells in layouts[separator]]
    # A row may lack the last columns only where many do, and then those are not the ones that are read.
    fewest = max(columns) + 1 if sum(max(columns) < size < width for size in sampled) > len(sampled) / 10 else width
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
        elif len(columns) > 1 and not advice and (len(cells) < fewest or any(map(str.strip, cells[width:]))):
            yield list(BrokenRow.pair_at(f"{path.name}, line {line:,}"))
        elif texts != titles:  # files that were joined repeat their header
            yield texts


def _workbook_cells(path: Path, header: Header, advice: str | None) -> Iterator[list[str]]:
    """From every sheet that has a header or, if none has, from the only one that holds anything."""
    from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # the size that a file states may be wrong
        for row in filter(any, sheet.iter_rows(max_col=_MAX_COLUMNS, values_only=True)):
            yield ["" if value is None else tidy(str(value).replace("_x000D_", "")) for value in row]

    with open_bytes(path) as stream:
        sheets = load_workbook(BytesIO(stream.read()), read_only=True, data_only=True).worksheets
        samples = {sheet: sample for sheet in sheets if (sample := list(islice(rows_of(sheet), 200)))}
        headers = {
            sheet: next(
                ((n, found) for n, row in enumerate(sample[:_HEADER_WITHIN], 1) if (found := header(row))), None
            )
            for sheet, sample in samples.items()
        }
        if not any(headers.values()):
            advice = advice or ("Give each sheet a header with the two language codes." if len(samples) > 1 else None)
            sheet, sample = next(iter(samples.items()), (None, []))
            columns = _text_columns(list(enumerate(sample)), _MAX_COLUMNS, advice, str(path))
            headers = {sheet: (0, columns)}
        for sheet, (skipped, columns) in ((sheet, found) for sheet, found in headers.items() if found):
            rows = islice(rows_of(sheet), skipped, None)
            yield from (
                [row[column] for column in columns] for row in rows if not skipped or row != samples[sheet][skipped - 1]
            )


def _text_columns(rows: list[tuple[int, list[str]]], width: int, advice: str | None, name: str) -> Columns:
    if not rows:
        raise InputError(f"{name} holds no text.")
    full = [cells for _, cells in rows if len(cells) == width]

    def is_text(cells: list[str]) -> bool:
        """Not addresses, ids or a label that every row repeats."""
        sentences = sum(has_words(cell) and not _IDENTIFIER.fullmatch(cell.strip()) for cell in cells)
        return 2 * sentences >= len(cells) and (width == 2 or len(cells) < 4 or len(set(cells)) > 1)

    columns = [number for number, cells in enumerate(zip(*full, strict=True)) if is_text(list(cells))]
    if columns[:2] == [0, 1]:
        columns = [0, 1]
    has_other_header = bool(full) and (
        sum(map(names_a_language, full[0])) > 1 or "id" in (c.strip().lower() for c in full[0])
    )
    if advice or len(columns) != 2 or 2 * len(full) < len(rows) or has_other_header:
        raise InputError(
            f"{name} starts with {' | '.join(filter(None, rows[0][1]))!r:.100}, and no row names the columns to read. "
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
    """The cells of some columns of a table, whose header `header` knows by these `names`."""
    return _cells(path, encoding, True, header, f"It needs a header with {' and '.join(names)}.")
