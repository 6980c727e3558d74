"""Sentence pairs, from aligned files or from the rows of a dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from hf_semisup.corpus.lines import read_aligned, tidy
from hf_semisup.errors import InputError

Pair = tuple[str, str]
Row = Mapping[str, Any]


def _aligned_paths(prefix: str, languages: Pair) -> list[Path]:
    if languages[0] == languages[1]:
        raise InputError(f"The source and target language are both {languages[0]!r}. Give two different codes.")
    paths = [Path(f"{prefix}.{language}") for language in languages]
    for path in paths:
        if not path.exists():
            raise InputError(
                f"{path} does not exist. A corpus is the prefix of two aligned files, "
                f"such as data/train for data/train.{languages[0]} and data/train.{languages[1]}."
            )
    return paths


def read_pairs(prefix: str, languages: Pair, encoding: str = "utf-8") -> list[Pair]:
    return list(zip(*read_aligned(_aligned_paths(prefix, languages), encoding), strict=True))


def read_reference_rows(prefix: str, languages: Pair, encoding: str = "utf-8") -> list[Row]:
    """A dev or test set. Further references for `dev.en` are `dev.en.2`, `dev.en.3` and so on."""
    sides = [
        [path, *takewhile(Path.exists, (Path(f"{path}.{number}") for number in count(2)))]
        for path in _aligned_paths(prefix, languages)
    ]
    split = len(sides[0])
    lines = zip(*read_aligned(sides[0] + sides[1], encoding), strict=True)
    return [{languages[0]: list(texts[:split]), languages[1]: list(texts[split:])} for texts in lines]


def rows_of(pairs: Iterable[Pair], languages: Pair) -> list[Row]:
    return [dict(zip(languages, pair, strict=True)) for pair in pairs]


def _sides(rows: Iterable[Row], languages: Pair, name: str) -> Iterator[list[list[str]]]:
    """For each row, the texts in each language: one, or several references."""
    for number, row in enumerate(rows, 1):
        texts = row.get("translation", row) if isinstance(row, Mapping) else None
        if not isinstance(texts, Mapping) or any(language not in texts for language in languages):
            raise InputError(
                f"Row {number:,} of {name} is {str(row)[:80]}. It needs the keys {languages[0]!r} and "
                f'{languages[1]!r}, at the top or under "translation".'
            )
        sides = [texts[code] if isinstance(texts[code], list | tuple) else [texts[code]] for code in languages]
        if not all(text is None or isinstance(text, str) for side in sides for text in side):
            raise InputError(f"Row {number:,} of {name} holds something other than text: {str(row)[:80]}.")
        yield [[tidy(text or "") for text in side or [""]] for side in sides]


def pairs_of(rows: Iterable[Row], languages: Pair, name: str) -> list[Pair]:
    return [(source[0], target[0]) for source, target in _sides(rows, languages, name)]


@dataclass(frozen=True)
class HeldOutSet:
    """A dev or test set: for each language, each sentence's references. The first is the other direction's input."""

    references: dict[str, list[list[str]]]

    @classmethod
    def from_rows(cls, rows: Iterable[Row], languages: Pair, name: str) -> "HeldOutSet":
        kept = [sides for sides in _sides(rows, languages, name) if sides[0][0] and sides[1][0]]
        if not kept:
            raise InputError(f"{name} holds no sentence pair.")
        references = {language: [sides[index] for sides in kept] for index, language in enumerate(languages)}
        for language, sentences in references.items():
            if len({len(texts) for texts in sentences}) > 1:
                raise InputError(f"Every row of {name} needs the same number of {language} references.")
        return cls(references)

    def inputs(self, language: str) -> list[str]:
        return [texts[0] for texts in self.references[language]]

    def sentences(self) -> Iterator[str]:
        return (text for side in self.references.values() for texts in side for text in texts)
