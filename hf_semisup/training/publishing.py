"""From a trained pair to two repositories."""

import re
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.errors import InputError
from hf_semisup.files import make_folder, write_text
from hf_semisup.hub import local, remote
from hf_semisup.hub.card import model_card
from hf_semisup.models.pair import TranslationPair


def _names(languages: tuple[str, str], args: SemiSupervisedConfig) -> dict[str, str]:
    stem = args.hub_model_id or Path(args.output_dir).resolve().name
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
    return revision or "main"


def check_destination(languages: tuple[str, str], args: SemiSupervisedConfig) -> None:
    """Fail now, and not when training is over."""
    names = _names(languages, args)
    if args.hub_dir:
        _local_branch(args.hub_revision)
        make_folder(Path(args.hub_dir), "hub_dir")
    elif args.process_index == 0:
        remote.create(list(names.values()), args.hub_token, args.hub_private_repo)


def write_cards(model: TranslationPair, results: dict[str, Any], folder: Path) -> None:
    for role, direction in model.directions.items():
        (folder / role).mkdir(parents=True, exist_ok=True)
        card = model_card(
            direction.source_lang, direction.target_lang, direction.prefix, direction.model.config.model_type, results
        )
        write_text(folder / role / "README.md", card)


def publish(
    model: TranslationPair,
    args: SemiSupervisedConfig,
    results: dict[str, Any],
    message: str,
    token: str | None,
    revision: str | None,
) -> dict[str, str]:
    """Each repository's name and new commit. Only the models and their cards leave the machine."""
    names, revision = _names(model.languages, args), revision or args.hub_revision
    with tempfile.TemporaryDirectory(dir=args.output_dir, prefix=".publishing-") as staged:
        model.save_pretrained(staged)
        write_cards(model, results, Path(staged))
        folders = {name: Path(staged, role) for role, name in names.items()}
        if args.hub_dir:
            return dict.fromkeys(folders, local.publish(Path(args.hub_dir), folders, _local_branch(revision)))
        return remote.publish(folders, message, token or args.hub_token, args.hub_private_repo, revision)
