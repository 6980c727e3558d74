"""Run a model's layers on real tokens only, and once for a prefix that several outputs share.

The model embeds padded rows as usual. On the way into its layers the tokens that matter are picked out
into one list, [tokens, 1, width]. Only attention needs their order, and spreads them on grids for itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hf_semisup.fast.attention import as_bias, attention, attention_dtype, empty_bias
from hf_semisup.fast.kernels import compiles_shapes

_ROUND_TO = 64
_SMALLEST_BAND = 12


def _bands(sizes: np.ndarray, weight: Tensor) -> list[np.ndarray]:
    """Groups of like size. A CPU spends as long on attention's padding as on text, and a GPU longer on another call."""
    if not weight.is_cpu:
        return [np.arange(len(sizes))]
    ranks = np.ceil(np.log2(sizes.clip(min=_SMALLEST_BAND) / _SMALLEST_BAND))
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
        spare = (0, -len(inputs) % _ROUND_TO if compiles_shapes(weight) else 0)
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

    def pack(self, hidden: Tensor) -> Tensor:
        return hidden if hidden.shape[1] == 1 else hidden.flatten(0, 1).index_select(0, self.from_input)[:, None]

    def spread(self, packed: Tensor) -> list[Tensor]:
        """[tokens, heads, 1, width] to [groups, heads, cells, width] for each grid."""
        shapes = [grid.positions.shape for grid in self.grids]
        cells = packed.flatten(1, 2).index_select(0, self.to_grids)
        parts = cells.split([shape.numel() for shape in shapes]) if len(shapes) > 1 else [cells]
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


class PackedLayout:
    """Attention among the tokens of `own`, and from them to those of `source`."""

    def __init__(self, own: Packing, source: Packing | None = None) -> None:
        self.own, self.source = own, source
        self._biases: dict[bool, list[Tensor]] = {}  # for self- and for cross-attention; all layers share them

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        keys = self.own if self.source is None or module.is_causal else self.source
        is_cross = keys is not self.own
        if is_cross not in self._biases:
            self._biases[is_cross] = [_bias(module, grid, attention_dtype(query)) for grid in keys.grids]
        bands = zip(self.own.spread(query), keys.spread(key), keys.spread(value), self._biases[is_cross], strict=True)
        attended = [attention(*band, settings).flatten(0, 1) for band in bands]
        cells = torch.cat(attended) if len(attended) > 1 else attended[0]
        return cells.index_select(0, self.own.from_grids)[:, None]


def _bias(module: nn.Module, grid: Grid, dtype: torch.dtype) -> Tensor:
    if not getattr(module, "has_relative_attention_bias", False):
        return as_bias(grid.visible, dtype)
    relative = _relative_bias(module, grid.positions).where(grid.visible, -torch.inf)
    return empty_bias(relative.shape, relative, dtype).copy_(relative)


def _relative_bias(module: Any, positions: Tensor) -> Tensor:
    """T5's position bias, which its first layer holds for the whole stack."""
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


def run_packed(stack: nn.Module, input_ids: Tensor, layout: PackedLayout, **inputs: Any) -> Tensor:
    """An encoder's or decoder's last hidden states, [tokens, 1, width]. Call it under `layout_attention`."""
    with _packed_layers(stack, layout.own):
        return layout.own.pack(stack(input_ids=input_ids, layout=layout, **inputs)[0])
