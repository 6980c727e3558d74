"""`SemiSupervisedTrainer`: the glue between the Trainer's loop and our text, loss and scores."""

import atexit
import copy
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Seq2SeqTrainer, TrainerCallback, TrainerState
from transformers.trainer_utils import PredictionOutput, TrainOutput, rotate_checkpoints

from hf_semisup.callbacks.checkpoints import RECORD_NAME, advice_on_saving, find_checkpoint
from hf_semisup.callbacks.guards import advice_on_memory
from hf_semisup.callbacks.interrupts import SaveOnInterrupt
from hf_semisup.callbacks.progress import Progress
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Simplifier
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.monolingual import MonolingualInput
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.parallel import Rows
from hf_semisup.corpus.training_text import DevSets, TrainingText, read_dev_sets
from hf_semisup.errors import InputError
from hf_semisup.evaluation.evaluator import dev_metrics
from hf_semisup.files import make_folder, owning
from hf_semisup.hub import publishing
from hf_semisup.objective.step_loss import no_loss
from hf_semisup.optimizers import own_optimizer
from hf_semisup.pair import TranslationPair, load_weights, save_weights
from hf_semisup.time_estimate import estimate_seconds
from hf_semisup.training_run import TrainingRun
from hf_semisup.unsupported import refuse_inputs, refuse_setup


def _destination(args: SemiSupervisedConfig, **given: Any) -> publishing.Destination:
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    usual = publishing.Destination(name, args.hub_dir, args.hub_revision, args.hub_token, args.hub_private_repo)
    return replace(usual, **{name: value for name, value in given.items() if value is not None})


