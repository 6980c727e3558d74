"""What a checkpoint holds beyond the Trainer's own files, and how to find a whole one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.migrations import migrated, version_1_trial
from hf_semisup.errors import InputError, TrainingError
from hf_semisup.files import read_json, write_json

CHECKPOINT_VERSION = 3
RECORD_NAME = "run_state.json"
START_NAME = "start"
RESULTS_NAME = "results.json"
REPORT_NAME = "report.html"
HISTORY_NAME = "history.json"
TRANSLATIONS_NAME = "translations"
_OUTPUT_NAMES = ("forward", "reverse", RESULTS_NAME, REPORT_NAME, HISTORY_NAME, TRANSLATIONS_NAME)

_MAX_STEPS_WITHOUT_LATENTS = 20

logger = logging.getLogger(__name__)


@dataclass
class RunState:
    """All that a resumed run needs to repeat an unbroken one. It is written last, so it marks a checkpoint whole."""

    format_version: int = CHECKPOINT_VERSION
    settings: dict[str, Any] = field(default_factory=dict)
    untrained: list[str] = field(default_factory=list)  # the roles of the models that were so at step 0
    fixed: dict[str, Any] = field(default_factory=dict)  # facts that must not change on resuming
    positions: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshots: dict[str, str] = field(default_factory=dict)  # frozen translators, by side
    searched: dict[str, Any] = field(default_factory=dict)  # see `SearchAhead`
    calibrations: list[dict[str, Any]] = field(default_factory=list)  # see `Calibration`
    score_moments: dict[str, list[float]] = field(default_factory=dict)  # see `SentenceWeights`
    schedule: dict[str, Any] | None = None
    phases: list[dict[str, Any]] = field(default_factory=list)
    stopped: str | None = None  # why the run ended early
    seconds: float = 0.0
    joint_seconds: float = 0.0
    monolingual_sentences: int = 0
    used_sentences: int = 0  # those with a usable latent
    steps_without_latents: int = 0  # in a row
    before: dict[str, Any] = field(default_factory=dict)  # see `Milestones`
    before_translations: dict[str, Any] = field(default_factory=dict)
    viterbi: list[dict[str, Any]] = field(default_factory=list)

    @property
    def lacks_latents(self) -> bool:
        """For so long that the run stops."""
        return self.steps_without_latents >= _MAX_STEPS_WITHOUT_LATENTS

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
        return cls(**migrated(stored))

    def require_same(self, fixed: dict[str, Any]) -> None:
        """Note these facts, or refuse if the checkpoint has noted others."""
        differing = {name: value for name, value in fixed.items() if self.fixed.setdefault(name, value) != value}
        changes = [
            f"other {name}" if name.endswith("text") else f"{self.fixed[name]} as its {name}, but this run has {value}"
            for name, value in differing.items()
        ]
        if changes:
            raise InputError(
                f"The checkpoint was made with {'; '.join(changes)}. "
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
    """The checkpoint to resume from, if any. Refuses a folder that holds a model, or the files of another run."""
    if output_dir.is_file():
        raise InputError(f"{output_dir} is a file. output_dir must be a folder.")
    if (output_dir / "config.json").exists() and any(chain(output_dir.glob("*.safetensors"), output_dir.glob("*.bin"))):
        raise InputError(f"{output_dir} is a model's folder, and a run would spoil it. Choose another output_dir.")
    outputs, checkpoint = [output_dir / name for name in _OUTPUT_NAMES], None
    if str(resume).lower() == "true":
        for last in reversed(_checkpoints(output_dir) or _checkpoints(version_1_trial(output_dir))):
            if (last / RECORD_NAME).exists():
                return last
            logger.warning("%s was not written to its end, and is passed over.", last)
    else:
        outputs += [*_checkpoints(output_dir), output_dir / START_NAME]
        if checkpoint := Path(str(resume)) if is_resuming(resume) else None:
            if not (checkpoint / RECORD_NAME).exists():
                raise InputError(
                    f"{resume} is not a whole checkpoint. Use --resume_from_checkpoint true for the last one."
                )
            owner = checkpoint.resolve().parent
            if output_dir.resolve() == owner or output_dir.resolve() / "weights" == owner.parent:
                return checkpoint
    if taken := next((path for path in outputs if path.exists()), None):
        raise InputError(
            f"{taken} exists, and another run would overwrite it. Choose another output_dir, "
            "or continue from its last checkpoint with --resume_from_checkpoint true."
        )
    return checkpoint


@contextmanager
def advice_on_saving(folder: Path) -> Iterator[None]:
    """torch and safetensors report a full disk in words of their own."""
    try:
        yield
    except Exception as error:  # tokenizers raises the base class
        is_full = re.search("unexpected pos|file write failed|No space left|iostream error", str(error))
        if not (is_full or isinstance(error, OSError | SafetensorError)):
            raise
        raise TrainingError(
            f"Cannot write {folder}: {'no space left on the device' if is_full else error}. Earlier checkpoints "
            "are whole. Cure that, and repeat the run with --resume_from_checkpoint true."
        ) from error
