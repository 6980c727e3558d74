"""Text files, one sentence a line."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from hf_semisup.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000

_BREAKS = "\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029"
_BREAK = re.compile(f"[{_BREAKS}]+")
_UNDECODED = re.compile("[\0\udc80-\udcff]")


def tidy(text: str) -> str:
    """One line with no space around it. Only LF ends a line in a file, so other breaks become spaces."""
    text = text.strip()
    # Files that were joined end to end have byte order marks in the middle.
    return text if text.isprintable() else _BREAK.sub(" ", text).lstrip("\ufeff").strip()


def open_text(file: str | Path | int, encoding: str = "utf-8") -> IO[str]:
    """A path or file descriptor, opened so that `lines_of` can name the line of an undecodable byte."""
    try:
        return open(file, encoding=encoding, errors="surrogateescape", newline="\n", closefd=not isinstance(file, int))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not an encoding that Python knows.") from error


def lines_of(stream: IO[str], name: str) -> Iterator[str]:
    """Every line, blank ones too, so that aligned files stay aligned."""
    advice = "Save it as UTF-8, or name its encoding, as in --encoding utf-16 or --encoding gb18030."
    try:
        for number, raw in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(raw) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}, line {number:,} has over {MAX_LINE_CHARACTERS:,} characters. Put one sentence on a line."
                )
            line = tidy(raw)
            if not line.isprintable() and _UNDECODED.search(line):
                raise InputError(f"{name}, line {number:,} is not {stream.encoding} text. {advice}")  # type: ignore[attr-defined]
            if number == 1 and not raw.endswith("\n") and "\r" in raw.strip():
                raise InputError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
            yield line
    except UnicodeError as error:
        raise InputError(f"{name} cannot be decoded: {error}. {advice}") from error


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    with open_text(path, encoding) as stream:
        yield from lines_of(stream, str(path))


def read_aligned(paths: list[Path], encoding: str = "utf-8") -> list[list[str]]:
    """The lines of each file. Blank lines at the end of a file are forgiven; any other difference in count is not."""
    files = [list(read_lines(path, encoding)) for path in paths]
    ends = [next((n for n in range(len(lines), 0, -1) if lines[n - 1]), 0) for lines in files]
    count = max(ends)
    for path, lines in zip(paths, files, strict=True):
        if len(lines) < count:
            raise InputError(
                f"{paths[ends.index(count)]} has {count:,} lines but {path} has {len(lines):,}. "
                "Aligned files need one line per pair."
            )
    if not count:
        raise InputError(f"{paths[0]} holds no text.")
    return [lines[:count] for lines in files]
