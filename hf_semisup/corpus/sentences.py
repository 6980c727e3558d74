"""Monolingual sentences from files of any format."""

import codecs
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_semisup.corpus.columns import text_column
from hf_semisup.corpus.lines import is_text, open_bytes, read_lines, tidy
from hf_semisup.corpus.locating import RECORDS, SPREADSHEETS, format_of, matching_files
from hf_semisup.corpus.parallel import file_records
from hf_semisup.corpus.spreadsheet import spreadsheet_sentences
from hf_semisup.errors import InputError

ROWS_AT_ONCE = 1_024
_BLOCK_BYTES = 65_536
_MAX_BLOCKS = 65_536


def sentences_of(rows: Iterable[Any], language: str | None, name: str) -> Iterator[str]:
    keys: list[str] = []
    for number, row in enumerate(rows, 1):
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
        yield tidy(row or "")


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

    def in_order(self) -> Iterator[str]:
        return chain.from_iterable(map(self._whole, self.paths()))

    def runs(self, seed: str) -> Iterator[list[str]]:
        """Runs of lines, from blocks taken at random, so that a sorted file mixes too."""
        paths = self.paths()
        size = max(_BLOCK_BYTES, sum(path.stat().st_size for path in paths) // _MAX_BLOCKS)
        blocks: list[tuple[Path, int | None]] = []
        for path in paths:
            blocks += [
                (path, start) for start in (range(0, path.stat().st_size, size) if self._has_blocks(path) else [None])
            ]
        random.Random(seed).shuffle(blocks)
        for path, start in blocks:
            lines = self._whole(path) if start is None else _block(path, start, size)
            while run := list(islice(lines, ROWS_AT_ONCE)):
                yield run

    def _has_blocks(self, path: Path) -> bool:
        """Whether it can be read from the middle: plain UTF-8 that is not compressed."""
        with open_bytes(path) as stream, path.open("rb") as packed:
            start = stream.read(_BLOCK_BYTES)
            is_plain = (
                b"\n" in start
                and start == packed.read(_BLOCK_BYTES)
                and format_of(path) not in (*RECORDS, *SPREADSHEETS)
            )
        return is_plain and codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def _whole(self, path: Path) -> Iterator[str]:
        if format_of(path) in RECORDS:
            return sentences_of(file_records(path, self.encoding), self.language, str(path))
        if format_of(path) in SPREADSHEETS:
            return spreadsheet_sentences(path, self.language, self.encoding, is_csv=format_of(path) == ".csv")
        return read_lines(path, self.encoding)


def _block(path: Path, start: int, size: int) -> Iterator[str]:
    """The lines that begin inside the block."""
    with path.open("rb") as stream:
        stream.seek(max(start - 1, 0))
        if start:
            stream.readline()
        remaining = start + size - stream.tell()
        data = stream.read(remaining - 1) + stream.readline() if remaining > 0 else b""
    return map(tidy, data.decode().removesuffix("\n").split("\n") if data else ())
