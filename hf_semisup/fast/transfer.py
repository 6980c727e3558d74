"""Copies between the host and an accelerator, many arrays at a time. Each separate copy would stall both."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16
_STEPS_PER_WAIT = 8


def _mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return function(torch.as_tensor(value))
    if isinstance(value, list | tuple):
        return [_mapped(function, one) for one in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _mapped(function, one) for name, one in vars(value).items()})
    return value


def upload(value: Any, device: torch.device) -> Any:
    """`value` with its arrays, also those in lists and dataclasses, on the device. One copy, and no wait."""
    if device.type == "cpu":
        return _mapped(lambda tensor: tensor, value)
    parts: list[Tensor] = []
    _mapped(parts.append, value)
    sizes = [-(-part.nbytes // _ALIGNMENT) * _ALIGNMENT for part in parts]
    staged = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")

    def views(memory: Tensor) -> list[Tensor]:
        slots = zip(memory.split(sizes), parts, strict=True)
        return [slot[: part.nbytes].view(part.dtype).view(part.shape) for slot, part in slots]

    for view, part in zip(views(staged), parts, strict=True):
        view.copy_(part)
    arrived = iter(views(staged.to(device, non_blocking=staged.is_pinned())))
    return _mapped(lambda _: next(arrived), value)


def steps_per_wait(device: torch.device) -> int:
    """How many steps a search takes before it looks which sentences have ended."""
    return 1 if device.type == "cpu" else _STEPS_PER_WAIT


def download(scores: list[Tensor], indices: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Both lists stacked, after one wait. All tensors have one shape, and indices are below 2**24."""
    dtype = torch.promote_types(scores[0].dtype, torch.float32)
    both = torch.cat([torch.stack(scores).to(dtype), torch.stack(indices).to(dtype)]).cpu().numpy()
    return both[: len(scores)], both[len(scores) :].astype(np.int64)
