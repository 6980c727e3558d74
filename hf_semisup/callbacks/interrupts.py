"""Ctrl-C and SIGTERM finish the step, save a checkpoint, and only then stop the run."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import reduce
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

logger = logging.getLogger(__name__)


class SaveOnInterrupt(TrainerCallback):
    """Acts only inside `listening`."""

    def __init__(self) -> None:
        self._received = 0
        self._is_saving = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        def receive(number: int, _: Any) -> None:
            if self._received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number
            logger.warning("Stopping after this step. Press Ctrl-C again to stop without saving.")

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if self._received:
            self._stop()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # A signal may reach one rank only.
        if reduce(torch.tensor(self._received, device=args.device), "sum") if args.world_size > 1 else self._received:
            self._is_saving = control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._is_saving:
            logger.warning(
                "Saved checkpoint-%d. To go on, repeat the run with --resume_from_checkpoint true.", state.global_step
            )
            self._stop()

    def _stop(self) -> None:
        raise KeyboardInterrupt if self._received == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
