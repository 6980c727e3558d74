"""Fits the posterior's weights on dev as training goes on: the reconstruction score is worth less as models mature."""

from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.checkpoints import RunState
from hf_semisup.callbacks.phases import Phases
from hf_semisup.callbacks.schedule import Schedule
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.decoding.backends import preserve_random_state
from hf_semisup.decoding.round_trip import RoundTripWeights
from hf_semisup.decoding.translation import Scored
from hf_semisup.evaluation.calibration import FEWEST_SENTENCES, MOST_SENTENCES, fit_weights
from hf_semisup.objective.round_trips import Route

_FITS, _FEWEST_STEPS_BETWEEN = 3, 100
_SENTENCES_PER_STEP = 5  # so that fitting takes a small share of the time


class Calibration(TrainerCallback):
    """Gives the routes their weights. `run.calibrations` lists every fit, each with its step and its sides' weights."""

    def __init__(self, run: RunState, schedule: Schedule, phases: Phases, dev: HeldOutSet | None) -> None:
        self._run, self._schedule, self._phases, self._dev = run, schedule, phases, dev

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        fits, routes, step = self._run.calibrations, self._phases.routes, state.global_step
        if self._schedule.latents(step) < 2 or step >= state.max_steps:
            return
        between = max((self._schedule.ends[2] - self._schedule.ends[1]) / _FITS, _FEWEST_STEPS_BETWEEN)
        if not fits or step - fits[-1]["step"] >= between:
            count = min(self._schedule.steps_left(step)[2] * _SENTENCES_PER_STEP, MOST_SENTENCES)
            if not fits or count >= FEWEST_SENTENCES:
                with preserve_random_state(args.device):
                    fits.append(
                        {"step": step} | {side: asdict(self._fit(one, count, args)) for side, one in routes.items()}
                    )
        for side, route in routes.items():
            routes[side] = replace(route, weights=RoundTripWeights(**fits[-1][side]))

    on_train_begin = on_step_end

    def _fit(self, route: Route, count: int, args: TrainingArguments) -> RoundTripWeights:
        translator = route.translator
        sentences = self._dev.inputs(translator.source_lang)[:count] if self._dev else []
        if not self._dev or len(sentences) < FEWEST_SENTENCES:
            return RoundTripWeights()
        own = route.fitting(sentences[args.process_index :: args.world_size], args.max_sentence_tokens)
        trips, _ = route.round_trips(own, route.reconstructor.encode_targets(own))
        scores = zip(*(one.tolist() for one in route.eval_log_probs(trips, args.slice_tokens)), strict=True)
        rows = [
            (
                trip.sentence,
                [
                    Scored(one.text, 0.0, translation, len(one.translation[1]), reconstruction)
                    for one, (translation, reconstruction) in zip(
                        trip.latents, islice(scores, len(trip.latents)), strict=True
                    )
                ],
            )
            for trip in trips
        ]
        found, language = dict(gather_object(rows)), translator.target_lang
        lists = [found.get(sentence, []) for sentence in sentences]
        return fit_weights(lists, self._dev.references[language][:count], language, args.lowercase)
