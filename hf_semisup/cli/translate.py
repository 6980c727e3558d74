"""`hf-semisup translate`."""

import argparse
import json
import sys
from dataclasses import asdict

from hf_semisup.cli.model_options import add_model_options, load_model
from hf_semisup.corpus.batching import within_budget
from hf_semisup.corpus.lines import raw_lines, tidy
from hf_semisup.errors import InputError
from hf_semisup.options import MAX_K

_CHARACTERS_SORTED_TOGETHER = 400_000


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "hf-semisup translate", description="Translate standard input. One line goes out for each line in."
    )
    add_model_options(parser)
    parser.add_argument("--num_beams", type=int, help="Default: the model's setting, or 4.")
    parser.add_argument("--max_new_tokens", type=int, help="Longest translation. Default: the model's setting.")
    parser.add_argument("--n_best", type=int, help="Write a JSON list of up to this many scored translations a line.")
    parser.add_argument(
        "--rerank", metavar="REVERSE", help="Reorder the beams by how well this model gets the input back."
    )
    parser.add_argument("--rerank_weight", type=float, default=0.5, help="Weight of its score. Default: 0.5.")
    parser.add_argument("--batch_size", type=int, help="Most sentences searched at once. Default: by their length.")
    parser.add_argument("--bf16", action="store_true", help="Compute in bfloat16, which changes a few translations.")
    parser.add_argument("--encoding", default="utf-8", help="Encoding of the input. The output is UTF-8.")
    args = parser.parse_args(arguments)
    for name, most in {
        "num_beams": MAX_K,
        "n_best": args.num_beams or MAX_K,
        "max_new_tokens": 4_096,
        "batch_size": 1 << 20,
    }.items():
        if (value := getattr(args, name)) is not None and not 1 <= value <= most:
            raise InputError(f"--{name} is {value}. It must be from 1 to {most:,}.")
    return args


def main(arguments: list[str]) -> None:
    args = _parse(arguments)
    direction = load_model(args)

    import torch

    from hf_semisup.search.n_best import Reranker, n_best
    from hf_semisup.search.translation import translate

    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    direction.model.to(device)
    reranker = Reranker(load_model(args, reverse_of=direction), args.rerank_weight) if args.rerank else None
    if reranker:
        reranker.reverse.model.to(device)
    generation = {"num_beams": args.num_beams or max(direction.model.generation_config.num_beams, args.n_best or 1)}
    if args.max_new_tokens:
        generation["max_new_tokens"] = args.max_new_tokens

    def outputs(texts: list[str]) -> list[str]:
        if not (args.n_best or reranker):
            return translate(direction, texts, args.batch_size, **generation)
        lists = n_best(direction, texts, reranker, args.batch_size, **generation)
        if args.n_best:
            return [json.dumps(list(map(asdict, found[: args.n_best])), ensure_ascii=False) for found in lists]
        return [found[0].text if found else "" for found in lists]

    lines = map(tidy, raw_lines(sys.stdin.buffer, "standard input", args.encoding))
    windows = within_budget(lines, lambda line: len(line) + 1, _CHARACTERS_SORTED_TOGETHER)
    with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
        for window in ([line] for line in lines) if sys.stdin.isatty() else windows:
            sys.stdout.buffer.write("".join(f"{text}\n" for text in outputs(window)).encode())
            sys.stdout.buffer.flush()
