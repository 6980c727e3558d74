"""`--config FILE`: options in YAML, parsed as if they had been typed."""

import argparse
import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import yaml

from hf_semisup.corpus.lines import read_raw_lines
from hf_semisup.errors import InputError
from hf_semisup.options import LENGTH_OPTIONS


def _arguments(path: str, actions: dict[str, argparse.Action]) -> Iterator[str]:
    """Values stay text, since YAML's own types would turn the language `no` into false."""
    try:
        root = yaml.compose("".join(read_raw_lines(path)), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold options by name, as in `max_steps: 100`.")
    seen = set()
    for key, node in root.value if root else ():
        name, place = str(key.value).lstrip("-").replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        if name in seen:
            raise InputError(f"{place} sets {name} a second time. Keep one.")
        if name not in actions:
            raise InputError(
                f"{place}: {name} is no option. The nearest is {get_close_matches(name, actions, 1, 0)[0]}."
            )
        seen.add(name)
        if isinstance(node, yaml.MappingNode):
            yield f"--{name}={json.dumps(yaml.safe_load(yaml.serialize(node)))}"
        elif isinstance(node, yaml.SequenceNode):
            yield from (f"--{name}", *(str(item.value) for item in node.value))
        elif actions[name].nargs == 0:
            yield from [f"--{name}"] * (yaml.safe_load(node.value) is True)
        elif not node.tag.endswith(":null"):
            yield f"--{name}={node.value}"


def parse_with_config(parser: argparse.ArgumentParser, arguments: list[str] | None) -> dict[str, Any]:
    """Only the options that were given."""
    typed = vars(parser.parse_args(arguments))
    if not (path := typed.pop("config")):
        return typed
    actions = {action.dest: action for action in reversed(parser._actions) if action.dest not in ("help", "config")}
    filed = vars(parser.parse_args(list(_arguments(path, actions))))
    overridden = {"config", *(LENGTH_OPTIONS if typed.keys() & LENGTH_OPTIONS else ())}
    return {name: value for name, value in filed.items() if name not in overridden} | typed
