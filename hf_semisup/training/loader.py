"""The batches of each step. They depend on the step's total size only, not on how ranks and accumulation split it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.batching import BatchSize, EndlessBatches, Position, epoch_batches
from hf_semisup.corpus.cleaning import Sieve
from hf_semisup.corpus.parallel import Pair
from hf_semisup.models.pair import TranslationPair
from hf_semisup.training.corpora import ROUTES, Corpora, pair_lengths, sentence_lengths


@dataclass(frozen=True)
class Batch:
    """One rank's text for one accumulation step."""

    pairs: list[Pair]
    monolingual: dict[str, list[str]]
    synthetic: list[Pair]


class StepLoader:
    """Stands in for the Trainer's data loader. An epoch is one pass over the parallel text."""

    def __init__(
        self,
        corpora: Corpora,
        model: TranslationPair,
        args: SemiSupervisedConfig,
        positions: dict[str, Position],
        is_joint: Callable[[], bool],
        is_over: Callable[[], bool],
    ) -> None:
        self.dataset = corpora.pairs
        self._lengths, self._args, self._is_joint, self._is_over = corpora.lengths, args, is_joint, is_over
        self._seed = args.seed if args.data_seed is None else args.data_seed
        self._shares = args.world_size * args.gradient_accumulation_steps
        self.size = self._step_size(None)
        self._epoch = self._skipped_steps = 0
        self._steps = len(self._epoch_batches())

        def stream(name: str, one_pass: Any, keeps: Any, measure: Any) -> EndlessBatches[Any]:
            size, position = self._step_size(args.monolingual_batch_size), positions.get(name, Position())
            seed = f"{self._seed}/{name}"
            order = "random" if args.train_sampling_strategy == "random" else "group_by_length"
            return EndlessBatches(
                one_pass, keeps, measure, corpora.max_tokens, size, seed, f"the {name} text", position, order
            )

        self.streams: dict[str, EndlessBatches[Any]] = {}
        for side, filtered in corpora.monolingual.items():
            translator, reconstructor = (model.directions[role] for role in ROUTES[side])
            measure = partial(sentence_lengths, translator, reconstructor)
            self.streams[side] = stream(side, filtered.text.shuffled, Sieve(filtered.rules).keeps, measure)
        if pairs := corpora.synthetic:

            def shuffled(seed: str) -> Iterator[Pair]:
                return iter(pairs.select(np.random.default_rng(list(seed.encode())).permutation(len(pairs))))

            self.streams["synthetic"] = stream("synthetic", shuffled, bool, partial(pair_lengths, model))

    def _step_size(self, sentences: int | None) -> BatchSize:
        if sentences is None and self._args.batch_tokens:
            return BatchSize(self._args.batch_tokens * self._shares, in_tokens=True)
        return BatchSize((sentences or self._args.train_batch_size) * self._shares)

    def _epoch_batches(self) -> list[np.ndarray]:
        seed = f"{self._seed}/parallel/{self._epoch}"
        return epoch_batches(self._lengths, self.size, self._args.train_sampling_strategy, seed)

    def __len__(self) -> int:
        return self._steps * self._args.gradient_accumulation_steps

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def skip(self, batches: int) -> None:
        """Begin the next epoch part-way. The streams know their own positions."""
        self._skipped_steps = batches // self._args.gradient_accumulation_steps

    def __iter__(self) -> Iterator[Batch]:
        skipped, self._skipped_steps = self._skipped_steps, 0
        for indices in self._epoch_batches()[skipped:]:
            if self._is_over():
                return
            pairs = [self.dataset[index] for index in indices]
            drawn = {name: next(stream) for name, stream in self.streams.items()} if self._is_joint() else {}
            for share in range(self._args.process_index, self._shares, self._args.world_size):
                own = {name: items[share :: self._shares] for name, items in drawn.items()}
                synthetic = own.pop("synthetic", [])
                yield Batch(pairs[share :: self._shares], own, synthetic)
