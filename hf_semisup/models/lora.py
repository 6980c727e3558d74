"""LoRA through peft. Adapters go into each model's own layers, so search and scoring need no special case."""

import copy
import hashlib
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn
from transformers import PreTrainedModel

from hf_semisup.errors import InputError

ADAPTERS_NAME = "adapters.safetensors"


def _adapted(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "base_layer")}


def has_adapters(model: nn.Module) -> bool:
    return bool(_adapted(model))


def add_adapters(model: PreTrainedModel, rank: int, alpha: int | None) -> None:
    """On every linear layer but the output one. All other weights are frozen."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise InputError("lora_rank needs peft: pip install 'hf_semisup[peft]'.") from error
    if not has_adapters(model):  # the other direction may be this very model
        head = model.get_output_embeddings()
        layers = [
            name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module is not head
        ]
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha or 2 * rank, target_modules=layers), model)


def merged(model: PreTrainedModel) -> PreTrainedModel:
    """A plain copy with the adapters added into its weights, or the model itself if it has none."""
    if not has_adapters(model):
        return model
    plain = copy.deepcopy(model)
    for name, layer in _adapted(plain).items():
        layer.merge()
        plain.set_submodule(name, layer.base_layer)
    return plain


def fingerprint(model: nn.Module, frozen_only: bool = False) -> str:
    """Of the weights. Adapters fit only the frozen ones that they were trained on."""
    starts = (
        weight.detach().flatten()[:256].float().cpu()
        for weight in model.parameters()
        if not (frozen_only and weight.requires_grad)
    )
    return hashlib.sha256(b"".join(start.numpy().tobytes() for start in starts)).hexdigest()[:12]


def save_adapters(model: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        {name: one.detach() for name, one in model.named_parameters() if one.requires_grad}, folder / ADAPTERS_NAME
    )


def load_adapters(model: nn.Module, folder: Path) -> None:
    saved = load_file(folder / ADAPTERS_NAME)
    shapes = {name: one.shape for name, one in model.named_parameters() if one.requires_grad}
    if shapes != {name: one.shape for name, one in saved.items()}:
        raise InputError(f"{folder} holds LoRA adapters of another shape. Resume with the same models and lora_rank.")
    model.load_state_dict(saved, strict=False)
