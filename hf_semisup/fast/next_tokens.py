"""A search's output layer: the log-probabilities of the next token."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import torch
from torch import Tensor

from hf_semisup.fast.kernels import Function
from hf_semisup.fast.linear import compute_dtype, gains_from_int8, int8_linear, packed_linear
from hf_semisup.fast.output_layer import OutputLayer

_NEGLIGIBLE_PRIOR = 1e-4  # of all the tokens that a shortlist leaves out, together
_CACHED_LOGITS = 1 << 17
_SAFE_SUMS = 2.0**-80, 2.0**120


def _log_softmax_of_bits(logits: Tensor) -> Tensor:
    """In place, from logits to base 2. `exp2` needs no shift by the maximum unless they are large."""
    blocks = logits.split(max(_CACHED_LOGITS // logits.shape[1], 1))
    sums = torch.cat([rows.exp2().sum(1, keepdim=True) for rows in blocks])
    if sums.equal(sums.clamp(*_SAFE_SUMS)):
        return torch.add(sums.log_().neg_(), logits, alpha=log(2), out=logits)
    return torch.log_softmax(logits.mul_(log(2)), 1, out=logits)


@dataclass(frozen=True)
class NextTokens:
    """Make a new one when the weights or the precision change."""

    layer: OutputLayer
    is_approximate: bool  # allows int8 products and a shortlist
    tokens: Tensor | None = None  # which token each column stands for, if it is a shortlist

    @cached_property
    def log_probs(self) -> Function:
        """From [rows, width] to [rows, columns]."""
        weight, bias, dtype = self.layer.weight, self.layer.bias, self.layer.dtype
        is_int8 = self.is_approximate and gains_from_int8(weight)
        in_bits = is_int8 or (weight.is_cpu and compute_dtype(weight) == torch.float32)  # `exp2` is far quicker there
        unit = 1 / log(2) if in_bits else 1.0
        bias, scale = None if bias is None else bias * unit, self.layer.scale * unit
        # A softmax ignores what all rows have in common, and in T5 that would take up most of int8's bits.
        project = int8_linear(weight, bias, weight.mean(0)) if is_int8 else packed_linear(weight, bias)

        def log_probs(hidden: Tensor) -> Tensor:
            logits = project(hidden if scale == 1 else hidden * scale)
            return _log_softmax_of_bits(logits) if in_bits else logits.log_softmax(1, dtype=dtype)

        return log_probs

    @cached_property
    def shortlist(self) -> "NextTokens":
        """Without the tokens that the bias all but rules out: in a new model, those of the other language."""
        weight, bias = self.layer.weight, self.layer.bias
        if bias is None or not self.is_approximate:
            return self
        priors, order = bias.double().softmax(0).sort(stable=True)
        kept = order[priors.cumsum(0) > _NEGLIGIBLE_PRIOR].sort().values
        return NextTokens(OutputLayer(weight[kept], bias[kept], self.layer.scale), True, kept)