class SemiSupervisedTrainer(Seq2SeqTrainer):
    """Trains a `TranslationPair` on parallel and monolingual text.

    Args:
        model: The pair.
        args: What you ask for. `trainer.settings` holds what the run will use, and `trainer.args` a filled-in copy.
        train_dataset: Rows like `{"zh": ..., "en": ...}`, perhaps under `translation`, or the name of a corpus. Or a
            `TrainingText`, in place of all the text. Trained models can do without.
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
        4
    """

    args: SemiSupervisedConfig
    model: TranslationPair
    optimizer: Any
    state: TrainerState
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
        config = copy.copy(args or SemiSupervisedConfig())
        if not isinstance(config, SemiSupervisedConfig):
            raise InputError(f"args is a {type(args).__name__}. Give a SemiSupervisedConfig, which takes the same.")
        pair = refuse_setup(model, config)
        if config.dry_run:
            config.report_to, config.push_to_hub, config.hub_dir = [], False, None
        elif config.push_to_hub or config.hub_dir:
            publishing.check_destination(pair.languages, _destination(config))
        rest: dict[str, Any] = {"dev": eval_dataset, "test": test_dataset, "synthetic": synthetic_dataset}
        rest |= {"target_monolingual": target_monolingual, "source_monolingual": source_monolingual}
        if not isinstance(text := train_dataset, TrainingText):
            text = TrainingText(*pair.languages, text, **rest, output_dir=config.output_dir)
        elif any(one is not None for one in rest.values()):
            raise InputError("train_dataset is a TrainingText, which holds all the text. Give the rest to it too.")
        self._run = run = TrainingRun(
            pair, config, text, backoff, metric, compute_metrics, lambda: self.state.global_step
        )

        run.args.output_dir = tempfile.gettempdir() if config.dry_run else config.output_dir  # the Trainer makes it
        if run.args.should_save:
            make_folder(Path(run.args.output_dir), "output_dir")
        datasets = {"train_dataset": run.corpora.pairs or None, "eval_dataset": text.dev_sets or None}
        super().__init__(pair, run.args, **datasets, callbacks=callbacks, optimizers=optimizers)
        run.args.output_dir = config.output_dir
        if run.args.world_size > 1:  # or a process may abort as it exits, while gloo's threads still hold a tensor
            atexit.register(self.accelerator.state.destroy_process_group)
        self.callback_handler.callbacks[-1] = self._progress = Progress(pair.languages, run.schedule)
        self.optimizer_cls_and_kwargs, self.compute_metrics = optimizer_cls_and_kwargs, compute_metrics
        self.settings = run.settings
        self.results: dict[str, Any] = {}
        self.published: dict[str, str] = {}
        self.note: str | None = None  # shown with the scores in the results, the report and the model cards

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
        run, folder = self._run, Path(self.args.output_dir)
        run.take_edits(self.args)
        resume = self.args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        with owning(folder) if self.is_world_process_zero() and not self.args.dry_run else nullcontext():
            checkpoint = find_checkpoint(folder, resume)
            self.accelerator.wait_for_everyone()  # no rank may write before all have looked
            run.start(checkpoint, self.optimizer)
            self.args, self.settings, self._progress.schedule = run.args, run.settings, run.schedule
            self._train_batch_size = self.args.train_batch_size
            if self.args.dry_run:
                return self._dry_run()
            given, interrupts = self.callback_handler.callbacks, SaveOnInterrupt()
            save = partial(self.save_model, _internal_call=True)
            self.callback_handler.callbacks = [*run.callbacks(given, self.log, save), interrupts]
            try:
                with interrupts.listening(), advice_on_memory(self.args.process_index, self.settings.slice_tokens):
                    output = super().train(checkpoint and str(checkpoint))
            finally:
                self.callback_handler.callbacks = given
            self.results = run.finish(self.state, self.note)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub:
            self.push_to_hub()
        return output

    def _dry_run(self) -> TrainOutput:
        given, self.optimizer = self.optimizer, None  # a user's optimiser is left untouched
        optimizer, self.optimizer = self.create_optimizer(), given
        seconds = estimate_seconds(self._run, optimizer, partial(self.training_step, self.model))
        return TrainOutput(self._run.first_step, 0.0, {"estimated_seconds": seconds})

    # A step

    def get_train_dataloader(self) -> DataLoader[Any]:
        return self._run.batches.loader()

    def get_batch_samples(
        self, epoch_iterator: Iterator[list[Pair]], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], Counter[str]]:
        """This rank's batches for one optimiser step, and each term's observed tokens on all ranks."""
        if self.state.global_step >= self.state.max_steps:  # a finished run was resumed
            self.control.should_training_stop = True
            return [], Counter()
        self._run.timer.start_step()
        schedule, step = self._run.schedule, self.state.global_step
        phase = schedule.phase(step)
        return self._run.inputs(list(islice(epoch_iterator, num_batches)), phase, schedule.steps_left(step)[phase])

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        args, step = self.args, self.state.global_step
        model.train()
        if hasattr(self.optimizer, "train"):
            self.optimizer.train()
        loss = self._run.step_loss(num_items_in_batch)
        with self._run.autocast():
            passes = loss.passes(inputs["batch"]) or [no_loss]
        for number, one_pass in enumerate(passes, 1):
            with self.accelerator.no_sync(model) if number < len(passes) else nullcontext():
                self.accelerator.backward(self.compute_loss(model, {"loss": self._run.autocast()(one_pass)}))
        if args.torch_empty_cache_steps and step % args.torch_empty_cache_steps == 0:
            clear_device_cache()
        self._run.state.used_sentences += loss.used_sentences
        return loss.value

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """One pass's part of the step's loss, already weighted and divided. A pass has no other outputs."""
        return (model(**inputs), None) if return_outputs else model(**inputs)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None:
            self.optimizer = own_optimizer(self.model, self.args, self._run.state.untrained)
        optimizer = super().create_optimizer(model)
        if self.args.shard_optimizer and self.args.world_size > 1:
            from hf_semisup.sharding import ShardedOptimizer  # slow to import

            if not isinstance(optimizer, AcceleratedOptimizer | ShardedOptimizer):
                self.optimizer = ShardedOptimizer(optimizer)
        return self.optimizer

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # the Trainer's estimate knows nothing of search

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._run.meter.read()
        if "train_steps_per_second" in logs:  # the Trainer's own figure does not know that a time budget moved the end
            logs["train_samples_per_second"] = logs["train_steps_per_second"] * self.get_total_train_batch_size(
                self.args
            )
        super().log(logs | {"step_seconds": self._run.state.seconds}, start_time)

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
        started, sets = time.perf_counter(), self._run.text.dev_sets
        if isinstance(eval_dataset, str) and (name := f"dev_{eval_dataset}") in sets:
            sets = {name: sets[name]}
        elif eval_dataset is not None:
            sets = read_dev_sets(eval_dataset, self.model.languages)
        if not sets:
            raise InputError("There is no dev set to evaluate. Give eval_dataset.")
        metrics = dev_metrics(
            self._run.evaluator(sets, **gen_kwargs) if gen_kwargs else self._run.evaluate(sets), metric_key_prefix
        )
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
        found = self._run.evaluator({"test": held_out}, **gen_kwargs)["test"]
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
        if consolidate := getattr(self.optimizer.optimizer, "consolidate_state_dict", None):
            consolidate()
        # Older checkpoints may go only when this one is whole.
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            with advice_on_saving(folder):
                super()._save_checkpoint(model, trial)
        finally:
            args.save_total_limit = limit
        self.accelerator.wait_for_everyone()
        if args.should_save:
            with advice_on_saving(folder):
                self._run.save_state(folder)
            rotate_checkpoints(args.output_dir, limit, self.state.best_model_checkpoint, use_mtime=True)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        load_weights(self.model, resume_from_checkpoint)

    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        load_weights(self.model, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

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
        commits, destination = {}, _destination(self.args, token=token, revision=revision, private=private)
        if self.is_world_process_zero() and not self.args.dry_run:
            commits = publishing.publish(
                self.model, destination, self.results, commit_message or "", self.args.output_dir, kwargs
            )
        self.published = dict(gather_object(list(commits.items())))
        return self.published
