"""Sentence pairs on disk, so that a parallel corpus may be larger than memory."""

import copy
from array import array
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

import numpy as np

from hf_semisup.corpus.lines import digest_of

Pair = tuple[str, str]

_BYTES_IN_MEMORY = 1 << 24


class BrokenRow(str):
    """Stands for each side of a row that holds no sure pair. It is blank, and knows where the row is."""

    place: str

    @classmethod
    def pair_at(cls, place: str) -> Pair:
        side = cls()
        side.place = place
        return side, side


class PairStore:
    """A read-only sequence of tidy pairs. Memory holds only where each one starts in a temporary file."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as long as the store)
        starts, end = array("q"), 0
        for source, target in pairs:
            starts.append(end)
            end += self._file.write(f"{source}\r{target}\n".encode())
        self._starts = np.array(starts, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Pair:
        self._file.seek(self._starts[index])
        source, _, target = self._file.readline()[:-1].decode().partition("\r")
        return source, target

    def __iter__(self) -> Iterator[Pair]:
        return map(self.__getitem__, range(len(self)))

    def select(self, which: np.ndarray | slice) -> "PairStore":
        chosen = copy.copy(self)
        chosen._starts = self._starts[which]
        return chosen

    def digest(self) -> str:
        return digest_of(f"{source}\t{target}" for source, target in self)

    def sample(self, most: int) -> list[Pair]:
        """Evenly spread over the corpus."""
        return list(self.select(slice(None, None, max(-(-len(self) // most), 1))))
