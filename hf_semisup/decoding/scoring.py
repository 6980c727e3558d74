"""Teacher-forced scoring: log P(target | source), summed over tokens, EOS included."""

import torch
from torch import Tensor

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.decoding.backends import backend_for, eval_mode
from hf_semisup.fast.transfer import upload
from hf_semisup.models.direction import Direction
from hf_semisup.models.tokens import Example, PaddedExamples, token_count

CPU_SLICE_TOKENS = 3_072


def log_probs(
    direction: Direction,
    examples: list[Example],
    *,
    smoothing: float = 0.0,
    sampled: int = 0,
    word_dropout: float = 0.0,
) -> Tensor:
    """[examples] log-probabilities. With `smoothing` the values stay, and the gradient is label-smoothed.

    With `sampled`, the fast path estimates them from so many tokens beside the examples' own.
    `word_dropout` is the share of tokens that the model reads as padding, in the source and in the target so far.
    """
    rows = PaddedExamples.of(direction, examples, word_dropout)
    with backend_for(direction) as backend:
        return backend.log_probs(direction, rows, smoothing, sampled)


def eval_log_probs(
    direction: Direction, examples: list[Example], slice_tokens: int = CPU_SLICE_TOKENS, sampled: int = 0
) -> Tensor:
    """The same without dropout or gradients, for any number of examples."""
    with eval_mode(direction.model):
        parts = [
            log_probs(direction, part, sampled=sampled) for part in chunks_within(examples, token_count, slice_tokens)
        ]
    return torch.cat(parts) if parts else torch.zeros(0, device=direction.model.device)


def completed_log_probs(
    direction: Direction, examples: list[Example], known: list[float | None], slice_tokens: int = CPU_SLICE_TOKENS
) -> Tensor:
    """`known` holds the scores that a search found. Only the examples for which it has None are scored."""
    missing = [index for index, value in enumerate(known) if value is None]
    arrays = torch.tensor([value or 0.0 for value in known]), torch.tensor(missing, dtype=torch.long)
    scores, places = upload(arrays, direction.model.device)
    found = eval_log_probs(direction, [examples[index] for index in missing], slice_tokens)
    return scores.index_copy(0, places, found.to(scores))
