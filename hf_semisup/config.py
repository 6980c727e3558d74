"""The arguments of a run."""

import math
import os
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch
from transformers import Seq2SeqTrainingArguments

from hf_semisup.errors import InputError
from hf_semisup.hardware import has_native_bf16, undo_launcher_thread_limit
from hf_semisup.methods import METHODS, Method
from hf_semisup.options import MAX_K, Open, SemiSupervisedOptions, option

MUON = "muon"

_TEXT_BATCHES = "batches are built from text in the training process"
_UNPROVEN = "only one process and DDP are supported"
_GENERATES = "evaluation always generates text, and keeps no logits"
_ONE_COMMIT = "models are published when training ends"

# Inherited arguments that cannot do here what their documentation says.
REFUSED = {
    "auto_find_batch_size": "set slice_tokens, which bounds memory at any batch size",
    "average_tokens_across_devices": "each loss is always divided by its tokens on all devices",
    "batch_eval_metrics": _GENERATES,
    "dataloader_drop_last": _TEXT_BATCHES,
    "dataloader_in_order": _TEXT_BATCHES,
    "dataloader_multiprocessing_context": _TEXT_BATCHES,
    "dataloader_num_workers": _TEXT_BATCHES,
    "dataloader_persistent_workers": _TEXT_BATCHES,
    "dataloader_prefetch_factor": _TEXT_BATCHES,
    "ddp_broadcast_buffers": "ranks make different numbers of passes in a step",
    "ddp_static_graph": "the graph changes from pass to pass",
    "deepspeed": _UNPROVEN,
    "eval_accumulation_steps": _GENERATES,
    "eval_do_concat_batches": _GENERATES,
    "fp16_full_eval": "use bf16_full_eval",
    "fsdp": _UNPROVEN,
    "fsdp_config": _UNPROVEN,
    "hub_always_push": _ONE_COMMIT,
    "hub_strategy": _ONE_COMMIT,
    "ignore_data_skip": "resuming is quick without it",
    "include_for_metrics": "compute_metrics gets the inputs anyway",
    "label_names": _TEXT_BATCHES,
    "length_column_name": "lengths are measured in each model's tokens",
    "liger_kernel_config": "Liger has no kernels for these models",
    "neftune_noise_alpha": "the pair has no single embedding layer",
    "parallelism_config": _UNPROVEN,
    "prediction_loss_only": _GENERATES,
    "sortish_sampler": "use train_sampling_strategy",
    "torch_compile": "shapes change at every pass",
    "torch_compile_backend": "shapes change at every pass",
    "torch_compile_mode": "shapes change at every pass",
    "use_cache": "search always uses a cache, and training has no use for one",
    "use_liger_kernel": "Liger has no kernels for these models",
}

_RANGES: dict[str, tuple[float, float]] = {
    "k": (1, MAX_K),
    "lora_rank": (1, 4_096),
    "lora_alpha": (1, math.inf),
    "posterior_samples": (0, 4_096),
    "target_weight": (0, math.inf),
    "source_weight": (0, math.inf),
    "reconstructor_weight": (0, math.inf),
    "translator_weight": (0, math.inf),
    "synthetic_weight": (0, math.inf),
    "ramp_steps": (0, math.inf),
    "top_k_share": (0, 1),
    "word_dropout": (0, 1),
    "subword_dropout": (0, 1),
    "max_oov_ratio": (0, 1),
    "collapse_ratio": (0, 1),
    "label_smoothing_factor": (0, 1),
    "max_sentence_tokens": (2, 4_096),
    "supervised_steps": (0, math.inf),
    "time_budget": (0.001, math.inf),
    "learning_rate": (0, math.inf),
    "num_train_epochs": (0.001, math.inf),
    "per_device_train_batch_size": (1, math.inf),
    "per_device_eval_batch_size": (1, math.inf),
    "gradient_accumulation_steps": (1, math.inf),
    "monolingual_batch_size": (1, math.inf),
    "batch_tokens": (1, math.inf),
    "sampled_softmax": (0, math.inf),
    "slice_tokens": (1, math.inf),
    "generation_num_beams": (1, MAX_K),
}


