"""The clock of a run, and what a time budget does to its steps, learning rate and intervals."""

from time import perf_counter
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments, get_scheduler

from hf_semisup.callbacks.checkpoints import RunState
from hf_semisup.callbacks.schedule import Schedule


class StepTimer(TrainerCallback):
    """Times whole steps, data loading included, and leaves out evaluation and saving."""

    def __init__(self, run: RunState, schedule: Schedule) -> None:
        self._run, self._schedule, self._started = run, schedule, 0.0
        self.monolingual_sentences = 0  # in the present step

    def start_step(self) -> None:
        self._started = perf_counter()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        run, seconds = self._run, perf_counter() - self._started
        if self._schedule.seconds and not self._schedule.is_fixed:
            [seconds] = broadcast_object_list([seconds])  # every rank must come to the same number of steps
        run.seconds += seconds
        if self.monolingual_sentences:
            run.joint_seconds += seconds
            run.monolingual_sentences += self.monolingual_sentences
        self._schedule.record(state.global_step, run.seconds)


class TimeBudget(TrainerCallback):
    """Makes the Trainer follow a schedule whose end moves. `intervals` are the settings of logging, eval and save."""

    def __init__(self, schedule: Schedule, intervals: dict[str, float]) -> None:
        self._schedule, self._intervals, self._progress = schedule, intervals, schedule.progress

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._move_end(args, state, kwargs["lr_scheduler"])

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._move_end(args, state, kwargs["lr_scheduler"])
        before, self._progress = self._progress, self._schedule.progress
        for kind, flag in (("logging", "should_log"), ("eval", "should_evaluate"), ("save", "should_save")):
            share = self._intervals[kind]
            if (
                0 < share < 1
                and before // share < self._progress // share
                and getattr(args, f"{kind}_strategy") == "steps"
            ):
                setattr(control, flag, kind != "eval" or args.eval_delay <= state.global_step)

    def _move_end(self, args: TrainingArguments, state: TrainerState, scheduler: Any) -> None:
        steps = self._schedule.ends[-1]
        if steps != state.max_steps and isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            # Made on a spare optimiser, since making a schedule resets its optimiser's rate.
            spare = torch.optim.SGD([torch.zeros(())], lr=args.learning_rate)
            revised = get_scheduler(
                args.lr_scheduler_type, spare, args.get_warmup_steps(steps), steps, args.lr_scheduler_kwargs
            )
            scheduler.lr_lambdas = revised.lr_lambdas * len(scheduler.lr_lambdas)
        state.max_steps = steps
