"""Translation and the search for latents, side by side with stock `generate` and CTranslate2.

Every engine gets the whole text at once, sorted by length. Tokenising is timed; loading is not. CTranslate2 takes the
quickest of its batch sizes, found in a trial. The engines take turns, and the median of the repeats is given.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import sacrebleu
import torch

from benchmarks.harness import clock, first_lines, hardware, print_row
from benchmarks.textbook import Plain
from hf_semisup.decoding.latents import LiveSearch
from hf_semisup.decoding.translation import translate
from hf_semisup.fast.attention import without_cudnn_attention
from hf_semisup.files import read_json
from hf_semisup.hardware import best_device, has_native_bf16
from hf_semisup.models.direction import Direction
from hf_semisup.models.export import SETTINGS_NAME, export

Engine = Callable[[list[str]], list[str]]  # to each sentence's best translation

TRANSLATE = 0  # in place of a number of latents
ENGINES = ["stock", "ctranslate2-float32", "ctranslate2-int8", "ours", "ours-bf16", "ours-approximate"]
_BATCH_SIZES = (32, 128, 512)


def _batched(engine: Engine, size: int) -> Engine:
    return lambda texts: [one for start in range(0, len(texts), size) for one in engine(texts[start : start + size])]


def _timed(engine: Engine, texts: list[str]) -> tuple[float, list[str]]:
    started = clock()
    found = engine(texts)
    return clock() - started, found


@without_cudnn_attention()
def stock(direction: Direction, k: int, texts: list[str]) -> list[str]:
    plain = Plain(direction.model, direction.tokenizer, direction.prefix)
    if k == TRANSLATE:
        return direction.decode(direction.model.generate(**plain.encoded(texts)).tolist())
    return [row[0] or "" for row in plain.latents(texts, k)]


def ours(direction: Direction, k: int, texts: list[str], bf16: bool = False, approximate: bool = False) -> list[str]:
    with torch.autocast(direction.model.device.type, torch.bfloat16, enabled=bf16):
        if k == TRANSLATE:
            return translate(direction, texts)
        found = LiveSearch(direction, k, approximate=approximate).candidates(texts, direction.encode_sources(texts))
    return [row[0].text for row in found]


def ctranslate2_engine(direction: Direction, k: int, compute_type: str, trial: list[str]) -> Engine:
    import ctranslate2

    with tempfile.TemporaryDirectory() as scratch:
        export(direction, folder := Path(scratch, "exported"))
        translator = ctranslate2.Translator(
            str(folder), direction.model.device.type, compute_type=compute_type, intra_threads=torch.get_num_threads()
        )
        options = read_json(folder / SETTINGS_NAME)["options"] | {"patience": 1}
    vocabulary = direction.tokenizer.get_vocab()
    names = {token: name for name, token in vocabulary.items()}

    def engine(texts: list[str]) -> list[str]:
        sources = [[names[token] for token in row] for row in direction.encode_sources(texts)]
        longest = max(map(len, sources))  # the limits are ours, but for the whole batch
        task = {"max_decoding_length": min(8 * longest + 12, options["max_decoding_length"])}
        if k != TRANSLATE:
            task = {"max_decoding_length": 2 * longest + 6, "beam_size": k, "num_hypotheses": k}
        found = translator.translate_batch(sources, **options | task)
        rows = [[vocabulary[name] for name in row if name in vocabulary] for one in found for row in one.hypotheses]
        return direction.decode(rows)[:: max(k, 1)]

    sizes = {min(size, len(trial)) for size in _BATCH_SIZES}
    return min((_batched(engine, size) for size in sizes), key=lambda one: len(sizes) > 1 and _timed(one, trial)[0])


@dataclass(frozen=True)
class Result:
    engine: str
    speed: float  # sentences a second
    translations: list[str]


def compare(direction: Direction, texts: list[str], k: int, names: list[str], repeats: int) -> Iterator[Result]:
    """`texts` are sorted by length."""

    def engine(name: str) -> Engine:
        family, _, precision = name.partition("-")
        if family == "ctranslate2":
            return ctranslate2_engine(direction, k, precision, texts)
        if family == "stock":
            return _batched(partial(stock, direction, k), 32 if direction.model.device.type == "cpu" else 256)
        approximate = precision == "approximate"  # in the precision that training would take
        bf16 = precision == "bf16" or (approximate and has_native_bf16(direction.model.device.type == "cpu"))
        return partial(ours, direction, k, bf16=bf16, approximate=approximate)

    engines = {name: engine(name) for name in names if (name, k) != ("ours-approximate", TRANSLATE)}
    for one in engines.values():
        one(texts[:2])
    rounds = [[_timed(one, texts) for one in engines.values()] for _ in range(repeats)]
    for name, runs in zip(engines, zip(*rounds, strict=True), strict=True):
        yield Result(name, len(texts) / median(seconds for seconds, _ in runs), runs[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--references", help="translations of the text, for BLEU")
    parser.add_argument("--languages", nargs=2, default=[None, None], help="for a model that was not trained here")
    parser.add_argument("--sentences", type=int, default=1_000)
    parser.add_argument("--k", type=int, nargs="+", default=[TRANSLATE, 1, 4], help="latents, or 0 for `translate`")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ENGINES, default=ENGINES)
    args = parser.parse_args()
    direction = Direction.load(args.model, *args.languages)
    direction.model.to(best_device())
    sides = (first_lines(path, args.sentences) for path in (args.text, args.references or args.text))
    pairs = sorted(zip(*sides, strict=True), key=lambda one: len(direction.tokenizer.encode(one[0])))
    texts, references = map(list, zip(*pairs, strict=True))
    print(hardware())
    print_row("task", "engine", "sentences/s", "ratio to the first", "same as the first", "BLEU")
    for k in args.k:
        results = list(compare(direction, texts, k, args.only, args.repeats))
        for one in results:
            same = sum(map(str.__eq__, one.translations, results[0].translations)) / len(texts)
            bleu = f"{sacrebleu.corpus_bleu(one.translations, [references]).score:.2f}" if args.references else ""
            task = "translate" if k == TRANSLATE else f"{k} latents"
            print_row(task, one.engine, one.speed, f"{one.speed / results[0].speed:.2f}", f"{same:.1%}", bleu)


if __name__ == "__main__":
    main()
