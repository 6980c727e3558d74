"""Sentences as token ids, in the forms that the stock and the fast backend both take and give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from transformers import GenerationConfig

from hf_semisup.models.direction import Direction, Tokens

Example = tuple[Tokens, Tokens]  # a source and a target

_MAX_TREE_TOKENS = 1_024  # attention within a prefix tree is quadratic


@dataclass(frozen=True)
class Hypothesis:
    """One result of a search."""

    tokens: Tokens  # without the start token; with EOS unless it was cut off
    log_prob: float | None  # the model's own, where the search knows it


# From sources and their length limits to each one's hypotheses, best first.
Search = Callable[[list[Tokens], list[int], GenerationConfig], list[list[Hypothesis]]]


def token_count(example: Example) -> int:
    return len(example[0]) + len(example[1])


def flat_tokens(rows: Iterable[Tokens]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)


def padded(rows: list[Tokens], filler: int) -> tuple[np.ndarray, np.ndarray]:
    """[rows, longest] values, and where they are real."""
    lengths = np.array([len(row) for row in rows])
    real = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    values = np.full(real.shape, filler, dtype=np.int64)
    values[real] = flat_tokens(rows)
    return values, real


@dataclass(frozen=True)
class PaddedExamples:
    """Examples sorted by source and target, padded, with each distinct source once."""

    given_order: np.ndarray  # the row of each example, in the order given
    sources: np.ndarray
    real_sources: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    real_targets: np.ndarray
    decoder_inputs: np.ndarray

    @classmethod
    def of(cls, direction: Direction, examples: list[Example], word_dropout: float = 0.0) -> "PaddedExamples":
        order = sorted(range(len(examples)), key=examples.__getitem__)
        sources: list[Tokens] = []
        groups, tree_tokens = [], 0
        for index in order:
            source, target = examples[index]
            if not sources or source != sources[-1] or tree_tokens > _MAX_TREE_TOKENS:
                sources.append(source)
                tree_tokens = 0
            tree_tokens += len(target)
            groups.append(len(sources) - 1)
        targets, real = padded([examples[index][1] for index in order], direction.pad_token)
        inputs = np.insert(targets[:, :-1], 0, direction.start_token, axis=1)
        read, real_read = padded(sources, direction.pad_token)
        if word_dropout:
            for tokens in (read, inputs[:, 1:]):
                tokens[(torch.rand(tokens.shape) < word_dropout).numpy()] = direction.pad_token
        return cls(np.argsort(order), read, real_read, np.array(groups), targets, real, inputs)
