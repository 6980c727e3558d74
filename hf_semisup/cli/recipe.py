"""What the recipes share: `train`'s options, an output folder, a local hub, and a demo when no data is given."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from hf_semisup.callbacks.checkpoints import is_resuming
from hf_semisup.cli.config_file import parse_with_config
from hf_semisup.cli.main import plain_errors
from hf_semisup.cli.train import run_parser, split_options
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.experiments.demo.grammar import Grammar
from hf_semisup.options import LENGTH_OPTIONS, RunOptions

_DEMO = {
    "width": 64,
    "dropout": 0.1,
    "learning_rate": 6e-3,
    "max_steps": 380,
    "logging_steps": 0.25,
    "eval_steps": 0.25,
}
_DEMO |= {"per_device_train_batch_size": 32, "monolingual_batch_size": 32}
_DEMO_STUDY = {"max_steps": 30, "eval_steps": 0.5}
_DEMO_NOTE = (
    "This is the demo. Its corpus is synthetic, made by a toy grammar, so its scores say nothing about real text."
)


def _free_folder(name: str, resumes: bool) -> str:
    """The first of runs/NAME, runs/NAME-2, ... that does not exist, or the last that does."""
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    last = next(folders)
    while last.exists():
        following = next(folders)
        if resumes and not following.exists():
            break
        last = following
    return str(last)


def _with_demo_defaults(values: dict[str, Any], demo: dict[str, Any]) -> dict[str, Any]:
    if {"forward_model", "reverse_model"} & values.keys():
        return values
    replaced = {"max_steps"} if values.keys() & LENGTH_OPTIONS else set()
    return {name: value for name, value in demo.items() if name not in replaced} | values


@dataclass(frozen=True)
class Job:
    """What a recipe's command line asks for."""

    files: RunOptions
    options: dict[str, Any]  # of `SemiSupervisedConfig`
    note: str | None
    is_study: bool


@contextmanager
def command_line(description: str, grammar: Grammar, has_study: bool = False) -> Iterator[Job]:
    """Parses `train`'s options, and turns errors in the block into messages. Without data, the job is a demo."""
    with plain_errors(), TemporaryDirectory() as scratch:
        parser = run_parser(None, description)
        if has_study:
            help_text = "Compare systems, in place of training one."
            parser.add_argument("--study", action="store_true", default=argparse.SUPPRESS, help=help_text)
        values = dict(zip(("source_lang", "target_lang"), grammar.languages, strict=True)) | parse_with_config(
            parser, None
        )
        is_study, is_demo = bool(values.pop("study", False)), not {"data", "train"} & values.keys()
        name = ("demo" if is_demo else "run") + ("-study" if is_study else "")
        if is_demo:
            values = _with_demo_defaults(values, _DEMO | (_DEMO_STUDY if is_study else {}))
        if not (values.get("push_to_hub") or is_study):
            values = {"hub_dir": "hub", "hub_model_id": f"local/{name}"} | values
        files, options = split_options(values)
        SemiSupervisedConfig(**options)  # checks them, and starts the process group
        folder = options.get("output_dir") or _free_folder(name, is_resuming(options.get("resume_from_checkpoint")))
        [folder], state = broadcast_object_list([folder]), PartialState()
        if is_demo:
            # A comparison wants its folder to itself.
            corpus = f"{folder}-corpus" if is_study else str(Path(folder, "synthetic-corpus"))
            files = replace(files, data=scratch if options.get("dry_run") else corpus)
            state.print(_DEMO_NOTE, file=sys.stderr)
            if state.is_main_process or files.data == scratch:
                grammar.write_corpus(Path(str(files.data)))
            state.wait_for_everyone()
        yield Job(files, options | {"output_dir": folder}, _DEMO_NOTE if is_demo else None, is_study)
        if is_demo:
            state.print(f"\nFor real text:  accelerate launch {sys.argv[0]} --data DIR", file=sys.stderr)
