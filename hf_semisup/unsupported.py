"""Arguments, habits and set-ups that cannot work here, each with what to do instead."""

import os
from typing import Any

from transformers import TrainingArguments
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations

from hf_semisup.errors import InputError
from hf_semisup.options import MUON
from hf_semisup.pair import TranslationPair

_TEXT_BATCHES = "batches are built from text in the training process"
_UNPROVEN = "only one process and DDP are supported"
GENERATES = "evaluation always generates text, and keeps no logits"
_ONE_COMMIT = "models are published when training ends"

# Inherited arguments that cannot do here what their documentation says.
REFUSED = {
    "auto_find_batch_size": "set slice_tokens, which bounds memory at any batch size",
    "average_tokens_across_devices": "each loss is always divided by its tokens on all devices",
    "batch_eval_metrics": GENERATES,
    "dataloader_drop_last": _TEXT_BATCHES,
    "dataloader_in_order": _TEXT_BATCHES,
    "dataloader_multiprocessing_context": _TEXT_BATCHES,
    "dataloader_num_workers": _TEXT_BATCHES,
    "dataloader_persistent_workers": _TEXT_BATCHES,
    "dataloader_prefetch_factor": _TEXT_BATCHES,
    "ddp_broadcast_buffers": "ranks make different numbers of passes in a step",
    "ddp_static_graph": "the graph changes from pass to pass",
    "deepspeed": _UNPROVEN,
    "eval_accumulation_steps": GENERATES,
    "eval_do_concat_batches": GENERATES,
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
    "prediction_loss_only": GENERATES,
    "sortish_sampler": "use train_sampling_strategy",
    "torch_compile": "shapes change at every pass",
    "torch_compile_backend": "shapes change at every pass",
    "torch_compile_mode": "shapes change at every pass",
    "use_cache": "search always uses a cache, and training has no use for one",
    "use_liger_kernel": "Liger has no kernels for these models",
}

_REFUSED_INPUTS = {
    "processing_class": "the pair holds its tokenizers, as in TranslationPair.from_models((model, tokenizer), ...)",
    "data_collator": "give the trainer rows of plain text, and it tokenises and pads them",
    "model_init": "build a TranslationPair for each run, or search with `hf-semisup compare --vary`",
    "trial": "search with `hf-semisup compare --vary`",
    "compute_loss_func": "choose the loss with method and its weights",
    "preprocess_logits_for_metrics": "compute_metrics gets generated tokens, and no logits",
}
_REFUSED_INPUTS["tokenizer"] = _REFUSED_INPUTS["processing_class"]


def refuse_inputs(**inputs: Any) -> None:
    """Of the Trainer's constructor and `train`."""
    for name in (name for name, value in inputs.items() if value is not None):
        raise InputError(f"Leave out {name}: {_REFUSED_INPUTS.get(name, 'the trainer has no such argument')}.")


def refuse_setup(model: Any, args: TrainingArguments) -> TranslationPair:
    if not isinstance(model, TranslationPair):
        cure = "TranslationPair.from_models((model, tokenizer), (reverse_model, reverse_tokenizer), 'zh', 'en')"
        raise InputError(f"model is a {type(model).__name__}, and training needs both directions. Give {cure}.")
    for name in args.report_to:
        if name not in INTEGRATION_TO_CALLBACK:
            raise InputError(f"report_to has {name!r}. Choose from none, {', '.join(INTEGRATION_TO_CALLBACK)}.")
        if name not in (*get_available_reporting_integrations(), "flyte", "azure_ml"):  # it never lists the last two
            raise InputError(f"report_to={name} needs its package: pip install {name}, or leave report_to out.")
    if args.lora_rank and model.is_new:
        raise InputError("lora_rank adapts trained models, and would leave new ones random. Give two models.")
    if args.n_gpu > 1:
        raise InputError(f"One process sees {args.n_gpu} GPUs. Use `accelerate launch`, or set CUDA_VISIBLE_DEVICES.")
    for backend in ("FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG"):
        if os.environ.get(f"ACCELERATE_USE_{backend}", "").lower() in ("1", "true"):
            raise InputError(f"Accelerate is set up for {backend}. Only one process and DDP are supported.")
    if args.accelerator_config.split_batches or args.accelerator_config.dispatch_batches:
        raise InputError("accelerator_config may not split or dispatch batches: each process builds its own.")
    if args.optim in (None, MUON) and (args.optim_args or args.optim_target_modules):
        raise InputError("optim_args and optim_target_modules need an optim that takes them. Name one.")
    if args.optim in ("lomo", "adalomo") or "layerwise" in (args.optim or ""):
        raise InputError(f"optim={args.optim} updates weights in the backward pass, and a step has several of those.")
    return model
