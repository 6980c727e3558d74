"""What training keeps and drops, and why."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Generic, TypeVar

import numpy as np
import regex

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.pair_store import Pair, PairStore
from hf_semisup.corpus.parallel import HeldOutSet
from hf_semisup.errors import InputError

MAX_SENTENCE_CHARACTERS = 2_000
MAX_LENGTH_RATIO = 4.0
_CHARACTERS_AT_ONCE = 1 << 20

Item = TypeVar("Item")
Rules = Mapping[str, Callable[[Item], bool]]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.VERSION1)
_PUNCTUATION_AND_SPACE = regex.compile(r"[\p{P}\s]+")


def words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case. In scripts written without spaces, each character is a word."""
    return WORD.findall(text.casefold())


def match_key(text: str) -> str:
    """What is left of a sentence without its case, spacing and punctuation."""
    return _PUNCTUATION_AND_SPACE.sub("", text.casefold()) or text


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


def held_out_keys(sets: Iterable[HeldOutSet]) -> set[str]:
    return {match_key(text) for held_out in sets for text in held_out.sentences()}


@dataclass
class LineCounts:
    """How many lines of one corpus were kept, and how many dropped for each reason."""

    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    details: list[str] = field(default_factory=list)  # about the lines that were kept

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.most_common())
        return f"{self.kept:,} kept" + (f"; dropped {reasons}" if reasons else "")

    def summary(self, name: str) -> str:
        return "\n  ".join([f"{name}: {self}", *self.details])

    def require_kept(self, name: str) -> None:
        if not self.kept:
            raise InputError(f"Nothing is left of {name} to train on: {self if self.dropped else 'it is empty'}.")


@dataclass
class Filter(Generic[Item]):
    """Drops an item for the first rule that it breaks, and counts."""

    rules: Rules[Item]
    counts: LineCounts = field(default_factory=LineCounts)

    def keeps(self, item: Item) -> bool:
        for reason, breaks in self.rules.items():
            if breaks(item):
                self.counts.dropped[reason] += 1
                return False
        self.counts.kept += 1
        return True


def sentence_rules(held_out: set[str]) -> Rules[str]:
    rules: dict[str, Callable[[str], bool]] = {
        "blank": lambda text: not text,
        "too long": lambda text: len(text) > MAX_SENTENCE_CHARACTERS,
    }
    if held_out:
        rules["found in dev or test"] = lambda text: match_key(text) in held_out
    return rules


def clean_pairs(pairs: Iterable[Pair], held_out: set[str], filters: bool = True) -> tuple[PairStore, LineCounts]:
    """With `filters`, duplicates, untranslated copies and pairs of odd lengths go too."""

    def on_either_side(breaks: Callable[[str], bool]) -> Callable[[Pair], bool]:
        return lambda pair: breaks(pair[0]) or breaks(pair[1])

    rules = {reason: on_either_side(breaks) for reason, breaks in sentence_rules(held_out).items()}
    line_filter = Filter(rules | ({"untranslated copy": lambda pair: pair[0] == pair[1]} if filters else {}))
    digests, ratios = bytearray(), array("f")

    def measured(pair: Pair) -> Pair:
        source, target = pair[0].encode(), pair[1].encode()
        digests.extend(blake2b(source + b"\n" + target, digest_size=8).digest())
        # The constant keeps very short pairs, whose ratio means little, near 1.
        ratios.append(math.log((len(source) + 15) / (len(target) + 15)))
        return pair

    store = PairStore(map(measured, filter(line_filter.keeps, pairs)))
    if not (store and filters):
        return store, line_filter.counts
    firsts = np.sort(np.unique(np.frombuffer(digests, np.uint64), return_index=True)[1])
    kept = firsts[np.abs(np.array(ratios)[firsts] - np.median(ratios)) <= math.log(MAX_LENGTH_RATIO)]
    noise = Counter({"duplicate": len(store) - len(firsts), "length ratio": len(firsts) - len(kept)})
    return store.select(kept), LineCounts(len(kept), line_filter.counts.dropped + noise)
