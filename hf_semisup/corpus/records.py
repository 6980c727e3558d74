"""Formats whose rows carry their own keys: JSON lines, Parquet, TMX and Hub datasets."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hf_semisup.corpus.lines import open_bytes, read_raw_lines
from hf_semisup.errors import InputError

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_NATIVE_CODE = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # the formatting of the document that was translated


def json_records(path: Path, encoding: str) -> Iterator[Any]:
    lines = read_raw_lines(path, encoding)
    for number, line in enumerate(lines, 1):
        is_array = line.lstrip().startswith("[")
        try:
            if is_array:
                yield from json.loads("".join(chain([line], lines)))
            elif line.strip():
                yield json.loads(line)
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


def tmx_records(path: Path) -> Iterator[dict[str, str]]:
    """Each unit's text by language. The file declares its own encoding. No DTD or outside entity is ever read."""
    from lxml import etree

    with open_bytes(path) as stream:
        safely = {"load_dtd": False, "no_network": True, "resolve_entities": "internal"}
        for _, unit in etree.iterparse(stream, tag="{*}tu", remove_comments=True, remove_pis=True, **safely):
            for code in unit.iter(*_NATIVE_CODE):
                code.clear(keep_tail=True)
            yield {
                variant.get(_XML_LANG) or variant.get("lang", ""): "".join(segment.itertext())
                for variant in reversed(unit.findall("{*}tuv"))
                for segment in variant.iterfind("{*}seg")
            }
            unit.clear()
            while unit.getprevious() is not None:
                del unit.getparent()[0]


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
