"""Two directions that are one model, or that have one embedding table."""

import copy
import os
import shutil
from pathlib import Path

import torch
from transformers import PreTrainedModel


def shared_copy(model: PreTrainedModel) -> PreTrainedModel:
    """The same layers and weights under another config, which holds a direction's languages and decoding."""
    other = copy.copy(model)
    other.config, other.generation_config = copy.deepcopy(model.config), copy.deepcopy(model.generation_config)
    other._buffers = dict(model._buffers)  # so that a direction can have its own output bias
    return other


def sharing_of(first: PreTrainedModel, second: PreTrainedModel) -> str:
    if first.get_encoder() is second.get_encoder():
        return "all"
    return "embeddings" if first.get_input_embeddings().weight is second.get_input_embeddings().weight else "none"


def has_same_files(first: PreTrainedModel, second: PreTrainedModel) -> bool:
    buffers = zip(first.buffers(recurse=False), second.buffers(recurse=False), strict=False)
    return sharing_of(first, second) == "all" and all(torch.equal(*both) for both in buffers)


def share_embeddings(first: PreTrainedModel, second: PreTrainedModel) -> None:
    own = second.get_input_embeddings().weight
    for module in second.modules():
        if getattr(module, "weight", None) is own:
            module.weight = first.get_input_embeddings().weight


def restore_sharing(first: PreTrainedModel, second: PreTrainedModel, sharing: str) -> PreTrainedModel:
    """`second`, sharing with `first` what it shared when they were saved, if that is still equal."""
    if sharing == "embeddings":
        if torch.equal(first.get_input_embeddings().weight, second.get_input_embeddings().weight):
            share_embeddings(first, second)
    elif sharing == "all":
        ours, theirs = dict(first.named_parameters()), dict(second.named_parameters())
        if ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours):
            other = shared_copy(first)
            other.config, other.generation_config, other._buffers = (
                second.config,
                second.generation_config,
                second._buffers,
            )
            return other
    return second


def link_weights(saved: Path, folder: Path) -> None:
    """Give a second plain folder the same weight files, without storing them again."""
    for path in saved.glob("model*.safetensors*"):
        try:
            os.link(path, folder / path.name)
        except OSError:  # the file system has no hard links
            shutil.copyfile(path, folder / path.name)
