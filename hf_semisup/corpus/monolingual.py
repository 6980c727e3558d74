"""Monolingual text as `datasets` streams, in a new order on each pass and in constant memory."""

import codecs
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from datasets import Dataset, IterableDataset

from hf_semisup.corpus.lines import read_lines, tidy
from hf_semisup.errors import InputError

SHUFFLE_WINDOW = 32_768
_BLOCK_BYTES = 65_536
_MAX_BLOCKS = 65_536
_ROWS_AT_ONCE = 1_024


@dataclass(frozen=True)
class TextFile:
    path: str | Path
    encoding: str = "utf-8"


MonolingualInput = str | os.PathLike[str] | TextFile | Dataset | IterableDataset | list[str]


def _file_rows(file: TextFile, seed: str) -> Iterator[dict[str, list[str]]]:
    """Runs of lines. A UTF-8 file is read in blocks taken at random, so that a sorted file mixes too."""
    if codecs.lookup(file.encoding).name not in ("utf-8", "utf-8-sig"):
        lines = read_lines(file.path, file.encoding)
        while run := list(islice(lines, _ROWS_AT_ONCE)):
            yield {"text": run}
        return
    size = os.path.getsize(file.path)
    block = max(_BLOCK_BYTES, size // _MAX_BLOCKS)
    starts = list(range(0, size, block))
    random.Random(seed).shuffle(starts)
    with open(file.path, "rb") as stream:
        for start in starts:
            # A block owns the lines that begin inside it.
            stream.seek(max(start - 1, 0))
            if start:
                stream.readline()
            if (remaining := start + block - stream.tell()) > 0:
                data = stream.read(remaining - 1) + stream.readline()
                if data:
                    yield {"text": data.decode().removesuffix("\n").split("\n")}


class MonolingualText:
    """One corpus: a file, a list of sentences, or a dataset with a `text` column."""

    def __init__(self, source: MonolingualInput, name: str) -> None:
        self.name = name
        self._source: Any = source
        if isinstance(source, str | os.PathLike):
            self._source = TextFile(os.fspath(source))
        elif isinstance(source, list):
            self._source = Dataset.from_dict({"text": source})
        elif not isinstance(source, TextFile | Dataset | IterableDataset):
            raise InputError(f"{name} is a {type(source).__name__}. Give a path, a Dataset or an IterableDataset.")
        if isinstance(self._source, TextFile) and Path(self._source.path).is_fifo():
            raise InputError(f"{name} is a pipe, which can be read only once. Save the text to a file.")

    @property
    def is_finite(self) -> bool:
        """Whether it is known to end, so that it can be read through before training."""
        return not isinstance(self._source, IterableDataset)

    def in_order(self) -> Iterator[str]:
        if isinstance(self._source, TextFile):
            return read_lines(self._source.path, self._source.encoding)
        return self._texts(self._source.iter(_ROWS_AT_ONCE))

    def shuffled(self, seed: str) -> Iterator[str]:
        """One pass. The order depends on the seed alone, so a pass can be taken up again anywhere."""
        generator = random.Random(seed)
        if isinstance(self._source, TextFile):
            runs = IterableDataset.from_generator(_file_rows, gen_kwargs={"file": self._source, "seed": seed})
        else:
            stream = self._source
            if isinstance(stream, Dataset):
                stream = stream.to_iterable_dataset(num_shards=min(len(stream) // _ROWS_AT_ONCE + 1, 1_024))
            if stream.num_shards > 1:
                # Shards only: the library's row buffer is several times slower than the window below.
                stream = stream.shuffle(seed=generator.getrandbits(32), buffer_size=1)
            runs = stream.iter(_ROWS_AT_ONCE)
        lines = self._texts(runs)
        while window := list(islice(lines, SHUFFLE_WINDOW)):
            generator.shuffle(window)
            yield from window

    def _texts(self, runs: Any) -> Iterator[str]:
        for run in runs:
            if "text" not in run:
                raise InputError(f'{self.name} has the columns {", ".join(run)}. It needs one named "text".')
            for text in run["text"]:
                if not isinstance(text, str | None):
                    raise InputError(f'The "text" column of {self.name} holds something other than text: {text!r:.80}.')
                yield tidy(text or "")
