"""Search with one beam."""

import numpy as np
import torch
from torch import Tensor

from hf_semisup.fast.batch import SearchBatch, joined
from hf_semisup.fast.transfer import download
from hf_semisup.models.tokens import Hypothesis


def _best(own: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    # On a CPU, numpy's argmax is ten times as fast as torch's.
    tokens = torch.from_numpy(scores.float().numpy().argmax(2)) if scores.is_cpu else scores.argmax(2)
    return own[:, 0].gather(1, tokens), tokens


def greedy_search(batch: SearchBatch) -> list[list[Hypothesis]]:
    written = np.zeros((batch.max_steps, len(batch.limits)), np.int64)
    lengths, totals = batch.limits.copy(), np.zeros(len(batch.limits))
    for steps in batch.rounds():
        log_probs, tokens = [], []
        for _ in steps:
            log_prob, columns = joined([_best(own, scores) for _, own, scores in batch.next_scores()])
            log_probs.append(log_prob)
            tokens.append(batch.tokens_of(columns))
            batch.append(tokens[-1])
        sentences = batch.sentences
        for step, values, chosen in zip(steps, *(one[..., 0] for one in download(log_probs, tokens)), strict=True):
            is_open = step < lengths[sentences]
            written[step, sentences] = chosen
            totals[sentences[is_open]] += values[is_open]
            lengths[sentences[is_open & batch.is_end(chosen)]] = step + 1
        is_open = steps.stop < lengths[sentences]
        if not is_open.any():
            break
        batch.keep(is_open)
    rows = zip(written[: lengths.max()].T.tolist(), lengths.tolist(), totals.tolist(), strict=True)
    return [[Hypothesis(row[:length], total)] for row, length, total in rows]
