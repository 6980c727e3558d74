"""Translating and scoring a held-out set in both directions, on any number of ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import EvalPrediction

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.parallel import HeldOutSet
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.pair import TranslationPair
from hf_semisup.search.packing import padded
from hf_semisup.search.scoring import fixed_log_probs
from hf_semisup.search.translation import translate
from hf_semisup.training.meter import Meter
from hf_semisup.training.step import examples_of


@dataclass(frozen=True)
class Assessment:
    """Both are keyed by the direction's name, such as zh-en, the forward one first."""

    scores: dict[str, dict[str, Any]]
    translations: dict[str, list[str]]

    def metrics(self) -> dict[str, float]:
        """Each number as forward_NAME and reverse_NAME, and their mean as NAME."""
        forward, reverse = self.scores.values()
        flat = {}
        for name in (name for name, value in forward.items() if not isinstance(value, str)):
            flat |= {
                name: mean([forward[name], reverse[name]]),
                f"forward_{name}": forward[name],
                f"reverse_{name}": reverse[name],
            }
        return flat


def as_array(rows: list[Tokens], filler: int) -> np.ndarray:
    return padded(rows, filler)[0]


def _prediction(direction: Direction, sources: list[str], outputs: list[str], references: list[str]) -> EvalPrediction:
    prediction = EvalPrediction(
        predictions=as_array(direction.encode_targets(outputs), direction.pad_token),
        label_ids=as_array(direction.encode_targets(references), -100),
        inputs=as_array(direction.encode_sources(sources), direction.pad_token),
    )
    prediction.elements = prediction.elements[:2]  # it unpacks to predictions and labels, as by default
    prediction.direction, prediction.tokenizer = direction.name, direction.tokenizer
    return prediction


def assess(
    model: TranslationPair,
    held_out: HeldOutSet,
    args: SemiSupervisedConfig,
    scorer: Scorer,
    compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
    **generation: Any,
) -> Assessment:
    """In float32 unless `bf16_full_eval` is set, so that the saved models give the translations that were scored."""
    own = slice(args.process_index, None, args.world_size)
    pairs = list(zip(*map(held_out.inputs, model.languages), strict=True))
    scores, translations = {}, {}
    for role, direction in model.directions.items():
        sources, references = held_out.inputs(direction.source_lang), held_out.references[direction.target_lang]
        examples = examples_of(direction, role, pairs[own])
        meter = Meter()
        with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16_full_eval):
            found = translate(direction, sources[own], args.per_device_eval_batch_size, **generation)
            loss = -fixed_log_probs(direction, examples, args.slice_tokens).sum()
        meter.add("loss", loss, sum(len(target) for _, target in examples))
        outputs = [text for _, text in sorted(gather_object(list(zip(range(len(sources))[own], found, strict=True))))]
        translations[direction.name] = outputs
        scores[direction.name] = scorer(sources, outputs, references, direction.target_lang) | meter.read()
        if compute_metrics is not None:
            prediction = _prediction(direction, sources, outputs, held_out.inputs(direction.target_lang))
            scores[direction.name] |= compute_metrics(prediction)
    return Assessment(scores, translations)
