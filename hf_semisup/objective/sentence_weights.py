"""A weight on each monolingual sentence, so that one whose round trip fails teaches less."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import TrainerCallback


class SentenceWeights(TrainerCallback):
    """From 1 - `spread` to 1 + `spread`, by a score's quantile in a normal fit to its side's scores in the last step.

    The last step's are known on every rank, so the weights are the same however a step is split. `moments` holds each
    side's mean and standard deviation, and goes into checkpoints.
    """

    def __init__(self, spread: float, moments: dict[str, list[float]]) -> None:
        self._spread, self._moments = spread, moments
        self._scores: dict[str, list[Tensor]] = defaultdict(list)

    def __call__(self, side: str, scores: Tensor) -> Tensor:
        self._scores[side].append(scores)
        if side not in self._moments:
            return torch.ones_like(scores)
        mean, deviation = self._moments[side]
        return 1 + self._spread * (2 * torch.special.ndtr((scores - mean) / deviation) - 1)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if not self._spread:
            return
        ranks = gather_object([{side: torch.cat(parts).tolist() for side, parts in self._scores.items()}])
        self._scores.clear()
        for side in {side for rank in ranks for side in rank}:
            scores = np.concatenate([rank.get(side, []) for rank in ranks])
            if np.isfinite(scores).all() and scores.std() > 0:
                self._moments[side] = [float(scores.mean()), float(scores.std())]
