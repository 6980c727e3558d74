"""From the name of a corpus to its files."""

import glob
import re
from pathlib import Path

from hf_semisup.corpus.columns import language_places
from hf_semisup.corpus.lines import COMPRESSIONS
from hf_semisup.errors import InputError

SPREADSHEETS = (".csv", ".tsv", ".tab", ".xlsx")
XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff")
RECORDS = (".jsonl", ".ndjson", ".json", ".parquet", ".tmx", *XLIFF)
_NOT_LANGUAGES = (".bak", ".src", *SPREADSHEETS, *RECORDS)  # though some are ISO 639 codes


def unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def format_of(path: Path) -> str:
    suffix = unpacked(path).suffix.lower()
    if suffix in (".xls", ".ods", ".zip", ".tar", ".tgz"):
        raise InputError(f"{path} is a workbook or an archive. Save the sheet as XLSX or CSV, or unpack it.")
    return suffix


def _spelt_otherwise(wanted: Path, ending: str, siblings: list[Path]) -> list[Path]:
    """train.sv for train.swe_Latn, and dev.sv.2 for dev.swe_Latn.2."""
    language, _, number = ending.partition(".")
    # In a folder that uses this spelling, the file is simply absent: mono.pt is not mono.pt-BR.
    if not siblings or any(language in path.name.split(".")[1:] for path in wanted.parent.iterdir()):
        return []
    endings = {path: unpacked(path).name[len(wanted.name) - len(ending) :].partition(".") for path in siblings}
    paths = [path for path, own in endings.items() if own[2] == number and f".{own[0]}" not in _NOT_LANGUAGES]
    return [paths[place] for place in language_places([endings[path][0] for path in paths], language)]


def with_ending(prefix: str | Path, ending: str) -> Path | None:
    """PREFIX.ENDING, in any letter case and perhaps compressed. A language's code may be spelt in another way."""
    wanted = Path(f"{prefix}.{ending}")
    if wanted.exists():
        return wanted
    siblings = sorted(wanted.parent.glob(f"{glob.escape(wanted.name.removesuffix(ending))}*"))
    found = [path for path in siblings if unpacked(path).name.lower() == wanted.name.lower()]
    found = found or _spelt_otherwise(wanted, ending, siblings)
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} could be {wanted}. Keep one.")
    return found[0] if found else None


def matching_files(name: str | Path) -> list[Path]:
    """The file of this name or else, as a glob, those that match it."""
    if Path(name).exists():
        return [] if Path(name).is_dir() else [Path(name)]
    return sorted(path for path in map(Path, glob.glob(str(name), recursive=True)) if path.is_file())


def is_dataset_name(name: str) -> bool:
    """A dataset's folder, or ORG/NAME where ORG is no folder here: a mistyped path is not sent to the Hub."""
    path = Path(name.partition(":")[0])
    if path.is_dir():
        return (path / "README.md").exists() or any(path.glob("**/*.parquet"))
    is_file_name = unpacked(path).suffix.lower() in (".txt", *SPREADSHEETS, *RECORDS)
    return (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name.partition(":")[0]))
        and not path.parent.exists()
        and not is_file_name
    )
