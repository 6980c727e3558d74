"""Formats whose rows carry their own keys: JSON lines, Parquet, TMX, XLIFF and Hub datasets."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hf_semisup.corpus.lines import open_bytes, read_raw_lines
from hf_semisup.corpus.locating import XLIFF, format_of
from hf_semisup.errors import InputError
from hf_semisup.languages import base_language

EMPTY_LINE: dict[str, str] = {}  # it keeps the rows' numbers those of their lines

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_NATIVE_CODE = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut", "{*}x")  # the formatting of the translated document
_BREAK_CODE = re.compile(r"<(br|/?p|/?li|/?div|/?td)\b|\\(par|line|tab|n)\b|\b(lb|br)\b|\S\n$|^\n$", re.IGNORECASE)


def json_records(path: Path, encoding: str) -> Iterator[Any]:
    lines = read_raw_lines(path, encoding)
    for number, line in enumerate(lines, 1):
        is_array = line.lstrip().startswith("[")
        try:
            if is_array:
                yield from json.loads("".join(chain([line], lines)))
            else:
                yield json.loads(line) if line.strip() else EMPTY_LINE
        except json.JSONDecodeError as error:
            place = number + (error.lineno - 1 if is_array else 0)
            raise InputError(
                f"{path}, line {place:,} is not JSON: {error.msg}. Put one object on each line."
            ) from error


def parquet_records(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as stream:
        for batch in ParquetFile(stream).iter_batches(4_096):
            yield from batch.to_pylist()


def _units(path: Path, *tags: str) -> Iterator[Any]:
    """The file declares its own encoding. No DTD or outside entity is ever read."""
    from lxml import etree

    with open_bytes(path) as stream:
        safely = {"load_dtd": False, "no_network": True, "resolve_entities": "internal"}
        wanted = [f"{{*}}{tag}" for tag in tags]
        for _, unit in etree.iterparse(stream, tag=wanted, remove_comments=True, remove_pis=True, **safely):
            for code in list(unit.iter(*_NATIVE_CODE)):
                is_break = _BREAK_CODE.search(" ".join([*code.itertext(), *code.attrib.values()]))
                code.clear(keep_tail=True)
                code.text = " " if is_break else None
            yield unit
            unit.clear()
            while unit.getprevious() is not None:
                del unit.getparent()[0]


def tmx_records(path: Path) -> Iterator[dict[str, str]]:
    for unit in _units(path, "tu"):
        yield {
            variant.get(_XML_LANG) or variant.get("lang", ""): "".join(segment.itertext())
            for variant in reversed(unit.findall("{*}tuv"))
            for segment in variant.iterfind("{*}seg")
        }


def xliff_records(path: Path, languages: tuple[str, ...]) -> Iterator[dict[str, str]]:
    """Versions 1.2 and 2. A target that is marked as not yet translated is blank."""
    for unit in _units(path, "trans-unit", "segment"):
        stated = {name: code for parent in unit.iterancestors() for name, code in parent.attrib.items()}
        source_code = stated.get("source-language") or stated.get("srcLang") or languages[0]
        others = (code for code in languages if base_language(code) != base_language(source_code))
        target_code = stated.get("target-language") or stated.get("trgLang") or next(others, "")
        source, target = unit.find("{*}source"), unit.find("{*}target")
        if source is not None:
            is_done = target is not None and target.get("state") not in ("new", "needs-translation")
            translation = "".join(target.itertext()) if is_done and unit.get("translate") != "no" else ""
            yield {source_code: "".join(source.itertext()), target_code: translation}


def hub_dataset(name: str, languages: tuple[str, ...], usual_split: str) -> Any:
    """A stream of NAME[:CONFIG[:SPLIT]]. By default the configuration is the one that the languages name."""
    from datasets import get_dataset_config_names, load_dataset

    path, config, split = (*name.split(":", 2), "", "")[:3]
    try:
        if not config:
            wanted = ("-".join(languages), "-".join(reversed(languages)))
            config = next((one for one in get_dataset_config_names(path) if one in wanted), "")
        return load_dataset(path, config or None, split=split or usual_split, streaming=True)
    except Exception as error:  # the library and its HTTP client share no base class
        raise InputError(f"{name} is no file here, and cannot be loaded as a dataset: {error}") from error


def file_records(path: Path, encoding: str, languages: tuple[str, ...]) -> Iterator[Any]:
    if format_of(path) in XLIFF:
        return xliff_records(path, languages)
    if format_of(path) == ".parquet":
        return parquet_records(path)
    return tmx_records(path) if format_of(path) == ".tmx" else json_records(path, encoding)
