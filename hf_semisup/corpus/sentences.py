"""Monolingual lines from files of any format."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hf_semisup.corpus.columns import text_column
from hf_semisup.corpus.lines import BREAK, digest_of, is_text, read_lines, tidy
from hf_semisup.corpus.locating import RECORDS, SPREADSHEETS, format_of, matching_files
from hf_semisup.corpus.records import EMPTY_LINE, file_records
from hf_semisup.corpus.spreadsheet import spreadsheet_sentences
from hf_semisup.errors import InputError


def sentences_of(rows: Iterable[Any], language: str | None, name: str) -> Iterator[str]:
    keys: list[str] = []
    for number, row in enumerate(rows, 1):
        if row is EMPTY_LINE:
            continue
        row = row.get("translation", row) if isinstance(row, Mapping) else row
        if isinstance(row, Mapping):
            if keys != list(row):
                keys = list(row)
                place = text_column(keys, language)
            if place is None:
                raise InputError(f'Row {number:,} of {name} has {", ".join(keys)}. It needs a column named "text".')
            row = row[keys[place]]
        if not (row is None or (isinstance(row, str) and is_text(row))):
            raise InputError(f"Row {number:,} of {name} holds something other than text: {row!r:.80}.")
        yield from map(tidy, BREAK.split((row or "").strip()))  # a document's heading has no full stop to end it


@dataclass(frozen=True)
class TextFiles:
    """A path or a glob."""

    name: str
    encoding: str = "utf-8"
    language: str | None = None

    def paths(self) -> list[Path]:
        paths = matching_files(self.name)
        if not paths:
            raise InputError(f"Cannot read {self.name}: there is no such file.")
        if not all(path.is_file() for path in paths):
            raise InputError(f"{self.name} is a pipe, which can be read only once. Save the text to a file.")
        return paths

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(self._whole, self.paths()))

    def digest(self) -> str:
        """Of the files as they are stored."""
        digests = []
        for path in self.paths():
            with path.open("rb") as file:
                digests += [format_of(path), hashlib.file_digest(file, "sha256").hexdigest()]
        return digest_of([self.encoding, *digests])

    def _whole(self, path: Path) -> Iterator[str]:
        if format_of(path) in RECORDS:
            return sentences_of(file_records(path, self.encoding, (self.language or "",)), self.language, str(path))
        if format_of(path) in SPREADSHEETS:
            return spreadsheet_sentences(path, self.language, self.encoding, is_csv=format_of(path) == ".csv")
        return read_lines(path, self.encoding)
