"""Run a model's layers on real tokens only, and once for a prefix that several outputs share.

The model embeds padded rows as usual. On the way into its layers the tokens that matter are picked out
into one list, [tokens, 1, width]. Only attention needs their order, and spreads them on a grid for itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hf_semisup.models.direction import Tokens
from hf_semisup.search.attention import as_bias, attention
from hf_semisup.search.kernels import compiles_shapes

_ROUND_TO = 64


def padded(rows: list[Tokens], filler: int) -> tuple[np.ndarray, np.ndarray]:
    """[rows, longest] values, and where they are real. At least 2 wide, which tells it from a packed list."""
    lengths = np.array([len(row) for row in rows])
    real = np.arange(max(lengths.max(), 2)) < lengths[:, None]
    values = np.full(real.shape, filler, dtype=np.int64)
    values[real] = list(chain.from_iterable(rows))
    return values, real


@dataclass(frozen=True)
class Packing:
    """How a list of tokens maps to the padded input, and to a [groups, cells] grid with one group per source."""

    from_input: Tensor  # [tokens]
    from_grid: Tensor  # [tokens]
    to_grid: Tensor  # [groups * cells]
    positions: Tensor  # [groups, cells]: each token's place in its sentence
    bias: Tensor  # [groups, 1, cells or 1, cells]: -inf where self-attention may not look

    @classmethod
    def _of(cls, inputs: np.ndarray, length: int, filled: np.ndarray, visible: np.ndarray, weight: Tensor) -> "Packing":
        device = weight.device
        to_grid = np.zeros(filled.shape, dtype=np.int64)
        to_grid[filled] = np.arange(len(inputs))
        # Copies of the first token round the count up. Nothing reads them.
        spare = (0, -len(inputs) % _ROUND_TO if compiles_shapes(weight) else 0)
        arrays = np.pad(inputs, spare), np.pad(np.flatnonzero(filled), spare), to_grid.ravel(), inputs[to_grid] % length
        from_input, from_grid, spread, positions = (torch.from_numpy(array).to(device) for array in arrays)
        return cls(from_input, from_grid, spread, positions, as_bias(torch.from_numpy(visible).to(device))[:, None])

    @classmethod
    def of_sources(cls, real: np.ndarray, weight: Tensor) -> "Packing":
        """`weight` is any of the model's. It tells the device and precision."""
        return cls._of(np.flatnonzero(real), real.shape[1], real, real[:, None], weight)

    @classmethod
    def of_targets(
        cls, targets: np.ndarray, real: np.ndarray, groups: np.ndarray, weight: Tensor
    ) -> tuple["Packing", np.ndarray]:
        """Pack each group's rows as a prefix tree. Also gives, for [rows, length], each token's place in the list.

        Rows must be sorted by group and then by their tokens, so that a row shares most with the one before it.
        """
        length = real.shape[1]
        shared = np.zeros_like(real)
        agrees = (targets[1:] == targets[:-1]) & real[:-1] & (groups[1:] == groups[:-1])[:, None]
        shared[1:] = np.logical_and.accumulate(agrees, axis=1)
        new = real & ~shared
        places = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0), axis=0)

        rows, depths = new.nonzero()
        counts = np.bincount(groups[rows])
        filled = np.arange(counts.max()) < counts[:, None]
        cells = places - (counts.cumsum() - counts)[groups][:, None]
        ancestors = cells[rows[:, None], np.minimum(np.arange(length), depths[:, None])]
        visible = np.zeros((*filled.shape, filled.shape[1]), dtype=bool)
        visible[groups[rows, None], cells[rows, depths, None], ancestors] = True
        visible[~filled, 0] = True  # a softmax over nothing is NaN
        return cls._of(np.flatnonzero(new), length, filled, visible, weight), places

    def pack(self, hidden: Tensor) -> Tensor:
        return hidden if hidden.shape[1] == 1 else hidden.flatten(0, 1).index_select(0, self.from_input)[:, None]

    def spread(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [groups, cells, ...]."""
        return packed.index_select(0, self.to_grid).unflatten(0, self.positions.shape)


class PackedLayout:
    """Attention among the tokens of `own`, and from them to those of `source`."""

    def __init__(self, own: Packing, source: Packing | None = None) -> None:
        self.own, self.source = own, source
        self._self_bias = own.bias

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        if self.source is not None and not module.is_causal:
            keys, bias = self.source, self.source.bias
        else:
            if getattr(module, "has_relative_attention_bias", False):
                self._self_bias = self.own.bias + self._relative_bias(module)
            keys, bias = self.own, self._self_bias
        query, key, value = (
            packing.spread(packed.flatten(1, 2)).transpose(1, 2)
            for packing, packed in ((self.own, query), (keys, key), (keys, value))
        )
        return attention(query, key, value, bias, settings).flatten(0, 1).index_select(0, self.own.from_grid)[:, None]

    def _relative_bias(self, module: Any) -> Tensor:
        """T5's position bias, which its first layer holds for the whole stack."""
        positions = self.own.positions
        length = positions.shape[1]
        table = module.compute_bias(length, length, device=positions.device)[0].flatten(1)
        pairs = positions[:, :, None] * length + positions[:, None, :]
        return table.index_select(1, pairs.flatten()).unflatten(1, pairs.shape).transpose(0, 1)


@contextmanager
def _packed_layers(stack: nn.Module, packing: Packing) -> Iterator[None]:
    # Every layer gets the hook, since layer drop may skip the first.
    layers = next(child for child in stack.children() if isinstance(child, nn.ModuleList))
    hooks = [layer.register_forward_pre_hook(lambda _, args: (packing.pack(args[0]), *args[1:])) for layer in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def run_packed(stack: nn.Module, tokens: np.ndarray, layout: PackedLayout, **inputs: Any) -> Tensor:
    """An encoder's or decoder's last hidden states, [tokens, 1, width]. Call it under `our_attention`."""
    input_ids = torch.from_numpy(tokens).to(layout.own.from_input.device)
    with _packed_layers(stack, layout.own):
        return layout.own.pack(stack(input_ids=input_ids, layout=layout, **inputs)[0])
