"""The output layer, in blocks small enough for the processor's cache."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from hf_semisup.fast.kernels import large_cast, large_empty
from hf_semisup.fast.linear import compute_dtype, product

# Logits made at once, and kept for the backward pass. Past the second figure they are made again instead.
_CPU_LOGITS = (1 << 21, 1 << 26)
_GPU_LOGITS = (1 << 27, 1 << 28)
_MIN_ROWS = 128
_FLATTENING = 0.75


@dataclass(frozen=True)
class OutputLayer:
    """logits = (hidden * scale) @ weight.T + bias. Make a new one when the weights or the precision change."""

    weight: Tensor
    bias: Tensor | None
    scale: float

    @classmethod
    def of(cls, model: PreTrainedModel) -> "OutputLayer":
        bias = getattr(model, "final_logits_bias", None)
        scaled = getattr(model.config, "scale_decoder_outputs", False)
        return cls(
            model.get_output_embeddings().weight,
            bias[0] if bias is not None and (not bias.is_cpu or bias.any()) else None,
            model.config.d_model**-0.5 if scaled else 1.0,
        )

    @cached_property
    def cast_weight(self) -> Tensor:
        return large_cast(self.weight, compute_dtype(self.weight))

    @cached_property
    def dtype(self) -> torch.dtype:
        """Of the log-probabilities. float16 cannot hold small probabilities, and a GPU is not short of time."""
        dtype = compute_dtype(self.weight)
        return dtype if self.weight.is_cpu and dtype != torch.float16 else torch.promote_types(dtype, torch.float32)

    @cached_property
    def _rows(self) -> tuple[int, int]:
        limits = _CPU_LOGITS if self.weight.is_cpu else _GPU_LOGITS
        block, kept = (max(limit // len(self.weight) // _MIN_ROWS, 1) * _MIN_ROWS for limit in limits)
        return block, kept

    @property
    def block_rows(self) -> int:
        return self._rows[0]

    def buffer(self, rows: int) -> Tensor:
        return large_empty((rows, len(self.weight)), self.weight, self.dtype)

    def log_softmax(self, hidden: Tensor, out: Tensor) -> Tensor:
        """Fill `out` [rows, vocabulary] from `hidden` [rows, width], without gradients."""
        hidden = hidden if self.scale == 1 else hidden * self.scale
        for block, into in zip(hidden.split(self._rows[0]), out.split(self._rows[0]), strict=True):
            torch.log_softmax(product(block, self.cast_weight, self.bias).to(self.dtype), -1, out=into)
        return out

    def sampled(self, labels: Tensor, size: int) -> tuple["OutputLayer", Tensor]:
        """An output layer of at least `size` tokens, the labels among them, and the labels' places in it.

        Tokens are drawn by their bias, which in new models is their frequency. Each stands for those that were not
        drawn, so that the softmax's sum is right on average. Priority sampling gives few shapes for oneDNN to compile.
        """
        size = -(-size // _MIN_ROWS) * _MIN_ROWS
        if size >= len(self.weight):
            return self, labels
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        log_proposal = (bias * _FLATTENING).index_fill(0, labels, torch.inf)
        priorities, drawn = (log_proposal + torch.empty_like(log_proposal).exponential_()).topk(size + 1)
        kept = drawn[:-1].sort().values
        log_chances = (log_proposal[kept] - priorities[-1]).clamp(max=0)
        smaller = OutputLayer(self.weight.index_select(0, kept), bias[kept] - log_chances, self.scale)
        return smaller, torch.searchsorted(kept, labels)

    def token_log_probs(self, hidden: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """log P(label) for each row. Its gradient is that of the label-smoothed score."""
        block, kept = self._rows
        if not (torch.is_grad_enabled() and (hidden.requires_grad or self.weight.requires_grad)):
            buffer = self.buffer(min(block, len(hidden)))
            parts = zip(hidden.split(block), labels[:, None].split(block), strict=True)
            found = torch.cat([self.log_softmax(rows, buffer[: len(rows)]).gather(1, wanted) for rows, wanted in parts])
            return _widened(found[:, 0])
        if len(hidden) <= kept:
            return _TokenLogProbs.apply(hidden, self.weight, labels, smoothing, self)
        return torch.cat(
            [
                checkpoint(_TokenLogProbs.apply, rows, self.weight, wanted, smoothing, self, use_reentrant=False)
                for rows, wanted in zip(hidden.split(kept), labels.split(kept), strict=True)
            ]
        )


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


class _TokenLogProbs(torch.autograd.Function):
    """Keeps one [rows, vocabulary] array, probabilities minus targets, where autograd would make five."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, smoothing: float, layer: OutputLayer
    ) -> Tensor:
        errors = layer.log_softmax(hidden, layer.buffer(len(hidden)))
        log_probs = _widened(errors.gather(1, labels[:, None]))
        errors.exp_()
        rows = torch.arange(len(labels), device=labels.device)  # on a CPU, `scatter_` would widen a copy of the array
        errors[rows, labels] = (log_probs[:, 0].expm1() + smoothing).to(errors.dtype)
        if smoothing:
            errors.sub_(smoothing / len(weight))
        ctx.save_for_backward(hidden, layer.cast_weight, errors.to(compute_dtype(weight)))
        ctx.scale, ctx.dtype = layer.scale, weight.dtype
        return log_probs[:, 0].clone()

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, errors = ctx.saved_tensors
        factor = incoming[:, None] * -ctx.scale
        for_hidden = (errors @ weight).to(hidden.dtype) * factor
        if not ctx.needs_input_grad[1]:
            return for_hidden, None, None, None, None
        for_weight = torch.mm(errors.T, (hidden * factor).to(errors.dtype), out=large_empty(weight.shape, weight))
        return for_hidden, large_cast(for_weight, ctx.dtype), None, None, None
