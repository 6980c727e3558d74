"""How long a run will take, from a few timed steps that leave the weights as they are."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any

from accelerate import PartialState
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer

from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.decoding.latents import Candidate, LiveSearch
from hf_semisup.decoding.search import search
from hf_semisup.evaluation.calibration import FEWEST_SENTENCES, MOST_SENTENCES
from hf_semisup.models.direction import Tokens
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.routes import routes_for
from hf_semisup.training_run import TrainingRun

_SECONDS_A_PHASE, _MOST_STEPS = 8, 24
_EVALUATED_SENTENCES = 100
_RERANKING_COST = 2  # of a search whose beams are scored by the other model too, in plain ones
_BEAM_OVERRUN = 1.2  # a search lasts until its last beam ends


@dataclass(frozen=True)
class _SimulatedSearch(LiveSearch):
    """Costs what a trained translator would, though this one may not know when to stop. Its latents are real text."""

    untrained: bool = False
    searched_share: float = 1.0  # a frozen translator searches each sentence once
    pairs: tuple[tuple[int, str], ...] = ()  # tokens in a source, and its translation

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        translator, searched = self.translator, sources[: math.ceil(self.searched_share * len(sources))]
        texts = [min(self.pairs, key=lambda pair: abs(pair[0] - len(source)))[1] for source in sources]
        if self.untrained:
            settings = translator.generation_settings(num_beams=self.k, suppress_tokens=list(translator.end_tokens))
            limits = [round(len(row) * _BEAM_OVERRUN) for row in translator.encode_targets(texts[: len(searched)])]
            search(translator, searched, limits, settings, approximate=self.approximate)
        else:
            super().candidates(sentences, searched)
        # Beams share about half of their tokens.
        rows = [[f"{text[: len(text) // 2]}{n or ''}{text[len(text) // 2 :]}" for n in range(self.k)] for text in texts]
        return [
            [
                Candidate(text, True, tokens, 0.0)
                for text, tokens in zip(row, translator.encode_targets(row), strict=True)
            ]
            for row in rows
        ]


def _simulated_routes(run: TrainingRun, k: int, steps: int) -> dict[str, Route]:
    corpora, settings, untrained = run.corpora, run.settings, bool(run.state.untrained) and not run.first_step
    routes = routes_for(corpora, replace(settings, frozen_translator=False, copy_guard=False), k, Path(), {})
    for side, route in routes.items() if corpora.pairs else ():
        sources, targets = list(zip(*corpora.pairs.sample(64), strict=True))[:: -1 if side == "target" else 1]
        pairs = tuple(zip(map(len, route.translator.encode_sources(list(sources))), targets, strict=True))
        kept, drawn = corpora.counts[f"{side}_monolingual"].kept, steps * run.batches.stream_size.count
        share = kept / drawn if settings.frozen_translator else 1
        live = _SimulatedSearch(route.translator, k, False, untrained, share, pairs)
        routes[side] = replace(route, source=replace(live, approximate=settings.has_approximate_latents))
    return routes


def _step_seconds(run: TrainingRun, optimizer: Optimizer, training_step: Callable[..., Any]) -> float:
    if run.schedule.seconds:
        return run.schedule.seconds - run.state.seconds
    batches, total = chain.from_iterable(repeat(run.batches.loader())), 0.0
    for group in optimizer.param_groups:
        group["lr"] = 0.0

    def timed_step(phase: int, steps_left: int) -> float:
        started = perf_counter()
        inputs, tokens = run.inputs(list(islice(batches, run.settings.gradient_accumulation_steps)), phase, steps_left)
        for one in inputs:
            training_step(one, tokens)
        float(clip_grad_norm_(run.model.parameters(), 1.0))  # waits for the device
        optimizer.step()
        optimizer.zero_grad()
        return perf_counter() - started

    for phase, steps in enumerate(run.schedule.steps_left(run.first_step)):
        k = run.schedule.phase_latents[phase]
        if steps:
            run.phases.routes = _simulated_routes(run, k, steps) if k else {}
            run.state.searched.clear()
            timed_step(phase, 1)  # kernels compile, and streams fill
            window, times = min(run.settings.steps_per_search, steps) if k else 1, list[float]()
            while len(times) < min(steps, 2) or (
                len(times) < min(steps, _MOST_STEPS) and sum(times) < _SECONDS_A_PHASE
            ):
                times.append(timed_step(phase, steps))
            # The first step of each window searches for the others.
            searching, others = mean(times[::window]), [one for n, one in enumerate(times) if n % window]
            total += (searching + (window - 1) * mean(others or [0])) / window * steps
    return total


def _evaluation_seconds(run: TrainingRun) -> float:
    settings, sets, untrained = run.settings, run.text.held_out, bool(run.state.untrained) and not run.first_step
    if not sets:
        return 0.0
    by_steps = 1 / settings.eval_steps if settings.eval_steps < 1 else max(settings.max_steps, 0) / settings.eval_steps
    count = {"steps": by_steps, "epoch": settings.num_train_epochs or 0, "no": 0}[settings.eval_strategy]
    count *= 1 - run.first_step / run.schedule.ends[-1]
    count += len(run.schedule.closing_evaluations) * settings.load_best_model_at_end
    has_start = run.corpora.has_joint_steps or not untrained
    pairs = sum(len(one.pairs()) * (has_start + (1 if name == "test" else max(count, 1))) for name, one in sets.items())
    if (dev := next(iter(run.text.dev_sets.values()), None)) and len(dev.pairs()) >= FEWEST_SENTENCES:
        beams = run.model.forward_model.generation_config.num_beams
        reranked = min(len(dev.pairs()), MOST_SENTENCES) + len(sets.get("test", dev).pairs())
        pairs += reranked * _RERANKING_COST * settings.round_trip_beams / beams
    first = next(iter(sets.values())).references
    sample = HeldOutSet({language: rows[:_EVALUATED_SENTENCES] for language, rows in first.items()})
    # An untrained model is made to write as much as a trained one would, and without the loops that are searched twice.
    length, started = round(run.corpora.lengths.mean() * _BEAM_OVERRUN) if untrained else 0, perf_counter()
    forced: dict[str, Any] = {"min_new_tokens": length, "max_new_tokens": length + 1, "no_repeat_ngram_size": 1}
    run.evaluator({"dev": sample}, **forced if untrained else {})
    return (perf_counter() - started) / len(sample.pairs()) * pairs


def estimate_seconds(run: TrainingRun, optimizer: Optimizer, training_step: Callable[..., Any]) -> float:
    """Print and give the time that is left of a run. `optimizer` is spare, and `training_step` is the trainer's."""
    steps, scoring = _step_seconds(run, optimizer, training_step), _evaluation_seconds(run)
    minutes = f"{(steps + scoring) / 60:.1f} minutes after start-up, of which evaluation takes {scoring / 60:.1f}"
    PartialState().print(f"Estimated time: {minutes}. Nothing was written.")
    return steps + scoring
