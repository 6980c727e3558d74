"""What a corpus is like. `inspect` and training both say it."""

from collections.abc import Container, Iterable

from hf_semisup.corpus.cleaning import oov_ratio
from hf_semisup.corpus.normalising import words
from hf_semisup.corpus.pair_store import Pair, PairStore

SAMPLE = 2_000
_OOV_LIMITS = (0, 0.1, 0.2, 0.5)


def spread(lengths: Iterable[int]) -> str:
    ordered = sorted(lengths)
    return f"median {ordered[len(ordered) // 2]}, 99% up to {ordered[len(ordered) * 99 // 100]}"


def sampled_sides(pairs: PairStore) -> list[list[str]]:
    return list(map(list, zip(*pairs.sample(SAMPLE), strict=True)))


def word_lengths(sides: list[list[str]], languages: Pair) -> list[str]:
    return [
        f"{code} words: {spread(len(words(text)) for text in side)}"
        for code, side in zip(languages, sides, strict=True)
    ]


def describe_sentences(sentences: Iterable[str], vocabulary: Container[str]) -> list[str]:
    """Lengths and OOV ratios of an even sample."""
    sample, stride = [], 1
    for number, line in enumerate(sentences):
        if number % stride == 0:
            sample.append(line)
            if len(sample) == 2 * SAMPLE:
                sample, stride = sample[::2], stride * 2
    if not (sample and vocabulary):
        return []
    ratios = [oov_ratio(line, vocabulary) for line in sample]
    shares = (f"{limit} in {sum(ratio <= limit for ratio in ratios) / len(ratios):.0%}" for limit in _OOV_LIMITS)
    lengths = spread(len(words(line)) for line in sample)
    return [f"words: {lengths}", f"OOV ratio: at most {', '.join(shares)} of the lines"]
