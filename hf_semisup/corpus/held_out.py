"""Dev and test sets."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from hf_semisup.corpus.alignment import alignment_features, refuse_shifted
from hf_semisup.corpus.identification import refuse_other_languages
from hf_semisup.corpus.lines import digest_of
from hf_semisup.corpus.normalising import match_key
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.parallel import Rows, read_sides
from hf_semisup.errors import InputError

MAX_HELD_OUT_CHARACTERS = 10_000

Item = TypeVar("Item")


@dataclass(frozen=True)
class HeldOutSet:
    """For each language, the references of each row that has both sides. The first is the other direction's input."""

    references: dict[str, list[list[str]]]
    incomplete: dict[int, dict[str, str]] = field(default_factory=dict)  # the other rows, by their place among all

    @classmethod
    def read(
        cls,
        rows: Rows,
        languages: Pair,
        name: str,
        encoding: str = "utf-8",
        split: str = "validation",
        filters: bool = True,
    ) -> "HeldOutSet":
        held_out = cls({language: [] for language in languages})
        for number, sides in enumerate(read_sides(rows, languages, name, encoding, split, filters)):
            if max(map(len, sides[0] + sides[1])) > MAX_HELD_OUT_CHARACTERS:
                raise InputError(
                    f"Row {number + 1:,} of {name} has over {MAX_HELD_OUT_CHARACTERS:,} characters. Split it."
                )
            for language, texts in zip(languages, sides, strict=True):
                if sides[0][0] and sides[1][0]:
                    held_out.references[language].append(texts)
                else:
                    held_out.incomplete.setdefault(number, {})[language] = str(texts[0])
        for language, sentences in held_out.references.items():
            if len({len(texts) for texts in sentences}) > 1:
                raise InputError(f"Every row of {name} needs the same number of {language} references.")
        if filters and (pairs := held_out.pairs()):
            refuse_other_languages(pairs, languages, name)
            refuse_shifted(np.array([list(map(alignment_features, pair)) for pair in pairs]), name)
        return held_out

    def inputs(self, language: str) -> list[str]:
        return [texts[0] for texts in self.references[language]]

    def all_inputs(self, language: str) -> list[str]:
        """One for each row, so that translations line up with the user's file."""
        whole = iter(texts := self.inputs(language))
        rows = range(len(texts) + len(self.incomplete))
        return [self.incomplete[row][language] if row in self.incomplete else next(whole) for row in rows]

    def scored(self, translations: list[Item]) -> list[Item]:
        """Those that have a reference. Older runs stored only those."""
        if len(translations) == len(self.pairs()):
            return translations
        return [text for row, text in enumerate(translations) if row not in self.incomplete]

    def pairs(self) -> list[Pair]:
        return list(zip(*map(self.inputs, self.references), strict=True))

    def sentences(self) -> Iterable[str]:
        return (text for side in self.references.values() for texts in side for text in texts)

    def digest(self) -> str:
        return digest_of(self.sentences())


def held_out_keys(sets: Iterable[HeldOutSet]) -> set[str]:
    return {match_key(text) for held_out in sets for text in held_out.sentences()}
