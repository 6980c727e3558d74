"""`hf-semisup inspect`."""

import argparse
import json
import sys

from hf_semisup.cli.model_options import boolean
from hf_semisup.corpus.statistics import sampled_sides
from hf_semisup.corpus.training_text import TrainingText, kept_sentences
from hf_semisup.errors import InputError
from hf_semisup.options import RunOptions, SemiSupervisedOptions


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hf-semisup inspect", description="Show what training would keep and drop, and why."
    )
    declared = RunOptions.__dataclass_fields__ | SemiSupervisedOptions.__dataclass_fields__

    def add(name: str, **parsing: object) -> None:
        field = declared[name]
        parser.add_argument(f"--{name}", help=field.metadata["help"], default=field.default, **parsing)  # type: ignore[arg-type]

    parser.add_argument("train", metavar="CORPUS", nargs="?", help=declared["train"].metadata["help"])
    for name in ("source_lang", "target_lang"):
        add(name, required=True)
    add("dev", nargs="+")
    for name in ("data", "test", "target_monolingual", "source_monolingual", "encoding"):
        add(name)
    add("max_oov_ratio", type=float)
    add("filter_text", type=boolean)
    parser.add_argument("--model", help="A source-to-target model, to count its tokens and the sentences it damages.")
    parser.add_argument(
        "--dump", action="store_true", help="Print the kept pairs and sentences as JSON lines, and nothing else."
    )
    return parser


def _token_details(model: str, languages: tuple[str, str], sides: list[list[str]]) -> list[str]:
    from transformers import AutoTokenizer

    from hf_semisup.models.direction import loading
    from hf_semisup.models.token_statistics import token_details

    with loading(model):
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        tokenizer.tgt_lang = tokenizer.src_lang  # any will do: language tokens are not counted
    return token_details(tokenizer, languages, dict(zip(languages, sides, strict=True)))


def main(arguments: list[str]) -> None:
    values = vars(_parser().parse_args(arguments))
    dump, model, max_oov_ratio = (values.pop(name) for name in ("dump", "model", "max_oov_ratio"))
    text = TrainingText.from_options(RunOptions(**values), needs_pairs=False)
    if not (text.pairs or text.monolingual):
        raise InputError("Give a CORPUS of pairs, --data, or monolingual text.")
    kept = {side: kept_sentences(text, side, max_oov_ratio) for side in text.monolingual}
    if dump:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding="utf-8")
        for pair in text.pairs:
            print(json.dumps(dict(zip(text.languages, pair, strict=True)), ensure_ascii=False))
        for side, (sentences, _) in kept.items():
            for sentence in sentences.in_order():
                print(json.dumps({text.language_of[side]: sentence}, ensure_ascii=False))
        return
    if counts := text.counts.get("parallel"):
        counts.details += _token_details(model, text.languages, sampled_sides(text.pairs)) if model else []
        print(counts.summary("parallel"))
    for name, held_out in text.held_out.items():
        print(f"{name}: {len(held_out.pairs()):,} pairs")
    for sentences, counts in kept.values():
        print(counts.summary(sentences.name))
