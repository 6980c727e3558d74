"""Translating and scoring a held-out set in both directions, on any number of ranks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

import torch
from transformers import EvalPrediction, TrainingArguments

from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.decoding.backends import preserve_random_state
from hf_semisup.decoding.round_trip import ROUND_TRIP_KEY
from hf_semisup.decoding.scoring import eval_log_probs
from hf_semisup.decoding.translation import translate
from hf_semisup.errors import InputError
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.evaluation.scores import METRIC_NAMES
from hf_semisup.models.direction import Direction
from hf_semisup.models.tokens import padded
from hf_semisup.objective.corpora import examples_of
from hf_semisup.objective.meter import Meter
from hf_semisup.pair import TranslationPair
from hf_semisup.ranks import on_all_ranks


@dataclass(frozen=True)
class Evaluation:
    """Both are keyed by the direction's name, such as zh-en, the forward one first."""

    scores: dict[str, dict[str, Any]]
    translations: dict[str, list[str]]

    def metrics(self, prefix: str) -> dict[str, float]:
        """Each number as PREFIX_forward_NAME and PREFIX_reverse_NAME, and their mean as PREFIX_NAME."""
        forward, reverse = self.scores.values()
        flat: dict[str, float] = {}
        for name in (name for name, value in forward.items() if not isinstance(value, str)):
            flat |= {
                f"{prefix}_{name}": mean([forward[name], reverse[name]]),
                f"{prefix}_forward_{name}": forward[name],
                f"{prefix}_reverse_{name}": reverse[name],
            }
        return flat


def _prediction(direction: Direction, sources: list[str], outputs: list[str], references: list[str]) -> EvalPrediction:
    prediction = EvalPrediction(
        predictions=padded(direction.encode_targets(outputs), direction.pad_token)[0],
        label_ids=padded(direction.encode_targets(references), -100)[0],
        inputs=padded(direction.encode_sources(sources), direction.pad_token)[0],
    )
    prediction.elements = prediction.elements[:2]  # it unpacks to predictions and labels, as by default
    prediction.direction, prediction.tokenizer = direction.name, direction.tokenizer
    return prediction


def dev_metrics(found: dict[str, Evaluation], prefix: str) -> dict[str, float]:
    """Each dev set's scores under its name, and the first one's without a name too."""
    dev = {name.removeprefix("dev"): one for name, one in found.items() if name != "test"}
    metrics = next(iter(dev.values())).metrics(prefix) if dev else {}
    return metrics | {key: value for name, one in dev.items() for key, value in one.metrics(prefix + name).items()}


@dataclass(frozen=True)
class Evaluator:
    """Called with named sets, it translates and scores each in both directions."""

    model: TranslationPair
    args: TrainingArguments
    slice_tokens: int
    scorer: Scorer
    compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None

    def require_metric(self, name: str, dev_sets: Iterable[str]) -> None:
        """Refuse a `metric_for_best_model` that no evaluation will give."""
        sets = "|".join(re.escape(f"{one.removeprefix('dev_')}_") for one in dev_sets if one != "dev")
        scores = "|".join(one if one in METRIC_NAMES else f"{re.escape(one)}.*" for one in self.scorer.names)
        if not (self.compute_metrics or re.fullmatch(f"(eval_)?({sets})?(forward_|reverse_)?(loss|{scores})", name)):
            raise InputError(f"metric_for_best_model is {name!r}. Choose from loss, {', '.join(self.scorer.names)}.")

    def __call__(
        self, sets: dict[str, HeldOutSet], round_trip: bool = False, **generation: Any
    ) -> dict[str, Evaluation]:
        """With `round_trip`, only the directions that have weights for it, and without the loss."""
        self.model.to(self.args.device)
        with preserve_random_state(self.args.device):
            return {name: self._evaluate(held_out, round_trip, **generation) for name, held_out in sets.items()}

    def _evaluate(self, held_out: HeldOutSet, round_trip: bool, **generation: Any) -> Evaluation:
        """In float32 unless `bf16_full_eval` is set, so that the saved models give the scored translations."""
        args = self.args
        own = slice(args.process_index, None, args.world_size)
        pairs = held_out.pairs()
        scores, translations = {}, {}
        directions = self.model.directions
        for (role, direction), other in zip(directions.items(), reversed(directions.values()), strict=True):
            if round_trip and ROUND_TRIP_KEY not in direction.saved_settings:
                continue
            examples, meter = examples_of(direction, role, [] if round_trip else pairs[own]), Meter()
            options = {"batch_size": args.per_device_eval_batch_size, "reverse": other if round_trip else None}
            # Warnings about lines would come again at every evaluation.
            work = partial(translate, direction, first_line=None, **options | generation)
            with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16_full_eval):
                translations[direction.name] = on_all_ranks(work, held_out.all_inputs(direction.source_lang))
                loss = -eval_log_probs(direction, examples, self.slice_tokens).sum()
            meter.add("loss", loss, sum(len(target) for _, target in examples))
            scores[direction.name] = (
                self._score(direction, held_out, translations[direction.name]) | meter.read() if pairs else {}
            )
        return Evaluation(scores, translations)

    def _score(self, direction: Direction, held_out: HeldOutSet, translations: list[str]) -> dict[str, Any]:
        sources, outputs = held_out.inputs(direction.source_lang), held_out.scored(translations)
        scores = self.scorer(sources, outputs, held_out.references[direction.target_lang], direction.target_lang)
        if self.compute_metrics is None:
            return scores
        own = self.compute_metrics(_prediction(direction, sources, outputs, held_out.inputs(direction.target_lang)))
        return scores | {f"custom_{name}" if name in (*scores, "loss") else name: value for name, value in own.items()}
