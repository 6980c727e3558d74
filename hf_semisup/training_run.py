"""One run's settings, text, state and callbacks: all that the trainer's loop needs beside the Trainer's own."""

import sys
import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import EvalPrediction, TrainerCallback, TrainerState

from hf_semisup.callbacks.calibration import Calibration
from hf_semisup.callbacks.checkpoints import KeepBest, RunState, advice_on_saving
from hf_semisup.callbacks.encoding import EncodeAhead
from hf_semisup.callbacks.guards import CollapseGuard, LatentsGuard, NonFiniteGuard
from hf_semisup.callbacks.migrations import allow_for_filters, version_1_method_values
from hf_semisup.callbacks.phases import Milestones, Phases
from hf_semisup.callbacks.time_budget import StepTimer, TimeBudget
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Simplifier
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.training_text import CLEAN_TEXT_NAME, TrainingText
from hf_semisup.decoding.backends import preserve_random_state
from hf_semisup.decoding.round_trip import ROUND_TRIP_KEY
from hf_semisup.errors import InputError
from hf_semisup.evaluation.evaluator import Evaluation, Evaluator
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.evaluation.round_trip import choose_round_trip
from hf_semisup.evaluation.tables import score_tables, summary
from hf_semisup.files import read_json, write_json
from hf_semisup.methods import SUPERVISED
from hf_semisup.model_setup import configure_models, fit_vocabularies
from hf_semisup.models.direction import SETTINGS_KEY
from hf_semisup.models.lora import fingerprint, store_frozen_in_bfloat16
from hf_semisup.objective.batches import StepBatches
from hf_semisup.objective.corpora import ROUTES, Corpora
from hf_semisup.objective.meter import Meter
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.search_ahead import SearchAhead
from hf_semisup.objective.sentence_weights import SentenceWeights
from hf_semisup.objective.step_loss import StepLoss
from hf_semisup.pair import ROLES, TranslationPair
from hf_semisup.results import results_of, write_results
from hf_semisup.resuming import require_same_run
from hf_semisup.settings import resolve, schedule_for, trainer_arguments, untrained_roles

_MOST_REUSED_SENTENCES = 30_000  # their latents go into every checkpoint


