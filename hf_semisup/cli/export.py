"""`hf-semisup export`."""

import argparse
from pathlib import Path

from hf_semisup.cli.model_options import add_model_options, load_model


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("hf-semisup export", description="Convert a model for CTranslate2.")
    add_model_options(parser)
    parser.add_argument("output", metavar="OUT", type=Path, help="A new folder.")
    parser.add_argument("--quantization", help="Such as int8, which changes a few translations. Default: float32.")
    args = parser.parse_args(arguments)

    from hf_semisup.models.export import SETTINGS_NAME, export

    export(load_model(args.model, args), args.output, args.quantization)
    print(f"{args.output} holds the model, its tokenizer, and in {SETTINGS_NAME} the options to translate with.")
