"""What the decoder remembers during a search on an accelerator, and its attention to that.

A sentence's beams are the positions of one query. They read one copy of the source, and one pool of past keys and
values, in which a mask shows each beam its own ancestors. So nothing is copied when beams change places.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hf_semisup.fast.attention import Heads, as_bias, attention, empty_bias

_FIRST_STEPS = 16


class MaskedCache:
    """See `decoder.Cache`."""

    def __init__(
        self, projected: Iterable[Tensor], real: Tensor, heads: int, width: int, position_bias: Tensor | None
    ) -> None:
        places = real.flatten().cumsum(0).view_as(real) - 1
        parts = torch.arange(2 * heads, device=real.device).view(2, 1, -1, 1)
        order = parts.add(places[:, None], alpha=2 * heads)  # [keys and values, sentences, heads, tokens]
        source = [nn.functional.embedding(order, one.view(len(one) * 2 * heads, -1)) for one in projected]
        self.steps, self._width, self._source = 0, width, source
        dtype, device = source[0].dtype, real.device
        self._source_bias = as_bias(real[:, None, None], dtype)
        self._past = [one[..., :0, :] for one in source]  # with a slot for each step and beam in place of the tokens
        self._ancestors = source[0].new_empty((len(real), 1, width, 0))  # 0 at a beam's own slots, -inf elsewhere
        self._new_slots = as_bias(torch.eye(width, dtype=torch.bool, device=device), dtype)
        self._position_bias = None if position_bias is None else position_bias.repeat_interleave(width, 1)[:, None]
        self._past_bias: Tensor | None = None

    def begin_step(self, beams: int) -> None:
        start, end = self.steps * self._width, (self.steps + 1) * self._width
        self.steps += 1
        if end > self._ancestors.shape[3]:
            self._grow(max(2 * start, _FIRST_STEPS * self._width))
        bias = None
        if self._width > 1:
            self._ancestors[..., start:end] = self._new_slots
            bias = self._ancestors[:, :, :beams, :end]
        if self._position_bias is not None:
            recent = self._position_bias[None, ..., -end:]
            if bias is None:
                bias = empty_bias(recent.shape, self._ancestors).copy_(recent)
            else:
                bias = torch.add(bias, recent, out=empty_bias((len(bias), recent.shape[1], beams, end), bias))
        self._past_bias = bias

    def _grow(self, slots: int) -> None:
        used = self._ancestors.shape[3]
        self._ancestors = nn.functional.pad(self._ancestors, (0, slots - used))
        for layer, past in enumerate(self._past):
            self._past[layer] = past.new_empty((*past.shape[:3], slots, past.shape[4]))
            self._past[layer][..., :used, :] = past

    def attend_to_own(self, layer: int, heads: Heads, projected: Tensor) -> Tensor:
        past = self._past[layer][..., : self.steps * self._width, :]
        parts = projected.view(past.shape[1], -1, 3, past.shape[2], past.shape[4]).permute(2, 0, 3, 1, 4)
        past[..., -self._width :, :] = parts[1:]
        return attention(heads, parts[0], past[0], past[1], self._past_bias)

    def attend_to_source(self, layer: int, heads: Heads, queries: Tensor) -> Tensor:
        keys, values = self._source[layer]
        folded = queries.view(len(keys), -1, keys.shape[1], keys.shape[3]).transpose(1, 2)
        return attention(heads, folded, keys, values, self._source_bias)

    def follow(self, parents: Tensor) -> None:
        self._ancestors = self._ancestors.gather(2, parents[:, None, :, None].expand_as(self._ancestors))

    def shrink(self, kept: Tensor, holes: Tensor) -> None:
        count, moved = len(kept), kept[holes]
        if len(holes):
            for states in (*self._source, *(one[..., : self.steps * self._width, :] for one in self._past)):
                states[:, holes] = states[:, moved]
            for bias in (self._source_bias, self._ancestors):
                bias[holes] = bias[moved]
        self._source, self._past = ([one[:, :count] for one in layers] for layers in (self._source, self._past))
        self._source_bias, self._ancestors = self._source_bias[:count], self._ancestors[:count]
