"""Every command and the main library calls, on a small and a large input of the English-Czech toy grammar."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.harness import command, in_fresh_process, memory_mib, print_row
from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH

LANGUAGES = ["--source_lang", "en", "--target_lang", "cs"]


def library(data: Path) -> list[tuple[str, float, int]]:
    from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer, TranslationPair

    started = time.perf_counter()
    pair = TranslationPair.from_scratch(data / "train", "en", "cs")
    built, first_peak = time.perf_counter(), round(memory_mib())
    args = SemiSupervisedConfig(output_dir=str(data / "unused"))
    SemiSupervisedTrainer(pair, args, train_dataset=data / "train", target_monolingual=data / "mono.cs")
    return [
        ("`from_scratch`", built - started, first_peak),
        ("`SemiSupervisedTrainer(...)`", time.perf_counter() - built, round(memory_mib())),
    ]


def time_all(model: Path, lines: int, data: Path, only: list[str]) -> None:
    """Jobs that search get a hundredth of the lines, and scoring a tenth."""
    sizes = {"train": lines, "mono.cs": lines, "test": lines // 10, "other": lines // 10, "few": lines // 100}
    ENGLISH_CZECH.write_corpus(data, sizes)
    text, systems = ["--target_monolingual", data / "mono.cs"], [data / "other.cs", data / "test.cs", data / "test.en"]
    reranking = ["--language_model", data / "lm", "--language_model_weight", 0.2]
    jobs = {
        "inspect": ["inspect", data / "train", *LANGUAGES, *text],
        "score": ["score", *systems, "--refs", data / "test.cs", "--lang", "cs"],
        "train": ["train", *LANGUAGES, "--train", data / "train", *text, "--max_steps", 1, "--supervised_steps", 1],
        "train-lm": ["train-lm", data / "mono.cs", data / "lm", "--max_steps", 1],
        "translate": ["translate", model],
        "rerank": ["translate", model, *reranking],
        "export": ["export", model, data / "exported"],
    }
    jobs["train"] += ["--output_dir", data / "out"]
    for name, arguments in jobs.items():
        if name in (only or jobs):
            print_row(name, f"{lines:,}", *command(*arguments, text=data / "few.en"))
    for name, *cost in in_fresh_process(library, data) if not only or "library" in only else ():
        print_row(name, f"{lines:,}", *cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an English-to-Czech model")
    parser.add_argument("--lines", nargs="+", type=int, default=[2_000, 200_000])
    parser.add_argument("--only", nargs="+", default=[])
    args = parser.parse_args()
    print_row("job", "lines", "seconds", "peak MiB")
    for lines in args.lines:
        with tempfile.TemporaryDirectory() as folder:
            time_all(args.model, lines, Path(folder), args.only)


if __name__ == "__main__":
    main()
