"""What the recipes share: `train`'s options, an output folder, a local hub, and a demo when no data is given."""

import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from hf_semisup.cli.main import plain_errors
from hf_semisup.cli.train import run_parser, split_options
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.experiment.demo.grammar import Grammar
from hf_semisup.experiment.run import run
from hf_semisup.options import LENGTH_OPTIONS, RunOptions
from hf_semisup.training.checkpoints import is_resuming

Study = Callable[[RunOptions, dict[str, Any], Path, str | None], None]

_DEMO_STUDY_STEPS = 30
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
    replaced = {"max_steps", "supervised_steps"} if values.keys() & LENGTH_OPTIONS else set()
    return {name: value for name, value in demo.items() if name not in replaced} | values


def run_recipe(description: str, grammar: Grammar, demo: dict[str, Any], study: Study | None = None) -> None:
    """`demo` holds the options that suit the grammar's corpus."""
    with plain_errors():
        parser = run_parser(None, description)
        if study:
            parser.add_argument("--study", action="store_true", help="Compare systems, in place of training one.")
        values = vars(parser.parse_args())
        is_study, is_demo = values.pop("study", False), not {"data", "train"} & values.keys()
        name = ("demo" if is_demo else "run") + ("-study" if is_study else "")
        if is_demo:
            values = _with_demo_defaults(
                values, demo | ({"max_steps": _DEMO_STUDY_STEPS, "eval_steps": 0.5} if is_study else {})
            )
        if not (values.get("push_to_hub") or is_study):
            values = {"hub_dir": "hub", "hub_model_id": f"local/{name}"} | values
        options, settings = split_options(
            dict(zip(("source_lang", "target_lang"), grammar.languages, strict=True)) | values
        )
        settings.setdefault("output_dir", _free_folder(name, is_resuming(settings.get("resume_from_checkpoint"))))
        args = SemiSupervisedConfig(**settings)
        [args.output_dir] = broadcast_object_list([args.output_dir])

        state = PartialState()
        if is_demo:
            # A comparison wants its folder to itself.
            options.data = f"{args.output_dir}-corpus" if is_study else str(Path(args.output_dir, "synthetic-corpus"))
            state.print(_DEMO_NOTE, file=sys.stderr)
            if state.is_main_process:
                grammar.write_corpus(Path(options.data))
            state.wait_for_everyone()
        note = _DEMO_NOTE if is_demo else None
        if study and is_study:
            shared = {key: one for key, one in settings.items() if key not in ("output_dir", "resume_from_checkpoint")}
            study(options, shared, Path(args.output_dir), note)
        else:
            run(options, args, note)
        if is_demo:
            state.print(f"\nFor real text:  accelerate launch {sys.argv[0]} --data DIR", file=sys.stderr)
