"""Top-10 search and plain translation, side by side with stock `generate` and CTranslate2, in float32.

Top-10 search gets length-sorted batches of 32 everywhere, as in training. For translation, stock `generate` and
CTranslate2 get length-sorted batches of --batch, and we choose our own. Tokenising is timed; loading is not.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctranslate2
import torch

from benchmarks.harness import first_lines, print_row
from benchmarks.textbook import Plain
from hf_semisup.decoding.latents import LiveSearch
from hf_semisup.decoding.translation import translate
from hf_semisup.files import read_json
from hf_semisup.models.direction import Direction
from hf_semisup.models.export import SETTINGS_NAME, export

K = 10
Contender = Callable[[list[str]], list[Any]]


def batched(function: Contender, size: int) -> Contender:
    return lambda texts: [one for start in range(0, len(texts), size) for one in function(texts[start : start + size])]


def contenders(direction: Direction, exported: Path, batch: int) -> dict[str, dict[str, Contender]]:
    model, tokenizer = direction.model, direction.tokenizer
    engine = ctranslate2.Translator(str(exported), compute_type="float32", intra_threads=torch.get_num_threads())
    options = read_json(exported / SETTINGS_NAME)["options"]

    def stock_latents(texts: list[str]) -> list[Any]:
        found = Plain(model, tokenizer).latents([direction.prefix + text for text in texts], K)
        return [set(filter(None, row)) for row in found]

    def our_latents(texts: list[str]) -> list[Any]:
        found = LiveSearch(direction, K).candidates(texts, direction.encode_sources(texts))
        return [{one.text for one in row if one.ended and one.text} for row in found]

    def engine_search(texts: list[str], k: int) -> list[list[str]]:
        sources = direction.encode_sources(texts)
        wide = {
            "beam_size": k,
            "num_hypotheses": k,
            "patience": 1,
            "max_decoding_length": 2 * max(map(len, sources)) + 6,
        }
        found = engine.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, sources)), **options | (wide if k > 1 else {"patience": 1})
        )
        return [direction.decode(list(map(tokenizer.convert_tokens_to_ids, one.hypotheses))) for one in found]

    def stock_translations(texts: list[str]) -> list[Any]:
        inputs = tokenizer([direction.prefix + text for text in texts], padding=True, return_tensors="pt")
        return direction.decode(model.generate(**inputs).tolist())

    return {
        "top-10": {
            "stock": batched(stock_latents, 32),
            "CTranslate2": batched(lambda texts: [set(row) for row in engine_search(texts, K)], 32),
            "ours": batched(our_latents, 32),
        },
        "translate": {
            "stock": batched(stock_translations, batch),
            "CTranslate2": batched(lambda texts: [row[0] for row in engine_search(texts, 1)], batch),
            "ours": lambda texts: translate(direction, texts),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--languages", nargs=2, default=[None, None], help="for a model that was not trained here")
    parser.add_argument("--sentences", type=int, default=640)
    parser.add_argument("--batch", type=int, default=32)
    args = parser.parse_args()
    direction = Direction.load(args.model, *args.languages)
    texts = sorted(first_lines(args.text, args.sentences), key=lambda text: len(direction.tokenizer.encode(text)))
    print(f"{torch.get_num_threads()} threads")
    print_row("task", "engine", "sentences/s", "ratio", "same as stock")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        export(direction, Path(folder, "exported"))
        for task, engines in contenders(direction, Path(folder, "exported"), args.batch).items():
            seconds, found = {}, {}
            for name, run in engines.items():
                run(texts[:2])
                started = time.perf_counter()
                found[name] = run(texts)
                seconds[name] = time.perf_counter() - started
                same = sum(one == other for one, other in zip(found[name], found["stock"], strict=True)) / len(texts)
                print_row(task, name, len(texts) / seconds[name], seconds["stock"] / seconds[name], f"{same:.1%}")


if __name__ == "__main__":
    main()
