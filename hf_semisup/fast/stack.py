"""The encoders and decoders of the BART and T5 families, run straight from their weights on a flat list of tokens.

Only attention needs to know how the tokens are arranged, so training, scoring and search share the rest. The modules'
own `forward` works on padding, spends longer in Python and launches more kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from hf_semisup.fast.attention import Heads
from hf_semisup.fast.kernels import Function, dropout, embedded, quick_activation

MakeLinear = Callable[..., Function]  # from some linear layers to one function that gives their outputs side by side


class Layout(Protocol):
    """How the tokens are arranged. Both methods give [tokens, heads * head width]."""

    def attend_to_own(self, layer: int, heads: Heads, projected: Tensor) -> Tensor:
        """`projected` has each token's query, key and value side by side."""

    def attend_to_source(self, layer: int, heads: Heads, queries: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class _Sublayer:
    """A residual branch: `first`, then attention or dropout, then `last` and dropout."""

    norm: Function
    first: Function
    last: Function
    inner_dropout: float
    dropout: float


@dataclass(frozen=True)
class _Layer:
    sublayers: list[_Sublayer]  # self-attention, cross-attention if it is a decoder's, and the feed-forward network
    source: Function | None  # from the encoder's output to keys and values


def _bart_layer(layer: Any, linear: MakeLinear) -> _Layer:
    def attention(norm: Function, module: Any, *projections: nn.Module) -> _Sublayer:
        return _Sublayer(norm, linear(*projections), linear(module.out_proj), module.dropout, layer.dropout)

    own, cross = layer.self_attn, getattr(layer, "encoder_attn", None)
    expand, activation = linear(layer.fc1), quick_activation(layer.activation_fn)
    rates = layer.activation_dropout, layer.dropout
    sublayers = [
        attention(layer.self_attn_layer_norm, own, own.q_proj, own.k_proj, own.v_proj),
        *([attention(layer.encoder_attn_layer_norm, cross, cross.q_proj)] if cross else []),
        _Sublayer(layer.final_layer_norm, lambda hidden: activation(expand(hidden)), linear(layer.fc2), *rates),
    ]
    return _Layer(sublayers, cross and linear(cross.k_proj, cross.v_proj))


def _rms_norm(norm: Any) -> Function:
    return partial(
        nn.functional.rms_norm, normalized_shape=norm.weight.shape, weight=norm.weight, eps=norm.variance_epsilon
    )


def _t5_layer(block: Any, linear: MakeLinear) -> _Layer:
    def sublayer(part: Any, first: Function, last: nn.Module, inner_dropout: float) -> _Sublayer:
        return _Sublayer(_rms_norm(part.layer_norm), first, linear(last), inner_dropout, part.dropout.p)

    parts = block.layer
    own, cross, dense = parts[0].SelfAttention, getattr(parts[1], "EncDecAttention", None), parts[-1].DenseReluDense
    is_gated, activation = hasattr(dense, "wi_0"), quick_activation(dense.act)
    expand = linear(dense.wi_0, dense.wi_1) if is_gated else linear(dense.wi)

    def expanded(hidden: Tensor) -> Tensor:
        if not is_gated:
            return activation(expand(hidden))
        gates, values = expand(hidden).chunk(2, 1)
        return activation(gates.contiguous() if gates.is_cpu else gates) * values

    sublayers = [
        sublayer(parts[0], linear(own.q, own.k, own.v), own.o, own.dropout),
        *([sublayer(parts[1], linear(cross.q), cross.o, cross.dropout)] if cross else []),
        sublayer(parts[-1], expanded, dense.wo, dense.dropout.p),
    ]
    return _Layer(sublayers, cross and linear(cross.k, cross.v))


class Stack:
    """An encoder or a decoder. Make a new one when the weights or the precision change."""

    def __init__(self, module: Any, linear: MakeLinear) -> None:
        self._module, self._family = module, module.config.model_type
        self._embedding_norm = getattr(module, "layernorm_embedding", None)
        self._embedding_scale = getattr(module, "embed_scale", 1.0)
        # The families that normalise before each sublayer also do so after the last.
        self._final_norm: Function | None = getattr(module, "layer_norm", None)
        self.relative_bias: Callable[..., Tensor] | None = None
        if "t5" in self._family:
            attention = module.block[0].layer[0].SelfAttention
            self._layers = [_t5_layer(block, linear) for block in module.block]
            self.heads, self._scale, self.relative_bias = attention.n_heads, 1.0, attention.compute_bias
            self._final_norm = _rms_norm(module.final_layer_norm)
            self._first_dropout, self._last_dropout, self._layer_drop = module.dropout.p, module.dropout.p, 0.0
        else:
            attention = module.layers[0].self_attn
            self._layers = [_bart_layer(layer, linear) for layer in module.layers]
            self.heads, self._scale = attention.num_heads, attention.scaling
            self._first_dropout, self._last_dropout, self._layer_drop = module.dropout, 0.0, module.layerdrop

    def positions(self, tokens: Tensor) -> Tensor | None:
        """What is added to the embeddings of [rows, length] tokens: [length, width], or [rows * length, width]."""
        if self.relative_bias:
            return None
        return self._module.embed_positions(tokens.shape if self._family == "marian" else tokens).flatten(0, -2)

    def has_position(self, tokens: Tensor) -> Tensor | None:
        """M2M100 gives padding none. In the other families every token has one."""
        return tokens != self._module.padding_idx if self._family == "m2m_100" else None

    def source(self, layer: int, encoded: Tensor) -> Tensor:
        """A decoder layer's keys and values for the encoder's output, side by side."""
        project = self._layers[layer].source
        assert project
        return project(encoded)

    def __len__(self) -> int:
        return len(self._layers)

    def __call__(self, tokens: Tensor, positions: Tensor | None, layout: Layout) -> Tensor:
        """[tokens] to [tokens, width]."""
        training = self._module.training
        hidden = embedded(self._module.embed_tokens, tokens)
        if positions is not None:
            hidden = torch.add(positions, hidden, alpha=self._embedding_scale)
        hidden = self._embedding_norm(hidden) if self._embedding_norm else hidden
        hidden = dropout(hidden, self._first_dropout, training)
        for index, layer in enumerate(self._layers):
            if training and self._layer_drop and torch.rand(()) < self._layer_drop:
                continue
            attentions = (layout.attend_to_own, layout.attend_to_source)[: len(layer.sublayers) - 1]
            for part, attend in zip(layer.sublayers, (*attentions, None), strict=True):
                inner = part.first(part.norm(hidden) if self._final_norm else hidden)
                rate = part.inner_dropout if training else 0.0
                inner = attend(index, Heads(self.heads, self._scale, rate), inner) if attend else dropout(inner, rate)
                hidden = hidden + dropout(part.last(inner), part.dropout, training)
                hidden = hidden if self._final_norm else part.norm(hidden)
        return dropout(self._final_norm(hidden), self._last_dropout, training) if self._final_norm else hidden
