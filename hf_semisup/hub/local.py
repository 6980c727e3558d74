"""A hub in a folder, laid out as the Hugging Face cache is, so that stock tools load from it by name."""

import hashlib
import json
import re
import shutil
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

from hf_semisup.errors import InputError
from hf_semisup.files import write_text

TAG = re.compile(r"v\d+")
_REF_FOLDERS = ("refs", "published")  # stock tools read the first, and overwrite it when they are online


def _repository(hub: Path, name: str) -> Path:
    return hub / f"models--{name.replace('/', '--')}"


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _add_snapshot(repository: Path, commit: str, folder: Path, digests: dict[str, str]) -> None:
    if (repository / "snapshots" / commit).exists():
        return
    # Staged beside `snapshots`, where a reader would take an unfinished folder for a revision.
    staged = repository / ".partial"
    shutil.rmtree(staged, ignore_errors=True)
    for part in ("blobs", "snapshots", ".partial/snapshot"):
        (repository / part).mkdir(parents=True, exist_ok=True)
    for name, digest in digests.items():
        if not (repository / "blobs" / digest).exists():
            shutil.copyfile(folder / name, staged / "blob")
            (staged / "blob").rename(repository / "blobs" / digest)
        link = staged / "snapshot" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("../" * (2 + name.count("/")) + f"blobs/{digest}")
    (staged / "snapshot").rename(repository / "snapshots" / commit)
    staged.rmdir()


def _point(repository: Path, ref: str, commit: str) -> None:
    for name in _REF_FOLDERS:
        write_text(repository / ".ref", commit)
        (repository / ".ref").replace(repository / name / ref)


def _published(repository: Path) -> dict[str, str]:
    """Our own refs. A hub that has only the stock ones is trusted where they point to a tagged commit."""
    stock, own = (
        {ref.name: ref.read_text() for ref in (repository / name).glob("*") if ref.is_file()} for name in _REF_FOLDERS
    )
    tags = {name: commit for name, commit in stock.items() if TAG.fullmatch(name)}
    last = {"main": tags[max(tags, key=lambda name: int(name[1:]))]} if tags and "main" in stock else {}
    return last | {name: commit for name, commit in stock.items() if commit in tags.values()} | own


def publish(hub: Path, folders: dict[str, Path], branch: str = "main") -> str:
    """Add the folders as one revision of their repositories, tagged v1, v2 and so on. Gives its commit.

    The repositories share the commit and one `refs` folder, so a single rename moves them all.
    """
    digests = {name: _digests(folder) for name, folder in folders.items()}
    commit = hashlib.sha1(json.dumps(digests, sort_keys=True).encode(), usedforsecurity=False).hexdigest()
    repositories = [_repository(hub, name) for name in sorted(folders)]
    (hub / ".locks").mkdir(parents=True, exist_ok=True)
    with FileLock(hub / ".locks" / f"{repositories[0].name}.lock"):
        for name, folder in folders.items():
            _add_snapshot(_repository(hub, name), commit, folder, digests[name])
        for name in _REF_FOLDERS:
            (repositories[0] / name).mkdir(exist_ok=True)
            for repository in repositories[1:]:
                if not (repository / name).exists():
                    (repository / name).symlink_to(f"../{repositories[0].name}/{name}", target_is_directory=True)
        tags = {int(name[1:]): one for name, one in _published(repositories[0]).items() if TAG.fullmatch(name)}
        new_refs = [branch] if commit in tags.values() else [f"v{max(tags, default=0) + 1}", branch]
        for ref in new_refs:
            for repository in repositories:  # a copied hub may have lost the link
                _point(repository, ref, commit)
    return commit


def resolve(hub: Path, name: str, revision: str | None = None) -> Path:
    """The folder of a published model. It never asks the network, where the same name may mean another model."""
    try:
        commit = _published(_repository(hub, name)).get(revision or "main", revision)
        return Path(snapshot_download(name, revision=commit, cache_dir=hub, local_files_only=True))
    except (LocalEntryNotFoundError, HFValidationError) as error:
        known = sorted(path.name.removeprefix("models--").replace("--", "/") for path in hub.glob("models--*"))
        wanted = f"{name} at revision {revision}" if revision else name
        raise InputError(f"The hub {hub} has no {wanted}. It holds: {', '.join(known) or 'nothing'}.") from error


def find(hub: str | None, name: str) -> str | Path:
    """The local hub's model of this name if it has one, and else the name."""
    return (
        resolve(Path(hub), name) if hub and not Path(name).is_dir() and _repository(Path(hub), name).exists() else name
    )
