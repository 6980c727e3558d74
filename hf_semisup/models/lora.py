"""LoRA through peft. Adapters go into each model's own layers, so search and scoring need no special case."""

import copy
import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_semisup.errors import InputError

ADAPTERS_NAME = "adapters.safetensors"
_FINGERPRINTED = 256  # values of each weight


class _Bfloat16Linear(nn.Linear):
    """Stores its weight in bfloat16, and computes as a float32 layer with those values would."""

    first_values: Tensor  # as they were, for the fingerprint

    def forward(self, inputs: Tensor) -> Tensor:
        is_cast = torch.is_autocast_enabled(inputs.device.type)
        return nn.functional.linear(inputs, self.weight if is_cast else self.weight.float(), self.bias)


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


def store_frozen_in_bfloat16(model: PreTrainedModel) -> None:
    """Halves the memory of the adapted layers. Training in bfloat16 rounds their weights at each use anyway."""
    for name, adapted in _adapted(model).items():
        layer = adapted.base_layer
        # T5 casts the input of these to their weight's type.
        if type(layer) is nn.Linear and name.rpartition(".")[2] not in (model._keep_in_fp32_modules or ()):
            narrow: Any = layer
            narrow.__class__, narrow.first_values = _Bfloat16Linear, _first_values(layer.weight)
            layer.weight.data = layer.weight.data.bfloat16()


def merged(model: PreTrainedModel) -> PreTrainedModel:
    """A plain model to save, with the adapters added into copies of their weights. Without any, the model itself."""
    if not has_adapters(model):
        return model
    changed = {layer.base_layer.weight for layer in _adapted(model).values()}
    on_cpu = {
        id(one): nn.Parameter(one.detach().to("cpu", torch.float32, copy=one in changed)) for one in model.parameters()
    }
    plain = copy.deepcopy(model, on_cpu)  # a GPU may have no room for it
    for name, layer in _adapted(plain).items():
        layer.merge()
        plain.set_submodule(name, layer.base_layer)
    return plain


def _first_values(weight: Tensor) -> Tensor:
    return weight.detach().flatten()[:_FINGERPRINTED].to("cpu", torch.float32, copy=True)


def fingerprint(model: nn.Module, frozen_only: bool = False) -> str:
    """Of the weights. Adapters fit only the frozen ones that they were trained on."""
    unrounded = {one.weight: one.first_values for one in model.modules() if isinstance(one, _Bfloat16Linear)}
    starts = (
        unrounded[weight] if weight in unrounded else _first_values(weight)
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
