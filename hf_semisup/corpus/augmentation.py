"""Variants of the pairs that teach a new model to cope with real lines, even where none of our code helps it."""

import random
import re
from dataclasses import dataclass

from hf_semisup.corpus.pair_store import Pair, PairStore
from hf_semisup.corpus.segmenting import join_sentences

_NUMBER = re.compile(r"(?<![0-9.,:])[0-9]+(?![.,:]?[0-9])")
_PAIRS_SEARCHED = 20_000


def _shared_numbers(pair: Pair) -> list[str]:
    return sorted({*_NUMBER.findall(pair[0])} & {*_NUMBER.findall(pair[1])})


@dataclass(frozen=True)
class Augmentation:
    """Makes variants from `pairs`, and from those of them that have the same number on both sides."""

    pairs: PairStore
    with_numbers: list[Pair]

    @classmethod
    def of(cls, pairs: PairStore) -> "Augmentation":
        return cls(pairs, list(filter(_shared_numbers, pairs.sample(_PAIRS_SEARCHED))))

    def variant(self, pair: Pair, given: int, generator: random.Random) -> Pair:
        """The pair joined with others, or in capitals on the `given` side, or another one with a new number."""
        kind = generator.randrange(3)
        if kind == 0:
            others = [self.pairs[generator.randrange(len(self.pairs))] for _ in range(generator.choice((1, 1, 2)))]
            source, target = map(join_sentences, zip(pair, *others, strict=True))
            return source, target
        if kind == 1 and pair[given].upper() != pair[given]:
            return (pair[0].upper(), pair[1]) if given == 0 else (pair[0], pair[1].upper())
        number = str(generator.randrange(2, 10 ** generator.randint(2, 5)))
        if generator.random() < 1 / (1 + len(self.with_numbers)) or generator.random() < 0.1:
            return number, number
        pair = generator.choice(self.with_numbers)
        old = generator.choice(_shared_numbers(pair))
        source, target = (_NUMBER.sub(lambda found: number if found[0] == old else found[0], text) for text in pair)
        return source, target

    def __call__(self, pairs: list[Pair], given: int, share: float, seed: str) -> list[Pair]:
        """Variants of a `share` of the pairs. Each is seeded by its text, and so alike on whichever rank it falls."""
        seeded = ((pair, random.Random(f"{seed}/{given}/{pair}")) for pair in pairs)
        return [self.variant(pair, given, generator) for pair, generator in seeded if generator.random() < share]
