"""`hf-semisup compare`."""

import argparse
from pathlib import Path

from hf_semisup.cli.config_file import parse_with_config
from hf_semisup.cli.train import run_parser, split_options
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.errors import InputError
from hf_semisup.experiments.blind_sheet import tally
from hf_semisup.experiments.compare import DEFAULT_MINUTES, Variant, compare
from hf_semisup.experiments.comparison_results import Extras
from hf_semisup.methods import BACK_TRANSLATION, METHODS, ROUND_TRIP, SUPERVISED


def _variants(parser: argparse.ArgumentParser, method: str, variation: str) -> list[Variant]:
    name, _, values = variation.partition("=")
    if not values or name in ("method", "output_dir"):
        raise InputError(f"--vary {variation} should name a training option and its values, as in --vary k=1,5,10.")
    variants, none_is_a_value = [], getattr(SemiSupervisedConfig, name, None) == "none"
    for value in values.split(","):
        typed = [] if value.lower() == "none" and not none_is_a_value else [f"--{name}={value}"]
        parsed, unknown = parser.parse_known_args(typed)
        _, varied = split_options({name: value for name, value in vars(parsed).items() if name != "config"})
        if unknown or (typed and not varied):
            raise InputError(f"--vary {variation}: {name} is not a training option. Files and models are shared.")
        variants.append(Variant(method, varied or {name: None}))
    return variants


def main(arguments: list[str]) -> None:
    parser = run_parser(
        "hf-semisup compare",
        "Run several methods, or several values of an option, from one shared checkpoint. Each run gets --time_budget "
        f"minutes (default {DEFAULT_MINUTES:g}) or --max_steps steps. Repeat the command to resume, or to add runs.",
    )
    own = parser.add_argument_group("comparison", argument_default=argparse.SUPPRESS)
    own.add_argument(
        "--methods",
        nargs="+",
        choices=list(METHODS),
        metavar="METHOD",
        help=f"Methods to run beside {SUPERVISED} and {BACK_TRANSLATION}. Default: all, unless --vary or --method.",
    )
    own.add_argument("--vary", nargs="+", action="extend", metavar="NAME=A,B", help="A run of --method for each value.")
    own.add_argument("--warm_start", type=Path, help="A finished run to start from. Default: train a supervised one.")
    own.add_argument("--warm_steps", type=int, help="Steps of that supervised run. Default: by the data.")
    own.add_argument("--jobs", type=int, help="Runs at once, which share the cores equally. Default: 1.")
    own.add_argument(
        "--language_model",
        metavar="LM",
        help="Also score each forward model with its beams reranked by this causal model. `new` trains a small one.",
    )
    own.add_argument(
        "--blind_sheet",
        nargs="*",
        metavar="SYSTEM",
        help=f"Write a sheet on which a person judges two systems. Default: {SUPERVISED} and the best other run.",
    )
    own.add_argument("--tally", type=Path, metavar="SHEET", help="Only count a filled sheet of --output_dir.")
    values = parse_with_config(parser, arguments)
    if "output_dir" not in values:
        parser.error("give --output_dir")
    if "tally" in values:
        print(tally(values["tally"], Path(values["output_dir"]), values.get("encoding", "utf-8")))
        return
    extras = Extras(values.pop("language_model", None), values.pop("blind_sheet", None))
    values.pop("resume_from_checkpoint", None)  # a comparison always resumes

    method, variations = values.pop("method", None), values.pop("vary", [])
    methods = values.pop("methods", [] if variations or method else list(METHODS))
    variants = [
        Variant(name, {})
        for name in (SUPERVISED, BACK_TRANSLATION, *methods, *([method] if method and not variations else []))
    ]
    variants += [variant for one in variations for variant in _variants(parser, method or ROUND_TRIP, one)]
    how = {name: values.pop(name) for name in ("warm_start", "warm_steps", "jobs") if name in values}
    folder = Path(values.pop("output_dir"))
    compare(
        *split_options(values),
        folder,
        list({variant.name: variant for variant in variants}.values()),
        **how,
        extras=extras,
    )
