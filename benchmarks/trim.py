"""What `--trim_vocabulary` saves in search time and memory, on a model shaped like NLLB-600M.

The weights are random, so every search is made to run for --tokens steps. The vocabulary is that of --tokenizer, which
should be multilingual and of NLLB's size, and the embeddings are filled up to NLLB's 256,206 rows. Each model runs in a
fresh process.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.harness import first_lines, in_fresh_process, memory_mib, print_row
from benchmarks.nllb_shape import TOKENIZER, random_pair
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.decoding.search import search
from hf_semisup.model_setup import fit_vocabularies
from hf_semisup.models.direction import Direction
from hf_semisup.options import RunOptions

BATCH = 16


def write_models(args: argparse.Namespace, folder: Path) -> None:
    languages = args.source_lang, args.target_lang
    pair = random_pair(args.tokenizer, languages, 1_024, args.layers)
    pair.directions["forward"].save(folder / "whole")
    fit_vocabularies(pair, TrainingText.from_options(RunOptions(*languages, data=args.data)), None, "none", True)
    pair.directions["forward"].save(folder / "trimmed")


def measure(args: argparse.Namespace, folder: Path) -> tuple[float, ...]:
    direction = Direction.load(folder)
    direction.model.eval()
    sources = direction.encode_sources(first_lines(Path(args.data, f"dev.{args.source_lang}"), args.sentences))
    settings = direction.generation_settings(num_beams=args.beams)
    search(direction, sources[:1], [2], settings)  # reads the weights from the disk
    clock, cpu = time.perf_counter(), time.process_time()
    batches = (sources[start : start + BATCH] for start in range(0, len(sources), BATCH))
    found = [row[0] for batch in batches for row in search(direction, batch, [args.tokens] * len(batch), settings)]
    seconds = time.perf_counter() - clock, time.process_time() - cpu
    if {len(one.tokens) for one in found} != {args.tokens}:
        raise SystemExit("A search ended early, so the times cannot be compared.")
    weights = sum(one.nbytes for one in direction.model.parameters()) / 2**20
    return direction.model.config.vocab_size, sum(map(len, sources)), *seconds, weights, memory_mib()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="A folder with train.*, mono.* and dev.*.")
    parser.add_argument("source_lang")
    parser.add_argument("target_lang")
    parser.add_argument("--tokenizer", default=TOKENIZER)
    parser.add_argument("--layers", type=int, default=3, help="In each stack. NLLB-600M has 12.")
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--beams", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_models, args, Path(folder))
        print_row("Model", "Vocabulary", "Input tokens", "Search, s", "Search, CPU s", "Weights, MiB", "Peak, MiB")
        for name in ("whole", "trimmed"):
            print_row(name, *in_fresh_process(measure, args, Path(folder, name)))


if __name__ == "__main__":
    main()
