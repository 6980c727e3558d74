"""Our attention, plugged into the models through transformers' `AttentionInterface`.

A stack that is called with `layout=` hands every attention call to that object, which knows how the rows
are arranged. No mask function is registered, so the models build no masks of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

_NAME = "hf_semisup"


class Layout(Protocol):
    """How the rows that reach attention are arranged."""

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """From [rows, heads, length, head width] to [rows, length, heads, head width]."""


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, settings: dict[str, Any]) -> Tensor:
    """Scaled dot-product attention, with the heads moved behind the positions."""
    options = {"dropout_p": settings.get("dropout", 0.0), "scale": settings.get("scaling")}
    if query.device.type != "cpu":
        bias = None if bias is None else bias.to(query.dtype)
        return nn.functional.scaled_dot_product_attention(query, key, value, bias, **options).transpose(1, 2)
    # On short sentences the CPU's bfloat16 kernel is slower than the float32 one, ten times so going backward.
    dtype = torch.promote_types(query.dtype, torch.float32)
    bias = None if bias is None else bias.to(dtype)
    with torch.autocast("cpu", enabled=False):
        output = nn.functional.scaled_dot_product_attention(
            query.to(dtype), key.to(dtype), value.to(dtype), bias, **options
        )
    return output.transpose(1, 2)


def as_bias(visible: Tensor) -> Tensor:
    return torch.zeros(visible.shape, device=visible.device).masked_fill_(~visible, -torch.inf)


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
