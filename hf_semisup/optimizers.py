"""The optimisers that the Trainer lacks, and the rate that suits a trained model."""

import re
from collections import defaultdict
from collections.abc import Iterable
from statistics import mean, median
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.models.new.muon import Muon
from hf_semisup.options import MUON, SCALED_ADAMW
from hf_semisup.pair import TranslationPair

_LEAST_SCALE = 0.05  # or a bias that is still zero would stay so


def has_large_weights(model: PreTrainedModel) -> bool:
    """The T5 family was trained with steps in proportion to each weight's size, and its sizes differ 500-fold."""
    return "t5" in model.config.model_type


def fine_tuning_rate(model: PreTrainedModel, has_adapters: bool) -> float:
    if has_large_weights(model):
        return 3e-3
    return 5e-4 if has_adapters else 5e-5


def _scaled_groups(model: nn.Module, rate: float, weight_decay: float) -> list[dict[str, Any]]:
    """A group for each kind of weight. `rate` is a typical matrix's, and the others' go by their size."""
    kinds, sizes = defaultdict(list), {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            kinds[re.sub(r"\d+", "", name, count=1)].append(weight)
        if "lora_" not in name:
            sizes[weight] = float(weight.detach().norm()) / weight.numel() ** 0.5
    typical = median(size for weight, size in sizes.items() if weight.ndim == 2)
    return [
        {
            "params": own,
            "lr": rate * max(mean(sizes.get(one, typical) for one in own) / typical, _LEAST_SCALE),
            "weight_decay": weight_decay if own[0].ndim > 1 else 0.0,
        }
        for own in kinds.values()
    ]


def _trained_groups(models: Iterable[PreTrainedModel], rate: float, decay: float) -> list[dict[str, Any]]:
    """A weight that two models share goes with the first."""
    groups, seen = [], set[nn.Parameter]()
    for model in models:
        for group in _scaled_groups(model, rate, decay):
            groups.append(group | {"params": [one for one in group["params"] if one not in seen]})
            seen.update(group["params"])
    return [group for group in groups if group["params"]]


def own_optimizer(
    pair: TranslationPair, args: SemiSupervisedConfig, untrained: list[str]
) -> torch.optim.Optimizer | None:
    """None if `args.optim` is one of the Trainer's. `untrained` are the roles of the new models."""
    decay, models = args.weight_decay or 0.0, {role: one.model for role, one in pair.directions.items()}
    adam = {"lr": args.learning_rate, "betas": (args.adam_beta1, args.adam_beta2), "eps": args.adam_epsilon}
    if args.optim == SCALED_ADAMW:
        groups = _trained_groups(models.values(), args.learning_rate or 0.0, decay)
        return torch.optim.AdamW([{"params": []}, *groups], fused=True, **adam)  # the first group's rate is logged
    if args.optim != MUON:
        return None
    dtype = torch.bfloat16 if args.bf16 else torch.float32
    if len(untrained) != 1:
        return Muon(pair, dtype, decay, **adam)
    # A new model's optimiser and rate would undo what the trained one knows.
    optimizer, [trained] = Muon(models.pop(untrained[0]), dtype, decay, **adam), models.values()
    rate = fine_tuning_rate(trained, bool(args.lora_rank))
    plain = {"params": [one for one in trained.parameters() if one.requires_grad], "lr": rate, "weight_decay": 0.0}
    for group in _scaled_groups(trained, rate, 0.0) if has_large_weights(trained) else [plain]:
        optimizer.add_param_group(group)
    return optimizer
