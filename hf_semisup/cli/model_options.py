"""How `translate` and `export` are told which model to load."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hf_semisup.errors import InputError

if TYPE_CHECKING:
    from hf_semisup.models.direction import Direction


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("give true or false")
    return text.lower() == "true"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A run's folder, a model's folder, or a name on a hub.")
    parser.add_argument("--reverse", action="store_true", help="Of a run's folder, take the reverse model.")
    parser.add_argument("--hub_dir", type=Path, help="The local hub that holds MODEL.")
    parser.add_argument("--revision", help="A tag such as v1, a branch or a commit in the local hub.")
    parser.add_argument("--source_lang", help="For a multilingual model that was not trained here.")
    parser.add_argument("--target_lang", help="Likewise.")
    parser.add_argument("--prefix", help="Text before each input. Default: the one that the model was trained with.")
    parser.add_argument("--trust_remote_code", action="store_true", help="Run code that comes with the model.")


def load_model(name: str, args: argparse.Namespace, reverse_of: "Direction | None" = None) -> "Direction":
    """The model that translates as the options say, or the other way than `reverse_of`."""
    if args.revision and not args.hub_dir:
        raise InputError("--revision needs --hub_dir.")
    from transformers.utils.logging import disable_progress_bar

    from hf_semisup.hub.local import resolve
    from hf_semisup.models.direction import Direction

    disable_progress_bar()
    settings = args.source_lang, args.target_lang, args.prefix
    if reverse_of:
        settings = reverse_of.target_lang, reverse_of.source_lang, None
    folder = resolve(args.hub_dir, name, args.revision) if args.hub_dir else name
    if Path(folder, "forward", "config.json").exists():
        folder = Path(folder, "reverse" if args.reverse != bool(reverse_of) else "forward")
    elif args.reverse and not reverse_of:
        raise InputError(f"--reverse needs a run's folder, which holds both models. {name} is one model.")
    return Direction.load(folder, *settings, args.trust_remote_code)
