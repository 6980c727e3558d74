"""Answering standard input in windows, without keeping a writer waiting who has paused."""

import io
import os
import select
import sys
from collections.abc import Callable
from typing import Any

from hf_semisup.corpus.lines import raw_lines, tidy

_CHARACTERS_SORTED_TOGETHER = 400_000
_PAUSE_SECONDS = 0.05


class _Input(io.RawIOBase):
    """Standard input, which calls `on_pause` before it waits for more."""

    def __init__(self, on_pause: Callable[[], None]) -> None:
        self._on_pause = on_pause

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if os.name != "posix" or not select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:  # Windows cannot ask a pipe
            self._on_pause()
        data = os.read(sys.stdin.fileno(), len(buffer))
        buffer[: len(data)] = data
        return len(data)


def answer_lines(answers: Callable[[list[str], int], list[str]], encoding: str) -> None:
    """`answers` takes some lines and the number of the first, and gives the lines to write."""
    window: list[str] = []
    first = size = 1

    def flush() -> None:
        nonlocal first, size
        if window:
            sys.stdout.buffer.write("".join(f"{text}\n" for text in answers(window, first)).encode())
            sys.stdout.buffer.flush()
        first, size = first + len(window), 0
        window.clear()

    stream = (
        sys.stdin.buffer
        if sys.stdin.seekable() and not sys.stdin.isatty()
        else io.BufferedReader(_Input(flush), 1 << 16)
    )
    for line in raw_lines(stream, "standard input", encoding):
        window.append(tidy(line))
        if (size := size + len(line)) > _CHARACTERS_SORTED_TOGETHER:
            flush()
    flush()
