"""Choosing on dev how much the synthetic pairs weigh beside the real ones."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_utils import SaveStrategy

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.errors import InputError
from hf_semisup.files import read_json
from hf_semisup.trainer import SemiSupervisedTrainer
from hf_semisup.training.assessment import Assessment, Assessor
from hf_semisup.training.checkpoints import RESULTS_NAME, TRIALS_NAME, find_checkpoint

WEIGHTS = (0.5, 1.0, 2.0)


class _StopBeforeJointSteps(TrainerCallback):
    def on_step_end(self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.supervised_steps is not None and state.global_step >= args.supervised_steps:
            control.should_save = control.should_training_stop = True


def dev_score(after: dict[str, Any], metric: str) -> float:
    """Only the forward model learns from the pairs, so its score decides unless the metric names the other."""
    found = {}
    for name in (name for name in after if name.startswith("dev")):
        forward, reverse = after[name].values()
        found[name] = Assessment({"forward": forward, "reverse": reverse if "reverse_" in metric else forward}, {})
    scores = {name.removeprefix("eval_"): score for name, score in Assessor.dev_metrics(found, "eval").items()}
    if (name := metric.removeprefix("eval_")) not in scores:
        raise InputError(f"metric_for_best_model is {name!r}. Choose from {', '.join(scores)}.")
    return scores[name]


def with_best_weight(
    args: SemiSupervisedConfig, trainer_for: Callable[[SemiSupervisedConfig], SemiSupervisedTrainer]
) -> tuple[SemiSupervisedConfig, str | None]:
    """Run the supervised steps once and the joint steps for each weight, in folders under the output folder.

    Gives the arguments that finish the run from the best trial's last checkpoint, and a note of the trials.
    """
    root = Path(args.output_dir, TRIALS_NAME)
    is_begun = root.exists() and str(args.resume_from_checkpoint).lower() == "true"
    if not is_begun and find_checkpoint(root.parent, args.resume_from_checkpoint):
        return args, None  # the rest of a run that had no trials
    PartialState().wait_for_everyone()  # no rank may write before all have looked
    store = args.latent_store or str(Path(args.output_dir, "latents"))  # each sentence is translated once for all

    def trial(name: str, start: Path | None, **values: Any) -> SemiSupervisedConfig:
        own = copy.copy(args)
        own.fill({"output_dir": str(root / name), "latent_store": store, "hub_dir": None, "push_to_hub": False})
        own.fill(
            {"save_only_model": False, "save_total_limit": args.save_total_limit and max(args.save_total_limit, 2)}
        )
        own.resume_from_checkpoint = str(find_checkpoint(root / name, True) or start or True)
        if args.save_strategy == SaveStrategy.NO:
            own.fill({"save_strategy": SaveStrategy.STEPS, "load_best_model_at_end": False})
        own.fill(values)
        return own

    if not (root / "start" / RESULTS_NAME).exists():
        trainer = trainer_for(trial("start", None))
        if trainer.args.supervised_steps != 0:
            trainer.add_callback(_StopBeforeJointSteps())
            trainer.train()
    start, scores = find_checkpoint(root / "start", True), {}
    for weight in WEIGHTS:
        if not (root / f"{weight:g}" / RESULTS_NAME).exists():
            trainer_for(trial(f"{weight:g}", start, target_weight=weight)).train()
        scores[weight] = dev_score(read_json(root / f"{weight:g}" / RESULTS_NAME)["after"], args.metric_for_best_model)
    best = (max if args.greater_is_better else min)(scores, key=scores.__getitem__)
    tried = ", ".join(f"{weight:g} gave {score:.2f}" for weight, score in scores.items())
    own = {name: getattr(args, name) for name in ("output_dir", "hub_dir", "push_to_hub")}
    return trial(f"{best:g}", None, target_weight=best, **own), f"target_weight={best:g} was chosen on dev: {tried}."
