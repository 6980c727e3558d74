"""Run a model's layers on real tokens only, and once for a prefix that several outputs share.

The tokens that matter are picked out of the padded rows into one list. Only attention needs their order, and spreads
them on grids for itself.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_semisup.fast.attention import Heads, as_bias, attention, attention_dtype, empty_bias
from hf_semisup.fast.linear import compiles_shapes
from hf_semisup.fast.stack import Stack

_ROUND_TO = 64
_SMALLEST_BAND = 16
_BANDS_PER_DOUBLING = 2


def _bands(sizes: np.ndarray, weight: Tensor) -> list[np.ndarray]:
    """Groups of like size. A CPU spends as long on attention's padding as on text, and a GPU longer on another call."""
    if not weight.is_cpu:
        return [np.arange(len(sizes))]
    ranks = np.ceil(_BANDS_PER_DOUBLING * np.log2(sizes.clip(min=_SMALLEST_BAND) / _SMALLEST_BAND))
    return [np.flatnonzero(ranks == rank) for rank in np.unique(ranks)]


@dataclass(frozen=True)
class Grid:
    """The tokens of some groups as [groups, cells], with one group per source."""

    positions: Tensor  # [groups, cells]: each token's place in its sentence
    visible: Tensor  # [groups, 1, cells or 1, cells]: where self-attention may look


@dataclass(frozen=True)
class Packing:
    """How a list of tokens maps to the padded input, and to a grid for each band of groups. Made on the host."""

    from_input: Tensor  # [tokens]
    from_grids: Tensor  # [tokens]
    to_grids: Tensor  # [the cells of all grids]
    grids: list[Grid]

    @classmethod
    def _of(
        cls, taken: np.ndarray, filled: np.ndarray, visible: np.ndarray, bands: list[np.ndarray], weight: Tensor
    ) -> "Packing":
        """`taken` marks the input's tokens, which go in order into the `filled` cells of [groups, cells]."""
        inputs, numbers = np.flatnonzero(taken), np.full(filled.shape, -1)
        numbers[filled] = np.arange(len(inputs))
        cells, grids = [], []
        for band in bands:
            width = filled[band].sum(1).max()
            cells.append(numbers[band, :width])
            positions = inputs[cells[-1].clip(min=0)] % taken.shape[1]
            grids.append(Grid(torch.from_numpy(positions), torch.from_numpy(visible[band, :width, :width])[:, None]))
        to_grids = np.concatenate(cells, axis=None)
        from_grids = to_grids.argsort(kind="stable")[-len(inputs) :]
        # Copies of one token round the count up. Nothing reads them.
        step = _ROUND_TO if len(inputs) > 16 * _ROUND_TO else _ROUND_TO // 2
        spare = (0, -len(inputs) % step if compiles_shapes(weight) else 0)
        arrays = np.pad(inputs, spare), np.pad(from_grids, spare), to_grids.clip(min=0)
        from_input, from_cells, to_cells = map(torch.from_numpy, arrays)
        return cls(from_input, from_cells, to_cells, grids)

    @classmethod
    def of_sources(cls, real: np.ndarray, weight: Tensor, bands: list[np.ndarray] | None = None) -> "Packing":
        """`weight` is any of the model's. It tells the device and precision."""
        return cls._of(real, real, real[:, None], bands or _bands(real.sum(1), weight), weight)

    @classmethod
    def of_examples(
        cls, real_sources: np.ndarray, targets: np.ndarray, real: np.ndarray, groups: np.ndarray, weight: Tensor
    ) -> tuple["Packing", "Packing", np.ndarray]:
        """Pack the sources, and each one's targets as a prefix tree. Also gives each target token's place in its list.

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
        bands = _bands(np.maximum(counts, real_sources.sum(1)), weight)
        return cls.of_sources(real_sources, weight, bands), cls._of(new, filled, visible, bands, weight), places

    def spread(self, packed: Tensor, parts: int, heads: int) -> list[Tensor]:
        """[tokens, parts * heads * head width] to [parts, groups, heads, cells, head width] for each grid."""
        shapes = [grid.positions.shape for grid in self.grids]
        cells = packed.index_select(0, self.to_grids)
        bands = cells.split([shape.numel() for shape in shapes]) if len(shapes) > 1 else [cells]
        rows = zip(bands, shapes, strict=True)
        return [band.view(*shape, parts, heads, -1).permute(2, 0, 3, 1, 4) for band, shape in rows]


class _PackedLayout:
    """Attention among the tokens of `own`, and from them to those of `source`, whose encoder gave `encoded`."""

    def __init__(self, stack: Stack, own: Packing, source: Packing | None, encoded: Tensor | None) -> None:
        self._stack, self._own, self._source, self._encoded = stack, own, source, encoded
        self._own_biases: list[Tensor] = []  # all layers share them
        self._source_biases: list[Tensor] = []

    def attend_to_own(self, layer: int, heads: Heads, projected: Tensor) -> Tensor:
        if not self._own_biases:
            self._own_biases = [self._own_bias(grid, attention_dtype(projected)) for grid in self._own.grids]
        bands = zip(self._own.spread(projected, 3, heads.number), self._own_biases, strict=True)
        return self._packed([attention(heads, query, key, value, bias) for (query, key, value), bias in bands])

    def attend_to_source(self, layer: int, heads: Heads, queries: Tensor) -> Tensor:
        assert self._source and self._encoded is not None
        if not self._source_biases:
            self._source_biases = [as_bias(grid.visible, attention_dtype(queries)) for grid in self._source.grids]
        sources = self._source.spread(self._stack.source(layer, self._encoded), 2, heads.number)
        bands = zip(self._own.spread(queries, 1, heads.number), sources, self._source_biases, strict=True)
        return self._packed([attention(heads, one.squeeze(0), key, value, bias) for one, (key, value), bias in bands])

    def _packed(self, bands: list[Tensor]) -> Tensor:
        return (torch.cat(bands) if len(bands) > 1 else bands[0]).index_select(0, self._own.from_grids)

    def _own_bias(self, grid: Grid, dtype: torch.dtype) -> Tensor:
        if not self._stack.relative_bias:
            return as_bias(grid.visible, dtype)
        length = grid.positions.shape[1]
        table = self._stack.relative_bias(length, length, device=grid.positions.device)[0].flatten(1)
        pairs = grid.positions[:, :, None] * length + grid.positions[:, None, :]
        relative = table.index_select(1, pairs.flatten()).unflatten(1, pairs.shape).transpose(0, 1)
        return empty_bias(relative.shape, relative, dtype).copy_(relative.where(grid.visible, -torch.inf))


def run_packed(
    stack: Stack, tokens: Tensor, own: Packing, source: Packing | None = None, encoded: Tensor | None = None
) -> Tensor:
    """From padded [rows, length] tokens to the last hidden states of those that `own` takes, [tokens, width]."""
    if (positions := stack.positions(tokens)) is not None:
        positions = positions.index_select(0, own.from_input % len(positions))
    layout = _PackedLayout(stack, own, source, encoded)
    return stack(tokens.flatten().index_select(0, own.from_input), positions, layout)
