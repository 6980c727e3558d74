"""Averages for the log, the same however a step is split."""

from collections import defaultdict

from accelerate.utils import gather_object
from torch import Tensor


class Meter:
    """Named ratios whose two sums grow separately. Tensors stay on their device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, list[Tensor | float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, name: str, amount: Tensor | float, out_of: Tensor | float) -> None:
        sums = self._sums[name]
        sums[0], sums[1] = sums[0] + amount, sums[1] + out_of

    def read(self, clears: bool = True) -> dict[str, float]:
        """The ratios over all ranks since the last reading. Every rank must call it."""
        own = [(name, float(amount), float(out_of)) for name, (amount, out_of) in self._sums.items()]
        if clears:
            self._sums.clear()
        totals = Meter()
        for entry in gather_object(own):
            totals.add(*entry)
        return {name: float(amount / out_of) for name, (amount, out_of) in sorted(totals._sums.items()) if out_of}