class TrainingRun:
    """`config` is the run's own copy, and `steps_done` asks the Trainer."""

    def __init__(
        self,
        model: TranslationPair,
        config: SemiSupervisedConfig,
        text: TrainingText,
        backoff: Simplifier | None,
        metric: Any,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None,
        steps_done: Callable[[], int],
    ) -> None:
        self.model, self.config, self.text, self.meter = model, config, text, Meter()
        self._backoff, self._compute_metrics, self._steps_done = backoff, compute_metrics, steps_done
        self._scorer = Scorer(config.metric if metric is None else metric, config.lowercase)
        self._dev = next(iter(text.dev_sets.values()), None)
        self._routes: dict[str, Route] = {}
        self._prepare_models()
        self._resolve(RunState(untrained=untrained_roles(model)))
        if text.dev_sets:
            self.evaluator.require_metric(config.metric_for_best_model, text.dev_sets)
        elif self.args.load_best_model_at_end or self.args.eval_on_start or self.args.eval_strategy != "no":
            raise InputError("eval_strategy, eval_on_start and load_best_model_at_end need a dev set. Give one.")

    def _prepare_models(self) -> None:
        config = self.config
        configure_models(self.model, config)
        limits = config.max_sentence_tokens, config.max_oov_ratio
        self.corpora = Corpora(self.model, self.text, config.weighted_terms, *limits, self._backoff or config.backoff)

    def _resolve(self, state: RunState) -> None:
        """Everything that follows from the config and, if `state` is that of a checkpoint, from what it has stored."""
        self.settings = settings = resolve(self.config, self.corpora, state.untrained, state.settings or None)
        self.args = args = trainer_arguments(self.config, settings)
        self._resolved_args = dict(vars(args))
        for direction in self.model.directions.values() if settings.bf16 else ():
            store_frozen_in_bfloat16(direction.model)
        self.model.to(args.device)
        self.state = replace(state, settings=asdict(settings))
        self.schedule = schedule_for(settings, self.corpora, state.schedule)
        self.evaluator = Evaluator(self.model, args, settings.slice_tokens, self._scorer, self._compute_metrics)
        self._evaluations: dict[tuple[Any, ...], dict[str, Evaluation]] = {}
        rank = args.process_index, args.world_size
        self.batches = StepBatches(self.corpora, settings, *rank, state.positions, self._steps_done)
        self._encoder = EncodeAhead(self.batches, self.corpora, settings, self.schedule, state.untrained)
        self._sentence_weights = SentenceWeights(settings.sentence_weighting, self.state.score_moments)
        self.timer = StepTimer(self.state, self.schedule)
        store = Path(args.latent_store or Path(args.output_dir, "latents"))
        self.phases = Phases(self.state, self.schedule, self.corpora, settings, store)

    def take_edits(self, args: SemiSupervisedConfig) -> None:
        """What was set on `trainer.args` after it was made counts as part of the config."""
        edits = {name: one for name, one in vars(args).items() if self._resolved_args.get(name, one) != one}
        if edits:
            self.config.__dict__ |= edits
            self._prepare_models()

    def start(self, checkpoint: Path | None, optimizer: torch.optim.Optimizer | None) -> None:
        """Begin anew or from a checkpoint, and say what the run will do. `optimizer` is one that exists already."""
        state = RunState.load(checkpoint) if checkpoint else RunState(untrained=untrained_roles(self.model))
        if not self.corpora.pairs and (state.untrained or not self.corpora.monolingual):
            raise InputError(
                "Training needs parallel text, or two trained models and monolingual text. Give train_dataset."
            )
        if checkpoint and state.format_version == 1:
            self._migrate(state, checkpoint, can_replace_models=optimizer is None)
        asked = resolve(self.config, self.corpora, state.untrained, state.settings or None)
        if lines := fit_vocabularies(self.model, self.text, optimizer, asked.extend_vocabulary, asked.trim_vocabulary):
            self._prepare_models()
        self._resolve(state)
        self.checkpoint = checkpoint
        self.first_step = (
            TrainerState.load_from_json(checkpoint / "trainer_state.json").global_step if checkpoint else 0
        )
        sizes = {"batch size": self.batches.size.count, "monolingual batch size": self.batches.stream_size.count}
        require_same_run(self.state, state.settings, self.settings, self.args, self.corpora, sizes)
        for direction in self.model.directions.values():
            if not self.args.dry_run:  # it was chosen for the weights as they are
                direction.saved_settings.pop(ROUND_TRIP_KEY, None)
            if direction.source_lang in self.corpora.backoffs:  # a later run can freeze it at once
                direction.saved_settings["backoff"] = self.corpora.backoff_name
        self._announce(lines)
        if self.args.should_save and self.args.save_strategy != "no" and not self.args.dry_run:
            with advice_on_saving(cache := Path(self.args.output_dir, CLEAN_TEXT_NAME)):
                for sentences in self.corpora.monolingual.values():
                    sentences.store(cache)

    def _migrate(self, state: RunState, checkpoint: Path, can_replace_models: bool) -> None:
        if self.model.is_new and can_replace_models:  # new models were then built otherwise
            self.model.replace_directions(*TranslationPair.from_pretrained(checkpoint).directions.values())
            self._prepare_models()
        earlier = version_1_method_values(self.config.method).items()
        state.settings = {name: one for name, one in earlier if getattr(self.config, name) is None} | state.settings
        allow_for_filters(state.fixed, self.corpora.counts["parallel"])

    def _announce(self, lines: list[str]) -> None:
        lines = [*lines, *(counts.summary(name) for name, counts in self.corpora.counts.items())]
        lines.append(textwrap.fill(f"settings: {self.settings}", 100, subsequent_indent="  ", break_on_hyphens=False))
        if self.settings.method != SUPERVISED and not self.corpora.has_joint_steps:
            lines.append("There is no monolingual text with a weight above 0, so every step is supervised.")
        resumed = f", from {self.checkpoint}" if self.checkpoint else ""
        lines.append(f"Training on {self.args.world_size} x {self.args.device.type}{resumed}.")
        PartialState().print(*lines, sep="\n", file=sys.stdout if self.args.dry_run else sys.stderr)

    def callbacks(
        self, given: list[TrainerCallback], log: Callable[[dict[str, float]], None], save: Callable[[str], None]
    ) -> list[TrainerCallback]:
        """Ours around the Trainer's. The clock stops first, and milestones come once the reporters have begun."""
        state, schedule = self.state, self.schedule
        intervals = {kind: getattr(self.settings, f"{kind}_steps") for kind in ("logging", "eval", "save")}
        clock = [self.timer, TimeBudget(schedule, intervals)] if schedule.seconds else [self.timer]
        guards = [NonFiniteGuard(), LatentsGuard(state, self.meter), CollapseGuard(state, self.settings.collapse_ratio)]
        milestones = Milestones(state, schedule, partial(self.evaluate, self.text.held_out), log, save)
        calibration = [Calibration(state, schedule, self.phases, self._dev)] * self.settings.calibrated_posterior
        first = [given[0], *clock, KeepBest(self.checkpoint), self._encoder, self._sentence_weights, *guards]
        return [*first, *given[1:], milestones, self.phases, *calibration]

    def evaluate(self, sets: dict[str, HeldOutSet], step: int | None = None) -> dict[str, Evaluation]:
        """Of the weights of `step`, or of this step. They are scored once, though the best are asked for again."""
        if any(self.text.held_out.get(name) is not one for name, one in sets.items()):
            return self.evaluator(sets)
        decoding = (one.model.generation_config.to_json_string() for one in self.model.directions.values())
        key = self._steps_done() if step is None else step, fingerprint(self.model), *decoding
        known = self._evaluations.setdefault(key, {})
        known |= self.evaluator({name: one for name, one in sets.items() if name not in known})
        return {name: known[name] for name in sets}

    def autocast(self) -> torch.autocast:
        args = self.args
        # A cached cast that was made without gradients would cut them off from a weight that both models share.
        dtype = torch.half if args.fp16 else torch.bfloat16
        return torch.autocast(args.device.type, dtype, bool(args.fp16 or args.bf16), cache_enabled=False)

    def _search_ahead(self, steps_left: int) -> None:
        self._routes = dict(self.phases.routes)
        steps = min(self.settings.steps_per_search, max(steps_left, 1))
        for side, route in self._routes.items() if self.settings.steps_per_search > 1 else ():
            is_small = self.corpora.counts[f"{side}_monolingual"].kept <= _MOST_REUSED_SENTENCES
            keeps_all = self.settings.reuse_latents and route.k > 1 and is_small
            ahead = SearchAhead(route.source, self.state.searched.setdefault(side, {}), keeps_all)
            with self.autocast():
                ahead.advance(route.k, partial(self.batches.streams[side].peek, steps))
            self._routes[side] = replace(route, source=ahead)

    def inputs(self, pairs: list[list[Pair]], phase: int, steps_left: int) -> tuple[list[dict[str, Any]], Counter[str]]:
        """This rank's inputs for one optimiser step, and each term's observed tokens on all ranks.

        `steps_left` are those of its phase, beyond which no latents are searched.
        """
        if is_joint := bool(pairs and self.schedule.phase_latents[phase]):
            self._search_ahead(steps_left)
        batches = self.batches.completed(pairs, is_joint)
        encoded = self._encoder.encoded(batches, self._steps_done(), phase)
        own = [one.observed_tokens() for one in encoded]
        sentences = [len(texts) for batch in batches for texts in batch.monolingual.values()]
        ranks = gather_object([(sum(own, Counter[str]()), sum(sentences))])
        self.timer.monolingual_sentences = sum(count for _, count in ranks)
        masks = (torch.ones(sum(tokens[term] for term in (*ROLES, *ROUTES)), dtype=torch.bool) for tokens in own)
        inputs = [{"batch": one, "attention_mask": mask} for one, mask in zip(encoded, masks, strict=True)]
        return inputs, sum((tokens for tokens, _ in ranks), Counter[str]())

    def step_loss(self, observed_tokens: Counter[str]) -> StepLoss:
        step, nothing = self._steps_done(), torch.zeros((), device=self.args.device)
        return StepLoss(self.settings, self._routes, self._sentence_weights, self.meter, observed_tokens, step, nothing)

    def save_state(self, checkpoint: Path) -> None:
        positions = {name: asdict(stream.position) for name, stream in self.batches.streams.items()}
        replace(self.state, positions=positions, schedule=asdict(self.schedule)).save(checkpoint)

    def _choose_round_trip(self, folder: Path) -> dict[str, Evaluation]:
        """Store with the saved models how they are to decode together, and score that on test or else on dev."""
        if self._dev is None:
            return {}
        with preserve_random_state(self.args.device):
            for role, other in zip(ROLES, reversed(ROLES), strict=True):
                direction, reverse = self.model.directions[role], self.model.directions[other]
                options = self.settings.round_trip_beams, self.settings.lowercase
                if chosen := choose_round_trip(direction, reverse, self._dev, *options):
                    direction.saved_settings[ROUND_TRIP_KEY] = chosen
                    if self.args.should_save:
                        with advice_on_saving(path := folder / role / "config.json"):
                            write_json(path, read_json(path) | {SETTINGS_KEY: direction.saved_settings})
        name = "test" if "test" in self.text.held_out else next(iter(self.text.dev_sets))
        return self.evaluator({name: self.text.held_out[name]}, round_trip=True)

    def finish(self, progress: TrainerState, note: str | None) -> dict[str, Any]:
        """Save the models, and only then score them. Gives the results."""
        args, folder, steps = self.args, Path(self.args.output_dir), progress.global_step
        self.model.is_new = False
        with advice_on_saving(folder):
            if args.should_save:
                self.model.save_pretrained(folder)
        kept_step = (
            progress.best_global_step if args.load_best_model_at_end and progress.best_model_checkpoint else steps
        )
        after = self.evaluate(self.text.held_out, kept_step)
        round_trip = self._choose_round_trip(folder)
        counts = {
            "resumed_from_step": self.first_step,
            "supervised_steps": min(self.schedule.ends[0], steps) if self.schedule.k else steps,
            "skipped_as_too_long": sum(stream.too_long for stream in self.batches.streams.values()),
        }
        results = results_of(self.corpora, self.state, progress, after, round_trip, kept_step, **counts) | {
            "note": note
        }
        with advice_on_saving(folder):
            if args.should_save:
                write_results(folder, results, self.text, self.state, progress, after, round_trip)
        if progress.is_world_process_zero:
            for table in score_tables(results):
                table.print()
            print("", *summary(results), sep="\n")
        return results
