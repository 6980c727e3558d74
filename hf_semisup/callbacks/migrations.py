"""What checkpoints of earlier format versions need in order to resume."""

import math
from pathlib import Path
from typing import Any

from hf_semisup.corpus.cleaning import LineCounts
from hf_semisup.methods import ROUND_TRIP

# Options that a run of that version may not have had.
_WHERE_NOT_STORED = {
    "monolingual_batch_size": None,
    "sampled_softmax": 0,
    "train_sampling_strategy": "group_by_length",
    "top_k_share": 1.0,
    "word_dropout": 0.0,
    "subword_dropout": 0.0,
    "augmented_share": 0.0,
}
_ADDED_IN_VERSION_3 = {
    "trim_vocabulary": False,
    "closing_share": 0.0,
    "calibrated_posterior": False,
    "sentence_weighting": 0.0,
    "steps_per_search": 1,
    "reuse_latents": False,
    "student_noise": 0.0,
    "round_trip_beams": 0,
}


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    settings, budget = _WHERE_NOT_STORED | stored["settings"], stored.pop("budget")
    if settings["top_k_share"] == 0:  # it searched one latent
        settings |= {"k": 1, "top_k_share": 1.0}
    if budget:
        steps, first = budget["steps"], budget["supervised_steps"]
        first = steps if first is None else min(first, steps)
        ends = [first, steps - math.ceil((budget["top_k_share"] or 1) * (steps - first)), steps]
        kept = {name: budget[name] for name in ("seconds", "is_fixed", "progress")}
        stored["schedule"] = kept | {"ends": ends, "timings": budget["phase"], "phase_started": budget["phase"][0][1]}
    return stored | {
        "settings": settings,
        "used_sentences": stored["monolingual_sentences"],
        "extends_vocabulary": False,
    }


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    extension = "characters" if stored.pop("extends_vocabulary") else "none"
    if schedule := stored.get("schedule"):  # it had no closing phase
        schedule["ends"].append(schedule["ends"][-1])
        schedule.get("costs", []).append(1.0)
    return stored | {
        "settings": stored["settings"] | _ADDED_IN_VERSION_3 | {"extend_vocabulary": extension},
        "untrained": ["forward", "reverse"] if stored["untrained"] else [],
    }


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's stored state with today's fields. Its `format_version` stays."""
    for step in (_from_version_1, _from_version_2)[stored["format_version"] - 1 :]:
        stored = step(stored)
    return stored


def version_1_method_values(method: str) -> dict[str, Any]:
    """The first release did not store its method's values. These have changed since."""
    self_training = {"target_weight": 0.1, "source_weight": 0.1, "frozen_translator": False}
    changed: dict[str, dict[str, Any]] = {ROUND_TRIP: {"k": 2}, "self-training": self_training}
    return {"synthetic_tag": ""} | changed.get(method, {})


def version_1_trial(output_dir: Path) -> Path:
    """`reverse-self-training` kept its checkpoints in a folder for each weight. Its weight is now 1."""
    trials = output_dir / "weights"
    return trials / "1" if any(trials.glob("1/checkpoint-*/run_state.json")) else trials / "start"


def allow_for_filters(fixed: dict[str, Any], pairs: LineCounts) -> None:
    """Fewer kinds of pair were dropped then, so the same text may give fewer pairs now."""
    if pairs.kept <= fixed["number of pairs"] <= pairs.kept + pairs.dropped.total():
        fixed["number of pairs"] = pairs.kept
