"""Scaled dot-product attention, as each kind of device does it quickest on short sentences."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hf_semisup.fast.kernels import dropout

_ALIGNMENT = 16
_VECTOR = 16
_LONGEST_PLAIN = 128  # on a CPU plain products are quicker than the fused kernel, but their memory grows faster


class Heads(NamedTuple):
    """The settings of one attention module."""

    number: int
    scale: float
    dropout: float


def attention_dtype(states: Tensor) -> torch.dtype:
    """On a CPU, bfloat16 products would compile a kernel for each new length."""
    return torch.promote_types(states.dtype, torch.float32) if states.is_cpu else states.dtype


def short_softmax(scores: Tensor) -> Tensor:
    """Over the last axis. A CPU takes ten times as long over a row that does not fill one of its vectors."""
    length = scores.shape[-1]
    if length >= _VECTOR:
        return scores.softmax(-1)
    return nn.functional.pad(scores, (0, _VECTOR - length), value=-torch.inf).softmax(-1)[..., :length]


def _plain_attention(heads: Heads, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    scores = query @ key.mT
    scores = scores * heads.scale if bias is None else torch.add(bias, scores, alpha=heads.scale)
    return dropout(short_softmax(scores), heads.dropout) @ value


def _fused_attention(heads: Heads, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.scaled_dot_product_attention(query, key, value, bias, heads.dropout, scale=heads.scale)


def attention(heads: Heads, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """From [groups, heads, length, head width] to [groups * length, heads * head width]."""
    if not query.is_cpu:
        return _fused_attention(heads, query, key, value, bias).transpose(1, 2).flatten(2).flatten(0, 1)
    kernel = _fused_attention if key.shape[2] > _LONGEST_PLAIN else _plain_attention
    dtype, in_order = attention_dtype(query), torch.contiguous_format
    with torch.autocast("cpu", enabled=False):
        queries, keys, values = (one.to(dtype, memory_format=in_order) for one in (query, key, value))
        output = kernel(heads, queries, keys, values, bias)
    return output.transpose(1, 2).to(query.dtype, memory_format=in_order).flatten(2).flatten(0, 1)


def empty_bias(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Its rows are aligned, or CUDA's attention would pad a copy at every call."""
    if like.is_cpu:
        return like.new_empty(shape, dtype=dtype)
    columns = -(-shape[-1] // _ALIGNMENT) * _ALIGNMENT
    return like.new_zeros((*shape[:-1], columns), dtype=dtype)[..., : shape[-1]]  # a kernel may load the padding too


def as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return empty_bias(visible.shape, visible, dtype).fill_(-torch.inf).masked_fill_(visible, 0)


@contextmanager
def without_cudnn_attention(restores: bool = True) -> Iterator[None]:
    """cuDNN builds a plan for each new shape, and nearly all ours are new. A backward pass follows its forward pass."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled and restores)
