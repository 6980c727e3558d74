"""Quicker versions of stock operations, mostly for CPUs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Function = Callable[[Tensor], Tensor]

_LARGE_BYTES = 1 << 25  # from this size, glibc takes new pages from the system each time
_CACHE_LINE = 64
_LEAST_MASK = 1 << 21


def large_empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty`. For a large array numpy asks Linux for huge pages, whose first use is six times as quick."""
    dtype = dtype or like.dtype
    size = prod(shape) * dtype.itemsize
    if not like.is_cpu or size < _LARGE_BYTES:
        return like.new_empty(shape, dtype=dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    flat = torch.frombuffer(memory, dtype=dtype, count=prod(shape), offset=-memory.ctypes.data % _CACHE_LINE)
    return flat.view(*shape).detach()  # autograd adds to no view in place


def large_cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Without gradients."""
    return values.detach() if values.dtype == dtype else large_empty(values.shape, values, dtype).copy_(values.detach())


class _Rows(torch.autograd.Function):
    """Some rows of a table. Their gradient is sparse if the table already has a dense one that it will be added to."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor, padding: int | None) -> Tensor:
        ctx.table, ctx.indices, ctx.padding = table, indices, padding
        return table.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        table, indices = ctx.table, ctx.indices
        if ctx.padding is not None:
            incoming = incoming.masked_fill((indices == ctx.padding)[:, None], 0)
        if table.grad is None:
            return large_empty(table.shape, table).zero_().index_add_(0, indices, incoming), None, None
        return torch.sparse_coo_tensor(indices[None], incoming, table.shape, check_invariants=False), None, None


def embedded(embedding: nn.Module, tokens: Tensor) -> Tensor:
    """`embedding(tokens)`, whose stock gradient is a whole new table each time."""
    if not (isinstance(embedding, nn.Embedding) and tokens.is_cpu and embedding.weight.nbytes >= _LARGE_BYTES):
        return embedding(tokens)
    rows = _Rows.apply(embedding.weight, tokens, embedding.padding_idx)
    return rows * embedding.embed_scale if hasattr(embedding, "embed_scale") else rows


def _gelu_new(inputs: Tensor) -> Tensor:
    # A CPU takes six times as long over the tanh form, and the two differ by less than bfloat16 rounds it.
    is_rounded = inputs.is_cpu and torch.is_autocast_enabled("cpu")
    return nn.functional.gelu(inputs, approximate="none" if is_rounded else "tanh")


def quick_activation(module: nn.Module) -> Function:
    """One operation where transformers spells out many. It may overwrite its input."""
    return {"NewGELUActivation": _gelu_new, "ReLU": torch.relu_}.get(type(module).__name__, module)


@lru_cache(16)
def _mask(size: int, p: float, dtype: torch.dtype) -> Tensor:
    kept = torch.from_numpy(np.random.default_rng(0).random(size, np.float32) >= p)
    return kept.to(dtype) * (1 / (1 - p) if p < 1 else 0)


def dropout(inputs: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """On a CPU, drawing a mask takes as long as seven linear layers. This takes a random stretch of one long mask."""
    if not training or p == 0:
        return inputs
    if not inputs.is_cpu:
        return nn.functional.dropout(inputs, p)
    count = inputs.numel()
    mask = _mask(max(1 << (3 * count // 2).bit_length(), _LEAST_MASK), p, inputs.dtype)
    start = int(torch.randint(len(mask) - count, ()))  # from torch, whose state checkpoints hold
    return inputs * mask[start : start + count].view(inputs.shape)


class _QuickDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (dropout if func is nn.functional.dropout else func)(*args, **(kwargs or {}))


def quick_dropout(model: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    """Gives any model our dropout inside the block."""
    return _QuickDropout() if model.training and device.type == "cpu" else nullcontext()
