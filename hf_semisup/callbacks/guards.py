"""Callbacks that stop a run from going wrong unnoticed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_semisup.callbacks.checkpoints import RunState
from hf_semisup.errors import TrainingError
from hf_semisup.objective.corpora import ROUTES
from hf_semisup.objective.meter import Meter
from hf_semisup.objective.round_trips import REJECTIONS
from hf_semisup.pair import ROLES

_MAX_BAD_STEPS = 5
_COLLAPSE_PATIENCE = 2
_MEANINGFUL_BLEU = 5.0  # below this, scores halve by chance

logger = logging.getLogger(__name__)


@contextmanager
def advice_on_memory(rank: int, slice_tokens: int) -> Iterator[None]:
    """The rank must exit, and not wait: its launcher then stops the others."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise TrainingError(
            f"Process {rank} ran out of memory. Resume with slice_tokens below {slice_tokens:,}, "
            "which leaves the result as it is, or try activation_checkpointing or lora_rank."
        ) from error


class NonFiniteGuard(TrainerCallback):
    """Skips a step whose gradient is NaN or infinite, and stops a run that keeps making them."""

    def __init__(self) -> None:
        self._bad_steps = 0

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        gradients = [one.grad for group in kwargs["optimizer"].param_groups for one in group["params"]]
        if torch.nn.utils.get_total_norm([one for one in gradients if one is not None]).isfinite():
            self._bad_steps = 0
            return
        self._bad_steps += 1
        # With fp16 the loss scaler skips the step itself, and needs some overflows to find its scale.
        if self._bad_steps >= _MAX_BAD_STEPS * (6 if args.fp16 else 1):
            raise TrainingError(
                f"The gradient was NaN or infinite for {self._bad_steps} steps running, up to step "
                f"{state.global_step + 1}. Lower learning_rate, or turn off fp16 and bf16."
            )
        if not args.fp16:
            logger.warning("Step %d has a NaN or infinite gradient, and is skipped.", state.global_step + 1)
            kwargs["optimizer"].zero_grad(set_to_none=True)


def collapsed_direction(history: list[dict[str, Any]], ratio: float) -> str | None:
    """The role of a model whose last dev scores are all below `ratio` times its best."""
    for role in ROLES:
        by_step = {entry["step"]: entry[key] for entry in history if (key := f"eval_{role}_bleu") in entry}
        scores = list(by_step.values())
        best = max(scores[:-_COLLAPSE_PATIENCE], default=0)
        if best >= _MEANINGFUL_BLEU and max(scores[-_COLLAPSE_PATIENCE:]) < ratio * best:
            return role
    return None


class CollapseGuard(TrainerCallback):
    """Stops a run whose dev scores have collapsed. It then ends with its best weights, as any run does."""

    def __init__(self, run: RunState, ratio: float) -> None:
        self._run, self._ratio = run, ratio

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not control.should_training_stop and (role := collapsed_direction(state.log_history, self._ratio)):
            self._run.stopped = f"the {role} model's dev BLEU collapsed by step {state.global_step}"
            control.should_training_stop = True
            logger.warning("Stopping: %s. Try a lower learning_rate or lower monolingual weights.", self._run.stopped)


class LatentsGuard(TrainerCallback):
    """Stops a run that has long found no usable latent, and so learns nothing from its monolingual text."""

    def __init__(self, run: RunState, meter: Meter) -> None:
        self._run, self._meter, self._seen = run, meter, (run.monolingual_sentences, run.used_sentences)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        run, (drawn, used) = self._run, self._seen
        run.used_sentences = used + sum(gather_object([run.used_sentences - used]))  # each rank has added its own
        self._seen = run.monolingual_sentences, run.used_sentences
        has_none = run.monolingual_sentences > drawn and run.used_sentences == used
        run.steps_without_latents = run.steps_without_latents + 1 if has_none else 0
        if run.lacks_latents:
            rates = self._meter.read(clears=False)
            cause = max(REJECTIONS, key=lambda kind: sum(rates.get(f"{side}_{kind}_rate", 0) for side in ROUTES))
            run.stopped = (
                f"no monolingual sentence had a usable latent in {run.steps_without_latents} steps "
                f"(mostly: {cause.replace('_', ' ')})"
            )
            control.should_training_stop = True
            logger.warning("Stopping: %s. Give more supervised_steps, or better starting models.", run.stopped)
