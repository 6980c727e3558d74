"""The terminal during training: a bar, a line for each phase, and a short line for each log."""

import sys
from typing import Any

from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.schedule import UNKNOWN_STEPS, Schedule
from hf_semisup.terminal import progress_bar


class Progress(ProgressCallback):
    """Its estimate of the time left allows for dearer phases, and for the evaluations to come."""

    def __init__(self, languages: tuple[str, str], schedule: Schedule) -> None:
        super().__init__()
        self.schedule, (source, target) = schedule, languages
        self._roles = {"forward": f"{source}-{target}", "reverse": f"{target}-{source}"}
        self._terms = self._roles | {"target": f"{target} text", "source": f"{source} text"}
        self._phase, self._evaluation_seconds = "", 0.0

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_hidden = args.disable_tqdm or not state.is_world_process_zero
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self.training_bar: Any = progress_bar(total=1, bar_format=layout, is_hidden=is_hidden)
        self._phase = ""

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if (name := self.schedule.name(state.global_step)) != self._phase:
            self._phase = name
            self._write(state, f"From step {state.global_step + 1:,}: {name}")

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not self.training_bar.disable:
            bar, left = self.training_bar, self.seconds_left(args, state)
            elapsed = bar.format_dict["elapsed"]
            bar.set_description_str(f"{self._step(state)}, {tqdm.format_interval(left)} left", refresh=False)
            bar.n = elapsed / (elapsed + left or 1)
            bar.refresh()

    def seconds_left(self, args: TrainingArguments, state: TrainerState) -> float:
        steps = state.max_steps - state.global_step
        evaluations = -(-steps // state.eval_steps) if args.eval_strategy == "steps" else 0
        return self.schedule.seconds_left(state.global_step) + evaluations * self._evaluation_seconds

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        self._evaluation_seconds = logs.get("eval_runtime", self._evaluation_seconds)
        if "loss" in logs:
            terms = (f"{name} {logs[key]:.2f}" for term, name in self._terms.items() if (key := f"{term}_loss") in logs)
            left = tqdm.format_interval(self.seconds_left(args, state))
            self._write(state, f"{self._step(state)}: loss {logs['loss']:.2f} ({', '.join(terms)}), {left} left")
        elif "eval_bleu" in logs:
            scores = ", ".join(f"{name} {logs[f'eval_{role}_bleu']:.1f}" for role, name in self._roles.items())
            self._write(state, f"{self._step(state)}: dev BLEU {scores}, dev loss {logs['eval_loss']:.2f}")

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.training_bar.close()

    @staticmethod
    def _step(state: TrainerState) -> str:
        return f"step {state.global_step:,}" + (f"/{state.max_steps:,}" if 0 < state.max_steps < UNKNOWN_STEPS else "")

    @staticmethod
    def _write(state: TrainerState, line: str) -> None:
        if state.is_world_process_zero:
            tqdm.write(line, sys.stderr)
