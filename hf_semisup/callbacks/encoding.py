"""Tokenises a step's text during the step before it."""

from dataclasses import dataclass
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.schedule import Schedule
from hf_semisup.objective.batches import Batch, StepBatches
from hf_semisup.objective.corpora import Corpora
from hf_semisup.objective.step_loss import EncodedBatch, LossSettings
from hf_semisup.pair import ROLES


@dataclass(eq=False)
class EncodeAhead(TrainerCallback):
    """It goes before any callback that waits for the device, which is then still busy with the backward pass."""

    batches: StepBatches
    corpora: Corpora
    settings: LossSettings
    schedule: Schedule
    untrained: list[str]
    _last: tuple[object, list[EncodedBatch]] | None = None

    def encoded(self, batches: list[Batch], step: int, phase: int) -> list[EncodedBatch]:
        """Anew if the step is not as foreseen, as when a time budget has just ended a phase."""
        # A trained model waits while a new one catches up.
        roles = (phase == 0 and self.untrained) or ROLES
        if not self._last or self._last[0] != (batches, step, roles):
            found = [EncodedBatch.of(batch, self.corpora, self.settings, step, roles) for batch in batches]
            self._last = (batches, step, roles), found
        return self._last[1]

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if (step := state.global_step + 1) < state.max_steps:
            self.encoded(self.batches.upcoming(step, self.schedule.latents(step) > 0), step, self.schedule.phase(step))
