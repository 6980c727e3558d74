"""The memory of a LoRA run of a model shaped like NLLB-3.3B, from loading it to saving it.

The weights are random, so no latent ends: the joint step searches to its limit, and learns only the pairs.
It needs 27 GB of disk.
"""

import argparse
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from threading import Thread
from typing import Any

from transformers import TrainerCallback

from benchmarks.harness import (
    first_lines,
    hardware,
    in_fresh_process,
    memory_mib,
    peak_mib,
    print_row,
    restart_peak_memory,
)
from benchmarks.nllb_shape import TOKENIZER, prefixes, random_pair
from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer, TranslationPair


class Peaks(TrainerCallback):
    """For each part of a run, the MiB of its weights and of its peak on the host and on a GPU.

    The host's is sampled, as Linux's own peak counts the mapped file of weights, whose pages it can drop at any time.
    """

    def __init__(self) -> None:
        self.rows, self._host = list[tuple[object, ...]](), 0.0
        Thread(target=self._sample, daemon=True).start()

    def _sample(self) -> None:
        while True:
            self._host = max(self._host, memory_mib("RssAnon"))
            time.sleep(0.02)

    def note(self, part: str, pair: TranslationPair) -> None:
        weights = sum(one.nbytes for one in pair.parameters()) >> 20
        self.rows.append(
            (part, weights, round(self._host), round(peak_mib(pair.device)) if pair.device.type != "cpu" else "")
        )
        self._host = 0.0
        restart_peak_memory(pair.device)

    def on_train_begin(self, *_: Any, model: TranslationPair, **__: Any) -> None:
        self.note("loading", model)

    def on_step_end(self, *_: Any, model: TranslationPair, **__: Any) -> None:
        self.note("a supervised step" if len(self.rows) == 1 else "a joint step", model)


def write_model(args: argparse.Namespace, folder: Path) -> None:
    random_pair(args.tokenizer, args.languages, args.width, args.layers).directions["forward"].save(folder / "model")


def measure(args: argparse.Namespace, folder: Path) -> list[tuple[object, ...]]:
    peaks = Peaks()
    pair = TranslationPair.from_models(folder / "model", None, *args.languages, *prefixes(*args.languages))
    sides = (first_lines(args.data / f"train.{language}", 2 * args.batch) for language in args.languages)
    rows = [dict(zip(args.languages, one, strict=True)) for one in zip(*sides, strict=True)]
    sentences = first_lines(args.data / f"mono.{args.languages[1]}", args.batch)
    config = SemiSupervisedConfig(
        output_dir=str(folder / "run"),
        lora_rank=16,
        bf16=True,
        max_steps=2,
        supervised_steps=1,
        closing_share=0.0,
        per_device_train_batch_size=args.batch,
        monolingual_batch_size=args.batch,
        extend_vocabulary="none",
    )
    with redirect_stdout(sys.stderr):
        SemiSupervisedTrainer(pair, config, train_dataset=rows, target_monolingual=sentences, callbacks=[peaks]).train()
        peaks.note("saving", pair)
    return peaks.rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A folder with train.* and mono.*.")
    parser.add_argument("languages", nargs=2)
    parser.add_argument("--tokenizer", default=TOKENIZER)
    parser.add_argument("--width", type=int, default=2_048)
    parser.add_argument("--layers", type=int, default=24, help="In each stack.")
    parser.add_argument("--batch", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_model, args, Path(folder))
        rows = in_fresh_process(measure, args, Path(folder))
    print(hardware())
    print_row("Part", "Weights, MiB", "Peak on the host", "Peak on the GPU")
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main()
