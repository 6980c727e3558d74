"""`hf-semisup translate`."""

import argparse
import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_semisup.cli.model_options import add_model_options, boolean, load_model
from hf_semisup.cli.streams import answer_lines
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.errors import InputError
from hf_semisup.options import MAX_K

if TYPE_CHECKING:
    from hf_semisup.models.direction import Direction


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "hf-semisup translate", description="Translate standard input. One line goes out for each line in."
    )
    add_model_options(parser)
    parser.add_argument("--num_beams", type=int, help="Default: the model's setting, or 4; 10 with a language model.")
    parser.add_argument("--max_new_tokens", type=int, help="Longest translation. Default: the model's setting.")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--pairs", action="store_true", help="Write scored pairs as JSON lines, for --synthetic.")
    form.add_argument("--n_best", type=int, help="Write a JSON list of up to this many scored translations a line.")
    parser.add_argument(
        "--rerank", metavar="REVERSE", help="Reorder the beams by how well this model gets the input back."
    )
    parser.add_argument(
        "--round_trip",
        type=boolean,
        default=True,
        help="Of a run's folder, false uses one model alone, which is quicker.",
    )
    parser.add_argument("--rerank_weight", type=float, default=0.5, help="Weight of its score. Default: 0.5.")
    parser.add_argument("--language_model", metavar="LM", help="Reorder the beams by this causal language model too.")
    weight = parser.add_mutually_exclusive_group()
    weight.add_argument("--dev", help="Pairs on which to choose the weight of its score.")
    weight.add_argument("--language_model_weight", type=float, help="The weight, if you know it.")
    parser.add_argument("--batch_size", type=int, help="Most sentences searched at once. Default: by their length.")
    parser.add_argument("--bf16", action="store_true", help="Compute in bfloat16, which changes a few translations.")
    parser.add_argument("--fast_path", type=boolean, default=True, help="false searches with stock transformers code.")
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
    for name in ("rerank_weight", "language_model_weight"):
        if not math.isfinite(getattr(args, name) or 0):
            raise InputError(f"--{name} is {getattr(args, name)}. It must be a finite number.")
    if bool(args.language_model) != (bool(args.dev) or args.language_model_weight is not None):
        raise InputError("--language_model goes with --dev, to choose its weight, or with --language_model_weight.")
    return args


def _round_trip_partner(args: argparse.Namespace, direction: "Direction") -> "Direction | None":
    """The other model of a run's folder, if the run chose round-trip decoding for this one."""
    from hf_semisup.decoding.round_trip import ROUND_TRIP_KEY
    from hf_semisup.models.sharing import restore_sharing

    is_wanted = args.round_trip and args.num_beams != 1
    if not (is_wanted and ROUND_TRIP_KEY in direction.saved_settings and Path(args.model, "forward").is_dir()):
        return None
    reverse = load_model(args.model, args, reverse_of=direction)
    reverse.model = restore_sharing(direction.model, reverse.model, reverse.saved_settings["sharing"])
    return reverse


def main(arguments: list[str]) -> None:
    args = _parse(arguments)
    direction = load_model(args.model, args)
    has_tasks = "translation_" in str(getattr(direction.model.config, "task_specific_params", None))
    if has_tasks and "t5" in direction.model.config.model_type and args.prefix is None and not direction.target_lang:
        raise InputError(f"{args.model} must be told what to do. Give --source_lang and --target_lang, or --prefix.")

    import torch

    from hf_semisup.decoding.translation import Reranker, best_texts, translate, translation_lists
    from hf_semisup.evaluation import reranking
    from hf_semisup.hardware import best_device
    from hf_semisup.models.language_model import LanguageModel

    device = best_device()
    reranker = (
        Reranker(load_model(args.rerank, args, reverse_of=direction), args.rerank_weight) if args.rerank else None
    )
    is_plain = not (args.n_best or args.pairs or reranker or args.language_model)
    reverse = reranker.reverse if reranker else _round_trip_partner(args, direction) if is_plain else None
    for one in filter(None, (direction, reverse)):
        one.fast_path = args.fast_path
        one.model.to(device)
    source, target = languages = direction.source_lang, direction.target_lang
    if (args.dev or args.pairs) and not (source and target):
        raise InputError(f"{args.model} does not name its languages. Give --source_lang and --target_lang.")
    language_model = args.language_model and LanguageModel.load(args.language_model, args.trust_remote_code)
    least_beams = max(args.n_best or 1, reranking.BEAMS if language_model else 1)
    generation: dict[str, Any] = {}
    if args.num_beams or not is_plain:  # otherwise the beams are the model's own, or those that its run chose
        generation["num_beams"] = args.num_beams or max(direction.model.generation_config.num_beams, least_beams)
    if args.max_new_tokens:
        generation["max_new_tokens"] = args.max_new_tokens

    def scored(texts: list[str], first_line: int | None = None) -> reranking.Lists:
        lists = translation_lists(direction, texts, reranker, args.batch_size, first_line=first_line, **generation)
        return reranking.with_language_model(lists, language_model) if language_model else lists

    weight = args.language_model_weight or 0.0
    if args.dev:
        dev = HeldOutSet.read(args.dev, languages, args.dev, args.encoding)
        weight = reranking.choose_weight(scored(dev.inputs(source)), dev.references[target], target)
        print(f"Best on {args.dev}: --language_model_weight {weight:g}", file=sys.stderr)

    def outputs(texts: list[str], first_line: int) -> list[str]:
        if is_plain:
            return translate(direction, texts, args.batch_size, reverse, first_line=first_line, **generation)
        lists = reranking.reranked(scored(texts, first_line), weight)
        if args.n_best:
            return [json.dumps(list(map(asdict, found[: args.n_best])), ensure_ascii=False) for found in lists]
        if args.pairs:
            best = ((text, asdict(found[0])) for text, found in zip(texts, lists, strict=True) if found)
            rows = ({"translation": {source: text, target: one.pop("text")}, **one} for text, one in best)
            return [json.dumps(row, ensure_ascii=False) for row in rows]
        return best_texts(lists)

    with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
        answer_lines(outputs, args.encoding)
