"""Monolingual text: cleaned once into a file, and then read in a new order on each pass, in constant memory."""

import copy
import os
import random
import shutil
import weakref
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_semisup.corpus.cleaning import LineCounts, Rules, sentence_rules
from hf_semisup.corpus.identification import LanguageFilter
from hf_semisup.corpus.lines import digest_of
from hf_semisup.corpus.locating import is_dataset_name
from hf_semisup.corpus.normalising import normalise
from hf_semisup.corpus.raw_text import distinct, raw_sentences
from hf_semisup.corpus.records import hub_dataset
from hf_semisup.corpus.sentences import TextFiles, sentences_of
from hf_semisup.corpus.statistics import describe_sentences
from hf_semisup.errors import InputError
from hf_semisup.files import read_json, staged_folder, write_json
from hf_semisup.terminal import progress_bar

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

SHUFFLE_WINDOW = 32_768
ENDLESS_AFTER = 500_000  # lines of a stream

_RULES_VERSION = "1"  # raise it when cleaning changes, so that no older result is reused
_ROWS_AT_ONCE = 1_024
_BLOCK_BYTES = 65_536
_MAX_BLOCKS = 65_536
_LANGUAGE_SAMPLE = 5_000
_MOST_FOREIGN = 0.75
_SENTENCES_NAME, _COUNTS_NAME = "sentences.txt", "counts.json"

MonolingualInput: TypeAlias = "str | os.PathLike[str] | TextFiles | Dataset | IterableDataset | list[str]"


@dataclass(frozen=True)
class Cleaning:
    """What a corpus is cleaned against. Without `filters`, lines are only normalised and held to `sentence_rules`."""

    held_out: set[str] = field(default_factory=set)
    known: list[str] = field(default_factory=list)  # a sample of the parallel text in this language
    vocabulary: Iterable[str] = ()  # and all its words
    filters: bool = True

    def digest(self) -> str:
        return digest_of([_RULES_VERSION, f"{self.filters}", *sorted(self.held_out), *self.known, *self.vocabulary])


