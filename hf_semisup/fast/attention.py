"""Our attention, plugged into the models through transformers' `AttentionInterface`.

A stack that is called with `layout=` hands every attention call to that object, which knows how the rows
are arranged. No mask function is registered, so the models build no masks of their own.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

_NAME = "hf_semisup"
_ALIGNMENT = 16


class Layout(Protocol):
    """How the rows that reach attention are arranged."""

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """From [rows, heads, length, head width] to [rows, length, heads, head width]."""


def attention_dtype(states: Tensor) -> torch.dtype:
    """On short sentences the CPU's bfloat16 kernel is slower than the float32 one, ten times so going backward."""
    return torch.promote_types(states.dtype, torch.float32) if states.is_cpu else states.dtype


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, settings: dict[str, Any]) -> Tensor:
    """Scaled dot-product attention, with the heads moved behind the positions."""
    options = {"dropout_p": settings.get("dropout", 0.0), "scale": settings.get("scaling")}
    if not query.is_cpu:
        return nn.functional.scaled_dot_product_attention(query, key, value, bias, **options).transpose(1, 2)
    dtype = attention_dtype(query)
    with torch.autocast("cpu", enabled=False):
        output = nn.functional.scaled_dot_product_attention(
            query.to(dtype), key.to(dtype), value.to(dtype), bias, **options
        )
    return output.transpose(1, 2)


def few_queries_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """The same for a decoding step, where plain products are quicker on a CPU than its fused kernel."""
    if not query.is_cpu:
        return attention(query, key, value, bias, {"scaling": scale})
    with torch.autocast("cpu", enabled=False):
        scores = query.to(key.dtype) @ key.mT
        scores = scores.mul_(scale) if bias is None else torch.add(bias, scores, alpha=scale, out=scores)
        return (scores.softmax(3) @ value).to(query.dtype).transpose(1, 2)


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


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, layout: Layout, **settings: Any
) -> tuple[Tensor, None]:
    return layout.attend(module, query, key, value, **settings), None


AttentionInterface.register(_NAME, _attend)


@contextmanager
def layout_attention(model: PreTrainedModel) -> Iterator[None]:
    # T5 gives each stack a config of its own.
    configs = [model.config, model.get_encoder().config, model.get_decoder().config]
    before = [config._attn_implementation for config in configs]
    try:
        for config in configs:
            config._attn_implementation = _NAME
        yield
    finally:
        for config, implementation in zip(configs, before, strict=True):
            config._attn_implementation = implementation
