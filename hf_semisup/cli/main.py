"""`hf-semisup`. A command's module is imported only when it is run."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version

from hf_semisup.errors import InputError, TrainingError

COMMANDS = {
    "train": "train a pair of models on parallel and monolingual text",
    "compare": "run several methods from one warm start, and test which is best",
    "translate": "translate standard input, line by line",
    "train-lm": "train a small language model, to rerank translations with",
    "score": "score translations with BLEU and chrF, and compare several",
    "inspect": "show what training would keep and drop",
    "export": "convert a model for CTranslate2",
}


def _discard_output() -> None:
    """Or Python complains as it exits, with a status of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn what a user can cure into a message and an exit status."""
    logging.basicConfig(format="%(message)s")
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):  # unbuffered, a full disk goes unnoticed
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        raise SystemExit(141) from None
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        prog="hf-semisup",
        description="Train translation models with text that nobody has translated.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=version("hf_semisup"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    with plain_errors():
        import_module(f"hf_semisup.cli.{command.replace('-', '_')}").main(arguments[1:])
