"""Batches of sentences of similar length."""

import random
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Generic, TypeVar

import numpy as np

from hf_semisup.errors import InputError

Item = TypeVar("Item")

_BATCHES_SORTED_TOGETHER = 32
_BATCHES_PER_LONG_ONE = 16
_USUAL_SENTENCE_TOKENS = 16


def chunks_within(items: Iterable[Item], cost: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive runs that cost at most `budget`. An item that costs more stands alone."""
    run: list[Item] = []
    spent = 0
    for item in items:
        price = cost(item)
        if run and spent + price > budget:
            yield run
            run, spent = [], 0
        run.append(item)
        spent += price
    if run:
        yield run


@dataclass(frozen=True)
class BatchSize:
    """What one optimiser step takes from a corpus, over all ranks: so many sentences, or so many tokens."""

    count: int
    in_tokens: bool = False

    def cut(self, order: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        if not self.in_tokens:
            return [order[start : start + self.count] for start in range(0, len(order), self.count)]
        totals, batches, start = lengths[order].cumsum(dtype=np.int64), [], 0
        while start < len(order):
            end = max(int(totals.searchsorted((totals[start - 1] if start else 0) + self.count, "right")), start + 1)
            batches.append(order[start:end])
            start = end
        return batches


def epoch_batches(lengths: np.ndarray, size: BatchSize, strategy: str, seed: str) -> list[np.ndarray]:
    """One pass over a corpus, as indices. `strategy` is a value of `train_sampling_strategy`."""
    generator = random.Random(seed)
    indices = array("q", range(len(lengths)))
    if strategy != "sequential":
        generator.shuffle(indices)
    order = np.frombuffer(indices, np.int64)
    if strategy != "group_by_length":
        return size.cut(order, lengths)
    batches = size.cut(order[lengths[order].argsort(kind="stable")], lengths)
    generator.shuffle(batches)
    return batches


@dataclass(frozen=True)
class Position:
    """Where a stream stands: the start of the lines that were sorted together, and the batches taken from them."""

    epoch: int = 0
    line: int = 0
    batches: int = 0
    too_long: int = 0  # lines skipped before these


class EndlessBatches(Generic[Item]):
    """Batches from pass after pass over a corpus. Every rank draws the same ones, and takes its share of each.

    `one_pass` gives the corpus in the order of a seed, and `measure` gives token counts.
    """

    def __init__(
        self,
        one_pass: Callable[[str], Iterable[Item]],
        measure: Callable[[list[Item]], list[int]],
        max_tokens: int,
        size: BatchSize,
        seed: str,
        name: str,
        position: Position,
        strategy: str = "group_by_length",
    ) -> None:
        self._one_pass, self._measure, self._max_tokens = one_pass, measure, max_tokens
        self._size, self._seed, self._name, self._strategy = size, seed, name, strategy
        self.position = position
        self.too_long = position.too_long
        self._batches = self._draw(position)
        self._drawn: deque[tuple[list[Item], Position]] = deque()

    def __next__(self) -> list[Item]:
        self.peek(1)
        batch, self.position = self._drawn.popleft()
        return batch

    def peek(self, batches: int) -> list[list[Item]]:
        """The next batches, which stay to be drawn."""
        self._drawn.extend(islice(self._batches, max(batches - len(self._drawn), 0)))
        return [batch for batch, _ in islice(self._drawn, batches)]

    def _lines(self, start: Position) -> Iterator[tuple[Item | None, int, int]]:
        """Each line with the place after it, and None at the end of each pass."""
        for epoch in count(start.epoch):
            for number, item in enumerate(self._one_pass(f"{self._seed}/{epoch}"), 1):
                if epoch > start.epoch or number > start.line:
                    yield item, epoch, number
            yield None, epoch + 1, 0

    def _pool(self, lines: Iterator[tuple[Item | None, int, int]]) -> tuple[list[Item], list[int], Position]:
        """The next lines to sort together. It ends with the pass, so that a small corpus is not sorted with itself."""
        unit = max(self._size.count // _USUAL_SENTENCE_TOKENS, 1) if self._size.in_tokens else self._size.count
        wanted = unit * _BATCHES_SORTED_TOGETHER
        items: list[Item] = []
        lengths: list[int] = []
        unmeasured: list[Item] = []
        empty_passes = 0
        while len(items) < wanted:
            item, epoch, number = next(lines)
            if item is not None:
                unmeasured.append(item)
            if unmeasured and (item is None or len(items) + len(unmeasured) == wanted):
                for candidate, length in zip(unmeasured, self._measure(unmeasured), strict=True):
                    if length > self._max_tokens:
                        self.too_long += 1
                        continue
                    items.append(candidate)
                    lengths.append(length)
                    empty_passes = 0
                unmeasured = []
            if item is None:
                empty_passes += 1
                if empty_passes > 2:
                    raise InputError(
                        f"No line of {self._name} passes the filters and has at most {self._max_tokens} tokens."
                    )
                if items:
                    wanted = len(items) if self._size.in_tokens else len(items) + -len(items) % unit
        return items, lengths, Position(epoch, number, too_long=self.too_long)

    def _cut(self, lengths: np.ndarray, seed: str) -> list[np.ndarray]:
        if self._strategy != "random":
            return epoch_batches(lengths, self._size, self._strategy, seed)
        # A search lasts as long as its longest sentence, so the longest few keep to batches of their own.
        by_length = self._size.cut(lengths.argsort(kind="stable"), lengths)
        mixed_count = len(by_length) - len(by_length) // _BATCHES_PER_LONG_ONE
        mixed = np.concatenate(by_length[:mixed_count])
        batches = [mixed[batch] for batch in epoch_batches(lengths[mixed], self._size, "random", seed)]
        return random.Random(seed).sample(batches + by_length[mixed_count:], len(by_length))

    def _draw(self, position: Position) -> Iterator[tuple[list[Item], Position]]:
        """Each batch with the position after it."""
        lines = self._lines(position)
        while True:
            items, lengths, following = self._pool(lines)
            seed = f"{self._seed}/{position.epoch}/{position.line}"
            for batch in self._cut(np.array(lengths), seed)[position.batches :]:
                position = replace(position, batches=position.batches + 1)
                yield [items[index] for index in batch], position
            position = following
