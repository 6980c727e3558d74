"""What a checkpoint holds beyond the Trainer's own files, and how to find a whole one."""

import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hf_semisup.errors import InputError
from hf_semisup.files import read_json, write_json

FORMAT_VERSION = 1
RECORD_NAME = "run_state.json"
START_NAME = "start"
TRIALS_NAME = "weights"
RESULTS_NAME = "results.json"
REPORT_NAME = "report.html"
HISTORY_NAME = "history.json"
TRANSLATIONS_NAME = "translations"
_OUTPUT_NAMES = ("forward", "reverse", RESULTS_NAME, REPORT_NAME, HISTORY_NAME, TRANSLATIONS_NAME)
# Version 0.1.0 did not choose these, and so did not store them.
_WHERE_NOT_STORED = {
    "monolingual_batch_size": None,
    "sampled_softmax": 0,
    "train_sampling_strategy": "group_by_length",
    "top_k_share": 1.0,
    "word_dropout": 0.0,
    "subword_dropout": 0.0,
}

logger = logging.getLogger(__name__)


@dataclass
class RunRecord:
    """All that a resumed run needs to repeat an unbroken one. It is written last, so it marks a checkpoint whole."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any] = field(default_factory=dict)  # the values of the options that a run can choose itself
    untrained: bool = False  # at step 0
    fixed: dict[str, Any] = field(default_factory=dict)  # facts that must not change on resuming
    positions: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshots: dict[str, str] = field(default_factory=dict)  # frozen translators, by side
    budget: dict[str, Any] | None = None
    seconds: float = 0.0
    joint_seconds: float = 0.0
    monolingual_sentences: int = 0
    before: dict[str, Any] = field(default_factory=dict)  # scores when the joint steps began
    before_translations: dict[str, Any] = field(default_factory=dict)
    viterbi: list[dict[str, Any]] = field(default_factory=list)

    def save(self, checkpoint: Path) -> None:
        write_json(checkpoint / RECORD_NAME, asdict(self))

    @classmethod
    def load(cls, checkpoint: Path) -> "RunRecord":
        stored = read_json(checkpoint / RECORD_NAME)
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{checkpoint} was written by a newer hf_semisup. Upgrade to resume it.")
        if not (checkpoint / "optimizer.pt").exists():
            raise InputError(
                f"{checkpoint} has no optimiser state, as with save_only_model. Start anew from its models."
            )
        return cls(**stored | {"settings": _WHERE_NOT_STORED | stored["settings"]})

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


def best_folder(output_dir: Path, best_step: int, stored: str | None) -> str | None:
    """Beside the other checkpoints, since the run may have moved, or else in the run that this one was forked from."""
    name = f"checkpoint-{best_step}" if best_step else START_NAME
    forked_from = [Path(stored)] if stored and Path(stored).name == name else []
    return next((str(folder) for folder in (output_dir / name, *forked_from) if folder.exists()), None)


def is_resuming(resume: str | Path | bool | None) -> bool:
    """The command line gives true and false as text."""
    return bool(resume) and str(resume).lower() != "false"


def find_checkpoint(output_dir: Path, resume: str | Path | bool | None) -> Path | None:
    """The checkpoint to resume from, if any. Refuses to start anew over another run's files."""
    outputs = [output_dir / name for name in _OUTPUT_NAMES]
    if str(resume).lower() == "true":
        for checkpoint in reversed(_checkpoints(output_dir)):
            if (checkpoint / RECORD_NAME).exists():
                return checkpoint
            logger.warning("%s was not written to its end, and is passed over.", checkpoint)
    elif is_resuming(resume):
        if not Path(str(resume), RECORD_NAME).exists():
            raise InputError(f"{resume} is not a whole checkpoint. Use --resume_from_checkpoint true for the last one.")
        return Path(str(resume))
    else:
        outputs += [*_checkpoints(output_dir), output_dir / START_NAME, output_dir / TRIALS_NAME]
    if taken := next((path for path in outputs if path.exists()), None):
        raise InputError(
            f"{taken} exists, and a new run would overwrite it. Choose another output_dir, "
            "or continue from its last checkpoint with --resume_from_checkpoint true."
        )
    if output_dir.is_file():
        raise InputError(f"{output_dir} is a file. output_dir must be a folder.")
    return None
