"""Checks and callbacks that stop a run from going wrong unnoticed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_semisup.config import MUON, SemiSupervisedConfig
from hf_semisup.errors import InputError, TrainingError
from hf_semisup.models.pair import ROLES, TranslationPair

_MAX_BAD_STEPS = 5
_COLLAPSE_PATIENCE = 2
_MEANINGFUL_BLEU = 5.0  # below this, scores halve by chance

logger = logging.getLogger(__name__)


def refuse_unproven_setup(model: Any, args: Any, has_dev: bool) -> None:
    if not isinstance(model, TranslationPair):
        raise InputError(f"model is a {type(model).__name__}. Give a TranslationPair, as from_models makes.")
    if not isinstance(args, SemiSupervisedConfig):
        raise InputError(f"args is a {type(args).__name__}. Give a SemiSupervisedConfig.")
    if args.lora_rank and model.is_new:
        raise InputError("lora_rank adapts trained models, and would leave new ones random. Give two models.")
    if args.n_gpu > 1:
        raise InputError(f"One process sees {args.n_gpu} GPUs. Use `accelerate launch`, or set CUDA_VISIBLE_DEVICES.")
    for backend in ("FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG"):
        if os.environ.get(f"ACCELERATE_USE_{backend}", "").lower() in ("1", "true"):
            raise InputError(f"Accelerate is set up for {backend}. Only one process and DDP are supported.")
    if args.accelerator_config.split_batches or args.accelerator_config.dispatch_batches:
        raise InputError("accelerator_config may not split or dispatch batches: each process builds its own.")
    if not has_dev and (args.load_best_model_at_end or args.eval_on_start or args.eval_strategy not in (None, "no")):
        raise InputError("eval_strategy, eval_on_start and load_best_model_at_end need a dev set. Give one.")
    if args.optim in (None, MUON) and (args.optim_args or args.optim_target_modules):
        raise InputError("optim_args and optim_target_modules need an optim that takes them. Name one.")
    if args.optim in ("lomo", "adalomo") or "layerwise" in (args.optim or ""):
        raise InputError(f"optim={args.optim} updates weights in the backward pass, and a step has several of those.")


@contextmanager
def advice_on_memory(args: SemiSupervisedConfig) -> Iterator[None]:
    """The rank must exit, and not wait: its launcher then stops the others."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise TrainingError(
            f"Process {args.process_index} ran out of memory. Resume with slice_tokens below {args.slice_tokens:,}, "
            "which leaves the result as it is, or try activation_checkpointing or lora_rank."
        ) from error


class NonFiniteGuard(TrainerCallback):
    """Skips a step whose gradient is NaN or infinite, and stops a run that keeps making them."""

    def __init__(self) -> None:
        self._bad_steps = 0

    def on_pre_optimizer_step(
        self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **kwargs: Any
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

    def __init__(self) -> None:
        self.reason: str | None = None

    def on_evaluate(self, args: SemiSupervisedConfig, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not control.should_training_stop and (role := collapsed_direction(state.log_history, args.collapse_ratio)):
            self.reason = f"the {role} model's dev BLEU collapsed by step {state.global_step}"
            control.should_training_stop = True
            logger.warning("Stopping: %s. Try a lower learning_rate or lower monolingual weights.", self.reason)
