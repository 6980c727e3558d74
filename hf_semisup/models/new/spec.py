"""New models, sized for the data and the hardware."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from transformers import (
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    MarianConfig,
    MarianMTModel,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Tokens
from hf_semisup.models.new.output_bias import output_biases
from hf_semisup.models.new.rnnsearch.configuration import RNNSearchConfig
from hf_semisup.models.new.tokenizer import RESERVED_TOKENS, train_tokenizer
from hf_semisup.models.new.word_vectors import word_vectors
from hf_semisup.models.sharing import share_embeddings, shared_copy
from hf_semisup.options import ARCHITECTURES, SHARING

MAX_POSITIONS = 512
_MAX_OUTPUT_TOKENS = 256
_MAX_TOKENIZER_PAIRS = 500_000
_MAX_COUNTED_PAIRS, _MAX_COUNTED_LINES = 30_000, 60_000  # for the starting embeddings and biases
_ENCODED_AT_ONCE = 1_000
_HEAD_WIDTH = 64
_EMBEDDING_LENGTH = 1.6


@dataclass(frozen=True)
class ModelSize:
    """The options that size a new model."""

    width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary_size: int
    dropout: float

    def __post_init__(self) -> None:
        if self.width < 2 or (self.width > _HEAD_WIDTH and self.width % _HEAD_WIDTH):
            raise InputError(f"width is {self.width}. Use a multiple of {_HEAD_WIDTH}, or a number from 2 below that.")
        if min(self.encoder_layers, self.decoder_layers) < 1:
            raise InputError("A model needs at least one encoder layer and one decoder layer.")
        if self.vocabulary_size < RESERVED_TOKENS + 16:
            raise InputError(f"vocabulary_size must be at least {RESERVED_TOKENS + 16}: every byte needs a token.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}. It must be at least 0 and below 1.")

    @classmethod
    def for_data(cls, pairs: int, has_gpu: bool) -> "ModelSize":
        vocabulary = min(max(round(64 * pairs**0.5, -2), 2_000), 32_000 if has_gpu else 12_000)
        dropout = min(max(round(14 * pairs**-0.5, 2), 0.1), 0.2)
        if pairs < 3_000:
            shape = 128, 2, 2
        elif not has_gpu:
            shape = (192, 3, 2) if pairs < 100_000 else (256, 4, 2)
        else:
            shape = (256, 4, 3) if pairs < 100_000 else (512, 6, 3) if pairs < 1_000_000 else (512, 6, 6)
        return cls(*shape, int(vocabulary), 0.2 if has_gpu and pairs < 1_000_000 else dropout)


def _marian(size: ModelSize, **tokens: Any) -> PreTrainedModel:
    heads = max(size.width // _HEAD_WIDTH, 1)
    feed_forward = size.width * 4 if size.width > 192 else -(-size.width * 8 // 3 // 32) * 32
    config = MarianConfig(
        d_model=size.width,
        encoder_layers=size.encoder_layers,
        decoder_layers=size.decoder_layers,
        encoder_attention_heads=heads,
        decoder_attention_heads=heads,
        encoder_ffn_dim=feed_forward,
        decoder_ffn_dim=feed_forward,
        max_position_embeddings=MAX_POSITIONS,
        dropout=size.dropout,
        activation_function="relu",
        scale_embedding=True,  # or the positions drown the tokens
        forced_eos_token_id=None,
        **tokens,
    )
    model = MarianMTModel(config)
    for name, module in model.named_modules():
        if name.endswith(("q_proj", "k_proj", "v_proj", "fc1")):
            module.weight.data.normal_(std=0.7 * size.width**-0.5)
    return model


def _rnnsearch(size: ModelSize, **tokens: Any) -> PreTrainedModel:
    config = RNNSearchConfig(
        hidden_size=size.width, dropout=size.dropout, initializer_range=0.7 * size.width**-0.5, **tokens
    )
    return AutoModelForSeq2SeqLM.from_config(config)


_BUILDERS = {"marian": _marian, "rnnsearch": _rnnsearch}


@dataclass(frozen=True)
class ModelSpec:
    """All that a pair of new models is built from, but for the text."""

    architecture: str
    sharing: str
    size: ModelSize

    @classmethod
    def of(cls, pairs: int, architecture: str, sharing: str, size: dict[str, Any]) -> "ModelSpec":
        if not pairs:
            raise InputError("New models need parallel text.")
        for name, value, choices in (("architecture", architecture, ARCHITECTURES), ("sharing", sharing, SHARING)):
            if value not in choices:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
        if architecture == "rnnsearch" and {size.get("encoder_layers", 1), size.get("decoder_layers", 1)} != {1}:
            raise InputError("RNNsearch has one encoder layer and one decoder layer. Set its size with width.")
        return cls(architecture, sharing, replace(ModelSize.for_data(pairs, torch.cuda.is_available()), **size))

    def _model(self, tokenizer: PreTrainedTokenizerBase, vectors: Tensor) -> PreTrainedModel:
        end, padding = tokenizer.eos_token_id, tokenizer.pad_token_id
        tokens = {"pad_token_id": padding, "eos_token_id": end, "decoder_start_token_id": end}
        model = _BUILDERS[self.architecture](self.size, vocab_size=len(tokenizer), **tokens)
        model.get_input_embeddings().weight.data.copy_(vectors * _EMBEDDING_LENGTH)
        model.generation_config = GenerationConfig(
            max_length=_MAX_OUTPUT_TOKENS, suppress_tokens=[tokenizer.unk_token_id, padding], **tokens
        )
        return model

    def build(
        self, text: TrainingText, extra_text: Iterable[str], seed: int
    ) -> tuple[PreTrainedTokenizerBase, PreTrainedModel, PreTrainedModel]:
        """A tokenizer and both models. Each monolingual text gives as many lines as there are pairs."""
        sample = text.pairs.sample(_MAX_TOKENIZER_PAIRS)
        count = min(len(text.pairs), _MAX_TOKENIZER_PAIRS)
        others = [*chain.from_iterable(islice(one.in_order(), count) for one in text.monolingual.values()), *extra_text]
        tokenizer = train_tokenizer(chain(*sample, others), self.size.vocabulary_size, MAX_POSITIONS)

        def encoded(texts: Iterable[str]) -> list[Tokens]:
            # An encoding is many times the size of its ids, so few are kept at once.
            parts, backend = chunks_within(texts, lambda _: 1, _ENCODED_AT_ONCE), tokenizer.backend_tokenizer
            return [one.ids[:MAX_POSITIONS] for part in parts for one in backend.encode_batch_fast(part)]

        sources, targets = map(encoded, zip(*text.pairs.sample(_MAX_COUNTED_PAIRS), strict=True))
        counted = encoded(others[:: len(others) // _MAX_COUNTED_LINES + 1])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return tokenizer, *self._models(tokenizer, list(zip(sources, targets, strict=True)), counted)

    def _models(
        self, tokenizer: PreTrainedTokenizerBase, pairs: list[tuple[Tokens, Tokens]], others: list[Tokens]
    ) -> tuple[PreTrainedModel, PreTrainedModel]:
        vectors = word_vectors(pairs, others, len(tokenizer), self.size.width)
        forward = self._model(tokenizer, vectors)
        reverse = shared_copy(forward) if self.sharing == "all" else self._model(tokenizer, vectors)
        if self.sharing == "all":
            # The start token tells the directions apart, so users need no prefix. No text has <unk>, so it is free.
            for settings in (reverse.config, reverse.generation_config):
                settings.decoder_start_token_id = tokenizer.unk_token_id
        if self.sharing == "embeddings":
            share_embeddings(forward, reverse)
        for model, bias in zip((reverse, forward), output_biases(pairs, others, len(tokenizer)), strict=True):
            model.final_logits_bias = bias[None].clone()
        return forward, reverse
