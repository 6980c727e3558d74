"""`SemiSupervisedTrainer`: the glue between the Trainer's loop and our text, loss and scores."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from transformers import EvalPrediction, ProgressCallback, Seq2SeqTrainer, TrainerCallback, set_seed
from transformers.trainer_utils import PredictionOutput, TrainOutput, rotate_checkpoints

from hf_semisup.config import MUON, SemiSupervisedConfig
from hf_semisup.corpus.backoff import Simplifier
from hf_semisup.corpus.batching import Position
from hf_semisup.corpus.cleaning import CleanPairs
from hf_semisup.corpus.monolingual import MonolingualInput
from hf_semisup.corpus.pair_store import PairStore
from hf_semisup.corpus.parallel import Row
from hf_semisup.errors import InputError
from hf_semisup.evaluation.metric import Scorer
from hf_semisup.evaluation.tables import score_tables
from hf_semisup.models.lora import add_adapters, base_fingerprint
from hf_semisup.models.pair import TranslationPair
from hf_semisup.search.scoring import same_random_state
from hf_semisup.training import outputs, publishing
from hf_semisup.training.assessment import Assessment, Assessor, DevSets
from hf_semisup.training.budget import UNKNOWN_STEPS
from hf_semisup.training.checkpoints import RECORD_NAME, START_NAME, RunRecord, best_folder, find_checkpoint
from hf_semisup.training.corpora import ROUTES, Corpora
from hf_semisup.training.guards import CollapseGuard, NonFiniteGuard, advice_on_memory, refuse_unproven_setup
from hf_semisup.training.interrupts import SaveOnInterrupt
from hf_semisup.training.joint import latents_after, ramp, routes_for, viterbi_latents
from hf_semisup.training.loader import Batch, StepLoader
from hf_semisup.training.meter import Meter
from hf_semisup.training.muon import Muon
from hf_semisup.training.pacing import Pacer, RevisedProgress
from hf_semisup.training.plan import choose
from hf_semisup.training.round_trips import Route
from hf_semisup.training.step import EncodedBatch, Pass, StepLoss, no_loss
from hf_semisup.versions import skipping_batches_with


class SemiSupervisedTrainer(Seq2SeqTrainer):
    """Trains a `TranslationPair` on parallel and monolingual text.

    Pairs are rows like `{"translation": {"zh": ..., "en": ...}}` or `{"zh": ..., "en": ...}`. Monolingual text is a
    path, a list of sentences, or a dataset with a `text` column. `eval_dataset` may be a dict of named sets, of which
    the first chooses the best weights. `test_dataset` is only reported on. `metric` is a loaded `evaluate` metric.
    `backoff` is a function of a word and its language, in place of the option of that name.
    """

    args: SemiSupervisedConfig
    model: TranslationPair
    optimizer: Any
    control: Any

    def __init__(
        self,
        model: TranslationPair,
        args: SemiSupervisedConfig | None = None,
        *,
        train_dataset: Iterable[Row] | PairStore | CleanPairs | None = None,
        eval_dataset: DevSets | None = None,
        test_dataset: Iterable[Row] | None = None,
        target_monolingual: "MonolingualInput | None" = None,
        source_monolingual: "MonolingualInput | None" = None,
        synthetic_dataset: Iterable[Row] | PairStore | None = None,
        backoff: Simplifier | None = None,
        metric: Any = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[type[torch.optim.Optimizer], dict[str, Any]] | None = None,
    ) -> None:
        args = copy.copy(args or SemiSupervisedConfig())  # the open options are filled in on the copy
        refuse_unproven_setup(model, args, has_dev=eval_dataset is not None)
        if args.push_to_hub or args.hub_dir:
            publishing.check_destination(model.languages, args)
        if args.generation_config is not None:
            for direction in model.directions.values():
                direction.adopt(self.load_generation_config(args.generation_config))
        if args.lora_rank:
            set_seed(args.seed)
            for direction in model.directions.values():
                add_adapters(direction.model, args.lora_rank, args.lora_alpha)
        scorer = Scorer(args.metric if metric is None else metric, args.lowercase)
        self._assessor = Assessor(model, args, scorer, compute_metrics, eval_dataset, test_dataset)
        monolingual = {"target": target_monolingual, "source": source_monolingual}
        held_out = self._assessor.sets.values()
        self.corpora = Corpora(model, args, train_dataset, monolingual, synthetic_dataset, held_out, backoff)
        self._plan = choose(args, model, self.corpora, has_dev=eval_dataset is not None)
        self._plan.apply(args)
        args.enable_jit_checkpoint = False  # it saves in the middle of a step; SaveOnInterrupt does its job

        self.results: dict[str, Any] = {}
        self.published: dict[str, str] = {}
        self.note: str | None = None  # shown with the scores in the results, the report and the model cards
        self._record, self._meter = RunRecord(), Meter()
        self._routes: dict[str, Route] | None = None
        self._loader: StepLoader | None = None
        self._pacer, self._collapse_guard, self._interrupts = Pacer(), CollapseGuard(), SaveOnInterrupt()
        super().__init__(
            model=model,
            args=args,
            train_dataset=self.corpora.pairs or None,
            eval_dataset=eval_dataset,
            compute_metrics=compute_metrics,
            callbacks=[self._pacer, NonFiniteGuard(), self._collapse_guard, *(callbacks or ()), self._interrupts],
            optimizers=optimizers,
        )
        self.optimizer_cls_and_kwargs = optimizer_cls_and_kwargs
        if self.pop_callback(ProgressCallback):
            self.add_callback(RevisedProgress)

    # A run

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, trial: None = None, **_: Any
    ) -> TrainOutput:
        """Train, then write both models, `results.json` and `report.html` to the output folder."""
        args = self.args
        if not self.corpora.pairs:
            raise InputError("Training needs parallel text. Give train_dataset.")
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        checkpoint = find_checkpoint(Path(args.output_dir), resume)
        self.accelerator.wait_for_everyone()  # no rank may write before all have looked
        self._take_up(checkpoint)
        if self.is_world_process_zero():
            outputs.announce(self.corpora, args, checkpoint)
        with self._interrupts.listening(), advice_on_memory(args), skipping_batches_with(self.get_resumed_dataloader):
            output = super().train(checkpoint and str(checkpoint))

        after = self._assessor.assess_all()
        self.results = outputs.results_of(self, self._record, self._assessor, after, self._collapse_guard.reason)
        if args.should_save:
            self.model.save_pretrained(args.output_dir)
            outputs.write(Path(args.output_dir), self.results, self._record, after, self._assessor, self.state)
        if self.is_world_process_zero():
            for table in score_tables(self.results):
                table.print()
        self.accelerator.wait_for_everyone()
        if args.push_to_hub:
            self.push_to_hub()
        return output

    def _take_up(self, checkpoint: Path | None) -> None:
        """Set up a new run, or the rest of the one that wrote `checkpoint`."""
        args = self.args
        record = RunRecord.load(checkpoint) if checkpoint else RunRecord(untrained=self._plan.untrained)
        self._plan.apply(args, record.settings)
        record.settings = {name: getattr(args, name) for name in self._plan.values}
        if args.time_budget is not None:
            args.max_steps = UNKNOWN_STEPS
        self._train_batch_size = args.train_batch_size
        self._pacer.follow(record, args)
        self._record, self._routes, self._loader, self._resumed_from = record, None, None, checkpoint
        batch_size = self.get_train_dataloader().size.count
        record.require_same({"number of pairs": len(self.corpora.pairs), "batch size": batch_size})
        for direction in self.model.directions.values():
            if direction.source_lang in self.corpora.backoffs:  # a later run can freeze it at once
                direction.saved_settings["backoff"] = self.corpora.backoff_name
        if args.lora_rank:
            record.require_same({"fingerprint of the base models": base_fingerprint(self.model)})

    def _is_joint(self) -> bool:
        start = self.args.supervised_steps
        return self.corpora.has_joint_steps and start is not None and self.state.global_step >= start

    def _is_over(self) -> bool:
        return bool(self.state.global_step >= self.state.max_steps)

    def _pass_milestones(self) -> None:
        """Score trained starting models, and the models as the joint steps find them."""
        record, step = self._record, self.state.global_step
        is_start = step == 0 and not record.untrained
        begins_joint = self._routes is None and self._is_joint()
        if is_start or (begins_joint and not record.before.get("joint")):
            found = self._assessor.assess_all()
            record.before = {"step": step, "joint": begins_joint} | {name: one.scores for name, one in found.items()}
            record.before_translations = {name: one.translations for name, one in found.items()}
            if metrics := self._assessor.dev_metrics(found, "eval"):
                self.log(dict(metrics))
                if is_start and self.args.load_best_model_at_end and self._determine_best_metric(metrics, None):
                    self.state.best_model_checkpoint = str(Path(self.args.output_dir, START_NAME))
                    self.save_model(self.state.best_model_checkpoint, _internal_call=True)
        k = latents_after(self.args, step, self.state.max_steps)
        if begins_joint or any(route.k != k for route in (self._routes or {}).values()):
            self._routes = routes_for(self.model, self.args, self.corpora, record.snapshots, k)
            self._note_viterbi_latents()

    def _note_viterbi_latents(self) -> None:
        noted, step = self._record.viterbi, self.state.global_step
        if self._routes and not (noted and noted[-1]["step"] == step):
            with same_random_state(self.args.device):
                found = viterbi_latents(self._routes, self.corpora, self.args.slice_tokens)
                noted.extend({"step": step, **entry} for entry in found)

    # A step

    def get_train_dataloader(self) -> StepLoader:
        if self._loader is None:
            positions = {name: Position(**position) for name, position in self._record.positions.items()}
            self._loader = StepLoader(self.corpora, self.model, self.args, positions, self._is_joint, self._is_over)
        return self._loader

    def get_resumed_dataloader(self, dataloader: StepLoader, num_batches: int) -> StepLoader:
        dataloader.skip(num_batches)
        return dataloader

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[EncodedBatch], Counter[str]]:
        """This rank's batches for one optimiser step, and each term's observed tokens on all ranks."""
        if not self._is_over():
            with same_random_state(device):
                self._pass_milestones()
        self._pacer.start_step()
        batches = [
            EncodedBatch.of(batch, self.model, self.args, self.corpora.backoffs, self.state.global_step)
            for batch in islice(epoch_iterator, num_batches)
        ]
        tokens, sentences = Counter[str](), 0
        own = [(one.observed_tokens(), sum(len(texts) for texts, _ in one.monolingual.values())) for one in batches]
        for batch_tokens, batch_sentences in gather_object(own):
            tokens, sentences = tokens + batch_tokens, sentences + batch_sentences
        self._pacer.count(sentences)
        if self.args.include_num_input_tokens_seen != "no":
            self.state.num_input_tokens_seen += sum(tokens[term] for term in ("forward", "reverse", *ROUTES))
        return batches, tokens

    def _precision(self) -> torch.autocast:
        args = self.args
        # A cached cast that was made without gradients would cut them off from a weight that both models share.
        dtype = torch.half if args.fp16 else torch.bfloat16
        return torch.autocast(args.device.type, dtype, args.fp16 or args.bf16, cache_enabled=False)

    def training_step(self, model: Any, inputs: EncodedBatch, num_items_in_batch: Counter[str]) -> torch.Tensor:
        args, step = self.args, self.state.global_step
        model.train()
        self.optimizer.train()
        share, nothing = ramp(args, step, self.state.max_steps), torch.zeros((), device=args.device)
        loss = StepLoss(args, self._routes or {}, self._meter, num_items_in_batch, share, step, nothing)
        with self._precision():
            passes = loss.passes(inputs) or [no_loss]
        for number, one_pass in enumerate(passes, 1):
            with self.accelerator.no_sync(model) if number < len(passes) else nullcontext():
                self.accelerator.backward(self.compute_loss(model, one_pass))
        if args.torch_empty_cache_steps and step % args.torch_empty_cache_steps == 0:
            clear_device_cache()
        return loss.value

    def compute_loss(self, model: Any, inputs: Pass, **_: Any) -> torch.Tensor:
        """One pass's part of the step's loss, already weighted and divided."""
        return model(self._precision()(inputs))

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        args = self.args
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None and args.optim == MUON:
            adam = {"lr": args.learning_rate, "betas": (args.adam_beta1, args.adam_beta2), "eps": args.adam_epsilon}
            self.optimizer = Muon(self.model, torch.bfloat16 if args.bf16 else torch.float32, args.weight_decay, **adam)
        return super().create_optimizer(model)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # the Trainer's estimate knows nothing of search

    def _track_num_input_tokens(self, inputs: Any) -> None:
        """`get_batch_samples` has counted them."""

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._meter.read()
        super().log(logs | {"step_seconds": self._record.seconds}, start_time)

    # Scores

    def evaluate(
        self,
        eval_dataset: DevSets | str | None = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **generation: Any,
    ) -> dict[str, float]:
        """Both directions' scores, as forward_bleu, reverse_bleu, their mean bleu, and so on."""
        started = time.perf_counter()
        self.model.to(self.args.device)
        with same_random_state(self.args.device):
            found = self._assessor.assess_dev(eval_dataset, **generation)
        metrics = self._assessor.dev_metrics(found, metric_key_prefix)
        metrics[f"{metric_key_prefix}_runtime"] = time.perf_counter() - started
        if self.is_in_train:
            self._note_viterbi_latents()
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(
        self, test_dataset: Iterable[Row], ignore_keys: Any = None, metric_key_prefix: str = "test", **generation: Any
    ) -> PredictionOutput:
        """`predictions` holds each direction's translations as text, under names such as zh-en."""
        self.model.to(self.args.device)
        found: Assessment = self._assessor.assess_rows(test_dataset, "the test set", **generation)
        metrics = found.metrics(metric_key_prefix)
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, metrics)
        return PredictionOutput(found.translations, None, metrics)

    def _determine_best_metric(self, metrics: dict[str, float], trial: None) -> bool:
        is_best: bool = super()._determine_best_metric(metrics, trial)
        if is_best and self.args.load_best_model_at_end and self.state.global_step:
            self.control.should_save = True  # or the best weights could fall between two checkpoints
        return is_best

    # Saving and publishing

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write two plain model folders, `forward` and `reverse`."""
        if self.args.should_save:
            save = self.model.save_weights if _internal_call else self.model.save_pretrained
            save(output_dir or self.args.output_dir)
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
            super()._save_checkpoint(model, trial)
        finally:
            args.save_total_limit = limit
        self._note_viterbi_latents()
        streams = self.get_train_dataloader().streams
        self._record.positions = {name: asdict(stream.position) for name, stream in streams.items()}
        self.accelerator.wait_for_everyone()
        if args.should_save:
            self._record.save(folder)
            rotate_checkpoints(args.output_dir, limit, self.state.best_model_checkpoint, use_mtime=True)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self.model.load_weights(resume_from_checkpoint)

    def _init_training_state(self, *values: Any) -> tuple[int, int]:
        # On resuming, the Trainer would warn that an interval given as a share differs from the stored steps.
        intervals = {name: getattr(self.args, name) for name in ("logging_steps", "eval_steps", "save_steps")}
        self.args.fill({name: None for name, value in intervals.items() if self._resumed_from and value < 1})
        place: tuple[int, int] = super()._init_training_state(*values)
        self.args.fill(intervals)
        self.resumed_from_step: int = self.state.global_step
        if self._resumed_from and self.state.best_global_step is not None:
            best = self.state.best_global_step, self.state.best_model_checkpoint
            self.state.best_model_checkpoint = best_folder(self._resumed_from.parent, *best)
        return place

    def _finalize_training(self, trial: None, num_train_samples: int, start_time: float) -> TrainOutput:
        self.accelerator.wait_for_everyone()
        samples = self.state.max_steps * self.get_total_train_batch_size(self.args)  # a time budget has moved them
        return super()._finalize_training(trial, samples, start_time)

    def _load_best_model(self) -> None:
        self.model.load_weights(self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

    def init_hf_repo(self, token: str | None = None) -> None:
        """Repositories are made on publishing."""

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Only finished models are published."""

    def create_model_card(self, **_: Any) -> None:
        """Write a README.md into `forward` and `reverse` in the output folder."""
        if self.args.should_save:
            publishing.write_cards(self.model, self.results, Path(self.args.output_dir))

    def push_to_hub(
        self, commit_message: str = "End of training", token: str | None = None, revision: str | None = None
    ) -> dict[str, str]:
        """Publish both models, to `hub_dir` if it is set. Gives each repository's name and new commit."""
        commits = {}
        if self.is_world_process_zero():
            commits = publishing.publish(self.model, self.args, self.results, commit_message, token, revision)
        self.published = dict(gather_object(list(commits.items())))
        return self.published
