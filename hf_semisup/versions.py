"""What differs between the transformers releases that we support, 5.17 to 5.27."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from torch import nn

_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # the new name, and the old


def _renamed(model: nn.Module, pattern: str) -> Any:
    return getattr(model, next(filter(lambda name: hasattr(model, name), map(pattern.format, _CHECKPOINTING))))


def is_checkpointing(model: nn.Module) -> bool:
    return bool(_renamed(model, "is_{}"))


def enable_checkpointing(model: nn.Module, **settings: Any) -> None:
    _renamed(model, "{}_enable")(**settings)


def cache_argument(function: Callable[..., Any]) -> str:
    return "cache" if "cache" in inspect.signature(function).parameters else "past_key_values"


def skipping_batches_with(skip: Callable[[Any, int], Any]) -> AbstractContextManager[Any]:
    """Before `get_resumed_dataloader`, the Trainer skipped with a function that takes only a `DataLoader`."""
    from transformers import trainer

    has_hook = hasattr(trainer.Trainer, "get_resumed_dataloader")
    return nullcontext() if has_hook else patch.object(trainer, "skip_first_batches", skip)
