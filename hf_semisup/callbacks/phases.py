"""What happens when a run starts, and when it passes from one phase to the next."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.checkpoints import START_NAME, RunState, decisive_metric
from hf_semisup.callbacks.schedule import Schedule
from hf_semisup.decoding.backends import preserve_random_state
from hf_semisup.evaluation.evaluator import Evaluation, dev_metrics
from hf_semisup.objective.corpora import Corpora
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.routes import routes_for, viterbi_latents
from hf_semisup.objective.step_loss import LossSettings
from hf_semisup.pair import ROLES


class Phases(TrainerCallback):
    """Keeps `routes` as the next step needs them, and notes the Viterbi latents now and then."""

    def __init__(
        self, run: RunState, schedule: Schedule, corpora: Corpora, settings: LossSettings, store: Path
    ) -> None:
        self._run, self._schedule, self._corpora, self._settings, self._store = run, schedule, corpora, settings, store
        self._k = 0
        self.routes: dict[str, Route] = {}

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        run, step = self._run, state.global_step
        k, name = self._schedule.latents(step), self._schedule.name(step)
        if step < state.max_steps and not (run.phases and run.phases[-1]["name"] == name):
            run.phases.append({"name": name, "step": step, "seconds": run.seconds})
        has_changed = k != self._k and step < state.max_steps
        with preserve_random_state(args.device):
            if has_changed:
                if step == self._schedule.ends[0]:  # frozen anew, since the run may have been moved to another store
                    run.snapshots.clear()
                self._k = k
                self.routes = routes_for(self._corpora, self._settings, k, self._store, run.snapshots) if k else {}
            is_noted = run.viterbi and run.viterbi[-1]["step"] == step
            if (
                has_changed or control.should_evaluate or control.should_save or step >= state.max_steps
            ) and not is_noted:
                found = viterbi_latents(self.routes, self._corpora, self._settings.slice_tokens)
                run.viterbi += ({"step": step, **entry} for entry in found)

    on_train_begin = on_step_end


class Milestones(TrainerCallback):
    """Scores trained models at the start, where they may stay the best, and new ones when the joint steps begin.

    It has the closing phase evaluated too, so that dev decides how much of it is kept.
    """

    def __init__(
        self,
        run: RunState,
        schedule: Schedule,
        evaluate: Callable[[], dict[str, Evaluation]],
        log: Callable[[dict[str, float]], None],
        save: Callable[[str], None],
    ) -> None:
        self._run, self._schedule, self._evaluate, self._log, self._save = run, schedule, evaluate, log, save

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        run, step = self._run, state.global_step
        is_joint = self._schedule.latents(step) > 0 and step < state.max_steps
        if args.load_best_model_at_end and step >= args.eval_delay:
            control.should_evaluate |= step in self._schedule.closing_evaluations
        if run.before or not (is_joint if len(run.untrained) == len(ROLES) else step == 0):
            return
        found = self._evaluate()
        run.before = {"step": step, "joint": is_joint} | {name: one.scores for name, one in found.items()}
        run.before_translations = {name: one.translations for name, one in found.items()}
        if not (metrics := dev_metrics(found, "eval")) or control.should_evaluate:
            return
        should_log = control.should_log
        self._log(dict(metrics))
        control.should_log = should_log  # logging clears it, and the step's own log is still due
        if not run.untrained and args.load_best_model_at_end:
            state.best_metric, state.best_global_step = decisive_metric(args, metrics), 0
            state.best_model_checkpoint = str(Path(args.output_dir, START_NAME))
            self._save(state.best_model_checkpoint)

    on_train_begin = on_step_end
