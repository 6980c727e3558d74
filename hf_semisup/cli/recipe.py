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
from hf_semisup.experiment.run import run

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


def run_recipe(
    description: str, defaults: dict[str, Any], write_demo: Callable[[Path], None], demo_defaults: dict[str, Any]
) -> None:
    with plain_errors():
        values = vars(run_parser(None, description).parse_args())
        is_demo = not {"data", "train"} & values.keys()
        name = "demo" if is_demo else "run"
        if is_demo:
            brought = {"forward_model", "reverse_model"} & values.keys()
            replaced = (
                {"max_steps", "supervised_steps"}
                if {"max_steps", "time_budget", "num_train_epochs"} & values.keys()
                else set()
            )
            values = (
                {} if brought else {key: one for key, one in demo_defaults.items() if key not in replaced}
            ) | values
        if not values.get("push_to_hub"):
            values = {"hub_dir": "hub", "hub_model_id": f"local/{name}"} | values
        options, settings = split_options(defaults | values)
        resumes = str(settings.get("resume_from_checkpoint")).lower() not in ("none", "false")
        settings.setdefault("output_dir", _free_folder(name, resumes))
        args = SemiSupervisedConfig(**settings)
        [args.output_dir] = broadcast_object_list([args.output_dir])

        state = PartialState()
        if is_demo:
            options.data = str(Path(args.output_dir, "synthetic-corpus"))
            state.print(_DEMO_NOTE, file=sys.stderr)
            if state.is_main_process:
                write_demo(Path(options.data))
            state.wait_for_everyone()
        run(options, args, note=_DEMO_NOTE if is_demo else None)
        if is_demo:
            state.print(f"\nFor real text:  accelerate launch {sys.argv[0]} --data DIR", file=sys.stderr)
