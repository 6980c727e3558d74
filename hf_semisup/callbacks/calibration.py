"""Fits the posterior's weights on dev as training goes on: the reconstruction score is worth less as models mature."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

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
from hf_semisup.ranks import on_all_ranks

_FITS, _FEWEST_STEPS_BETWEEN = 3, 100
_SENTENCES_PER_STEP = 5  # so that fitting takes a small share of the time


def _scored_latents(route: Route, args: TrainingArguments, sentences: list[str]) -> list[list[Scored]]:
    trips = route.fitting_round_trips(sentences, args.max_sentence_tokens)
    translations, reconstructions = (iter(one.tolist()) for one in route.eval_log_probs(trips, args.slice_tokens))
    found = {
        trip.sentence: [
            Scored(one.text, 0.0, next(translations), len(one.translation[1]), next(reconstructions))
            for one in trip.latents
        ]
        for trip in trips
    }
    return [found.get(sentence, []) for sentence in sentences]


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
        source, target = route.translator.source_lang, route.translator.target_lang
        sentences = self._dev.inputs(source)[:count] if self._dev else []
        if not self._dev or len(sentences) < FEWEST_SENTENCES:
            return RoundTripWeights()
        lists = on_all_ranks(partial(_scored_latents, route, args), sentences)
        return fit_weights(lists, self._dev.references[target][:count], target, args.lowercase)
