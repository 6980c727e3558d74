"""How much a translation's round trip counts, in training and in decoding alike."""

from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

Value = TypeVar("Value", float, Tensor)

ROUND_TRIP_KEY = "round_trip"  # of a model's saved settings: the beams and weights that dev chose
SHARPNESS = 2.0  # the inverse temperature of a calibrated posterior


@dataclass(frozen=True)
class RoundTripWeights:
    """The defaults lie amid those that dev sets have chosen, and serve where there is none."""

    reconstruction: float = 0.4
    length: float = 0.2

    def score(self, log_prob: Value, reverse_log_prob: Value, tokens: Value) -> Value:
        """From log P(output | input), log P(input | output) and the output's tokens."""
        return log_prob + self.reconstruction * reverse_log_prob + self.length * tokens
