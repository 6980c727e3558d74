"""`hf-semisup train`, whose options the recipes and `compare` share."""

import argparse
from dataclasses import fields
from typing import Any

from transformers import HfArgumentParser
from transformers.utils.logging import disable_progress_bar

from hf_semisup.cli.config_file import parse_with_config
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.experiments.run import publish_and_report, trainer_for
from hf_semisup.options import RunOptions, SemiSupervisedOptions
from hf_semisup.unsupported import REFUSED

_OURS = {one.name for one in (*fields(RunOptions), *fields(SemiSupervisedOptions))}
_LISTED = _OURS | {*vars(SemiSupervisedConfig)["__annotations__"], "help", "output_dir", "max_steps", "seed"}
_LISTED |= {"hub_model_id", "resume_from_checkpoint"}


def run_parser(prog: str | None, description: str) -> HfArgumentParser:
    disable_progress_bar()  # those of loading and saving weights; training keeps its own
    parser = HfArgumentParser(
        (RunOptions, SemiSupervisedConfig),
        prog=prog,
        usage="%(prog)s [OPTIONS]",
        description=description,
        epilog="Any other argument of transformers' Seq2SeqTrainingArguments works too, or is refused with the reason.",
        formatter_class=argparse.HelpFormatter,
        allow_abbrev=False,
    )
    for action in parser._actions:
        if action.dest not in _LISTED or action.dest in REFUSED:
            action.help = argparse.SUPPRESS
        action.default = argparse.SUPPRESS  # so that the result holds only what the user typed
    parser.add_argument("--config", metavar="FILE", help="A YAML file of options, which those given here override.")
    return parser


def split_options(values: dict[str, Any]) -> tuple[RunOptions, dict[str, Any]]:
    names = {one.name for one in fields(RunOptions)}
    options = RunOptions(**{name: value for name, value in values.items() if name in names})
    return options, {name: value for name, value in values.items() if name not in names}


def main(arguments: list[str]) -> None:
    parser = run_parser("hf-semisup train", "Train a forward and a reverse model on parallel and monolingual text.")
    options, settings = split_options(parse_with_config(parser, arguments))
    if "output_dir" not in settings and not settings.get("dry_run"):
        parser.error("give --output_dir")
    trainer = trainer_for(options, SemiSupervisedConfig(**settings))
    trainer.train()
    publish_and_report(trainer)
