"""`hf-semisup inspect`."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable

from hf_semisup.corpus.cleaning import Sieve, oov_ratio, sentence_rules, vocabulary_of, words
from hf_semisup.experiment.text import RunText
from hf_semisup.options import RunOptions, SemiSupervisedOptions

_SAMPLE = 5_000
_OOV_LIMITS = (0, 0.1, 0.2, 0.5)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hf-semisup inspect", description="Show what training would keep and drop, and why."
    )
    declared = RunOptions.__dataclass_fields__ | SemiSupervisedOptions.__dataclass_fields__

    def add(name: str, **parsing: object) -> None:
        field = declared[name]
        parser.add_argument(f"--{name}", help=field.metadata["help"], default=field.default, **parsing)  # type: ignore[arg-type]

    parser.add_argument("train", metavar="CORPUS", help=declared["train"].metadata["help"])
    for name in ("source_lang", "target_lang"):
        add(name, required=True)
    add("dev", nargs="+")
    for name in ("test", "target_monolingual", "source_monolingual", "encoding"):
        add(name)
    add("max_oov_ratio", type=float)
    parser.add_argument("--model", help="A source-to-target model, to count the tokens that it does not know.")
    parser.add_argument("--dump", action="store_true", help="Print the kept pairs as JSON lines, and nothing else.")
    return parser


def _spread(lengths: Iterable[int]) -> str:
    ordered = sorted(lengths)
    return f"median {ordered[len(ordered) // 2]}, 99% up to {ordered[len(ordered) * 99 // 100]}, longest {ordered[-1]}"


def _describe_monolingual(text: RunText, side: str, max_oov_ratio: float | None) -> None:
    vocabulary = vocabulary_of(pair[side == "target"] for pair in text.parallel)
    sieve, within = Sieve(sentence_rules(text.leaks, vocabulary, max_oov_ratio)), Counter[float]()
    for line in filter(sieve.keeps, text.monolingual_text(side).in_order()):
        ratio = oov_ratio(line, vocabulary)
        within.update(limit for limit in _OOV_LIMITS if ratio <= limit)
    print(f"{side}_monolingual: {sieve.tally}")
    print("  lines with an OOV ratio of at most", "; ".join(f"{limit}: {within[limit]:,}" for limit in _OOV_LIMITS))


def _describe_tokens(model: str, languages: tuple[str, str], sides: list[list[str]]) -> None:
    from transformers import AutoTokenizer

    from hf_semisup.models.direction import loading
    from hf_semisup.models.tokenizer import unknown_tokens

    with loading(model):
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        tokenizer.tgt_lang = tokenizer.src_lang  # any will do: language tokens are not counted
    for language, texts, side in zip(languages, sides, ("text", "text_target"), strict=True):
        share, lost = unknown_tokens(tokenizer, texts, side)
        tokens = _spread(map(len, tokenizer(**{side: texts}, verbose=False)["input_ids"]))
        print(f"  {language} tokens: {tokens}; {share:.2%} unknown" + (f", such as {' '.join(lost)}" if lost else ""))


def main(arguments: list[str]) -> None:
    values = vars(_parser().parse_args(arguments))
    dump, model, max_oov_ratio = (values.pop(name) for name in ("dump", "model", "max_oov_ratio"))
    text = RunText(RunOptions(**values))
    if dump:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding="utf-8")
        for pair in text.parallel:
            print(json.dumps(dict(zip(text.languages, pair, strict=True)), ensure_ascii=False))
        return
    print(f"parallel: {text.tally}")
    sample = text.parallel.sample(_SAMPLE)
    sides = list(map(list, zip(*sample, strict=True)))
    if len(sample) < len(text.parallel):
        print(f"  in a sample of {len(sample):,} pairs:")
    for language, texts in zip(text.languages, sides, strict=True):
        print(f"  {language} words: {_spread(len(words(one)) for one in texts)}")
    if model:
        _describe_tokens(model, text.languages, sides)
    for name, held_out in text.held_out.items():
        print(f"{name}: {len(held_out.pairs()):,} pairs")
    for side in text.monolingual:
        _describe_monolingual(text, side, max_oov_ratio)
