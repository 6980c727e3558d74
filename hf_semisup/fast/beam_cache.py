"""What the decoder remembers during a beam search: each beam's past, and each sentence's source once."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicLayer, EncoderDecoderCache

from hf_semisup.fast.attention import as_bias, attention
from hf_semisup.versions import cache_argument


def _as_attended(states: Tensor) -> Tensor:
    """In the precision that `attention` works in, so that it is not converted again at each step."""
    return states.to(torch.promote_types(states.dtype, torch.float32)) if states.is_cpu else states


class _SourceLayer(DynamicLayer):
    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values, self.is_initialized = _as_attended(keys), _as_attended(values), True
        return self.keys, self.values


class _PastLayer(DynamicLayer):
    """Follows the beams' parents and appends the new step in one copy, where the stock layer makes two."""

    def __init__(self) -> None:
        super().__init__()
        self.parents: Tensor | None = None
        self._past: Tensor | None = None  # [steps, keys and values, rows, heads, head width]

    def get_seq_length(self) -> int:
        return 0 if self._past is None else len(self._past)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        keys = _as_attended(keys[:, :, 0])
        past = keys.new_empty((self.get_seq_length() + 1, 2, *keys.shape))
        if self._past is not None and self.parents is not None:
            torch.index_select(
                self._past.flatten(0, 1).flatten(2), 1, self.parents, out=past[:-1].flatten(0, 1).flatten(2)
            )
        past[-1, 0], past[-1, 1] = keys, values[:, :, 0]
        self._past = past
        return past[:, 0].permute(1, 2, 0, 3), past[:, 1].permute(1, 2, 0, 3)


class BeamDecoder:
    """Advances [sentences * beams] rows one token at a time. Call it under `layout_attention`."""

    def __init__(self, decoder: nn.Module, encoded: Tensor, mask: Tensor) -> None:
        self._decoder, self._encoded = decoder, encoded
        self._cache_argument = cache_argument(decoder.forward)
        self._source_bias = as_bias(mask.bool())[:, None, None]
        self._past, self._source = (
            Cache(layer_class_to_replicate=_PastLayer),
            Cache(layer_class_to_replicate=_SourceLayer),
        )
        self._cache = EncoderDecoderCache(self._past, self._source)

    def step(self, tokens: Tensor) -> Tensor:
        """[rows] tokens to [rows, width] hidden states."""
        return self._decoder(
            input_ids=tokens[:, None],
            encoder_hidden_states=self._encoded,
            use_cache=True,
            layout=self,
            **{self._cache_argument: self._cache},
        )[0][:, 0]

    def follow(self, parents: Tensor) -> None:
        """Row i of the next step continues row `parents[i]` of the last."""
        for layer in self._past.layers:
            layer.parents = parents

    def keep(self, sentences: Tensor) -> None:
        self._source_bias = self._source_bias[sentences]
        for layer in self._source.layers:
            layer.keys, layer.values = layer.keys.index_select(0, sentences), layer.values.index_select(0, sentences)

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        if module.is_causal:
            return attention(query, key, value, settings.get("position_bias"), settings)
        # A sentence's beams become positions of one query, so they all read the same keys.
        folded = query[:, :, 0].unflatten(0, (len(key), -1)).transpose(1, 2)
        return attention(folded, key, value, self._source_bias, settings).flatten(0, 1)[:, None]
