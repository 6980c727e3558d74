"""A decoder that takes one step at a time."""

from typing import Protocol

import torch
from torch import Tensor

from hf_semisup.fast.indexed_cache import IndexedCache
from hf_semisup.fast.masked_cache import MaskedCache
from hf_semisup.fast.stack import Layout, Stack


class Cache(Layout, Protocol):
    """The keys and values of a batch's sources and of its beams so far. The first step may have just one beam.

    It is made from each layer's [tokens, keys and values] of the source, which of [sentences, longest] tokens are
    `real`, the numbers of heads and beams, and T5's position bias as [heads, distances from the farthest to 0].
    """

    steps: int

    def begin_step(self, beams: int) -> None: ...

    def follow(self, parents: Tensor) -> None:
        """Beam b of sentence s continues beam `parents[s, b]`."""

    def shrink(self, kept: Tensor, holes: Tensor) -> None:
        """Row r takes the sentence of row `kept[r]`, which is its own unless r is among the `holes`."""


class Decoder:
    """For one batch. `encoded` is [tokens, width], of those in [sentences, longest] that are `real`."""

    def __init__(self, stack: Stack, encoded: Tensor, real: Tensor, beams: int, max_steps: int) -> None:
        self._stack, position_bias = stack, None
        self._positions = stack.positions(real.new_full((1, max_steps), -1, dtype=torch.long))  # anything but padding
        if stack.relative_bias:
            position_bias = stack.relative_bias(1, max_steps, past_seen_tokens=max_steps - 1)[0, :, 0]
        source = (stack.source(layer, encoded) for layer in range(len(stack)))
        kind = IndexedCache if encoded.is_cpu else MaskedCache
        self.cache: Cache = kind(source, real, stack.heads, beams, position_bias)

    def step(self, tokens: Tensor) -> Tensor:
        """[sentences, beams] tokens to [sentences * beams, width] hidden states."""
        flat, position = tokens.flatten(), None
        if self._positions is not None:
            position, has_position = self._positions[self.cache.steps], self._stack.has_position(flat)
            position = position if has_position is None else position * has_position[:, None]
        self.cache.begin_step(tokens.shape[1])
        return self._stack(flat, position, self.cache)
