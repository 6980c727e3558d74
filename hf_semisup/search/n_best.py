"""Lists of translations with their scores, reranked by the reverse model if there is one."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction
from hf_semisup.search.generation import length_limit, search, settings_of
from hf_semisup.search.scoring import fixed_log_probs

_SLICE_TOKENS = 3_072


@dataclass(frozen=True)
class Scored:
    text: str
    score: float  # what the list is sorted by
    log_prob: float  # log P(text | input), summed over tokens
    reverse_log_prob: float | None  # log P(input | text)


@dataclass(frozen=True)
class Reranker:
    reverse: Direction
    weight: float


def n_best(
    direction: Direction, texts: list[str], reranker: Reranker | None, batch_size: int | None = None, **generation: Any
) -> list[list[Scored]]:
    """Each text's distinct beams, best first, and none for a blank text.

    The score is log P(translation | input) per token of the translation, plus the reranker's weight times
    log P(input | translation) per token of the input.
    """
    settings = settings_of(direction, **generation)
    settings.num_return_sequences = settings.num_beams
    inputs = list(filter(None, texts))
    sources = direction.encode_sources(inputs)
    most = min(direction.max_tokens, reranker.reverse.max_tokens if reranker else direction.max_tokens)
    for text, source in zip(inputs, sources, strict=True):
        if len(source) > most:
            raise InputError(
                f"The line {text!r:.40}... has over {most} tokens. Split it, or translate it without a list."
            )
    found = search(direction, sources, [length_limit(direction, settings)] * len(sources), settings, batch_size)
    owners = [index for index, beams in enumerate(found) for _ in beams]
    beams = [beam.tokens for beams in found for beam in beams]
    outputs = direction.decode(beams)
    there = fixed_log_probs(
        direction, [(sources[n], beam) for n, beam in zip(owners, beams, strict=True)], _SLICE_TOKENS
    )
    scored = [
        Scored(text, value / len(beam), value, None)
        for text, beam, value in zip(outputs, beams, there.tolist(), strict=True)
    ]
    if reranker:
        reverse, wanted = reranker.reverse, reranker.reverse.encode_targets(inputs)
        examples = [
            (one[:most], wanted[n][:most]) for one, n in zip(reverse.encode_sources(outputs), owners, strict=True)
        ]
        back = fixed_log_probs(reverse, examples, _SLICE_TOKENS).tolist()
        scored = [
            Scored(one.text, one.score + reranker.weight * value / len(target), one.log_prob, value)
            for one, value, (_, target) in zip(scored, back, examples, strict=True)
        ]
    remaining, counts = iter(scored), map(len, found)
    lists = []
    for text in texts:
        distinct: dict[str, Scored] = {}
        for one in sorted(islice(remaining, next(counts) if text else 0), key=lambda one: -one.score):
            distinct.setdefault(one.text, one)
        lists.append(list(distinct.values()))
    return lists
