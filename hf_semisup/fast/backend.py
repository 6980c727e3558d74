"""Scoring on packed tokens, and `model.generate` with our beam loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from hf_semisup.fast.attention import layout_attention
from hf_semisup.fast.beam import beam_search
from hf_semisup.fast.kernels import prepacked_linears, quick_dropout
from hf_semisup.fast.output_layer import OutputLayer
from hf_semisup.fast.packing import PackedLayout, Packing, run_packed
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Hypothesis, PaddedExamples, Search, padded

_FAMILIES = {"bart", "m2m_100", "marian", "mbart", "mt5", "t5"}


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
    with layout_attention(model), quick_dropout(model, device):
        encoded = run_packed(model.get_encoder(), rows.sources, PackedLayout(sources))
        layout = PackedLayout(targets, sources)
        hidden = run_packed(
            model.get_decoder(), rows.decoder_inputs, layout, encoder_hidden_states=encoded, use_cache=False
        )
    labels = torch.from_numpy(rows.targets).to(device).take(targets.from_input)
    if sampled:
        output_layer, labels = output_layer.sampled(labels, sampled)
    scores = output_layer.token_log_probs(hidden[:, 0], labels, smoothing)
    return rows.totals(scores.index_select(0, torch.from_numpy(places).to(device).flatten()).view(places.shape))


@contextmanager
def searching(direction: Direction) -> Iterator[Search]:
    with prepacked_linears(direction.model.get_encoder(), direction.model.get_decoder()):
        yield partial(_search, direction, OutputLayer.of(direction.model))


def _search(
    direction: Direction,
    output_layer: OutputLayer,
    sources: list[Tokens],
    limits: list[int],
    settings: GenerationConfig,
) -> list[list[Hypothesis]]:
    model = direction.model
    device = model.device
    tokens, real = padded(sources, direction.pad_token)
    packing = Packing.of_sources(real, output_layer.weight)
    with layout_attention(model), direction.override_generation_config(settings, max(limits)):
        packed = run_packed(model.get_encoder(), tokens, PackedLayout(packing))[:, 0]
        encoded = packed[torch.from_numpy(real.cumsum().reshape(real.shape) - 1).to(device)]
        beams = model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            attention_mask=torch.from_numpy(real).to(device),
            custom_generate=beam_search,
            limits=torch.tensor(limits, device=device),
            output_layer=output_layer,
        )
    lengths = (beams.tokens >= 0).sum(2).tolist()
    log_probs = [[None] * len(row) for row in lengths] if beams.log_probs is None else beams.log_probs.tolist()
    return [
        [Hypothesis(row[:length], log_prob) for row, length, log_prob in zip(*sentence, strict=True) if length]
        for sentence in zip(beams.tokens.tolist(), lengths, log_probs, strict=True)
    ]
