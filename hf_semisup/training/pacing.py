"""The clock of a run, and what a time budget does to its steps, schedule and intervals."""

import time
from dataclasses import asdict
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import ProgressCallback, TrainerCallback, TrainerControl, TrainerState, get_scheduler

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.training.budget import TimeBudget
from hf_semisup.training.checkpoints import RunRecord


class Pacer(TrainerCallback):
    """Times whole steps, data loading included, and leaves out evaluation and saving."""

    def __init__(self) -> None:
        self._record, self._started, self._sentences = RunRecord(), 0.0, 0
        self._budget: TimeBudget | None = None

    def follow(self, record: RunRecord, args: SemiSupervisedConfig) -> None:
        self._record, self._started, self._sentences = record, 0.0, 0
        self._budget = None
        if args.time_budget is not None:
            self._budget = TimeBudget(args.time_budget * 60, args.supervised_steps, args.top_k_share, args.k)
            if record.budget and record.budget["seconds"] == self._budget.seconds:
                self._budget = TimeBudget(**record.budget)

    def start_step(self) -> None:
        self._started = time.perf_counter()

    def count(self, monolingual_sentences: int) -> None:
        self._sentences = monolingual_sentences

    def on_train_begin(
        self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._budget is not None:
            self._reschedule(self._budget, args, state, kwargs["lr_scheduler"])
        control.should_training_stop = state.global_step >= state.max_steps

    def on_step_end(
        self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        record, budget = self._record, self._budget
        seconds = time.perf_counter() - self._started
        if budget is not None and not budget.is_fixed:
            [seconds] = broadcast_object_list([seconds])  # every rank must come to the same number of steps
        record.seconds += seconds
        if self._sentences:
            record.joint_seconds += seconds
            record.monolingual_sentences += self._sentences
        if budget is None or state.global_step >= state.max_steps:
            return
        before, was_fixed = budget.progress, budget.is_fixed
        budget.revise(state.global_step, record.seconds)
        record.budget = asdict(budget)
        if not was_fixed:
            self._reschedule(budget, args, state, kwargs["lr_scheduler"])
        for kind, flag in (("logging", "should_log"), ("eval", "should_evaluate"), ("save", "should_save")):
            share = getattr(args, f"{kind}_steps")
            is_due = 0 < share < 1 and before // share < budget.progress // share
            if is_due and getattr(args, f"{kind}_strategy") == "steps":
                setattr(control, flag, kind != "eval" or args.eval_delay <= state.global_step)

    @staticmethod
    def _reschedule(budget: TimeBudget, args: SemiSupervisedConfig, state: TrainerState, scheduler: Any) -> None:
        state.max_steps, args.supervised_steps = budget.steps, budget.supervised_steps
        if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            # Made on a spare optimiser, since making a schedule resets its optimiser's rate.
            spare = torch.optim.SGD([torch.zeros(())], lr=args.learning_rate)
            warmup = args.get_warmup_steps(budget.steps)
            revised = get_scheduler(args.lr_scheduler_type, spare, warmup, budget.steps, args.lr_scheduler_kwargs)
            scheduler.lr_lambdas = revised.lr_lambdas * len(scheduler.lr_lambdas)


class RevisedProgress(ProgressCallback):
    """A progress bar whose end may move."""

    def on_step_end(self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.training_bar is not None:
            self.training_bar.total = state.max_steps
        super().on_step_end(args, state, control)
