"""A search's output layer: the log-probabilities of the next token."""

from dataclasses import dataclass
from functools import cached_property
from math import e, log2

import torch
from torch import Tensor

from hf_semisup.fast.kernels import Function
from hf_semisup.fast.linear import gains_from_int8, int8_linear, packed_linear
from hf_semisup.fast.output_layer import OutputLayer

_NEGLIGIBLE_PRIOR = 1e-4  # of all the tokens that a shortlist leaves out, together
_SAFE_SUMS = 2.0**-80, 2.0**120


def _log_softmax_in_place(logits: Tensor) -> Tensor:
    """A CPU's `exp2` is far quicker than its softmax. It needs no shift by the maximum unless the logits are large."""
    if logits.is_cpu and logits.dtype == torch.float32:
        sums = (logits * log2(e)).exp2_().sum(1, keepdim=True)
        if sums.equal(sums.clamp(*_SAFE_SUMS)):
            return logits.sub_(sums.log_())
    return torch.log_softmax(logits, 1, out=logits)


@dataclass(frozen=True)
class NextTokens:
    """Make a new one when the weights or the precision change."""

    layer: OutputLayer
    is_approximate: bool  # allows int8 products and a shortlist
    tokens: Tensor | None = None  # which token each column stands for, if it is a shortlist

    @cached_property
    def _project(self) -> Function:
        weight, bias = self.layer.weight, self.layer.bias
        if self.is_approximate and gains_from_int8(weight):
            # A softmax ignores what all rows have in common, and in T5 that would take up most of the bits.
            return int8_linear(weight, bias, weight.mean(0))
        return packed_linear(weight, bias)

    def log_probs(self, hidden: Tensor) -> Tensor:
        """[rows, width] to [rows, columns]."""
        logits = self._project(hidden if self.layer.scale == 1 else hidden * self.layer.scale)
        return _log_softmax_in_place(logits.to(torch.promote_types(logits.dtype, self.layer.dtype)))

    @cached_property
    def shortlist(self) -> "NextTokens":
        """Without the tokens that the bias all but rules out: in a new model, those of the other language."""
        weight, bias = self.layer.weight, self.layer.bias
        if bias is None or not self.is_approximate:
            return self
        priors, order = bias.double().softmax(0).sort(stable=True)
        kept = order[priors.cumsum(0) > _NEGLIGIBLE_PRIOR].sort().values
        return NextTokens(OutputLayer(weight[kept], bias[kept], self.layer.scale), True, kept)
