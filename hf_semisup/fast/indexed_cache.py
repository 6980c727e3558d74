"""What the decoder remembers during a search on a CPU, and its attention to that.

Keys and values stay where they were first written, a row for each token and head. Each beam lists the rows that it
attends to. So nothing is copied when beams change places or sentences end, and no beam reads another's past.
"""

import warnings
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hf_semisup.fast.attention import Heads, as_bias, attention_dtype, short_softmax
from hf_semisup.fast.kernels import large_empty

_FIRST_STEPS = 24


def _pattern(tokens: Tensor, bias: Tensor, heads: int, rows: int) -> Tensor:
    """A sparse [queries, rows] matrix of biases. `tokens` and `bias` broadcast to [sentences, beams, heads, length]."""
    columns = torch.arange(heads)[:, None].add(tokens, alpha=heads)
    starts = torch.arange(0, columns.numel() + 1, columns.shape[3])
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        return torch.sparse_csr_tensor(
            starts,
            columns.flatten(),
            bias.expand_as(columns).flatten(),
            (len(starts) - 1, rows),
            check_invariants=False,
        )


def _attention(heads: Heads, queries: Tensor, keys: Tensor, values: Tensor, pattern: Tensor) -> Tensor:
    """`queries` is [beams, heads * head width], and `keys` and `values` are [tokens, the same]."""
    width = queries.shape[1] // heads.number
    flat = queries.to(keys.dtype).reshape(-1, width)
    scores = torch.sparse.sampled_addmm(pattern, flat, keys.view(-1, width).T, alpha=heads.scale).values()
    weights = short_softmax(scores.view(len(flat), -1)).to(values.dtype).flatten()
    rows, starts = pattern.col_indices(), pattern.crow_indices()[:-1]
    mixed = nn.functional.embedding_bag(rows, values.view(-1, width), starts, mode="sum", per_sample_weights=weights)
    return mixed.view(queries.shape)


class IndexedCache:
    """See `decoder.Cache`."""

    def __init__(
        self, source: Iterable[Tensor], real: Tensor, heads: int, width: int, position_bias: Tensor | None
    ) -> None:
        self.steps, self._heads, self._position_bias = 0, heads, position_bias
        halves = (one.chunk(2, 1) for one in source)
        self._source = [(keys.to(attention_dtype(keys)).contiguous(), values.contiguous()) for keys, values in halves]
        keys, lengths = self._source[0][0], real.sum(1, keepdim=True)
        # Each sentence reads a window of one length, in which a bias hides its neighbours.
        starts = lengths.cumsum(0) - lengths
        self._window = starts.clamp(max=len(keys) - real.shape[1]) + torch.arange(real.shape[1])
        self._source_bias = as_bias((starts <= self._window) & (self._window < starts + lengths), keys.dtype)
        self._past = [[one[:0] for one in layer] for layer in self._source]
        self._ancestors = torch.empty((len(real), 1, 0), dtype=torch.long)  # [sentences, beams, steps] past tokens
        self._used, self._first_size = 0, len(real) * width * _FIRST_STEPS
        self._source_pattern = self._past_pattern = torch.empty(0)

    def begin_step(self, beams: int) -> None:
        sentences, heads = len(self._ancestors), self._heads
        new = torch.arange(self._used, self._used + sentences * beams).view(sentences, beams, 1)
        if self._used + new.numel() > len(self._past[0][0]):
            self._grow(max(2 * self._used, self._first_size))
        self.steps, self._used = self.steps + 1, self._used + new.numel()
        self._ancestors = torch.cat([self._ancestors.expand(-1, beams, -1), new], 2)
        bias = torch.zeros(()) if self._position_bias is None else self._position_bias[:, -self.steps :]
        bias = bias.to(self._source_bias.dtype)
        self._past_pattern = _pattern(self._ancestors[:, :, None], bias, heads, self._used * heads)
        if len(self._source_pattern) != new.numel() * heads:
            window, rows = self._window[:, None, None].expand(-1, beams, 1, -1), len(self._source[0][0]) * heads
            self._source_pattern = _pattern(window, self._source_bias[:, None, None], heads, rows)

    def _grow(self, size: int) -> None:
        for layer in self._past:
            for index, old in enumerate(layer):
                layer[index] = large_empty((size, old.shape[1]), old)
                layer[index][: self._used] = old[: self._used]

    def attend_to_own(self, layer: int, heads: Heads, projected: Tensor) -> Tensor:
        keys, values = (one[: self._used] for one in self._past[layer])
        queries, keys[-len(projected) :], values[-len(projected) :] = projected.chunk(3, 1)
        return _attention(heads, queries, keys, values, self._past_pattern)

    def attend_to_source(self, layer: int, heads: Heads, queries: Tensor) -> Tensor:
        return _attention(heads, queries, *self._source[layer], self._source_pattern)

    def follow(self, parents: Tensor) -> None:
        self._ancestors = self._ancestors.gather(1, parents[..., None].expand(-1, -1, self.steps))

    def shrink(self, kept: Tensor, holes: Tensor) -> None:
        self._ancestors, self._window, self._source_bias = (
            one[kept] for one in (self._ancestors, self._window, self._source_bias)
        )
        self._source_pattern = torch.empty(0)
