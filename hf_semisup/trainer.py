"""`SemiSupervisedTrainer`: the glue between the Trainer's loop and our text, loss and scores."""

import atexit
import copy
import sys
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Seq2SeqTrainer, TrainerCallback, TrainerState
from transformers.trainer_utils import PredictionOutput, TrainOutput, rotate_checkpoints

from hf_semisup.callbacks.checkpoints import RECORD_NAME, KeepBest, RunState, advice_on_saving, find_checkpoint
from hf_semisup.callbacks.guards import CollapseGuard, LatentsGuard, NonFiniteGuard, advice_on_memory
from hf_semisup.callbacks.interrupts import SaveOnInterrupt
from hf_semisup.callbacks.migrations import allow_for_filters
from hf_semisup.callbacks.phases import Milestones, Phases
from hf_semisup.callbacks.progress import Progress
from hf_semisup.callbacks.time_budget import StepTimer, TimeBudget
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Simplifier
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.monolingual import MonolingualInput
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.parallel import Rows
from hf_semisup.corpus.training_text import CLEAN_TEXT_NAME, DevSets, TrainingText, read_dev_sets
from hf_semisup.errors import InputError
from hf_semisup.evaluation.evaluator import Evaluator, dev_metrics
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.evaluation.tables import score_tables, summary
from hf_semisup.files import make_folder, owning
from hf_semisup.hub import publishing
from hf_semisup.methods import SUPERVISED
from hf_semisup.model_setup import configure_models, extend_vocabularies
from hf_semisup.models.new.muon import Muon
from hf_semisup.objective.batches import StepBatches
from hf_semisup.objective.corpora import ROUTES, Corpora
from hf_semisup.objective.meter import Meter
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.step_loss import EncodedBatch, StepLoss, no_loss
from hf_semisup.options import MUON
from hf_semisup.pair import ROLES, TranslationPair, load_weights, save_weights
from hf_semisup.results import results_of, write_results
from hf_semisup.resuming import require_same_run
from hf_semisup.settings import is_untrained, resolve, schedule_for, trainer_arguments
from hf_semisup.time_estimate import TimeEstimator
from hf_semisup.unsupported import refuse_inputs, refuse_setup


