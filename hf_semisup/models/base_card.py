"""What a model's card must say of the model that it was trained from."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, metadata_load
from yaml import YAMLError

_SNAPSHOT = re.compile(r"models--([^/]+)/snapshots/[^/]+$")
_LICENCE_KEYS = ("license", "license_name", "license_link")


def base_metadata(name: str, inherited: dict[str, Any]) -> dict[str, Any]:
    """`base_model` and its licence, for the model that was loaded as `name`.

    A folder's path is never told. It passes on the base that its config (`inherited`) or its card names.
    """
    if not name:  # it was built in memory
        return inherited
    is_folder, card = Path(name).is_dir(), {}
    # A missing or broken card must not stop a run. Without a network, the download gives the cached card.
    with suppress(OSError, ValueError, YAMLError):
        card = metadata_load(Path(name, "README.md") if is_folder else hf_hub_download(name, "README.md")) or {}
    base = card.get("base_model") if is_folder else name
    if cached := _SNAPSHOT.search(Path(name).as_posix()):
        base = cached[1].replace("--", "/")
    found = {key: card[key] for key in _LICENCE_KEYS if card.get(key)}
    is_hub_name = isinstance(base, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", base) and not Path(base).is_dir()
    return inherited | found | ({"base_model": base} if is_hub_name else {})
