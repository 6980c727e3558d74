"""What the benchmarks share: fresh processes, peak memory, text and tables."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from hf_semisup.corpus.lines import read_lines
from hf_semisup.hardware import has_native_bf16

# A child's peak memory starts at its parent's, so a small process goes between.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that no contender inherits another's caches or memory."""
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def importing_from(checkout: Path) -> dict[str, str]:
    """The environment of a Python that imports this checkout's code."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))}


def command(*arguments: object, text: Path | None = None) -> tuple[float, int]:
    """Seconds and peak MiB of the installed command."""
    line = [Path(sys.executable).with_name("hf-semisup"), *map(str, arguments)]
    with open(text or os.devnull, "rb") as given:
        done = subprocess.run([sys.executable, "-c", _MEASURE, *line], stdin=given, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"hf-semisup {arguments[0]} failed.")
    seconds, kib = done.stdout.split()
    return float(seconds), int(kib) // 1024


def memory_mib(kind: str = "VmHWM") -> float:
    """This process's peak (VmHWM) or present (VmRSS) memory. Linux only."""
    return int(re.findall(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def restart_peak_memory(device: torch.device) -> float:
    if device.type == "cpu":
        Path("/proc/self/clear_refs").write_text("5")
        return memory_mib("VmRSS")
    torch.accelerator.reset_peak_memory_stats()
    return torch.accelerator.memory_allocated() / 2**20


def peak_mib(device: torch.device) -> float:
    return memory_mib() if device.type == "cpu" else torch.accelerator.max_memory_allocated() / 2**20


def clock() -> float:
    """Seconds, once an accelerator has done all that it was asked to."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def hardware() -> str:
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU, {torch.get_num_threads()} threads"
    has_bf16 = has_native_bf16(use_cpu=not torch.cuda.is_available())
    versions = ", ".join(f"{package} {version(package)}" for package in ("torch", "transformers"))
    return f"{name}, {'with' if has_bf16 else 'no'} bf16, {versions}"


def first_lines(path: str | Path, count: int, skip: int = 0) -> list[str]:
    lines = list(islice(read_lines(path), skip, skip + count))
    if len(lines) < count:
        raise SystemExit(f"{path} has fewer than {skip + count:,} lines.")
    return lines


def print_row(*cells: Any) -> None:
    print("|", " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