@dataclass
class SemiSupervisedConfig(SemiSupervisedOptions, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments` with our options. The trainer fills in what is left at None from the data."""

    per_device_train_batch_size: int | None = option(None, "Pairs for each device. Default: by data and models.")
    per_device_eval_batch_size: int | None = option(None, "Most sentences searched at once. Default: by length.")
    num_train_epochs: float | None = option(None, "Passes over the parallel text. Default: by data and models.")
    learning_rate: float | Open = option(None, "Peak rate. Default: 5e-5, 5e-4 with LoRA, and by width if untrained.")
    optim: str | None = option(None, "Any Trainer optimiser, or muon. Default: AdamW, or muon for untrained models.")
    warmup_steps: float | None = option(None, "Below 1, a share of the run. Default: 0, or 0.05 if untrained.")
    weight_decay: float | Open = option(None, "Default: 0, or 0.1 for new models.")
    label_smoothing_factor: float | Open = option(None, "Default: 0, or 0.1 for new models.")
    bf16: bool | Open = option(None, "bfloat16 mixed precision. Default: on where the device has it natively.")
    train_sampling_strategy: str | Open = option(
        None,
        "Order of the parallel text. Default: group_by_length, or random for new models on a CPU.",
        choices=["group_by_length", "random", "sequential"],
    )
    logging_steps: float = option(0.02, "Steps between logs. Below 1, a share of the run.")
    logging_nan_inf_filter: bool = option(False, "Hide non-finite losses from the log.")
    eval_strategy: str | None = option(None, "no, steps or epoch. Default: steps if there is a dev set.")
    eval_steps: float | None = option(None, "Steps between evaluations. Default: 0.1 of the run, or 0.2 if untrained.")
    save_steps: float | None = option(None, "Steps between checkpoints. Default: as eval_steps.")
    load_best_model_at_end: bool | None = option(None, "End with the best weights. Default: if there is a dev set.")
    metric_for_best_model: str = option("bleu", "The dev score that decides: bleu, chrf, loss, forward_bleu, ...")
    predict_with_generate: bool = option(True, "Always on.")

    def __post_init__(self) -> None:
        self.from_method = {field.name for field in fields(Method) if getattr(self, field.name) is None}
        if self.method in METHODS:
            values = asdict(METHODS[self.method])
            self.fill({name: values[name] for name in self.from_method})
        self._check()
        self._choose_hardware()
        self.ddp_find_unused_parameters, self.ddp_broadcast_buffers = True, False

        # The parent cannot check an option that is still open, so it sees a harmless value for the moment.
        interval = self.eval_steps or self.save_steps or 0.1
        stand_ins: dict[str, Any] = {
            "optim": "adamw_torch",
            "warmup_steps": 0,
            "eval_strategy": "epoch" if self.save_strategy == "epoch" else "steps",
            "eval_steps": interval,
            "save_steps": interval,
        }
        hidden = {name: value for name in stand_ins if (value := getattr(self, name)) in (None, MUON)}
        self.fill({name: stand_ins[name] for name in hidden})
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        self.fill(hidden)

    def fill(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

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
        for name in ("method", "latent_search", "synthetic_side", "train_sampling_strategy"):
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
            raise InputError(f"predict_with_generate=False is not supported: {_GENERATES}.")

    def _choose_hardware(self) -> None:
        if not torch.accelerator.is_available() or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
            self.use_cpu = True
        if self.use_cpu:
            undo_launcher_thread_limit()
        launcher_precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        self.precision_is_automatic = self.bf16 is None
        if self.bf16 is None:
            self.fp16: bool = self.fp16 or launcher_precision == "fp16"
            self.bf16 = not self.fp16 and (launcher_precision == "bf16" or has_native_bf16(self.use_cpu))
        if self.fp16 and self.use_cpu:
            raise InputError("fp16 needs a GPU, where Accelerate scales the loss. Use bf16, or neither.")
