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

from hf_semisup.callbacks.checkpoints import KeepBest, RunState, advice_on_saving
from hf_semisup.callbacks.guards import CollapseGuard, LatentsGuard, NonFiniteGuard
from hf_semisup.callbacks.migrations import allow_for_filters
from hf_semisup.callbacks.phases import Milestones, Phases
from hf_semisup.callbacks.time_budget import StepTimer, TimeBudget
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Simplifier
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.training_text import CLEAN_TEXT_NAME, TrainingText
from hf_semisup.errors import InputError
from hf_semisup.evaluation.evaluator import Evaluator
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.evaluation.tables import score_tables, summary
from hf_semisup.methods import SUPERVISED
from hf_semisup.model_setup import configure_models, fit_vocabularies
from hf_semisup.objective.batches import StepBatches
from hf_semisup.objective.corpora import ROUTES, Corpora
from hf_semisup.objective.meter import Meter
from hf_semisup.objective.step_loss import EncodedBatch, StepLoss
from hf_semisup.pair import ROLES, TranslationPair
from hf_semisup.results import results_of, write_results
from hf_semisup.resuming import require_same_run
from hf_semisup.settings import is_untrained, resolve, schedule_for, trainer_arguments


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
        self._prepare_models()
        self._resolve(RunState(untrained=is_untrained(model)))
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
        self.state = replace(state, settings=asdict(settings))
        self.schedule = schedule_for(settings, self.corpora, state.schedule)
        self.evaluator = Evaluator(self.model, args, settings.slice_tokens, self._scorer, self._compute_metrics)
        rank = args.process_index, args.world_size
        self.batches = StepBatches(self.corpora, settings, *rank, state.positions, self._steps_done)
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
        if not self.corpora.pairs:
            raise InputError("Training needs parallel text. Give train_dataset.")
        state = RunState.load(checkpoint) if checkpoint else RunState(untrained=is_untrained(self.model))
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
            if direction.source_lang in self.corpora.backoffs:  # a later run can freeze it at once
                direction.saved_settings["backoff"] = self.corpora.backoff_name
        self._announce(lines)
        if self.args.should_save and self.args.save_strategy != "no" and not self.args.dry_run:
            with advice_on_saving(cache := Path(self.args.output_dir, CLEAN_TEXT_NAME)):
                for sentences in self.corpora.monolingual.values():
                    sentences.store(cache)

    def _migrate(self, state: RunState, checkpoint: Path, can_replace_models: bool) -> None:
        if self.model.is_new and can_replace_models:  # new models were then built otherwise
            saved = TranslationPair.from_pretrained(checkpoint).directions
            TranslationPair.__init__(self.model, saved["forward"], saved["reverse"])
            self._prepare_models()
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
        milestones = Milestones(state, schedule, partial(self.evaluator, self.text.held_out), log, save)
        return [given[0], *clock, KeepBest(self.checkpoint), *guards, *given[1:], milestones, self.phases]

    def inputs(self, pairs: list[list[Pair]], is_joint: bool) -> tuple[list[dict[str, Any]], Counter[str]]:
        """This rank's inputs for one optimiser step, and each term's observed tokens on all ranks."""
        batches = self.batches.completed(pairs, is_joint) if pairs else []
        encoded = [EncodedBatch.of(batch, self.corpora, self.settings, self._steps_done()) for batch in batches]
        own = [one.observed_tokens() for one in encoded]
        sentences = [len(texts) for batch in batches for texts in batch.monolingual.values()]
        ranks = gather_object([(sum(own, Counter[str]()), sum(sentences))])
        self.timer.monolingual_sentences = sum(count for _, count in ranks)
        masks = (torch.ones(sum(tokens[term] for term in (*ROLES, *ROUTES)), dtype=torch.bool) for tokens in own)
        inputs = [{"batch": one, "attention_mask": mask} for one, mask in zip(encoded, masks, strict=True)]
        return inputs, sum((tokens for tokens, _ in ranks), Counter[str]())

    def step_loss(self, observed_tokens: Counter[str]) -> StepLoss:
        step, nothing = self._steps_done(), torch.zeros((), device=self.args.device)
        ramp = self.schedule.ramp(step, self.settings.ramp_steps)
        return StepLoss(self.settings, self.phases.routes, self.meter, observed_tokens, ramp, step, nothing)

    def save_state(self, checkpoint: Path) -> None:
        positions = {name: asdict(stream.position) for name, stream in self.batches.streams.items()}
        replace(self.state, positions=positions, schedule=asdict(self.schedule)).save(checkpoint)

    def finish(self, progress: TrainerState, note: str | None) -> dict[str, Any]:
        """Save the models, and only then score them. Gives the results."""
        args, folder, steps = self.args, Path(self.args.output_dir), progress.global_step
        self.model.is_new = False
        with advice_on_saving(folder):
            if args.should_save:
                self.model.save_pretrained(folder)
        after = self.evaluator(self.text.held_out)
        kept_step = (
            progress.best_global_step if args.load_best_model_at_end and progress.best_model_checkpoint else steps
        )
        counts = {
            "resumed_from_step": self.first_step,
            "supervised_steps": min(self.schedule.ends[0], steps) if self.schedule.k else steps,
            "skipped_as_too_long": sum(stream.too_long for stream in self.batches.streams.values()),
        }
        results = results_of(self.corpora, self.state, progress, after, kept_step, **counts) | {"note": note}
        with advice_on_saving(folder):
            if args.should_save:
                write_results(folder, results, self.text, self.state, progress, after)
        if progress.is_world_process_zero:
            for table in score_tables(results):
                table.print()
            print("", *summary(results), sep="\n")
        return results
