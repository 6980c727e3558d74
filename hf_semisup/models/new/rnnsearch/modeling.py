"""A bidirectional GRU encoder, and a GRU decoder with additive attention and a maxout layer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import AutoModelForSeq2SeqLM, DynamicCache, EncoderDecoderCache, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from hf_semisup.models.new.rnnsearch.configuration import RNNSearchConfig
from hf_semisup.versions import cache_argument

_CACHE = cache_argument(Seq2SeqLMOutput)


class RNNSearchEncoder(nn.Module):
    """A bidirectional GRU."""

    main_input_name = "input_ids"

    def __init__(self, config: RNNSearchConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.gru = nn.GRU(config.hidden_size, config.hidden_size, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(config.dropout)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embed_tokens(tokens) * self.embed_tokens.embedding_dim**0.5)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> BaseModelOutput:
        """The annotations, [rows, length, 2 * width]."""
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
        real_first = real.argsort(dim=1, descending=True, stable=True)  # padding may be on either side
        embedded = self.embed(input_ids.gather(1, real_first))
        packed = pack_padded_sequence(embedded, real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        annotations = pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=real.shape[1])[0]
        return BaseModelOutput(last_hidden_state=annotations.take_along_dim(real_first.argsort(1)[..., None], 1))


class RNNSearchDecoder(nn.Module):
    """A GRU with additive attention and a maxout layer."""

    def __init__(self, config: RNNSearchConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.first_state = nn.Linear(width, width)
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)
        self.energy = nn.Linear(width, 1, bias=False)
        self.gru = nn.GRUCell(3 * width, width)
        self.maxout = nn.Linear(4 * width, 2 * width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, embedded: Tensor, annotations: Tensor, real: Tensor, cache: EncoderDecoderCache | None) -> Tensor:
        """[rows, steps, width] for the output layer. A cache holds the states so far, and the attention's keys."""
        if cache is not None and cache.get_seq_length():
            state = cache.self_attention_cache.layers[0].keys[:, 0, -1]
            keys = cache.cross_attention_cache.layers[0].keys[:, 0]
        else:
            first = annotations.take_along_dim(real.long().argmax(1)[:, None, None], 1)[:, 0]
            state = self.first_state(first.chunk(2, -1)[1]).tanh()  # the backward GRU has read the whole sentence
            keys = self.key(annotations)
            if cache is not None:
                _remember(cache.cross_attention_cache, keys)
        states, contexts = [], []
        for previous in embedded.unbind(1):
            energies = self.energy((keys + self.query(state)[:, None]).tanh())[..., 0]
            context = (energies.masked_fill(~real, -torch.inf).softmax(1)[:, None] @ annotations)[:, 0]
            state = self.gru(torch.cat([previous, context], 1), state)
            states.append(state)
            contexts.append(context)
        stacked = torch.stack(states, 1)
        if cache is not None:
            _remember(cache.self_attention_cache, stacked)
        seen = self.dropout(torch.cat([stacked, torch.stack(contexts, 1)], 2))
        return torch.maximum(*self.maxout(torch.cat([seen, embedded], 2)).chunk(2, -1))


def _remember(cache: DynamicCache, states: Tensor) -> None:
    """As the keys of a single head, which `generate` knows how to reorder with its beams."""
    cache.update(states[:, None], states[:, None, :, :1], 0)


class RNNSearchForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """What `AutoModelForSeq2SeqLM` loads for the model type rnnsearch."""

    config_class = RNNSearchConfig
    _input_embed_layer = "embed_tokens"
    _tied_weights_keys = {"lm_head.weight": "encoder.embed_tokens.weight"}  # noqa: RUF012 (as transformers declares it)

    def __init__(self, config: RNNSearchConfig) -> None:
        super().__init__(config)
        self.encoder, self.decoder = RNNSearchEncoder(config), RNNSearchDecoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.register_buffer("final_logits_bias", torch.zeros(1, config.vocab_size))
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.encoder.embed_tokens = value

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == -100, self.config.pad_token_id)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: BaseModelOutput | None = None,
        labels: Tensor | None = None,
        **others: Any,
    ) -> Seq2SeqLMOutput:
        annotations = (encoder_outputs or self.encoder(input_ids, attention_mask))[0]
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("Give decoder_input_ids or labels.")
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        real = annotations.new_ones(annotations.shape[:2]) if attention_mask is None else attention_mask
        cache = others.get(_CACHE)
        hidden = self.decoder(self.encoder.embed(decoder_input_ids), annotations, real.bool(), cache)
        logits = self.lm_head(hidden) + self.final_logits_bias
        loss = None if labels is None else nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return Seq2SeqLMOutput(loss=loss, logits=logits, encoder_last_hidden_state=annotations, **{_CACHE: cache})


AutoModelForSeq2SeqLM.register(RNNSearchConfig, RNNSearchForConditionalGeneration)
