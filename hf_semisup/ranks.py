"""Work that the ranks share."""

from collections.abc import Callable
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import gather_object

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_all_ranks(work: Callable[[list[Item]], list[Result]], items: list[Item]) -> list[Result]:
    """A result for each item, on every rank. All must call it with the same items, and each works on its own share."""
    state = PartialState()
    own = items[state.process_index :: state.num_processes]
    shares = gather_object([work(own) if own else []])
    return [shares[index % len(shares)][index // len(shares)] for index in range(len(items))]
