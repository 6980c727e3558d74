"""A decoder that takes one step at a time."""

import torch
from torch import Tensor, nn

from hf_semisup.fast.attention import attention_dtype
from hf_semisup.fast.decoder_cache import DecoderCache
from hf_semisup.fast.stack import Stack


class Decoder:
    """For one batch. `encoded` is [tokens, width]. `places` in it, and which are `real`, are [sentences, tokens]."""

    def __init__(self, stack: Stack, encoded: Tensor, places: Tensor, real: Tensor, beams: int, max_steps: int) -> None:
        self._stack, position_bias = stack, None
        self._positions = stack.positions(places.new_full((1, max_steps), -1))  # anything but padding
        if stack.relative_bias:
            position_bias = stack.relative_bias(1, max_steps, past_seen_tokens=max_steps - 1)[0, :, 0]
        parts = torch.arange(2 * stack.heads, device=places.device).view(2, 1, -1, 1)
        order = parts.add(places[:, None], alpha=parts.numel())  # [keys and values, sentences, heads, tokens]
        projected = (stack.source(layer, encoded).view(len(encoded) * parts.numel(), -1) for layer in range(len(stack)))
        source = [nn.functional.embedding(order, one.to(attention_dtype(one))) for one in projected]
        self.cache = DecoderCache(source, real, beams, position_bias)

    def step(self, tokens: Tensor) -> Tensor:
        """[sentences, beams] tokens to [sentences * beams, width] hidden states."""
        flat, position = tokens.flatten(), None
        if self._positions is not None:
            position, has_position = self._positions[self.cache.steps], self._stack.has_position(flat)
            position = position if has_position is None else position * has_position[:, None]
        self.cache.begin_step(tokens.shape[1])
        return self._stack(flat, position, self.cache)
