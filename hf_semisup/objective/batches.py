"""The text of each step. It depends on the step's total size only, not on how ranks and accumulation split it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from hf_semisup.corpus.batching import BatchSize, EndlessBatches, Position, epoch_batches
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.objective.corpora import Corpora, pair_lengths, sentence_lengths
from hf_semisup.ranks import on_all_ranks


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    """The options that decide a step's text. `SemiSupervisedConfig` explains them."""

    per_device_train_batch_size: int
    monolingual_batch_size: int | None
    batch_tokens: int | None
    gradient_accumulation_steps: int
    train_sampling_strategy: str
    data_seed: int


@dataclass(frozen=True)
class Batch:
    """One rank's text for one accumulation step."""

    pairs: list[Pair]
    monolingual: dict[str, list[str]]
    synthetic: list[Pair]


def step_sizes(pairs: int, sentences: int | None, tokens: int | None, shares: int) -> tuple[BatchSize, BatchSize]:
    """What a whole step takes of the parallel text and of each other text, from the sizes of one of its `shares`."""
    parallel = BatchSize((tokens or pairs) * shares, in_tokens=bool(tokens))
    return parallel, BatchSize(sentences * shares) if sentences else parallel


def steps_per_pass(corpora: Corpora, size: BatchSize) -> float:
    """Over the larger monolingual text."""
    sentences, tokens = corpora.monolingual_size
    return sentences * (tokens if size.in_tokens else 1) / size.count


def steps_per_epoch(corpora: Corpora, size: BatchSize, stream_size: BatchSize) -> int:
    """An epoch is a pass over the parallel text or, where there is none, over the monolingual text."""
    if corpora.pairs:
        return len(size.cut(corpora.lengths.argsort(), corpora.lengths))
    return max(math.ceil(steps_per_pass(corpora, stream_size)), 1)


class StepBatches:
    """A batch sampler over the parallel text, which makes the epochs, and endless streams of the other text."""

    def __init__(
        self,
        corpora: Corpora,
        settings: BatchSettings,
        rank: int,
        world_size: int,
        positions: dict[str, dict[str, int]],
        steps_done: Callable[[], int],
    ) -> None:
        self._corpora, self._settings, self._steps_done = corpora, settings, steps_done
        self._shares = world_size * settings.gradient_accumulation_steps
        self._own_shares = [slice(share, None, self._shares) for share in range(rank, self._shares, world_size)]
        sizes = settings.per_device_train_batch_size, settings.monolingual_batch_size, settings.batch_tokens
        self.size, self.stream_size = step_sizes(*sizes, self._shares)
        self._epoch_batches = lru_cache(1)(self._draw_epoch)
        self._epoch_steps = len(self._epoch_batches(0))

        def stream(name: str, one_pass: Any, measure: Any) -> EndlessBatches[Any]:
            size, position = self.stream_size, Position(**positions.get(name, {}))
            seed = f"{settings.data_seed}/{name}"
            order = "random" if settings.train_sampling_strategy == "random" else "group_by_length"
            shared = partial(on_all_ranks, measure)
            return EndlessBatches(one_pass, shared, corpora.max_tokens, size, seed, f"the {name} text", position, order)

        self.streams: dict[str, EndlessBatches[Any]] = {}
        for side, text in corpora.monolingual.items():
            self.streams[side] = stream(side, text.shuffled, partial(sentence_lengths, *corpora.directions_of(side)))
        if pairs := corpora.synthetic:

            def shuffled(seed: str) -> Iterator[Pair]:
                return iter(pairs.select(np.random.default_rng(list(seed.encode())).permutation(len(pairs))))

            self.streams["synthetic"] = stream("synthetic", shuffled, partial(pair_lengths, corpora.model))

    def _draw_epoch(self, epoch: int) -> list[np.ndarray]:
        if not self._corpora.pairs:
            return [np.zeros(0, np.int64)] * steps_per_epoch(self._corpora, self.size, self.stream_size)
        seed = f"{self._settings.data_seed}/parallel/{epoch}"
        return epoch_batches(self._corpora.lengths, self.size, self._settings.train_sampling_strategy, seed)

    def __len__(self) -> int:
        return self._epoch_steps * len(self._own_shares)

    def __iter__(self) -> Iterator[list[int]]:
        for indices in self._epoch_batches(self._steps_done() // self._epoch_steps):
            yield from self._own_indices(indices)

    def _own_indices(self, indices: np.ndarray) -> list[list[int]]:
        return [indices[share].tolist() for share in self._own_shares]

    def loader(self) -> DataLoader[Any]:
        """Of this rank's pairs. With a generator of its own, it leaves dropout's random numbers alone."""
        pairs: Any = self._corpora.pairs
        return DataLoader(pairs, batch_sampler=self, collate_fn=list, generator=torch.Generator())

    def completed(self, pairs: list[list[Pair]], is_joint: bool) -> list[Batch]:
        """One step's batches from the loader, with their shares of the other text if the step is joint."""
        return self._shared(pairs, {name: next(stream) for name, stream in self.streams.items() if is_joint})

    def upcoming(self, step: int, is_joint: bool) -> list[Batch]:
        """Those that the next step will have. It draws nothing."""
        epoch, number = divmod(step, self._epoch_steps)
        shares = self._own_indices(self._epoch_batches(epoch)[number])
        pairs = [[self._corpora.pairs[index] for index in share] for share in shares]
        return self._shared(pairs, {name: stream.peek(1)[0] for name, stream in self.streams.items() if is_joint})

    def _shared(self, pairs: list[list[Pair]], drawn: dict[str, list[Any]]) -> list[Batch]:
        synthetic = drawn.pop("synthetic", [])
        return [
            Batch(own, {side: sentences[share] for side, sentences in drawn.items()}, synthetic[share])
            for own, share in zip(pairs, self._own_shares, strict=True)
        ]
