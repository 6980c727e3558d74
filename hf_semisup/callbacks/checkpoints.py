"""What a checkpoint holds beyond the Trainer's own files, and how to find a whole one."""

import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.migrations import from_version_1, version_1_trial
from hf_semisup.errors import InputError
from hf_semisup.files import read_json, write_json

CHECKPOINT_VERSION = 2
RECORD_NAME = "run_state.json"
START_NAME = "start"
RESULTS_NAME = "results.json"
REPORT_NAME = "report.html"
HISTORY_NAME = "history.json"
TRANSLATIONS_NAME = "translations"
_OUTPUT_NAMES = ("forward", "reverse", RESULTS_NAME, REPORT_NAME, HISTORY_NAME, TRANSLATIONS_NAME)

logger = logging.getLogger(__name__)


@dataclass
class RunState:
    """All that a resumed run needs to repeat an unbroken one. It is written last, so it marks a checkpoint whole."""

    format_version: int = CHECKPOINT_VERSION
    settings: dict[str, Any] = field(default_factory=dict)
    untrained: bool = False  # at step 0
    fixed: dict[str, Any] = field(default_factory=dict)  # facts that must not change on resuming
    positions: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshots: dict[str, str] = field(default_factory=dict)  # frozen translators, by side
    schedule: dict[str, Any] | None = None
    phases: list[dict[str, Any]] = field(default_factory=list)
    stopped: str | None = None  # why the run ended early
    seconds: float = 0.0
    joint_seconds: float = 0.0
    monolingual_sentences: int = 0
    before: dict[str, Any] = field(default_factory=dict)  # see `Milestones`
    before_translations: dict[str, Any] = field(default_factory=dict)
    viterbi: list[dict[str, Any]] = field(default_factory=list)

    def save(self, checkpoint: Path) -> None:
        write_json(checkpoint / RECORD_NAME, asdict(self) | {"format_version": CHECKPOINT_VERSION})

    @classmethod
    def load(cls, checkpoint: Path) -> "RunState":
        stored = read_json(checkpoint / RECORD_NAME)
        if stored["format_version"] > CHECKPOINT_VERSION:
            raise InputError(f"{checkpoint} was written by a newer hf_semisup. Upgrade to resume it.")
        if not (checkpoint / "optimizer.pt").exists():
            raise InputError(
                f"{checkpoint} has no optimiser state, as with save_only_model. Start anew from its models."
            )
        return cls(**from_version_1(stored) if stored["format_version"] == 1 else stored)

    def require_same(self, fixed: dict[str, Any]) -> None:
        for name, value in fixed.items():
            if self.fixed.setdefault(name, value) != value:
                raise InputError(
                    f"The checkpoint was made with {self.fixed[name]} as its {name}, but this run has {value}. "
                    "Resume with the same, or start a new run from the checkpoint's forward and reverse models."
                )


def _checkpoints(output_dir: Path) -> list[Path]:
    found = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


def decisive_metric(args: TrainingArguments, metrics: dict[str, float]) -> float | None:
    return metrics.get(f"eval_{args.metric_for_best_model.removeprefix('eval_')}")


class KeepBest(TrainerCallback):
    """Saves the best weights, which could fall between two checkpoints, and finds them again in a resumed run."""

    def __init__(self, resumed_from: Path | None) -> None:
        self._resumed_from = resumed_from

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._resumed_from and state.best_global_step is not None:
            # Beside the other checkpoints, since the run may have moved, or else in the run that it was forked from.
            name = f"checkpoint-{state.best_global_step}" if state.best_global_step else START_NAME
            folders = self._resumed_from.parent / name, Path(state.best_model_checkpoint or "")
            state.best_model_checkpoint = next((str(one) for one in folders if one.name == name and one.exists()), None)

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        score, best = decisive_metric(args, kwargs["metrics"]), state.best_metric
        if args.load_best_model_at_end and state.global_step and score is not None:
            control.should_save |= best is None or (score > best if args.greater_is_better else score < best)


def is_resuming(resume: str | Path | bool | None) -> bool:
    """The command line gives true and false as text."""
    return bool(resume) and str(resume).lower() != "false"


def find_checkpoint(output_dir: Path, resume: str | Path | bool | None) -> Path | None:
    """The checkpoint to resume from, if any. Refuses to start anew over another run's files."""
    outputs = [output_dir / name for name in _OUTPUT_NAMES]
    if str(resume).lower() == "true":
        for checkpoint in reversed(_checkpoints(output_dir) or _checkpoints(version_1_trial(output_dir))):
            if (checkpoint / RECORD_NAME).exists():
                return checkpoint
            logger.warning("%s was not written to its end, and is passed over.", checkpoint)
    elif is_resuming(resume):
        if not Path(str(resume), RECORD_NAME).exists():
            raise InputError(f"{resume} is not a whole checkpoint. Use --resume_from_checkpoint true for the last one.")
        return Path(str(resume))
    else:
        outputs += [*_checkpoints(output_dir), output_dir / START_NAME]
    if taken := next((path for path in outputs if path.exists()), None):
        raise InputError(
            f"{taken} exists, and a new run would overwrite it. Choose another output_dir, "
            "or continue from its last checkpoint with --resume_from_checkpoint true."
        )
    if output_dir.is_file():
        raise InputError(f"{output_dir} is a file. output_dir must be a folder.")
    return None
