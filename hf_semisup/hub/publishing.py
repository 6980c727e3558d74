"""From a trained pair to two repositories."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelerate import PartialState
from huggingface_hub.utils import HFValidationError, validate_repo_id

from hf_semisup.errors import InputError
from hf_semisup.files import make_folder, write_text
from hf_semisup.hub import local, remote
from hf_semisup.hub.card import model_card
from hf_semisup.pair import TranslationPair


@dataclass(frozen=True)
class Destination:
    """A local hub if `hub_dir` is set, and else the Hugging Face Hub."""

    model_id: str
    hub_dir: str | None
    revision: str | None
    token: str | None = field(repr=False)
    private: bool | None


def _names(languages: tuple[str, str], stem: str) -> dict[str, str]:
    names = {"forward": "-".join([stem, *languages]), "reverse": "-".join([stem, *languages[::-1]])}
    for name in names.values():
        try:
            validate_repo_id(name)
        except HFValidationError as error:
            raise InputError(f"{name!r} cannot name a model. Give a hub_model_id like me/news. {error}") from error
    return names


def _local_branch(revision: str | None) -> str:
    if revision and not re.fullmatch(r"\w[\w.-]*", revision):
        raise InputError(f"The revision {revision!r} must be letters, digits, dots, hyphens and underscores.")
    if revision and (local.TAG.fullmatch(revision) or re.fullmatch("[0-9a-f]{40}", revision)):
        raise InputError(
            f"The revision {revision} names a tag or a commit, and those never move. Give a branch, or none."
        )
    return revision or "main"


def check_destination(languages: tuple[str, str], destination: Destination) -> None:
    """Fail now, and not when training is over."""
    names = _names(languages, destination.model_id)
    if destination.hub_dir:
        _local_branch(destination.revision)
        make_folder(Path(destination.hub_dir), "hub_dir")
    elif PartialState().is_main_process:
        remote.create(list(names.values()), destination.token, destination.private, destination.revision)


def write_cards(model: TranslationPair, results: dict[str, Any], folder: Path, metadata: dict[str, Any]) -> None:
    for role, one in model.directions.items():
        (folder / role).mkdir(parents=True, exist_ok=True)
        base = one.saved_settings.get("base", {})
        card = model_card(
            one.source_lang, one.target_lang, one.prefix, one.model.config.model_type, results, base, **metadata
        )
        write_text(folder / role / "README.md", card)


def publish(
    model: TranslationPair,
    destination: Destination,
    results: dict[str, Any],
    message: str,
    scratch: str,
    metadata: dict[str, Any],
) -> dict[str, str]:
    """Each repository's name and new commit. Only the models and their cards leave the machine."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".publishing-") as staged:
        model.save_pretrained(staged)
        write_cards(model, results, Path(staged), metadata)
        folders = {name: Path(staged, role) for role, name in _names(model.languages, destination.model_id).items()}
        if not destination.hub_dir:
            return remote.publish(folders, message, destination.token, destination.private, destination.revision)
        commit = local.publish(Path(destination.hub_dir), folders, _local_branch(destination.revision))
        return dict.fromkeys(folders, commit)
