"""Tests, the demo and the benchmarks on this machine's GPU, in under eight minutes, as one table.

It needs no network and no data. The tests, the demo and the training of a pair for the benchmarks run side by side.
The benchmarks then have the GPU to themselves.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from benchmarks.harness import hardware, importing_from, print_row
from hf_semisup.experiments.demo.zh_en import CHINESE_ENGLISH
from hf_semisup.hardware import has_native_bf16

ROOT = Path(__file__).parent.parent
TESTS = {
    "gradient tests": "tests/training/test_gradient.py",
    "resume tests": "tests/training/test_resume.py",
    "fast-path tests": "tests/fast/test_fast_paths.py",
}
_UNTIMED_SECONDS, _ALL_SECONDS = 230, 450
_TOY_SIZES = {"train": 4_000, "mono.en": 4_000}
_TOY_MODEL = "--width", 512, "--encoder_layers", 6, "--decoder_layers", 3


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    seconds: float
    output: str

    def print(self, found: list[str]) -> None:
        print_row(self.name, self.status, round(self.seconds), found[0] if found else "")
        for more in found[1:]:
            print_row("", "", "", more)


@dataclass(frozen=True)
class Runner:
    """Runs Python in the repository, and keeps each part's output in `logs`."""

    logs: Path
    deadline: float

    def __call__(self, name: str, *arguments: object) -> Outcome:
        environment = importing_from(ROOT) | {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        log, started = self.logs / f"{name.replace(' ', '-')}.log", time.monotonic()
        with log.open("w") as output:
            line = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(line, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT)
            try:
                status = "FAILED" if process.wait(self.deadline - started) else "passed"
            except subprocess.TimeoutExpired:
                for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                    one.kill()
                status = "OUT OF TIME"
        return Outcome(name, status, time.monotonic() - started, log.read_text(errors="replace"))


def _demo_scores(folder: Path) -> list[str]:
    if not (path := folder / "results.json").exists():
        return []
    results = json.loads(path.read_text())
    scores = ", ".join(f"{name} {one['bleu']:.1f}" for name, one in results["after"]["test"].items())
    return [f"test BLEU {scores}; {results['train']['steps']} steps in {results['train']['seconds']:.0f} s"]


def _table_rows(output: str) -> list[str]:
    """A benchmark's rows, each as one cell."""
    header, *rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")] or [[]]
    return [", ".join(f"{name} {cell}" for name, cell in zip(header, row, strict=False) if cell) for row in rows]


def _parts(logs: Path, scratch: Path, data: Path | None, languages: list[str]) -> Iterator[tuple[Outcome, list[str]]]:
    started, size = time.monotonic(), () if data else _TOY_MODEL
    if data is None:
        CHINESE_ENGLISH.write_corpus(data := scratch / "corpus", _TOY_SIZES)
    run, (source, target) = Runner(logs, started + _UNTIMED_SECONDS), languages
    pytest = "-m", "pytest", "-q", "--tb=short", "-n", 3, "-k", "not two_processes"  # those run on CPUs
    demo = "-m", "accelerate.commands.launch", "--num_processes", 1, "recipes/train_zh_en.py"
    train = "-c", "from hf_semisup.cli.main import main; main()", "train", "--train", data / "train", *size
    train += "--source_lang", source, "--target_lang", target, "--max_steps", 500, "--save_strategy", "no"
    with ThreadPoolExecutor(len(TESTS) + 2) as pool:
        tests = [pool.submit(run, name, *pytest, path) for name, path in TESTS.items()]
        shown = pool.submit(run, "demo", *demo, "--output_dir", scratch / "demo", "--hub_dir", scratch / "hub")
        trained = pool.submit(run, "supervised training", *train, "--output_dir", scratch / "pair")
    for outcome in (one.result() for one in tests):
        yield outcome, outcome.output.splitlines()[-1:] + re.findall(r"^(?:FAILED|ERROR) \S+", outcome.output, re.M)
    yield shown.result(), _demo_scores(scratch / "demo")
    yield trained.result(), re.findall(r"^step .*", trained.result().output, re.M)[-1:]

    run, monolingual = Runner(logs, started + _ALL_SECONDS), data / f"mono.{target}"
    step = "-m", "benchmarks.step", scratch / "pair", data / "train", monolingual, "--batch", 128, "--only"
    step += "textbook", "exact", "sampled", *["--bf16"] * has_native_bf16(use_cpu=False)
    search = "-m", "benchmarks.search", scratch / "pair/reverse", monolingual, "--sentences", 2_000, "--only"
    search += "stock", "ours", "ours-bf16"
    for name, arguments in (("step benchmark", step), ("search benchmark", search)):
        outcome = run(name, *arguments)
        yield outcome, _table_rows(outcome.output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with train.* and mono.* for the benchmarks' pair")
    parser.add_argument("--languages", nargs=2, default=["zh", "en"], help="of --data")
    parser.add_argument("--logs", type=Path, default=ROOT / "runs/gpu-check", help="a folder for each part's output")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no CUDA GPU here. `make test` runs the same tests on a CPU.")
    args.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        parts = list(_parts(args.logs, Path(scratch), args.data and args.data.resolve(), args.languages))
    failed = [outcome for outcome, _ in parts if outcome.status != "passed"]
    for outcome in failed:
        print(f"The end of the output of the {outcome.name}:", *outcome.output.splitlines()[-25:], "", sep="\n")
    print(f"{hardware()}. The benchmarks' text is {args.data or 'from a toy grammar'}. Logs: {args.logs}")
    print_row("part", "result", "seconds", "found")
    for outcome, found in parts:
        outcome.print(found)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
