"""Files and folders that appear whole or not at all."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from hf_semisup.errors import InputError

LOCK_NAME = ".lock"


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", newline="\n")
    partial.replace(path)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextmanager
def staged_folder(path: Path, keeps: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """An empty folder that takes the place of `path` once the block has filled it, with what it `keeps` of that."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for old in filter(keeps, path.glob("*")):
            if not (partial / old.name).exists():
                (shutil.copytree if old.is_dir() else shutil.copy2)(old, partial / old.name)
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_empty(path: Path) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not empty. Choose another folder.")


def make_folder(path: Path, option: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another {option}.") from error


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system frees it when the process ends, however that happens."""
    try:
        lock = FileLock(folder / LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or choose another output_dir.") from None
    with lock:
        yield
