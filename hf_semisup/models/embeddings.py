"""Fitting a model's embeddings, and the ids in its configs, to a tokenizer that has gained or lost tokens."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_semisup.models.tokenizer_files import SIDES, vocabulary

_TOKEN_SETTINGS = [f"{name}_token_id" for name in ("pad", "bos", "eos", "decoder_start", "forced_bos", "forced_eos")]
_TOKEN_SETTINGS += ["suppress_tokens", "begin_suppress_tokens"]


@dataclass(frozen=True)
class NewTokens:
    """Where new embeddings start: at the mean of their `relatives`, or else at that of all the old tokens.

    A token should hardly be written before it has been learnt. So output embeddings go only `output_share` of the way
    from the second mean to the first and, if `centred`, lose what they all have in common: the pull of frequent tokens.
    `noise`, in standard deviations, tells the new tokens apart.
    """

    relatives: dict[str, list[str]] = field(default_factory=dict)
    output_share: float = 0.5
    centred: bool = False
    noise: float = 0.3


@dataclass(frozen=True)
class _Rows:
    old: Tensor  # for each new id, the old one, or -1
    relatives: dict[int, list[int]]  # of a new id, as old ids

    @classmethod
    def of(cls, old: dict[str, int], new: dict[str, int], relatives: dict[str, list[str]]) -> "_Rows":
        rows = torch.full((max(new.values()) + 1,), -1)
        rows[list(new.values())] = torch.tensor([old.get(token, -1) for token in new])
        found = {
            new[token]: [old[one] for one in others if one in old]
            for token, others in relatives.items()
            if token in new and token not in old
        }
        return cls(rows, {index: others for index, others in found.items() if others})

    def table(self, weight: Tensor, start: NewTokens, is_output: bool, generator: torch.Generator) -> Tensor:
        table, is_new, mean = weight[self.old.clamp(min=0)], self.old < 0, weight.mean(0)
        noise = torch.randn((int(is_new.sum()), table.shape[1]), generator=generator).to(table)
        table[is_new] = mean + start.noise * weight.std(0) * noise
        if self.relatives:
            offsets = torch.stack([weight[others].mean(0) for others in self.relatives.values()]) - mean
            if is_output:
                offsets = start.output_share * (offsets - offsets.mean(0) if start.centred else offsets)
            table[list(self.relatives)] += offsets
        return table


def _renumber(settings: Any, ids: dict[int, int]) -> None:
    for name in _TOKEN_SETTINGS:
        if isinstance(old := getattr(settings, name, None), int):
            setattr(settings, name, ids.get(old))
        elif old:
            setattr(settings, name, [ids[one] for one in old if one in ids] or None)
    if words := getattr(settings, "bad_words_ids", None):
        settings.bad_words_ids = [[ids[one] for one in word] for word in words if ids.keys() >= set(word)] or None


def resize_embeddings(
    models: list[PreTrainedModel], old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase, start: NewTokens
) -> None:
    """Fit models to the `new` tokenizer, keeping tied and shared weights so."""
    sources, targets = (_Rows.of(vocabulary(old, side), vocabulary(new, side), start.relatives) for side in SIDES)
    generator, resized = torch.Generator().manual_seed(0), dict[Tensor, nn.Parameter]()
    ids, configs = {was: now for now, was in enumerate(targets.old.tolist())}, dict[int, Any]()
    for model in models:
        tables = [(model.get_encoder().get_input_embeddings(), sources), (model.get_input_embeddings(), sources)]
        tables += [(model.get_decoder().get_input_embeddings(), targets), (model.get_output_embeddings(), targets)]
        tables += [(module, sources) for name, module in model.named_modules() if name.endswith("shared")]
        output = model.get_output_embeddings().weight
        for layer, rows in tables:
            if (weight := layer.weight) not in resized:
                table = rows.table(weight.data, start, weight is output, generator)
                resized[weight] = nn.Parameter(table, weight.requires_grad)
                resized[resized[weight]] = resized[weight]
            layer.weight = resized[weight]
            setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "num_embeddings", len(rows.old))
            if getattr(layer, "padding_idx", None) == old.pad_token_id:
                layer.padding_idx = new.pad_token_id
        if (bias := getattr(model, "final_logits_bias", None)) is not None:
            is_new = (targets.old < 0).to(bias.device)
            model.final_logits_bias = bias[:, targets.old.clamp(min=0)].masked_fill(is_new, bias.median())
        _renumber(model.generation_config, ids)
        configs |= {id(one.config): one.config for one in (model, model.get_encoder(), model.get_decoder())}
    for config in configs.values():
        _renumber(config, ids)
        config.vocab_size = len(sources.old)
        if hasattr(config, "decoder_vocab_size"):
            config.decoder_vocab_size = len(targets.old)


def train_embeddings(model: PreTrainedModel) -> None:
    """LoRA has frozen them."""
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.requires_grad_(True)
