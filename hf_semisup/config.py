"""The arguments of a run."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from enum import Enum
from typing import Any

from transformers import Seq2SeqTrainingArguments

from hf_semisup.errors import InputError
from hf_semisup.hardware import has_accelerator, undo_launcher_thread_limit
from hf_semisup.methods import METHODS
from hf_semisup.options import MAX_K, OWN_OPTIMIZERS, SemiSupervisedOptions, option
from hf_semisup.unsupported import GENERATES, REFUSED

_NAMES_BY_RANGE = {
    (0, 1): "top_k_share sentence_weighting closing_share student_noise word_dropout subword_dropout augmented_share "
    "max_oov_ratio collapse_ratio label_smoothing_factor",
    (0, math.inf): "target_weight source_weight reconstructor_weight translator_weight synthetic_weight "
    "supervised_steps learning_rate sampled_softmax",
    (0.001, math.inf): "time_budget num_train_epochs",
    (1, math.inf): "lora_alpha per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps "
    "monolingual_batch_size batch_tokens slice_tokens steps_per_search",
    (1, MAX_K): "k generation_num_beams",
    (0, MAX_K): "round_trip_beams",
    (0, 4_096): "posterior_samples",
    (1, 4_096): "lora_rank",
    (2, 4_096): "max_sentence_tokens",
}
_RANGES = {name: bounds for bounds, names in _NAMES_BY_RANGE.items() for name in names.split()}


@dataclass
class SemiSupervisedConfig(SemiSupervisedOptions, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments` with our options. Nothing changes it: the trainer resolves a None in its own settings.

    Args:
        output_dir: The folder for the models, results and checkpoints.
        method: How to use the monolingual text. It sets `k`, the weights and the guards that you leave at None.
        **others: Those of docs/options.md, and any of `Seq2SeqTrainingArguments` that the page does not refuse.

    Example:
        >>> args = SemiSupervisedConfig(output_dir="out", method="autoencoder", k=5, max_steps=1_000)
    """

    per_device_train_batch_size: int | None = option(None, "Pairs for each device. Default: by data and models.")
    per_device_eval_batch_size: int | None = option(None, "Most sentences searched at once. Default: by length.")
    num_train_epochs: float | None = option(
        None, "Passes over the pairs, or over the monolingual text if there are none. Default: by data and models."
    )
    learning_rate: float | None = option(
        None, "Peak rate. Default: 5e-5, 5e-4 with LoRA, 3e-3 for T5, and by width for new models."
    )
    optim: str | None = option(
        None, "Any Trainer optimiser. Default: AdamW, scaled_adamw for T5, and muon for new models."
    )
    warmup_steps: float | None = option(None, "Below 1, a share of the run. Default: 0.05.")
    weight_decay: float | None = option(None, "Default: 0, or 0.1 for new models.")
    label_smoothing_factor: float | None = option(None, "Default: 0, or 0.1 for new models.")
    bf16: bool | None = option(None, "bfloat16 mixed precision. Default: on where the device has it natively.")
    train_sampling_strategy: str | None = option(
        None,
        "Order of the parallel text. Default: group_by_length, or random for new models on a CPU.",
        choices=["group_by_length", "random", "sequential"],
    )
    logging_steps: float = option(0.02, "Steps between logs. Below 1, a share of the run.")
    logging_nan_inf_filter: bool = option(False, "Hide non-finite losses from the log.")
    eval_strategy: str | None = option(None, "no, steps or epoch. Default: steps if there is a dev set.")
    eval_steps: float | None = option(
        None, "Steps between evaluations. Default: 0.1 of the run (0.5 on a CPU), or 0.2 for new models."
    )
    save_steps: float | None = option(None, "Steps between checkpoints. Default: as eval_steps.")
    load_best_model_at_end: bool | None = option(None, "End with the best weights. Default: if there is a dev set.")
    metric_for_best_model: str = option("bleu", "The dev score that decides: bleu, chrf, loss, forward_bleu, ...")
    predict_with_generate: bool = option(True, "Always on.")

    def __post_init__(self) -> None:
        self._check()
        # The parent checks and fills in options that are ours to resolve, so it sees placeholders for the moment.
        placeholders = {"optim": "adamw_torch", "warmup_steps": 0, "eval_strategy": "steps", "greater_is_better": True}
        placeholders |= {"eval_steps": 1, "save_steps": 1}
        placeholders = {
            name: value for name, value in placeholders.items() if getattr(self, name) in (None, *OWN_OPTIMIZERS)
        }
        placeholders |= {"use_cpu": self.use_cpu or not has_accelerator(), "load_best_model_at_end": False}
        own = {name: getattr(self, name) for name in (*placeholders, "do_eval")}
        self.__dict__ |= placeholders
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        self.__dict__ |= own
        if self.device.type == "cpu":
            undo_launcher_thread_limit()

    def _check(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in REFUSED and value != field.default and (value or field.default is True):
                raise InputError(f"{field.name}={value!r} is not supported: {REFUSED[field.name]}.")
            if field.name in _RANGES and value is not None:
                low, high = _RANGES[field.name]
                if not (low <= value <= high and math.isfinite(value)):
                    bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise InputError(f"{field.name} is {value}. It must be {bounds}.")
        for name in ("method", "latent_search", "synthetic_side", "extend_vocabulary", "train_sampling_strategy"):
            choices = self.__dataclass_fields__[name].metadata["choices"]
            if getattr(self, name) not in (*choices, self.__dataclass_fields__[name].default):
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        if not isinstance(self.backoff, str):
            raise InputError(
                "backoff must be a name. Give a function to the trainer: SemiSupervisedTrainer(backoff=...)."
            )
        if self.translator_weight == self.reconstructor_weight == 0:
            raise InputError("With translator_weight and reconstructor_weight both 0, no model learns from the text.")
        if self.max_steps == 0:
            raise InputError("max_steps is 0. Give at least one step, or leave it out.")
        if self.time_budget is not None and (self.max_steps > 0 or self.num_train_epochs is not None):
            raise InputError("time_budget sets the number of steps. Leave out max_steps and num_train_epochs.")
        if self.batch_tokens and self.train_sampling_strategy == "random":
            raise InputError("batch_tokens needs an order that gives each epoch the same steps: group_by_length.")
        if self.ddp_find_unused_parameters is False:
            raise InputError("ddp_find_unused_parameters must stay on: a pass may use only one of the two models.")
        if not self.predict_with_generate:
            raise InputError(f"predict_with_generate=False is not supported: {GENERATES}.")

    @property
    def weighted_terms(self) -> list[str]:
        """Which of the target, source and synthetic text have a weight above 0."""
        weights = asdict(METHODS[self.method]) | {name: one for name, one in vars(self).items() if one is not None}
        return [term for term in ("target", "source", "synthetic") if weights[f"{term}_weight"]]


def plain_values(config: SemiSupervisedConfig, names: Iterable[str]) -> dict[str, Any]:
    """As they were typed: the Trainer's arguments turn some strings into enums."""
    values = {name: getattr(config, name) for name in names}
    return {name: one.value if isinstance(one, Enum) else one for name, one in values.items()}
