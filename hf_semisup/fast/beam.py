"""Beam search that finds stock's hypotheses with less work.

The device only extends the beams. The host reads its candidates every few steps, and works out from them which
hypotheses have ended, and when each sentence's search would have stopped.
"""

from math import isqrt

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from hf_semisup.fast.batch import SearchBatch, joined
from hf_semisup.fast.transfer import download
from hf_semisup.models.tokens import Hypothesis

_WORTH_MORE_KERNELS = 1 << 24  # scores in a step; with fewer, an accelerator takes one plain top-k


def best_continuations(log_probs: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` highest of scores[s, b] + log_probs[s, b, v] for each s: their values, b and v.

    Two-stage top-k: the best buckets of the vocabulary by their maxima, which cost far less than a top-k, and then the
    best tokens in them.
    """
    vocabulary = log_probs.shape[2]
    buckets = (isqrt(2 * vocabulary) // 128 + 1) * 128
    depth, rest = divmod(vocabulary, buckets)
    if depth < 4 or count > buckets or (not log_probs.is_cpu and log_probs.numel() < _WORTH_MORE_KERNELS):
        values, found = (log_probs + scores[..., None]).flatten(1).topk(count)
        return values, found // vocabulary, found % vocabulary
    maxima = log_probs[..., : depth * buckets].unflatten(2, (depth, buckets)).amax(2)
    maxima[..., :rest].clamp_(min=log_probs[..., depth * buckets :])
    chosen = (maxima + scores[..., None]).flatten(1).topk(count, sorted=False).indices
    beams = chosen // buckets
    tokens = (chosen % buckets)[..., None] + torch.arange(depth + 1, device=chosen.device) * buckets
    places = (beams[..., None] * vocabulary + tokens.clamp(max=vocabulary - 1)).flatten(1)
    members = log_probs.flatten(1).gather(1, places).view_as(tokens) + scores.gather(1, beams)[..., None]
    members[..., -1].masked_fill_(tokens[..., -1] >= vocabulary, -torch.inf)
    values, found = members.flatten(1).topk(count)
    found = places.gather(1, found)
    return values, found // vocabulary, found % vocabulary


def _candidates(own: Tensor, log_probs: Tensor, scores: Tensor, count: int) -> tuple[Tensor, ...]:
    values, parents, tokens = best_continuations(log_probs, scores, count)
    return values, own.flatten(1).gather(1, tokens.add(parents, alpha=own.shape[2])).to(values.dtype), parents, tokens


class _History:
    """On the host: every step's candidates as a tree, and each sentence's best ended hypotheses in it."""

    def __init__(self, batch: SearchBatch, settings: GenerationConfig) -> None:
        self._batch, self._settings, self._width = batch, settings, settings.num_beams
        shape = len(batch.limits), self._width
        self.is_open = np.ones(shape[0], bool)
        self._ranks, self._ended = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
        self._running = np.zeros(shape, np.int64)
        # Each node's parent, token and log-probability, step by step. Node 0 is the root, and its own parent.
        self._nodes = [(np.zeros(1, np.int64), np.full(1, -1), np.zeros(1))]
        self._node_count = 1

    def add(self, length: int, scores: np.ndarray, indices: np.ndarray) -> None:
        """One step's candidates, best first: [values, log-probabilities] and [parents, tokens, order of running]."""
        rows = np.flatnonzero(self.is_open[self._batch.sentences])
        (values, log_probs), (parents, tokens, order) = scores[:, rows], indices[:, rows]
        sentences, width, penalty = self._batch.sentences[rows], self._width, self._settings.length_penalty
        each, limits = np.arange(len(rows))[:, None], self._batch.limits[sentences]
        nodes = self._node_count + np.arange(tokens.size).reshape(tokens.shape)
        self._nodes.append((self._running[sentences[:, None], parents].ravel(), tokens.ravel(), log_probs.ravel()))
        self._node_count += tokens.size
        self._running[sentences] = nodes[each, order[:, :width]]

        stops = self._batch.is_end(tokens) | (limits <= length)[:, None]
        offered = np.where(stops, values / length**penalty, -np.inf)[:, :width]
        ranks = np.concatenate([self._ranks[sentences], offered], 1)
        best = np.argsort(-ranks, 1, kind="stable")[:, :width]
        self._ranks[sentences] = ranks[each, best]
        self._ended[sentences] = np.concatenate([self._ended[sentences], nodes[:, :width]], 1)[each, best]

        worst, hope = self._ranks[sentences, -1], np.where(stops, -np.inf, values).max(1)
        may_grow = self._settings.early_stopping == "never" and penalty > 0
        is_open = hope / (limits if may_grow else length) ** penalty > worst
        self.is_open[sentences] = is_open & (worst == -np.inf) if self._settings.early_stopping is True else is_open

    def hypotheses(self) -> list[list[Hypothesis]]:
        parents, tokens, log_probs = map(np.concatenate, zip(*self._nodes, strict=True))
        path = [np.where(self._ranks > -np.inf, self._ended, 0)[:, : self._settings.num_return_sequences]]
        while path[-1].any():
            path.append(parents[path[-1]])
        paths = np.stack(path[::-1], 2)
        rows = zip(tokens[paths].tolist(), (paths > 0).sum(2).tolist(), log_probs[paths].sum(2).tolist(), strict=True)
        return [
            [Hypothesis(row[-length:], total) for row, length, total in zip(*sentence, strict=True) if length]
            for sentence in rows
        ]


def beam_search(batch: SearchBatch, settings: GenerationConfig) -> list[list[Hypothesis]]:
    width, history = settings.num_beams, _History(batch, settings)
    count = (1 + np.size(settings.eos_token_id)) * width
    if batch.columns < count:  # one beam will do for the first step, unless it has too few continuations
        batch.widen(width)
    scores = torch.zeros(batch.tokens.shape, device=batch.tokens.device)
    scores[:, 1:].fill_(-torch.inf)
    for steps in batch.rounds():
        found: list[Tensor] = []
        indices: list[Tensor] = []
        for _ in steps:
            blocks = [_candidates(own, changed, scores[rows], count) for rows, own, changed in batch.next_scores()]
            values, log_probs, parents, columns = joined(blocks)
            tokens = batch.tokens_of(columns)
            ranked, order = values.masked_fill(batch.is_end(tokens), -torch.inf).topk(count)
            scores, running = ranked[:, :width], order[:, :width]
            batch.append(tokens.gather(1, running), parents.gather(1, running))
            found += values, log_probs
            indices += parents, tokens, order
        for step, *arrays in zip(steps, *(np.split(one, len(steps)) for one in download(found, indices)), strict=True):
            history.add(step + 1, *arrays)
        if not history.is_open.any():
            break
        scores = scores[batch.keep(history.is_open[batch.sentences])]
    return history.hypotheses()
