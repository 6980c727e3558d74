"""Scoring on packed tokens, and `model.generate` with our search loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from hf_semisup.fast.batch import SearchBatch
from hf_semisup.fast.beam import beam_search
from hf_semisup.fast.decoder import Decoder
from hf_semisup.fast.greedy import greedy_search
from hf_semisup.fast.linear import compute_dtype, search_linear, training_linear
from hf_semisup.fast.next_tokens import NextTokens
from hf_semisup.fast.output_layer import OutputLayer
from hf_semisup.fast.packing import Packing, run_packed
from hf_semisup.fast.stack import Stack
from hf_semisup.fast.transfer import upload
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Hypothesis, PaddedExamples, Search, padded

_FAMILIES = {"bart", "m2m_100", "marian", "mbart", "mt5", "t5"}
_MOST_MERGED_WEIGHTS = 1_000_000_000  # LoRA is there to save memory, and merging for a search copies the model

# Settings that need every row to stay in the batch, or another kind of search, and the values that turn them off.
STOCK_ONLY = {
    "constraints": None,
    "do_sample": False,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1.0,
    "max_time": None,
    "num_beam_groups": 1,
    "penalty_alpha": 0.0,
    "repetition_penalty": 1.0,
    "stop_strings": None,
    "watermarking_config": None,
}


def supports_fast_search(settings: GenerationConfig) -> bool:
    return all(getattr(settings, name, None) in (None, off) for name, off in STOCK_ONLY.items())


def supports(direction: Direction) -> bool:
    model = direction.model
    return model.config.model_type in _FAMILIES and type(model.get_output_embeddings()) is nn.Linear


def log_probs(direction: Direction, rows: PaddedExamples, smoothing: float = 0.0, sampled: int = 0) -> Tensor:
    model = direction.model
    output_layer = OutputLayer.of(model)
    device = output_layer.weight.device
    sources, targets, places = Packing.of_examples(
        rows.real_sources, rows.targets, rows.real_targets, rows.groups, output_layer.weight
    )
    wanted = rows.targets.take(targets.from_input.numpy())
    arrays = rows.sources, rows.decoder_inputs, wanted, places[rows.given_order], rows.real_targets[rows.given_order]
    sources, targets, read, written, labels, label_places, real = upload((sources, targets, *arrays), device)
    encoder, decoder = (Stack(module, training_linear) for module in (model.get_encoder(), model.get_decoder()))
    encoded = run_packed(encoder, read, sources).to(compute_dtype(output_layer.weight))
    hidden = run_packed(decoder, written, targets, sources, encoded)
    if sampled:
        output_layer, labels = output_layer.sampled(labels, len(np.unique(wanted)) + sampled)
    scores = output_layer.token_log_probs(hidden, labels, smoothing)
    return scores.index_select(0, label_places.flatten()).view(real.shape).where(real, 0).sum(1)


@contextmanager
def searching(direction: Direction, approximate: bool = False) -> Iterator[Search]:
    model = direction.model
    has_room = model.device.type == "cpu" and model.num_parameters() <= _MOST_MERGED_WEIGHTS
    linear = partial(search_linear, int8=approximate, merges=has_room)
    encoder, decoder = (Stack(module, linear) for module in (model.get_encoder(), model.get_decoder()))
    yield partial(_search, direction, encoder, decoder, NextTokens(OutputLayer.of(model), approximate))


def _search(
    direction: Direction,
    encoder: Stack,
    decoder: Stack,
    next_tokens: NextTokens,
    sources: list[Tokens],
    limits: list[int],
    settings: GenerationConfig,
) -> list[list[Hypothesis]]:
    """As if each sentence were alone, with its limit as `max_new_tokens`."""
    tokens, real = padded(sources, direction.pad_token)
    weight = next_tokens.layer.weight
    arrays = Packing.of_sources(real, weight), tokens, real

    def loop(
        model: PreTrainedModel,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        generation_config: GenerationConfig,
        **model_kwargs: Any,
    ) -> list[list[Hypothesis]]:
        packing, read, is_real = upload(arrays, input_ids.device)
        encoded = run_packed(encoder, read, packing)
        started = Decoder(decoder, encoded, is_real, generation_config.num_beams, max(limits))
        start = input_ids[:1].expand(len(sources), 1)
        batch = SearchBatch(started, next_tokens, start, limits, generation_config, logits_processor)
        return greedy_search(batch) if generation_config.num_beams == 1 else beam_search(batch, generation_config)

    # `generate` completes the settings and makes the processors. It would copy real encoder outputs for each beam.
    placeholder = BaseModelOutput(last_hidden_state=weight.new_empty((1, 1, 1)))
    with direction.override_generation_config(settings, max(limits)):
        return direction.model.generate(encoder_outputs=placeholder, use_cache=False, custom_generate=loop)
