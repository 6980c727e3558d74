"""`hf-semisup train-lm`."""

import argparse
import sys
from pathlib import Path

from hf_semisup.corpus.monolingual import Cleaning, MonolingualText
from hf_semisup.corpus.normalising import match_key, normalise
from hf_semisup.corpus.sentences import TextFiles
from hf_semisup.errors import InputError
from hf_semisup.files import require_empty


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "hf-semisup train-lm", description="Train a small language model for `translate --language_model`."
    )
    parser.add_argument("text", metavar="TEXT", help="Target-language sentences: a file, a glob or a dataset.")
    parser.add_argument("output", metavar="OUT", type=Path, help="A new folder.")
    parser.add_argument("--held_out", nargs="+", default=[], metavar="FILE", help="Dev and test lines to leave out.")
    parser.add_argument("--lang", help="Code of the language, to find its column in a table.")
    parser.add_argument("--max_steps", type=int, help="Default: by the number of sentences.")
    parser.add_argument("--seed", type=int, default=42, help="Default: 42.")
    parser.add_argument("--encoding", default="utf-8", help="Encoding of all the files.")
    args = parser.parse_args(arguments)
    if args.max_steps is not None and args.max_steps < 1:
        raise InputError(f"--max_steps is {args.max_steps}. It must be at least 1.")
    require_empty(args.output)
    held_out = {
        match_key(normalise(line))
        for name in args.held_out
        for line in TextFiles(name, args.encoding, args.lang).lines()
    }
    text = MonolingualText(TextFiles(args.text, args.encoding), args.text, args.lang, Cleaning(held_out))

    from transformers.utils.logging import disable_progress_bar

    from hf_semisup.experiments.language_model import train_language_model

    disable_progress_bar()
    print(train_language_model(text, args.output, args.max_steps, args.seed).summary(args.text), file=sys.stderr)
    print(f"{args.output} holds the language model and its tokenizer.")
