"""Monolingual text as `datasets` streams, in a new order on each pass and in constant memory."""

import os
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_semisup.corpus.locating import is_dataset_name
from hf_semisup.corpus.records import hub_dataset
from hf_semisup.corpus.sentences import ROWS_AT_ONCE, TextFiles, sentences_of
from hf_semisup.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

SHUFFLE_WINDOW = 32_768
STREAM_SAMPLE = 10_000

MonolingualInput: TypeAlias = "str | os.PathLike[str] | TextFiles | Dataset | IterableDataset | list[str]"


def _file_rows(files: TextFiles, seed: str) -> Iterator[dict[str, list[str]]]:
    return ({"text": run} for run in files.runs(seed))


class MonolingualText:
    """One corpus: files, a list of sentences, or a dataset with a `text` column."""

    def __init__(self, source: MonolingualInput, name: str, language: str | None = None) -> None:
        self.name, self._language = name, language
        self._source: Any = TextFiles(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        if isinstance(self._source, TextFiles):
            self._source = replace(self._source, language=language)
            if is_dataset_name(self._source.name):
                self._source = hub_dataset(self._source.name, (language or "",), "train")
        elif not (isinstance(source, list) or hasattr(source, "iter")):
            raise InputError(f"{name} is a {type(source).__name__}. Give a path, a Dataset or an IterableDataset.")
        self.is_stream = not (isinstance(self._source, TextFiles) or hasattr(self._source, "__len__"))

    def in_order(self) -> Iterator[str]:
        """All of it, or the first lines of a stream, which may have no end."""
        if isinstance(self._source, TextFiles):
            return self._source.in_order()
        return islice(self._sentences(self._source), STREAM_SAMPLE if self.is_stream else None)

    def shuffled(self, seed: str) -> Iterator[str]:
        """One pass. The order depends on the seed alone, so a pass can be taken up again anywhere."""
        from datasets import IterableDataset  # `inspect` needs only `in_order`, and must start quickly

        generator, source = random.Random(seed), self._source
        lines: Iterator[str]
        if isinstance(source, TextFiles):
            runs = IterableDataset.from_generator(_file_rows, gen_kwargs={"files": source, "seed": seed})
            lines = chain.from_iterable(run["text"] for run in runs)
        elif isinstance(source, list):
            lines = self._sentences(generator.sample(source, len(source)))
        else:
            if not self.is_stream:
                source = source.to_iterable_dataset(num_shards=min(len(source) // ROWS_AT_ONCE + 1, 1_024))
            if source.num_shards > 1:
                # Shards only: the library's row buffer is several times slower than the window below.
                source = source.shuffle(seed=generator.getrandbits(32), buffer_size=1)
            lines = self._sentences(source)
        while window := list(islice(lines, SHUFFLE_WINDOW)):
            generator.shuffle(window)
            yield from window

    def _sentences(self, source: Any) -> Iterator[str]:
        if not isinstance(source, list):
            batches = source.iter(ROWS_AT_ONCE)
            source = (dict(zip(one, row, strict=True)) for one in batches for row in zip(*one.values(), strict=True))
        return sentences_of(source, self._language, self.name)
