"""One decoding step of the BART and T5 families, straight from their weights.

The modules' own `forward` spends longer in Python, and launches more kernels, than a small step needs for its sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_semisup.fast.attention import attention_dtype
from hf_semisup.fast.decoder_cache import DecoderCache
from hf_semisup.fast.kernels import Function, fused_linear


@dataclass(frozen=True)
class _Sublayer:
    """A residual branch: a product, then attention or an activation, then another product."""

    norm: Function
    first: Function
    last: Function


@dataclass(frozen=True)
class _Layer:
    sublayers: tuple[_Sublayer, _Sublayer, _Sublayer]  # self-attention, cross-attention, feed-forward
    source: Function  # from the encoder's output to keys and values
    activation: Function
    scale: float


def _bart_layer(layer: Any, linear: Callable[..., Function]) -> _Layer:
    own, cross = layer.self_attn, layer.encoder_attn
    sublayers = (
        _Sublayer(layer.self_attn_layer_norm, linear(own.q_proj, own.k_proj, own.v_proj), linear(own.out_proj)),
        _Sublayer(layer.encoder_attn_layer_norm, linear(cross.q_proj), linear(cross.out_proj)),
        _Sublayer(layer.final_layer_norm, linear(layer.fc1), linear(layer.fc2)),
    )
    return _Layer(sublayers, linear(cross.k_proj, cross.v_proj), layer.activation_fn, own.scaling)


def _t5_layer(block: Any, linear: Callable[..., Function]) -> _Layer:
    first, second, third = block.layer
    own, cross, dense = first.SelfAttention, second.EncDecAttention, third.DenseReluDense
    is_gated = hasattr(dense, "wi_0")

    def gated(both: Tensor) -> Tensor:
        gates, values = both.chunk(2, 1)
        return dense.act(gates.contiguous() if both.is_cpu else gates) * values

    sublayers = (
        _Sublayer(first.layer_norm, linear(own.q, own.k, own.v), linear(own.o)),
        _Sublayer(second.layer_norm, linear(cross.q), linear(cross.o)),
        _Sublayer(third.layer_norm, linear(dense.wi_0, dense.wi_1) if is_gated else linear(dense.wi), linear(dense.wo)),
    )
    return _Layer(sublayers, linear(cross.k, cross.v), gated if is_gated else dense.act, 1.0)


class Decoder:
    """Make a new one when the weights or the precision change."""

    def __init__(self, model: PreTrainedModel, int8: bool) -> None:
        stack = self._stack = model.get_decoder()
        self._family, linear = model.config.model_type, partial(fused_linear, int8=int8)
        if "t5" in self._family:
            self._layers, self._heads = [_t5_layer(one, linear) for one in stack.block], model.config.num_heads
        else:
            self._layers = [_bart_layer(one, linear) for one in stack.layers]
            self._heads = model.config.decoder_attention_heads
        # The families that normalise before each sublayer also do so after the last.
        self._final_norm = getattr(stack, "final_layer_norm", getattr(stack, "layer_norm", None))
        self._embedding_norm = getattr(stack, "layernorm_embedding", None)
        self._embedding_scale = getattr(stack, "embed_scale", 1.0)
        self._positions: Tensor | None = None

    def start(self, encoded: Tensor, places: Tensor, real: Tensor, width: int, max_steps: int) -> DecoderCache:
        """`encoded` is [tokens, model width]. `places` in it, and which of them are `real`, are [sentences, tokens]."""
        stack, position_bias = self._stack, None
        if "t5" in self._family:
            table = stack.block[0].layer[0].SelfAttention.compute_bias(1, max_steps, past_seen_tokens=max_steps - 1)
            position_bias = table[0, :, 0]
        else:
            words = places.new_full((1, max_steps), -1)  # anything but padding
            self._positions = stack.embed_positions(words.shape if self._family == "marian" else words).flatten(0, -2)
        parts = torch.arange(2 * self._heads, device=places.device).view(2, 1, -1, 1)
        order = parts.add(places[:, None], alpha=parts.numel())  # [keys and values, sentences, heads, tokens]
        projected = (layer.source(encoded).view(len(encoded) * parts.numel(), -1) for layer in self._layers)
        source = [nn.functional.embedding(order, one.to(attention_dtype(one))) for one in projected]
        return DecoderCache(source, real, width, position_bias)

    def _embed(self, tokens: Tensor, step: int) -> Tensor:
        hidden = self._stack.embed_tokens(tokens)
        if self._positions is not None:
            position = self._positions[step]
            if self._family == "m2m_100":  # it gives padding no position
                position = position * (tokens != self._stack.padding_idx)[:, None]
            hidden = torch.add(position, hidden, alpha=self._embedding_scale)
        return self._embedding_norm(hidden) if self._embedding_norm else hidden

    def step(self, tokens: Tensor, cache: DecoderCache) -> Tensor:
        """[sentences, beams] tokens to [sentences * beams, model width] hidden states."""
        hidden = self._embed(tokens.flatten(), cache.steps)
        cache.begin_step(tokens.shape[1])
        for index, layer in enumerate(self._layers):
            middles: tuple[Function, ...] = (
                partial(cache.attend_to_past, index, scale=layer.scale),
                partial(cache.attend_to_source, index, scale=layer.scale),
                layer.activation,
            )
            for sublayer, middle in zip(layer.sublayers, middles, strict=True):
                if self._final_norm:
                    hidden = hidden + sublayer.last(middle(sublayer.first(sublayer.norm(hidden))))
                else:
                    hidden = sublayer.norm(hidden + sublayer.last(middle(sublayer.first(hidden))))
        return self._final_norm(hidden) if self._final_norm else hidden
