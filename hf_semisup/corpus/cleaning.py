"""What training keeps and drops, and why."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import not_
from typing import TypeVar

import numpy as np

from hf_semisup.corpus.alignment import alignment_features, refuse_shifted
from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.normalising import match_key, words
from hf_semisup.corpus.pair_store import BrokenRow, Pair, PairStore
from hf_semisup.errors import InputError

MAX_SENTENCE_CHARACTERS = 2_000
MAX_LENGTH_RATIO = 4.0
_CHARACTERS_AT_ONCE = 1 << 20

Item = TypeVar("Item", str, Pair)
Rules = Mapping[str, Callable[[Item], bool]]

_EXAMPLES = 3


def oov_ratio(text: str, vocabulary: Container[str]) -> float:
    """The share of a sentence's words that the vocabulary lacks."""
    found = words(text)
    return sum(word not in vocabulary for word in found) / max(len(found), 1)


def vocabulary_of(sentences: Iterable[str]) -> Counter[str]:
    counts = Counter[str]()
    for part in chunks_within(sentences, len, _CHARACTERS_AT_ONCE):
        counts.update(words(" ".join(part)))
    return counts


def forms_found(forms: set[str], sentences: Iterable[str]) -> set[str]:
    """Those of the forms that are words of the sentences, in constant memory."""
    missing = set(forms)
    for part in chunks_within(sentences, len, _CHARACTERS_AT_ONCE):
        missing.difference_update(words(" ".join(set(" ".join(part).split()))))
        if not missing:
            break
    return forms - missing


@dataclass
class LineCounts:
    """How many lines of one corpus were kept, and how many dropped for each reason."""

    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    details: list[str] = field(default_factory=list)  # about the lines that were kept
    examples: dict[str, list[str]] = field(default_factory=dict)  # the first few for each reason

    def drop(self, reason: str, example: str | Pair) -> None:
        self.dropped[reason] += 1
        if self.dropped[reason] <= _EXAMPLES and reason != "blank":
            sides = [example] if isinstance(example, str) else example
            text = next((side.place for side in sides if isinstance(side, BrokenRow)), " | ".join(sides))
            self.examples.setdefault(reason, []).append(text[:60])

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.most_common())
        return f"{self.kept:,} kept" + (f"; dropped {reasons}" if reasons else "")

    def summary(self, name: str) -> str:
        examples = (f"{reason}: {', '.join(map(repr, some))}" for reason, some in self.examples.items())
        return "\n  ".join([f"{name}: {self}", *examples, *self.details])

    def require_kept(self, name: str) -> None:
        if not self.kept:
            raise InputError(f"Nothing is left of {name} to train on: {self if self.dropped else 'it is empty'}.")

    def passing(self, items: Iterable[Item], rules: Rules[Item]) -> Iterator[Item]:
        """The items that break no rule. Each of the others is counted under the first that it breaks."""
        for item in items:
            for reason, breaks in rules.items():
                if breaks(item):
                    self.drop(reason, item)
                    break
            else:
                yield item


def sentence_rules(held_out: set[str]) -> Rules[str]:
    rules: dict[str, Callable[[str], bool]] = {
        "blank": not_,
        "too long": lambda text: len(text) > MAX_SENTENCE_CHARACTERS,
    }
    if held_out:
        rules["found in dev or test"] = lambda text: match_key(text) in held_out
    return rules


def clean_pairs(
    pairs: Iterable[Pair], held_out: set[str], filters: bool = True, name: str = "the text"
) -> tuple[PairStore, LineCounts]:
    """With `filters`, shifted sides are refused, and duplicates, untranslated copies and pairs of odd lengths go."""

    def on_either_side(breaks: Callable[[str], bool]) -> Callable[[Pair], bool]:
        return lambda pair: breaks(pair[0]) or breaks(pair[1])

    rules: dict[str, Callable[[Pair], bool]] = {"broken row": lambda pair: BrokenRow in map(type, pair)}
    rules |= {reason: on_either_side(breaks) for reason, breaks in sentence_rules(held_out).items()}
    rules |= {"untranslated copy": lambda pair: pair[0] == pair[1]} if filters else {}
    counts, digests, ratios, features = LineCounts(), bytearray(), array("f"), array("h")

    def read(pair: Pair) -> Pair:
        features.extend(map(alignment_features, pair))
        return pair

    def kept(pair: Pair) -> Pair:
        source, target = pair[0].encode(), pair[1].encode()
        digests.extend(blake2b(source + b"\n" + target, digest_size=8).digest())
        # The constant keeps very short pairs, whose ratio means little, near 1.
        ratios.append(math.log((len(source) + 15) / (len(target) + 15)))
        return pair

    store = PairStore(map(kept, counts.passing(map(read, pairs), rules)))
    if store and filters:
        refuse_shifted(np.reshape(features, (-1, 2)), name)
        is_first = np.zeros(len(store), bool)
        is_first[np.unique(np.frombuffer(digests, np.uint64), return_index=True)[1]] = True
        is_usual = np.abs(np.array(ratios) - np.median(ratios)) <= math.log(MAX_LENGTH_RATIO)
        for reason, dropped in (("duplicate", ~is_first), ("length ratio", is_first & ~is_usual)):
            for pair in store.select(dropped):
                counts.drop(reason, pair)
        store = store.select(is_first & is_usual)
    counts.kept = len(store)
    return store, counts
