"""Text files, one sentence a line."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO

from xopen import xopen

from hf_semisup.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")

_BREAKS = "\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029"
BREAK = re.compile(f"[{_BREAKS}]+")
_UNDECODED = re.compile("[\0\ud800-\udfff]")
_ENCODING_ADVICE = "Save it as UTF-8, or name its encoding, as in --encoding utf-16 or --encoding gb18030."


def tidy(text: str) -> str:
    """One line with no space around it. Breaks inside it become spaces."""
    text = text.strip()
    # Files that were joined end to end have byte order marks in the middle.
    return text if text.isprintable() else BREAK.sub(" ", text).lstrip("\ufeff").strip()


def is_text(text: str) -> bool:
    return text.isprintable() or not _UNDECODED.search(text)


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """Unpacked if it is compressed. A fault in reading it names the file."""
    try:
        with open(path, "rb") as packed, xopen(packed, "rb", threads=0) as stream:
            yield stream
    except InputError:
        raise
    except Exception as error:  # each codec and parser has errors of its own
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _bounded_lines(text: IO[str]) -> Iterator[str]:
    """Lines end at LF. Only in a file that has none, as Excel for Mac writes them, do they end at CR."""
    chunks = iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), "")
    rest = next(chunks, "")
    while "\r" in rest and "\n" not in rest:
        *lines, rest = rest.split("\r")
        yield from (f"{line}\n" for line in lines)
        rest += next(chunks, "")
    yield from chain(filter(None, [rest]), chunks)


def raw_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Every line as it is written, but for a byte order mark."""
    try:
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="\n")
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not an encoding that Python knows.") from error
    try:
        for number, line in enumerate(_bounded_lines(text), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}, line {number:,} has over {MAX_LINE_CHARACTERS:,} characters. Put one sentence on a line."
                )
            if _UNDECODED.search(line):
                raise InputError(f"{name}, line {number:,} is not {encoding} text. {_ENCODING_ADVICE}")
            yield line.removeprefix("\ufeff") or "\n"
    except UnicodeError as error:
        raise InputError(f"{name} cannot be decoded: {error}. {_ENCODING_ADVICE}") from error


def read_raw_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    with open_bytes(path) as stream:
        yield from raw_lines(stream, str(path), encoding)


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    """Every line, blank ones too, so that aligned files stay aligned."""
    return map(tidy, read_raw_lines(path, encoding))


def read_aligned(paths: list[Path], encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    """A line of each file at a time. Blank lines at the end are forgiven; any other difference in count is not."""
    counts, filled = [0] * len(paths), 0
    for number, texts in enumerate(zip_longest(*(read_lines(path, encoding) for path in paths)), 1):
        if None in texts:
            counts = [count if text is None else number for count, text in zip(counts, texts, strict=True)]
        else:
            counts = [number] * len(paths)
        if any(texts):
            longer = next(path for path, text in zip(paths, texts, strict=True) if text)
            if None not in texts:
                yield from [("",) * len(paths)] * (number - filled - 1)
                yield texts
            filled = number
    if not filled:
        raise InputError(f"{paths[0]} holds no text.")
    if min(counts) < filled:
        raise InputError(
            f"{longer} has {filled:,} lines but {paths[counts.index(min(counts))]} has {min(counts):,}. "
            "Aligned files need one line per pair."
        )


def digest_of(lines: Iterable[str]) -> str:
    """Tells whether two texts are the same, wherever and however they were stored."""
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()[:16]
