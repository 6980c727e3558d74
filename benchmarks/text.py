"""The commands that must answer quickly, and the text handling that must not grow with its input."""

import argparse
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import command, in_fresh_process, memory_mib, print_row
from hf_semisup.corpus.lines import read_lines


def stream(path: Path, dev: Path) -> tuple[float, int]:
    """One shuffled pass through the filters that training applies by default."""
    from hf_semisup.corpus.cleaning import Filter, match_key, sentence_rules
    from hf_semisup.corpus.monolingual import MonolingualText

    line_filter = Filter(sentence_rules(set(map(match_key, read_lines(dev)))))
    lines = MonolingualText(path, "text").shuffled("0")
    next(lines)  # imports
    started = time.perf_counter()
    sum(map(line_filter.keeps, lines))
    return time.perf_counter() - started, round(memory_mib())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an English-to-other model")
    parser.add_argument("data", type=Path, help="a folder with dev.zh, dev.en and mono.en")
    args = parser.parse_args()
    dev = args.data / "dev.en"
    print_row("job", "seconds", "peak MiB")
    print_row("--help", *command("--help"))
    print_row("score", *command("score", dev, "--refs", dev, "--lang", "en"))
    print_row("inspect", *command("inspect", args.data / "dev", "--source_lang", "zh", "--target_lang", "en"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "text")

        def repeat(count: int) -> None:
            with path.open("w", encoding="utf-8") as file:
                file.writelines(
                    f"{line}\n" for line in islice(cycle(islice(read_lines(args.data / "mono.en"), 50_000)), count)
                )

        for count in (300_000, 3_000_000):
            repeat(count)
            print_row(f"stream {count:,} lines", *in_fresh_process(stream, path, dev))
        for count in (15_000, 60_000):
            repeat(count)
            brief = ["--num_beams", 1, "--max_new_tokens", 2]  # the memory at stake is the text's
            print_row(f"translate {count:,} lines", *command("translate", args.model, *brief, text=path))


if __name__ == "__main__":
    main()
