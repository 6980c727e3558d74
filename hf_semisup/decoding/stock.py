"""Scoring and search through a model's own `forward` and `generate`, for any encoder-decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from hf_semisup.fast.transfer import upload
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Hypothesis, PaddedExamples, Search, padded

_LOGITS_AT_ONCE = 1 << 25


def log_probs(direction: Direction, rows: PaddedExamples, smoothing: float = 0.0, sampled: int = 0) -> Tensor:
    """It always takes the whole softmax."""
    model = direction.model
    arrays = rows.sources, rows.real_sources.astype(np.int64), rows.groups, rows.decoder_inputs, rows.targets
    sources, mask, groups, inputs, labels, real, order = upload(
        (*arrays, rows.real_targets, rows.given_order), model.device
    )
    encoded = model.get_encoder()(input_ids=sources, attention_mask=mask)[0]
    size = max(_LOGITS_AT_ONCE // (labels.shape[1] * len(direction.tokenizer)), 1)
    parts = []
    for group, decoder_input, label in zip(groups.split(size), inputs.split(size), labels.split(size), strict=True):
        logits = model(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded.index_select(0, group)),
            attention_mask=mask[group],
            decoder_input_ids=decoder_input,
            use_cache=False,
        ).logits
        everything = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        scores = everything.gather(2, label[..., None])[..., 0]
        if smoothing:
            shift = smoothing * (everything.mean(-1) - scores)
            scores = scores + (shift - shift.detach())
        parts.append(scores)
    return torch.cat(parts).where(real, 0).sum(1).index_select(0, order)


@contextmanager
def searching(direction: Direction, approximate: bool = False) -> Iterator[Search]:
    """It is always exact."""
    yield partial(_search, direction)


class _LimitPerSentence(StoppingCriteria):
    def __init__(self, limits: Tensor) -> None:
        self.limits = limits

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        return (self.limits < input_ids.shape[1]).repeat_interleave(len(input_ids) // len(self.limits))


def _search(
    direction: Direction, sources: list[Tokens], limits: list[int], settings: GenerationConfig
) -> list[list[Hypothesis]]:
    tokens, real, most = upload((*padded(sources, direction.pad_token), np.array(limits)), direction.model.device)
    stop = StoppingCriteriaList([_LimitPerSentence(most)])
    with direction.override_generation_config(settings, max(limits)):
        found = direction.model.generate(input_ids=tokens, attention_mask=real.long(), stopping_criteria=stop)

    def until_end(row: Tokens) -> Tokens:
        return row[: next((place for place, token in enumerate(row, 1) if token in direction.end_tokens), None)]

    rows = found[:, 1:].unflatten(0, (len(sources), -1)).tolist()
    return [
        [Hypothesis(until_end(row[:limit]), None) for row in beams] for beams, limit in zip(rows, limits, strict=True)
    ]
