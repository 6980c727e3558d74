"""A new model's fixed output bias, which keeps each direction in its own language."""

from collections.abc import Iterable

import torch
from torch import Tensor

from hf_semisup.models.direction import Tokens
from hf_semisup.models.tokens import flat_tokens

_PENALTY_PER_LOG_COUNT = 3.0
_MAX_PENALTY = 10.0


def _counts(rows: Iterable[Tokens], vocabulary: int) -> Tensor:
    return torch.bincount(torch.from_numpy(flat_tokens(rows)), minlength=vocabulary)


def output_biases(pairs: list[tuple[Tokens, Tokens]], others: list[Tokens], vocabulary: int) -> Tensor:
    """[2, vocabulary]: for writing the pairs' first language, and their second. `others` are sentences of either.

    It is each token's log frequency, which the first steps would otherwise spend time on. A token that only the other
    language has is lowered further: its embedding lies beside its translation's, and a sampled softmax seldom corrects
    the mistake. The oftener the other language has it, the surer it is that this one has no use for it.
    """
    parallel = torch.stack([_counts(side, vocabulary) for side in zip(*pairs, strict=True)])
    frequencies = (parallel + 1).log()
    leaning = (frequencies.log_softmax(1)[1] - frequencies.log_softmax(1)[0]).tolist()
    sides: tuple[list[Tokens], list[Tokens]] = [], []
    for row in others:
        sides[sum(leaning[token] for token in row) > 0].append(row)
    seen = parallel + torch.stack([_counts(side, vocabulary) for side in sides])
    penalties = (_PENALTY_PER_LOG_COUNT * seen.flip(0).log1p()).clamp(max=_MAX_PENALTY) * (seen == 0)
    return frequencies - frequencies.mean(1, keepdim=True) - penalties
