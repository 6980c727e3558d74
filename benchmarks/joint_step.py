"""Joint steps of the default method, side by side with those of another checkout, through `hf-semisup train`.

Both start from the same models and take the same options. Any that are not listed here go to `train`. The first eight
steps warm up, and the median of the following stretches of eight is given.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.harness import first_lines, hardware, importing_from, print_row
from hf_semisup.files import read_json, write_text

_STRETCH = 8  # steps that share a search
_MAIN = "from hf_semisup.cli.main import main; main()"


def step_seconds(checkout: Path, options: list[object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-c", _MAIN, "train", "--output_dir", folder, *map(str, options)]
        done = subprocess.run(line, cwd=checkout, env=importing_from(checkout), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        clock = [entry["step_seconds"] for entry in read_json(Path(folder, "history.json"))["log"] if "loss" in entry]
    return median(end - start for start, end in pairwise(clock)) / _STRETCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("other", type=Path, help="another checkout of this project")
    parser.add_argument("run", type=Path, help="a folder with trained forward and reverse models")
    parser.add_argument("data", type=Path, help="a folder with train.* and mono.*")
    parser.add_argument("languages", nargs=2)
    parser.add_argument("--k", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--pairs", type=int, default=64, help="in a step")
    parser.add_argument("--sentences", type=int, default=128, help="of each language in a step")
    parser.add_argument("--repeats", type=int, default=3)
    args, given = parser.parse_known_args()
    steps, (source, target) = _STRETCH * (1 + args.repeats), args.languages
    options = [*given, "--source_lang", source, "--target_lang", target, "--train", args.data.resolve() / "train"]
    options += ["--forward_model", args.run.resolve() / "forward", "--reverse_model", args.run.resolve() / "reverse"]
    options += ["--per_device_train_batch_size", args.pairs, "--monolingual_batch_size", args.sentences]
    options += ["--max_steps", steps, "--logging_steps", _STRETCH, "--save_strategy", "no"]
    options += ["--supervised_steps", 0, "--top_k_share", 1]
    print(hardware())
    print_row("k", "the other's ms a step", "ours", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for side, language in (("source", source), ("target", target)):
            lines = first_lines(args.data / f"mono.{language}", steps * args.sentences)
            write_text(path := Path(folder, language), "\n".join(lines) + "\n")
            options += [f"--{side}_monolingual", path]
        for k in args.k:
            theirs = step_seconds(args.other.resolve(), [*options, "--k", k])
            ours = step_seconds(Path(__file__).parent.parent, [*options, "--k", k, "--closing_share", 0])
            print_row(k, round(1_000 * theirs), round(1_000 * ours), f"{theirs / ours:.2f}")


if __name__ == "__main__":
    main()