class SemiSupervisedTrainer(Seq2SeqTrainer):
    """Trains a `TranslationPair` on parallel and monolingual text.

    Args:
        model: The pair.
        args: What you ask for. `trainer.settings` holds what the run will use, and `trainer.args` a filled-in copy.
        train_dataset: Rows like `{"zh": ..., "en": ...}`, perhaps under `translation`, or the name of a corpus. Or a
            `TrainingText`, in place of all the text.
        eval_dataset: Rows or a name, or a dict of named sets, of which the first chooses the best weights.
        test_dataset: Pairs that are only reported on.
        target_monolingual, source_monolingual: A path, a list of sentences, or a dataset with a `text` column.
        synthetic_dataset: Synthetic pairs that were made elsewhere.
        backoff: A function of a word and its language, in place of the option of that name.
        metric: A loaded `evaluate` metric, scored beside BLEU and chrF.
        compute_metrics, callbacks, optimizers, optimizer_cls_and_kwargs: As in any Trainer. The rest are refused.

    Example:
        >>> args = SemiSupervisedConfig(output_dir="out", max_steps=2, hub_dir="hub")
        >>> trainer = SemiSupervisedTrainer(pair, args, train_dataset="data/train", target_monolingual="data/mono.en")
        >>> trainer.settings.k
        2
    """

    args: SemiSupervisedConfig
    model: TranslationPair
    optimizer: Any
    control: Any

    def __init__(
        self,
        model: TranslationPair | None = None,
        args: SemiSupervisedConfig | None = None,
        data_collator: None = None,
        train_dataset: Rows | TrainingText | None = None,
        eval_dataset: DevSets | None = None,
        processing_class: None = None,
        model_init: None = None,
        compute_loss_func: None = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        preprocess_logits_for_metrics: None = None,
        *,
        test_dataset: Rows | None = None,
        target_monolingual: "MonolingualInput | None" = None,
        source_monolingual: "MonolingualInput | None" = None,
        synthetic_dataset: Rows | None = None,
        backoff: Simplifier | None = None,
        metric: Any = None,
        optimizer_cls_and_kwargs: tuple[type[torch.optim.Optimizer], dict[str, Any]] | None = None,
        **others: Any,
    ) -> None:
        refuse_inputs(data_collator=data_collator, processing_class=processing_class, model_init=model_init, **others)
        refuse_inputs(compute_loss_func=compute_loss_func, preprocess_logits_for_metrics=preprocess_logits_for_metrics)
        self._config = config = copy.copy(args or SemiSupervisedConfig())
        if not isinstance(config, SemiSupervisedConfig):
            raise InputError(
                f"args is a {type(args).__name__}. Give a SemiSupervisedConfig, which takes the same arguments."
            )
        self.model = pair = refuse_setup(model, config)
        other_text: tuple[Any, Any, Any, Any, Any] = (
            eval_dataset,
            test_dataset,
            target_monolingual,
            source_monolingual,
            synthetic_dataset,
        )
        if not isinstance(train_dataset, TrainingText):
            train_dataset = TrainingText(*pair.languages, train_dataset, *other_text, output_dir=config.output_dir)
        elif any(one is not None for one in other_text):
            raise InputError("train_dataset is a TrainingText, which holds all the text. Give the rest to it too.")
        self._text, self._backoff = train_dataset, backoff or config.backoff
        if config.dry_run:
            config.report_to, config.push_to_hub, config.hub_dir = [], False, None
        elif config.push_to_hub or config.hub_dir:
            publishing.check_destination(pair.languages, self._destination())
        self._scorer, self.compute_metrics = (
            Scorer(config.metric if metric is None else metric, config.lowercase),
            compute_metrics,
        )
        self._prepare_models()
        self._resolve(RunState(untrained=is_untrained(pair)))
        if self._text.dev_sets:
            self._evaluator.require_metric(config.metric_for_best_model, self._text.dev_sets)
        elif self.args.load_best_model_at_end or self.args.eval_on_start or self.args.eval_strategy != "no":
            raise InputError("eval_strategy, eval_on_start and load_best_model_at_end need a dev set. Give one.")
        self.args.output_dir = tempfile.gettempdir() if config.dry_run else config.output_dir  # the Trainer makes it
        if self.args.should_save:
            make_folder(Path(self.args.output_dir), "output_dir")
        text: dict[str, Any] = {
            "train_dataset": self.corpora.pairs or None,
            "eval_dataset": self._text.dev_sets or None,
        }
        super().__init__(
            pair, self.args, **text, compute_metrics=compute_metrics, callbacks=callbacks, optimizers=optimizers
        )
        if self.args.world_size > 1:  # or a process may abort as it exits, while gloo's threads still hold a tensor
            atexit.register(self.accelerator.state.destroy_process_group)
        self.optimizer_cls_and_kwargs = optimizer_cls_and_kwargs
        self.callback_handler.callbacks[-1] = self._progress = Progress(pair.languages)
        self.results: dict[str, Any] = {}
        self.published: dict[str, str] = {}
        self.note: str | None = None  # shown with the scores in the results, the report and the model cards
        self._meter = Meter()

    def _prepare_models(self) -> None:
        config = self._config
        configure_models(self.model, config)
        self.corpora = Corpora(
            self.model,
            self._text,
            config.weighted_terms,
            config.max_sentence_tokens,
            config.max_oov_ratio,
            self._backoff,
        )

    def _resolve(self, run: RunState) -> None:
        """Everything that follows from the config and, if `run` is a resumed one, from what it has stored."""
        self.settings = settings = resolve(self._config, self.corpora, run.untrained, run.settings or None)
        self.args = args = trainer_arguments(self._config, settings)
        self._run, self._schedule = (
            replace(run, settings=asdict(settings)),
            schedule_for(settings, self.corpora, run.schedule),
        )
        self._evaluator = Evaluator(self.model, args, settings.slice_tokens, self._scorer, self.compute_metrics)
        self._batches = StepBatches(
            self.corpora, settings, args.process_index, args.world_size, run.positions, lambda: self.state.global_step
        )
        self._timer = StepTimer(self._run, self._schedule)
        store = Path(args.latent_store or Path(args.output_dir, "latents"))
        self._phases = Phases(self._run, self._schedule, self.corpora, settings, store)

    # A run

    def train(
        self,
        resume_from_checkpoint: str | Path | bool | None = None,
        trial: None = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        """Train, then write both models, `results.json` and `report.html` to the output folder.

        Args:
            resume_from_checkpoint: A checkpoint, or True for the last whole one in the output folder, if there is any.
            trial, ignore_keys_for_eval: The first is refused, and evaluation has no keys to ignore.

        Example:
            >>> output = trainer.train()
            >>> trainer.results["train"]["steps"]
            2
        """
        refuse_inputs(trial=trial)
        resume = self._config.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        folder = Path(self._config.output_dir)
        with owning(folder) if self.is_world_process_zero() and not self.args.dry_run else nullcontext():
            checkpoint = find_checkpoint(folder, resume)
            self.accelerator.wait_for_everyone()  # no rank may write before all have looked
            first_step = self._start_or_resume(checkpoint)
            return self._dry_run(first_step) if self.args.dry_run else self._run_to_end(checkpoint, first_step)

    def _run_to_end(self, checkpoint: Path | None, first_step: int) -> TrainOutput:
        args, run, schedule = self.args, self._run, self._schedule
        for sentences in self.corpora.monolingual.values() if args.should_save and args.save_strategy != "no" else ():
            sentences.store(Path(args.output_dir, CLEAN_TEXT_NAME))
        evaluate_all, interrupts = partial(self._evaluator, self._text.held_out), SaveOnInterrupt()
        intervals = {kind: getattr(self.settings, f"{kind}_steps") for kind in ("logging", "eval", "save")}
        flow, *others = given = self.callback_handler.callbacks
        self.callback_handler.callbacks = [
            *(
                flow,
                self._timer,
                *([TimeBudget(schedule, intervals)] if schedule.seconds else []),
                KeepBest(checkpoint),
            ),
            *(
                NonFiniteGuard(),
                LatentsGuard(run, self._meter),
                CollapseGuard(run, self.settings.collapse_ratio),
                *others,
            ),
            Milestones(run, schedule, evaluate_all, self.log, partial(self.save_model, _internal_call=True)),
            *(self._phases, interrupts),
        ]
        try:
            with interrupts.listening(), advice_on_memory(args.process_index, self.settings.slice_tokens):
                output = super().train(checkpoint and str(checkpoint))
        finally:
            self.callback_handler.callbacks = given

        after, self.model.is_new = evaluate_all(), False
        kept_best = args.load_best_model_at_end and self.state.best_model_checkpoint is not None
        kept_step = self.state.best_global_step if kept_best else self.state.global_step
        counts = {
            "resumed_from_step": first_step,
            "supervised_steps": min(schedule.ends[0 if schedule.k else 2], self.state.global_step),
        }
        counts["skipped_as_too_long"] = sum(stream.too_long for stream in self._batches.streams.values())
        self.results = results_of(self.corpora, run, self.state, after, kept_step, **counts) | {"note": self.note}
        if args.should_save:
            with advice_on_saving(Path(args.output_dir)):
                self.model.save_pretrained(args.output_dir)
                write_results(Path(args.output_dir), self.results, self._text, run, self.state, after)
        if self.is_world_process_zero():
            for table in score_tables(self.results):
                table.print()
            print("", *summary(self.results), sep="\n")
        self.accelerator.wait_for_everyone()
        if args.push_to_hub:
            self.push_to_hub()
        return output

    def _start_or_resume(self, checkpoint: Path | None) -> int:
        """Gives the number of steps that are done already."""
        if not self.corpora.pairs:
            raise InputError("Training needs parallel text. Give train_dataset.")
        run = RunState.load(checkpoint) if checkpoint else RunState(untrained=self._run.untrained)
        lines = []
        if checkpoint and run.format_version == 1:
            if self.model.is_new and self.optimizer is None:  # new models were then built otherwise
                saved = TranslationPair.from_pretrained(checkpoint).directions
                TranslationPair.__init__(self.model, saved["forward"], saved["reverse"])
                self._prepare_models()
            allow_for_filters(run.fixed, self.corpora.counts["parallel"])
            run.fixed["vocabulary is extended"] = False
        if run.fixed.get("vocabulary is extended", True) and (
            lines := extend_vocabularies(self.model, self._text, self.optimizer)
        ):
            self._prepare_models()
        self._resolve(run)
        self._progress.schedule, self._train_batch_size = self._schedule, self.args.train_batch_size
        sizes = {"batch size": self._batches.size.count, "monolingual batch size": self._batches.stream_size.count}
        require_same_run(self._run, run.settings, self.settings, self.args, self.corpora, sizes)
        for direction in self.model.directions.values():
            if direction.source_lang in self.corpora.backoffs:  # a later run can freeze it at once
                direction.saved_settings["backoff"] = self.corpora.backoff_name
        lines += [counts.summary(name) for name, counts in self.corpora.counts.items()]
        lines.append(textwrap.fill(f"settings: {self.settings}", 100, subsequent_indent="  ", break_on_hyphens=False))
        if self.settings.method != SUPERVISED and not self.corpora.has_joint_steps:
            lines.append("There is no monolingual text with a weight above 0, so every step is supervised.")
        lines.append(
            f"Training on {self.args.world_size} x {self.args.device.type}"
            + (f", from {checkpoint}." if checkpoint else ".")
        )
        self.accelerator.print(*lines, sep="\n", file=sys.stdout if self.args.dry_run else sys.stderr)
        return TrainerState.load_from_json(checkpoint / "trainer_state.json").global_step if checkpoint else 0

    def _dry_run(self, steps_done: int) -> TrainOutput:
        args, loader = self.args, self.get_train_dataloader()
        optimizer, batches = self.create_optimizer(), chain.from_iterable(repeat(loader))
        for group in optimizer.param_groups:
            group["lr"] = 0.0

        def take_step(k: int, routes: dict[str, Route]) -> None:
            self._phases.routes = routes
            inputs, tokens = self._encoded(list(islice(batches, args.gradient_accumulation_steps)), bool(k))
            for one in inputs:
                self.training_step(self.model, one, tokens)
            float(torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0))  # waits for the device
            optimizer.step()
            optimizer.zero_grad()

        estimator = TimeEstimator(self.corpora, self.settings, self._schedule, self._run.untrained and steps_done == 0)
        steps, scoring = estimator.steps(steps_done, take_step), estimator.evaluations(steps_done, self._evaluator)
        minutes = f"{(steps + scoring) / 60:.1f} minutes after start-up, of which evaluation takes {scoring / 60:.1f}"
        self.accelerator.print(f"Estimated time: {minutes}. Nothing was written.")
        return TrainOutput(steps_done, 0.0, {"estimated_seconds": steps + scoring})

    # A step

    def get_train_dataloader(self) -> DataLoader[Any]:
        return self._batches.loader()

    def get_batch_samples(
        self, epoch_iterator: Iterator[list[Pair]], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], Counter[str]]:
        """This rank's batches for one optimiser step, and each term's observed tokens on all ranks."""
        if self.state.global_step >= self.state.max_steps:  # a finished run was resumed
            self.control.should_training_stop = True
            return [], Counter()
        self._timer.start_step()
        return self._encoded(
            list(islice(epoch_iterator, num_batches)), self._schedule.latents(self.state.global_step) > 0
        )

    def _encoded(self, pairs: list[list[Pair]], is_joint: bool) -> tuple[list[dict[str, Any]], Counter[str]]:
        batches = self._batches.completed(pairs, is_joint) if pairs else []
        encoded = [EncodedBatch.of(batch, self.corpora, self.settings, self.state.global_step) for batch in batches]
        own = [one.observed_tokens() for one in encoded]
        sentences = [len(texts) for batch in batches for texts in batch.monolingual.values()]
        ranks = gather_object([(sum(own, Counter[str]()), sum(sentences))])
        self._timer.monolingual_sentences = sum(count for _, count in ranks)
        masks = (torch.ones(sum(tokens[term] for term in (*ROLES, *ROUTES)), dtype=torch.bool) for tokens in own)
        inputs = [{"batch": one, "attention_mask": mask} for one, mask in zip(encoded, masks, strict=True)]
        return inputs, sum((tokens for tokens, _ in ranks), Counter[str]())

    def _autocast(self) -> torch.autocast:
        args = self.args
        # A cached cast that was made without gradients would cut them off from a weight that both models share.
        dtype = torch.half if args.fp16 else torch.bfloat16
        return torch.autocast(args.device.type, dtype, bool(args.fp16 or args.bf16), cache_enabled=False)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        args, step = self.args, self.state.global_step
        model.train()
        if hasattr(self.optimizer, "train"):
            self.optimizer.train()
        ramp, nothing = self._schedule.ramp(step, self.settings.ramp_steps), torch.zeros((), device=args.device)
        loss = StepLoss(self.settings, self._phases.routes, self._meter, num_items_in_batch, ramp, step, nothing)
        with self._autocast():
            passes = loss.passes(inputs["batch"]) or [no_loss]
        for number, one_pass in enumerate(passes, 1):
            with self.accelerator.no_sync(model) if number < len(passes) else nullcontext():
                self.accelerator.backward(self.compute_loss(model, {"loss": self._autocast()(one_pass)}))
        if args.torch_empty_cache_steps and step % args.torch_empty_cache_steps == 0:
            clear_device_cache()
        self._run.used_sentences += loss.used_sentences
        return loss.value

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """One pass's part of the step's loss, already weighted and divided. A pass has no other outputs."""
        return (model(**inputs), None) if return_outputs else model(**inputs)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        args = self.args
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None and args.optim == MUON:
            adam = {"lr": args.learning_rate, "betas": (args.adam_beta1, args.adam_beta2), "eps": args.adam_epsilon}
            self.optimizer = Muon(
                self.model, torch.bfloat16 if args.bf16 else torch.float32, self.settings.weight_decay, **adam
            )
        return super().create_optimizer(model)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # the Trainer's estimate knows nothing of search

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._meter.read()
        if "train_steps_per_second" in logs:  # the Trainer's own figure does not know that a time budget moved the end
            logs["train_samples_per_second"] = logs["train_steps_per_second"] * self.get_total_train_batch_size(
                self.args
            )
        super().log(logs | {"step_seconds": self._run.seconds}, start_time)

    # Scores

    def evaluate(
        self,
        eval_dataset: DevSets | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
        **gen_kwargs: Any,
    ) -> dict[str, float]:
        """Score both directions, as forward_bleu, reverse_bleu, their mean bleu, and so on.

        Args:
            eval_dataset: Pairs, a dict of sets, or the name of one of the trainer's. Default: all of the trainer's.
            ignore_keys, metric_key_prefix, **gen_kwargs: As in any `Seq2SeqTrainer`.

        Example:
            >>> bleu = trainer.evaluate("data/dev", num_beams=1)["eval_forward_bleu"]
        """
        started, sets = time.perf_counter(), self._text.dev_sets
        if isinstance(eval_dataset, str) and (name := f"dev_{eval_dataset}") in sets:
            sets = {name: sets[name]}
        elif eval_dataset is not None:
            sets = read_dev_sets(eval_dataset, self.model.languages)
        if not sets:
            raise InputError("There is no dev set to evaluate. Give eval_dataset.")
        metrics = dev_metrics(self._evaluator(sets, **gen_kwargs), metric_key_prefix)
        metrics[f"{metric_key_prefix}_runtime"] = time.perf_counter() - started
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(
        self,
        test_dataset: Rows,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "test",
        **gen_kwargs: Any,
    ) -> PredictionOutput:
        """Translate and score pairs. `predictions` holds each direction's translations as text, one for each row.

        Args:
            test_dataset: Rows, or the name of a corpus. A row that lacks a side is translated, and not scored.
            ignore_keys, metric_key_prefix, **gen_kwargs: As in any `Seq2SeqTrainer`.

        Example:
            >>> [english] = trainer.predict([{"zh": "你好。", "en": "Hello."}]).predictions["zh-en"]
        """
        held_out = HeldOutSet.read(test_dataset, self.model.languages, "the test set", split="test")
        found = self._evaluator({"test": held_out}, **gen_kwargs)["test"]
        metrics = found.metrics(metric_key_prefix)
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, metrics)
        return PredictionOutput(found.translations, None, metrics)

    # Saving and publishing

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write two plain model folders, `forward` and `reverse`.

        Args:
            output_dir: The folder that is to hold them. Default: the run's.

        Example:
            >>> trainer.save_model("copy")
        """
        if self.args.should_save:
            (save_weights if _internal_call else TranslationPair.save_pretrained)(
                self.model, output_dir or self.args.output_dir
            )
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def _save_checkpoint(self, model: Any, trial: None) -> None:
        args = self.args
        folder = Path(args.output_dir, f"checkpoint-{self.state.global_step}")
        (folder / RECORD_NAME).unlink(missing_ok=True)
        self.accelerator.wait_for_everyone()
        # Older checkpoints may go only when this one is whole.
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            with advice_on_saving(folder):
                super()._save_checkpoint(model, trial)
        finally:
            args.save_total_limit = limit
        self._run.positions = {name: asdict(stream.position) for name, stream in self._batches.streams.items()}
        self._run.schedule = asdict(self._schedule)
        self.accelerator.wait_for_everyone()
        if args.should_save:
            with advice_on_saving(folder):
                self._run.save(folder)
            rotate_checkpoints(args.output_dir, limit, self.state.best_model_checkpoint, use_mtime=True)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        load_weights(self.model, resume_from_checkpoint)

    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        load_weights(self.model, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

    def _destination(self, **given: Any) -> publishing.Destination:
        config = self._config
        name = config.hub_model_id or Path(config.output_dir).resolve().name
        usual = publishing.Destination(
            name, config.hub_dir, config.hub_revision, config.hub_token, config.hub_private_repo
        )
        return replace(usual, **{name: value for name, value in given.items() if value is not None})

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """The constructor has made both repositories."""

    def create_model_card(
        self,
        language: Any = None,
        license: Any = None,
        tags: Any = None,
        model_name: Any = None,
        finetuned_from: Any = None,
        tasks: Any = None,
        dataset_tags: Any = None,
        dataset: Any = None,
        dataset_args: Any = None,
    ) -> None:
        """Write a README.md into `forward` and `reverse` in the output folder.

        Args:
            language, license, tags, model_name, finetuned_from, tasks, dataset_tags, dataset, dataset_args: Metadata.

        Example:
            >>> trainer.create_model_card(license="mit")
        """
        metadata = {name: value for name, value in locals().items() if name != "self"}
        if self.args.should_save:
            publishing.write_cards(self.model, self.results, Path(self.args.output_dir), metadata)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> dict[str, str]:
        """Publish both models, to `hub_dir` if it is set. Gives each repository's name and new commit.

        Args:
            commit_message, token, revision, private: As in any Trainer. It always waits for the upload.
            **kwargs: Those of `create_model_card`.

        Example:
            >>> list(trainer.push_to_hub())
            ['out-zh-en', 'out-en-zh']
        """
        commits, destination = {}, self._destination(token=token, revision=revision, private=private)
        if self.is_world_process_zero() and not self.args.dry_run:
            commits = publishing.publish(
                self.model, destination, self.results, commit_message or "", self.args.output_dir, kwargs
            )
        self.published = dict(gather_object(list(commits.items())))
        return self.published
