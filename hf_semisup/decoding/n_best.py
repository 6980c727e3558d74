"""Lists of translations with their scores, reranked by the reverse model if there is one."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from hf_semisup.decoding.scoring import completed_log_probs, eval_log_probs
from hf_semisup.decoding.search import search
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction


@dataclass(frozen=True)
class Scored:
    text: str
    score: float  # what the list is sorted by
    log_prob: float  # log P(text | input), summed over tokens
    tokens: int
    reverse_log_prob: float | None = None  # log P(input | text)
    language_model_log_prob: float | None = None  # log P(text)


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
    settings = direction.generation_settings(**generation)
    settings.num_return_sequences = settings.num_beams
    inputs = list(filter(None, texts))
    sources = direction.encode_sources(inputs)
    most = min(direction.max_tokens, reranker.reverse.max_tokens if reranker else direction.max_tokens)
    for text, source in zip(inputs, sources, strict=True):
        if len(source) > most:
            raise InputError(
                f"The line {text!r:.40}... has over {most} tokens. Split it, or translate it without a list."
            )
    found = search(direction, sources, [direction.length_limit(settings)] * len(sources), settings, batch_size)
    owners = [index for index, beams in enumerate(found) for _ in beams]
    beams = [beam for beams in found for beam in beams]
    outputs = direction.decode([beam.tokens for beam in beams])
    examples = [(sources[n], beam.tokens) for n, beam in zip(owners, beams, strict=True)]
    forward = completed_log_probs(direction, examples, [beam.log_prob for beam in beams]).tolist()
    scored = [
        Scored(text, value / len(beam.tokens), value, len(beam.tokens))
        for text, beam, value in zip(outputs, beams, forward, strict=True)
    ]
    if reranker:
        reverse, wanted = reranker.reverse, reranker.reverse.encode_targets(inputs)
        examples = [
            (one[:most], wanted[n][:most]) for one, n in zip(reverse.encode_sources(outputs), owners, strict=True)
        ]
        reconstruction = eval_log_probs(reverse, examples).tolist()
        scored = [
            replace(one, score=one.score + reranker.weight * value / len(target), reverse_log_prob=value)
            for one, value, (_, target) in zip(scored, reconstruction, examples, strict=True)
        ]
    remaining, counts = iter(scored), map(len, found)
    lists = []
    for text in texts:
        distinct: dict[str, Scored] = {}
        for one in sorted(islice(remaining, next(counts) if text else 0), key=lambda one: -one.score):
            distinct.setdefault(one.text, one)
        lists.append(list(distinct.values()))
    return lists
