"""The sentences that a search is still working on, and the scores of their next tokens."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    GenerationConfig,
    LogitsProcessorList,
    NoBadWordsLogitsProcessor,
    SuppressTokensLogitsProcessor,
)

from hf_semisup.fast.decoder import Decoder
from hf_semisup.fast.linear import compiles_shapes, round_up
from hf_semisup.fast.next_tokens import NextTokens
from hf_semisup.fast.transfer import steps_per_wait, upload


def _split_bans(
    processors: LogitsProcessorList, settings: GenerationConfig, ends: list[int]
) -> tuple[list[int], list[Any]]:
    """Single banned tokens, which we mask in place, and the processors that must run as they are."""
    banned = list(settings.suppress_tokens or ())
    replaced: tuple[type, ...] = (SuppressTokensLogitsProcessor,)
    if all(len(words) == 1 for words in settings.bad_words_ids or ()):
        banned += {words[0] for words in settings.bad_words_ids or ()} - set(ends)
        replaced += (NoBadWordsLogitsProcessor,)
    return banned, [processor for processor in processors if not isinstance(processor, replaced)]


class SearchBatch:
    """What the greedy and the beam loop share. `sentences` says which of the given sentences each row holds."""

    def __init__(
        self,
        decoder: Decoder,
        next_tokens: NextTokens,
        start: Tensor,
        limits: list[int],
        settings: GenerationConfig,
        processors: LogitsProcessorList,
    ) -> None:
        self._decoder, self._cache = decoder, decoder.cache
        self.limits, self.max_steps, self.sentences = np.array(limits), max(limits), np.arange(len(limits))
        self._ends: list[int] = np.ravel(settings.eos_token_id).tolist()
        banned, self._processors = _split_bans(processors, settings, self._ends)
        self._next_tokens = next_tokens if self._processors else next_tokens.shortlist  # they need every token
        self.columns = len(self._next_tokens.layer.weight)
        if self._next_tokens.tokens is not None:
            banned = np.flatnonzero(np.isin(self._next_tokens.tokens, banned)).tolist()
        self._banned = upload(np.array(banned), start.device) if banned else None
        self.tokens = start  # [sentences, beams]
        self._prefixes = start[..., None]  # kept up only for the processors

    def widen(self, beams: int) -> None:
        self.tokens, self._prefixes = self.tokens.expand(-1, beams), self._prefixes.expand(-1, beams, -1)

    def next_scores(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Take a step. Gives blocks of sentences, each with two arrays of [sentences, beams, columns].

        The first is the model's own log-probabilities, and the second what the settings make of them.
        """
        count, beams = self.tokens.shape
        hidden = self._decoder.step(self.tokens)
        blocks = -(-len(hidden) // self._next_tokens.layer.block_rows)
        size = round_up(-(-count // blocks))
        for first in range(0, count, size):
            block, rows = slice(first, first + size), hidden[first * beams : (first + size) * beams]
            own = scores = self._next_tokens.log_probs(rows)
            if self._banned is not None:
                own.index_fill_(1, self._banned, -torch.inf)
            for processor in self._processors:
                scores = processor(self._prefixes[block].flatten(0, 1), scores)
            yield block, own.view(-1, beams, self.columns), scores.unflatten(0, (-1, beams))

    def tokens_of(self, columns: Tensor) -> Tensor:
        return columns if self._next_tokens.tokens is None else self._next_tokens.tokens[columns]

    def append(self, tokens: Tensor, parents: Tensor | None = None) -> None:
        """Both are [sentences, beams]. Without `parents`, each beam continues itself."""
        self.tokens = tokens
        if parents is not None:
            self._cache.follow(parents)
        if self._processors:
            prefixes = self._prefixes
            if parents is not None:
                prefixes = prefixes.gather(1, parents[..., None].expand(-1, -1, prefixes.shape[2]))
            self._prefixes = torch.cat([prefixes, tokens[..., None]], 2)

    def is_end(self, tokens: Any) -> Any:
        """For an array on the host or on the device."""
        return reduce(or_, (tokens == end for end in self._ends))

    def rounds(self) -> Iterator[range]:
        """The steps, from 0, in runs between two waits for the device."""
        size = steps_per_wait(self.tokens.device)
        return (range(first, min(first + size, self.max_steps)) for first in range(0, self.max_steps, size))

    def keep(self, is_open: np.ndarray) -> Tensor | slice:
        """Drop ended sentences, by moving the last open ones into their rows. Gives the rows that are now there."""
        count = int(is_open.sum())
        count = round_up(count) if compiles_shapes(self._next_tokens.layer.weight) else count
        if count >= len(is_open):
            return slice(None)
        moved = count + np.flatnonzero(is_open[count:])
        holes, order = np.flatnonzero(~is_open[:count])[: len(moved)], np.arange(count)
        order[holes] = moved
        self.sentences = self.sentences[order]
        kept, filled = upload((order, holes), self.tokens.device)
        self._cache.shrink(kept, filled)
        self.tokens, self._prefixes = self.tokens[kept], self._prefixes[kept]
        return kept


def joined(blocks: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """Each block's results, as results for the whole batch."""
    return blocks[0] if len(blocks) == 1 else tuple(map(torch.cat, zip(*blocks, strict=True)))
