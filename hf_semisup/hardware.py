"""What this machine does well."""

import os

import psutil
import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_accelerator() -> bool:
    return torch.accelerator.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() not in ("1", "true")


def has_native_bf16(use_cpu: bool) -> bool:
    if not use_cpu:
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(psutil.cpu_count(logical=False) or allowed, allowed)


def undo_launcher_thread_limit() -> None:
    """Without `--cpu`, `accelerate launch` allows each process one thread. A limit that the user set stays."""
    if os.environ.get("OMP_NUM_THREADS") != "1" or "ACCELERATE_DYNAMO_MODE" not in os.environ:
        return
    try:
        launcher = psutil.Process(os.getppid())
        command = " ".join(launcher.cmdline())
        is_chosen = "cpu_threads" in command.replace("-", "_") or "OMP_NUM_THREADS" in launcher.environ()
    except psutil.Error:
        return
    if "accelerate" in command and not is_chosen:
        torch.set_num_threads(max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
