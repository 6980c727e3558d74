"""How long a run will take, from a few timed steps that leave the weights as they are."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

from hf_semisup.callbacks.schedule import Schedule
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.decoding.latents import Candidate, LiveSearch
from hf_semisup.decoding.search import search
from hf_semisup.evaluation.evaluator import Evaluator
from hf_semisup.models.direction import Tokens
from hf_semisup.objective.corpora import Corpora
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.routes import routes_for
from hf_semisup.settings import Settings

_SECONDS_A_PHASE, _MOST_STEPS = 8, 24
_EVALUATED_SENTENCES = 100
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
            search(translator, searched, limits, settings)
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


@dataclass(frozen=True)
class TimeEstimator:
    """Its methods give the seconds that are left after `steps_done`."""

    corpora: Corpora
    settings: Settings
    schedule: Schedule
    untrained: bool

    def _routes(self, k: int, steps: int) -> dict[str, Route]:
        corpora, settings = self.corpora, self.settings
        routes = routes_for(corpora, replace(settings, frozen_translator=False, copy_guard=False), k, Path(), {})
        drawn = steps * (settings.monolingual_batch_size or settings.per_device_train_batch_size)
        for side, route in routes.items():
            sources, targets = list(zip(*corpora.pairs.sample(64), strict=True))[:: -1 if side == "target" else 1]
            pairs = tuple(zip(map(len, route.translator.encode_sources(list(sources))), targets, strict=True))
            share = corpora.counts[f"{side}_monolingual"].kept / drawn if settings.frozen_translator else 1
            routes[side] = replace(
                route, source=_SimulatedSearch(route.translator, k, False, self.untrained, share, pairs)
            )
        return routes

    def steps(self, steps_done: int, take_step: Callable[[int, dict[str, Route]], None]) -> float:
        """`take_step` does the work of a step with so many latents, on these routes."""
        if self.schedule.seconds:
            return self.schedule.seconds * (1 - self.schedule.progress)
        total = 0.0
        for k, steps in zip((0, 1, self.schedule.k), self.schedule.steps_left(steps_done), strict=True):
            if steps:
                routes = self._routes(k, steps) if k else {}
                take_step(k, routes)  # kernels compile, and streams fill
                started, taken = perf_counter(), 0
                while taken < min(steps, _MOST_STEPS) and perf_counter() - started < _SECONDS_A_PHASE:
                    take_step(k, routes)
                    taken += 1
                total += (perf_counter() - started) / taken * steps
        return total

    def evaluations(self, steps_done: int, evaluator: Evaluator) -> float:
        settings, sets = self.settings, self.corpora.text.held_out
        if not sets:
            return 0.0
        by_steps = (
            1 / settings.eval_steps if settings.eval_steps < 1 else max(settings.max_steps, 0) / settings.eval_steps
        )
        count = {"steps": by_steps, "epoch": settings.num_train_epochs or 0, "no": 0}[settings.eval_strategy]
        count *= 1 - steps_done / self.schedule.ends[-1]
        milestones = 1 + (self.corpora.has_joint_steps or not self.untrained)
        pairs = sum(len(one.pairs()) * (milestones + count * (name != "test")) for name, one in sets.items())
        first = next(iter(sets.values())).references
        sample = HeldOutSet({language: rows[:_EVALUATED_SENTENCES] for language, rows in first.items()})
        length, started = round(self.corpora.lengths.mean() * _BEAM_OVERRUN), perf_counter()
        evaluator(
            {"dev": sample},
            **{"min_new_tokens": length, "max_new_tokens": length + 1, "no_repeat_ngram_size": 1}
            if self.untrained
            else {},
        )
        return (perf_counter() - started) / len(sample.pairs()) * pairs
