"""Translating and scoring a held-out set in both directions, on any number of ranks."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import EvalPrediction

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.parallel import HeldOutSet, Row
from hf_semisup.corpus.scripts import refuse_swapped
from hf_semisup.errors import InputError
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.pair import TranslationPair
from hf_semisup.search.packing import padded
from hf_semisup.search.scoring import fixed_log_probs
from hf_semisup.search.translation import translate
from hf_semisup.training.meter import Meter
from hf_semisup.training.step import examples_of

DevSets = Iterable[Row] | Mapping[str, Iterable[Row]]


@dataclass(frozen=True)
class Assessment:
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


def _as_array(rows: list[Tokens], filler: int) -> np.ndarray:
    return padded(rows, filler)[0]


def _prediction(direction: Direction, sources: list[str], outputs: list[str], references: list[str]) -> EvalPrediction:
    prediction = EvalPrediction(
        predictions=_as_array(direction.encode_targets(outputs), direction.pad_token),
        label_ids=_as_array(direction.encode_targets(references), -100),
        inputs=_as_array(direction.encode_sources(sources), direction.pad_token),
    )
    prediction.elements = prediction.elements[:2]  # it unpacks to predictions and labels, as by default
    prediction.direction, prediction.tokenizer = direction.name, direction.tokenizer
    return prediction


class Assessor:
    """Holds a run's dev and test sets, named dev (or dev_NAME for each of several) and test."""

    def __init__(
        self,
        model: TranslationPair,
        args: SemiSupervisedConfig,
        scorer: Scorer,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None,
        dev: DevSets | None,
        test: Iterable[Row] | None,
    ) -> None:
        self._model, self._args, self._scorer, self._compute_metrics = model, args, scorer, compute_metrics
        self._dev = {} if dev is None else self._read_dev(dev)
        self.sets = self._dev | ({} if test is None else {"test": self._read(test, "the test set")})
        decisive = args.metric_for_best_model.removeprefix("eval_")
        if self._dev and compute_metrics is None and not any(name in decisive for name in ("loss", *scorer.names)):
            raise InputError(f"metric_for_best_model is {decisive!r}. Choose from loss, {', '.join(scorer.names)}.")
        for direction in model.directions.values():  # saved with the models, so that they decode as they were scored
            settings = direction.model.generation_config
            settings.num_beams = args.generation_num_beams or settings.num_beams
            if args.generation_max_length:
                settings.max_length, settings.max_new_tokens = args.generation_max_length, None

    def _read(self, rows: Iterable[Row], name: str) -> HeldOutSet:
        held_out = HeldOutSet.from_rows(rows, self._model.languages, name)
        refuse_swapped(held_out.pairs(), self._model.languages, name)
        return held_out

    def _read_dev(self, dev: DevSets) -> dict[str, HeldOutSet]:
        if not isinstance(dev, Mapping):
            return {"dev": self._read(dev, "the dev set")}
        for name in dev:
            if not re.fullmatch(r"[\w.-]+", name):
                raise InputError(f"A dev set is named {name!r}. Use letters, digits, dots, hyphens and underscores.")
        return {f"dev_{name}": self._read(rows, f"the dev set {name}") for name, rows in dev.items()}

    def assess_all(self) -> dict[str, Assessment]:
        return {name: self._assess(held_out) for name, held_out in self.sets.items()}

    def assess_dev(self, dev: DevSets | str | None, **generation: Any) -> dict[str, Assessment]:
        """The given sets, the one of ours with this name, or all of ours."""
        if dev is None or isinstance(dev, str):
            sets = {name: one for name, one in self._dev.items() if dev is None or name == f"dev_{dev}"}
        else:
            sets = self._read_dev(dev)
        if not sets:
            raise InputError(f"There is no dev set{f' named {dev!r}' if dev else ''} to evaluate. Give eval_dataset.")
        return {name: self._assess(held_out, **generation) for name, held_out in sets.items()}

    def assess_rows(self, rows: Iterable[Row], name: str, **generation: Any) -> Assessment:
        return self._assess(self._read(rows, name), **generation)

    @staticmethod
    def dev_metrics(found: dict[str, Assessment], prefix: str) -> dict[str, float]:
        """Each dev set's scores under its name, and the first one's without a name too."""
        dev = {name.removeprefix("dev"): one for name, one in found.items() if name != "test"}
        metrics = next(iter(dev.values())).metrics(prefix) if dev else {}
        return metrics | {key: value for name, one in dev.items() for key, value in one.metrics(prefix + name).items()}

    def _assess(self, held_out: HeldOutSet, **generation: Any) -> Assessment:
        """In float32 unless `bf16_full_eval` is set, so that the saved models give the scored translations."""
        args = self._args
        own = slice(args.process_index, None, args.world_size)
        pairs = held_out.pairs()
        scores, translations = {}, {}
        for role, direction in self._model.directions.items():
            sources, references = held_out.inputs(direction.source_lang), held_out.references[direction.target_lang]
            examples = examples_of(direction, role, pairs[own])
            meter = Meter()
            with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16_full_eval):
                found = translate(direction, sources[own], args.per_device_eval_batch_size, **generation)
                loss = -fixed_log_probs(direction, examples, args.slice_tokens).sum()
            meter.add("loss", loss, sum(len(target) for _, target in examples))
            numbered = gather_object(list(zip(range(len(sources))[own], found, strict=True)))
            outputs = translations[direction.name] = [text for _, text in sorted(numbered)]
            scores[direction.name] = self._scorer(sources, outputs, references, direction.target_lang) | meter.read()
            if self._compute_metrics is not None:
                prediction = _prediction(direction, sources, outputs, held_out.inputs(direction.target_lang))
                scores[direction.name] |= self._compute_metrics(prediction)
        return Assessment(scores, translations)
