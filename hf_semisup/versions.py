"""What differs between the transformers releases that we support, 5.17 to 5.27."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.serialization import register_package

_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # the new name, and the old


def _renamed(model: nn.Module, pattern: str) -> Any:
    return getattr(model, next(filter(lambda name: hasattr(model, name), map(pattern.format, _CHECKPOINTING))))


def is_checkpointing(model: nn.Module) -> bool:
    return bool(_renamed(model, "is_{}"))


def enable_checkpointing(model: nn.Module, **settings: Any) -> None:
    _renamed(model, "{}_enable")(**settings)


def cache_argument(function: Callable[..., Any]) -> str:
    return "cache" if "cache" in inspect.signature(function).parameters else "past_key_values"


# Resuming on several CPU processes, 5.17 asks torch for the device cpu:0, which it does not know.
register_package(100, lambda _: None, lambda storage, place: storage if place.startswith("cpu:") else None)