class MonolingualText:
    """One corpus: files, a list, or a dataset with a `text` column. `cache` is where `store` may have left it clean."""

    def __init__(
        self,
        source: MonolingualInput,
        name: str,
        language: str | None = None,
        cleaning: Cleaning | None = None,
        cache: Path | None = None,
    ) -> None:
        self.name, self._language, self._cleaning = name, language or "", cleaning or Cleaning()
        self._source: Any = TextFiles(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        self._cache, self._rules = cache, dict[str, Any]()
        self._whole: MonolingualText | None = None
        self._language_filter: LanguageFilter | None = None
        if isinstance(self._source, TextFiles):
            self._source = replace(self._source, language=language)
            if is_dataset_name(self._source.name):
                self._source = hub_dataset(self._source.name, (self._language,), "train")
            else:
                self._source.paths()
        elif not (isinstance(source, list) or hasattr(source, "iter")):
            raise InputError(f"{name} is a {type(source).__name__}. Give a path, a Dataset or an IterableDataset.")

    def _lines(self, source: Any) -> Iterator[str]:
        if isinstance(source, TextFiles):
            return source.lines()
        if not isinstance(source, list):
            batches = source.iter(_ROWS_AT_ONCE)
            source = (dict(zip(one, row, strict=True)) for one in batches for row in zip(*one.values(), strict=True))
        return sentences_of(source, self._language, self.name)

    def _cleaned(self, lines: Iterable[str], counts: LineCounts) -> Iterator[str]:
        cleaning, rules = self._cleaning, sentence_rules(self._cleaning.held_out)
        if not cleaning.filters:
            return counts.passing(map(normalise, lines), rules)
        sentences = distinct(counts.passing(raw_sentences(lines, self._language, counts), rules), counts)
        sample = list(islice(sentences, _LANGUAGE_SAMPLE))
        self._language_filter = self._language_filter or LanguageFilter(
            self._language, cleaning.known, cleaning.vocabulary, sample
        )
        return counts.passing(chain(sample, sentences), {"other language": self._language_filter.is_foreign})

    @cached_property
    def _prepared(self) -> tuple[Path, dict[str, Any]]:
        """The folder that holds the clean sentences, and what is known of them."""
        is_files = isinstance(self._source, TextFiles)
        key = digest_of([self._source.digest(), self._language, self._cleaning.digest()]) if is_files else None
        stored = self._cache and self._cache / self.name / _COUNTS_NAME
        if key and stored and stored.exists() and (facts := read_json(stored))["key"] == key:
            return stored.parent, facts
        folder, counts, lines = Path(mkdtemp()), LineCounts(), self._lines(self._source)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        first = lines if is_files or hasattr(self._source, "__len__") else islice(lines, ENDLESS_AFTER)
        shown = progress_bar(first, f"Cleaning {self.name}", unit=" lines", unit_scale=True, delay=1)
        with (folder / _SENTENCES_NAME).open("w", encoding="utf-8", newline="\n") as file:

            def written(line: str) -> str:
                file.write(f"{line}\n")
                counts.kept += 1
                return line

            digest = digest_of(map(written, self._cleaned(shown, counts)))
        if (foreign := counts.dropped["other language"]) > _MOST_FOREIGN * (foreign + counts.kept):
            raise InputError(
                f"{self.name} should be {self._language}, but {foreign / (foreign + counts.kept):.0%} of it is not, as "
                f"{counts.examples['other language'][0]!r} shows. Give the right text, or set filter_text to false."
            )
        facts = {"key": key, "digest": digest, "is_endless": next(lines, None) is not None, "counts": vars(counts)}
        write_json(folder / _COUNTS_NAME, facts)
        return folder, facts

    @property
    def digest(self) -> str:
        return self._prepared[1]["digest"]

    @property
    def is_endless(self) -> bool:
        """Whether it is a stream too long to read through, which is cleaned a window at a time as it is drawn."""
        return self._prepared[1]["is_endless"]

    def store(self, cache: Path) -> None:
        folder, facts = self._prepared
        if facts["key"] and folder.resolve() != (cache / self.name).resolve():
            with staged_folder(cache / self.name) as staged:
                shutil.copytree(folder, staged, dirs_exist_ok=True)

    def filtered(self, rules: Rules[str]) -> "MonolingualText":
        """The same corpus, without the sentences that break these rules too."""
        _ = self._prepared
        view = copy.copy(self)
        view._rules, view._whole = {**self._rules, **rules}, self  # the whole owns the temporary folder
        return view

    def count(self, vocabulary: Container[str] = ()) -> LineCounts:
        folder, facts = self._prepared
        counts = LineCounts(**copy.deepcopy(facts["counts"]))
        counts.dropped = Counter(counts.dropped)
        dropped = counts.dropped.total()
        counts.details += describe_sentences(counts.passing(_read(folder), self._rules), vocabulary)
        counts.kept -= counts.dropped.total() - dropped
        if self.is_endless:
            counts.details.append(f"It is a stream, and only its first {ENDLESS_AFTER:,} lines were counted.")
        return counts

    def in_order(self) -> Iterator[str]:
        """All of it, or the start of an endless stream."""
        return LineCounts().passing(_read(self._prepared[0]), self._rules)

    def shuffled(self, seed: str) -> Iterator[str]:
        """One pass. The order depends on the seed alone, so a pass can be taken up again anywhere."""
        generator, source = random.Random(seed), self._source
        if not self.is_endless:
            lines = _in_shuffled_blocks(self._prepared[0] / _SENTENCES_NAME, seed)
        else:  # shards only: the library's row buffer is several times slower than the window below
            shards = source.shuffle(seed=generator.getrandbits(32), buffer_size=1) if source.num_shards > 1 else source
            lines = self._lines(shards)
        while window := list(islice(lines, SHUFFLE_WINDOW)):
            window = list(self._cleaned(window, LineCounts())) if self.is_endless else window
            generator.shuffle(window)
            yield from LineCounts().passing(window, self._rules)


def _read(folder: Path) -> Iterator[str]:
    with (folder / _SENTENCES_NAME).open(encoding="utf-8", newline="\n") as file:
        yield from (line[:-1] for line in file)


def _in_shuffled_blocks(path: Path, seed: str) -> Iterator[str]:
    """A block has the lines that begin inside it."""
    size = max(_BLOCK_BYTES, path.stat().st_size // _MAX_BLOCKS)
    starts = list(range(0, path.stat().st_size, size))
    random.Random(seed).shuffle(starts)
    with path.open("rb") as stream:
        for start in starts:
            stream.seek(max(start - 1, 0))
            if start:
                stream.readline()
            if (remaining := start + size - stream.tell()) > 0:
                yield from (stream.read(remaining - 1) + stream.readline()).decode().split("\n")[:-1]
