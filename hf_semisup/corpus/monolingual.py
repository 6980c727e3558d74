"""Monolingual text, in a new order on each pass and in constant memory."""

import os
import random
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_semisup.corpus.cleaning import Filter, LineCounts, Rules
from hf_semisup.corpus.locating import is_dataset_name
from hf_semisup.corpus.records import hub_dataset
from hf_semisup.corpus.sentences import ROWS_AT_ONCE, TextFiles, sentences_of
from hf_semisup.corpus.statistics import describe_sentences
from hf_semisup.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

SHUFFLE_WINDOW = 32_768
STREAM_SAMPLE = 10_000

MonolingualInput: TypeAlias = "str | os.PathLike[str] | TextFiles | Dataset | IterableDataset | list[str]"


class MonolingualText:
    """One corpus: files, a list, or a dataset with a `text` column. It gives the lines that pass `rules`."""

    def __init__(
        self, source: MonolingualInput, name: str, language: str | None = None, rules: Rules[str] | None = None
    ) -> None:
        self.name, self._language, self._rules = name, language, rules or {}
        self._source: Any = TextFiles(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        if isinstance(self._source, TextFiles):
            self._source = replace(self._source, language=language)
            if is_dataset_name(self._source.name):
                self._source = hub_dataset(self._source.name, (language or "",), "train")
        elif not (isinstance(source, list) or hasattr(source, "iter")):
            raise InputError(f"{name} is a {type(source).__name__}. Give a path, a Dataset or an IterableDataset.")
        self.is_stream = not (isinstance(self._source, TextFiles) or hasattr(self._source, "__len__"))

    def filtered(self, rules: Rules[str]) -> "MonolingualText":
        return MonolingualText(self._source, self.name, self._language, {**self._rules, **rules})

    def count(self, vocabulary: Container[str] = ()) -> LineCounts:
        """Read it through now, so that a fault in it does not wait for the middle of training."""
        line_filter = Filter(self._rules)
        line_filter.counts.details += describe_sentences(filter(line_filter.keeps, self._lines()), vocabulary)
        if self.is_stream:
            line_filter.counts.details.append("It is a stream, and only its first lines were counted.")
        return line_filter.counts

    def in_order(self) -> Iterator[str]:
        """All of it, or the first lines of a stream, which may have no end."""
        return filter(Filter(self._rules).keeps, self._lines())

    def _lines(self) -> Iterator[str]:
        if isinstance(self._source, TextFiles):
            return self._source.in_order()
        return islice(self._sentences(self._source), STREAM_SAMPLE if self.is_stream else None)

    def shuffled(self, seed: str) -> Iterator[str]:
        """One pass. The order depends on the seed alone, so a pass can be taken up again anywhere."""
        generator, source = random.Random(seed), self._source
        lines: Iterator[str]
        if isinstance(source, TextFiles):
            lines = chain.from_iterable(source.runs(seed))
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
            yield from filter(Filter(self._rules).keeps, window)

    def _sentences(self, source: Any) -> Iterator[str]:
        if not isinstance(source, list):
            batches = source.iter(ROWS_AT_ONCE)
            source = (dict(zip(one, row, strict=True)) for one in batches for row in zip(*one.values(), strict=True))
        return sentences_of(source, self._language, self.name)
