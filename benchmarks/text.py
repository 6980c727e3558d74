"""The commands that must answer quickly, and the text handling that must not grow with its input."""

import argparse
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import command, print_row
from hf_semisup.corpus.lines import read_lines
from hf_semisup.files import write_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an English-to-other model")
    parser.add_argument("data", type=Path, help="a folder with train.*, dev.* and mono.en, in zh and en")
    parser.add_argument("--lines", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--translated", type=int, default=10, help="one line in so many is translated")
    args = parser.parse_args()
    dev = args.data / "dev.en"
    print_row("job", "seconds", "peak MiB")
    print_row("--help", *command("--help"))
    print_row("score", *command("score", dev, "--refs", dev, "--lang", "en"))
    print_row("inspect", *command("inspect", args.data / "dev", "--source_lang", "zh", "--target_lang", "en"))
    sentences = list(read_lines(args.data / "mono.en"))
    for count in args.lines:
        with tempfile.TemporaryDirectory() as folder:
            # Past the corpus's end, a sentence gains the last word of another, so that it is no repeat.
            lines = [
                line
                if number < len(sentences)
                else f"{line[:-1]} {sentences[number // 7 % len(sentences)].split()[-1]}"
                for number, line in enumerate(islice(cycle(sentences), count))
            ]
            write_lines(text := Path(folder, "text"), lines)
            write_lines(some := Path(folder, "some"), lines[:: args.translated])
            files = [
                "--source_lang",
                "zh",
                "--target_lang",
                "en",
                "--dev",
                args.data / "dev",
                "--target_monolingual",
                text,
            ]
            print_row(f"inspect {count:,} lines", *command("inspect", args.data / "train", *files))
            one_step = [
                "--train",
                args.data / "train",
                "--max_steps",
                1,
                "--supervised_steps",
                0,
                "--generation_max_length",
                2,
            ]
            print_row(
                f"train one step, {count:,} lines",
                *command("train", *files, *one_step, "--output_dir", Path(folder, "out")),
            )
            brief = ["--num_beams", 1, "--max_new_tokens", 2]  # so that the text's handling shows
            print_row(
                f"translate {len(lines[:: args.translated]):,} lines",
                *command("translate", args.model, *brief, text=some),
            )


if __name__ == "__main__":
    main()
