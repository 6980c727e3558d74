"""One search for the latents of several steps. A large batch of like lengths costs far less for each sentence."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hf_semisup.decoding.latents import Candidate, LatentSource
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.ranks import on_all_ranks


@dataclass(frozen=True)
class SearchAhead:
    """`stored` goes into checkpoints, and every rank has all of it, so that a resumed run takes the same latents.

    With `keeps_all`, a sentence that comes again is not searched again.
    """

    inner: LatentSource
    stored: dict[str, Any]
    keeps_all: bool

    @property
    def translator(self) -> Direction:
        return self.inner.translator

    def advance(self, k: int, upcoming: Callable[[], list[list[str]]]) -> None:
        """Before each step. `upcoming` gives its sentences and those of the next steps. The ranks share the search."""
        if not self.stored.get("steps_left") or self.stored["k"] != k:
            self._search(k, upcoming())
        self.stored["steps_left"] -= 1

    def _search(self, k: int, batches: list[list[str]]) -> None:
        def work(sentences: list[str]) -> list[list[dict[str, Any]]]:
            found = self.inner.candidates(sentences, self.translator.encode_sources(sentences))
            return [[vars(one) for one in row] for row in found]

        kept = self.stored["found"] if self.keeps_all and self.stored.get("k") == k else {}
        new = [one for one in dict.fromkeys(chain(*batches)) if one not in kept]
        found = kept | dict(zip(new, on_all_ranks(work, new), strict=True))
        self.stored.update(steps_left=len(batches), k=k, found=found)

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        return [[Candidate(**fields) for fields in self.stored["found"][sentence]] for sentence in sentences]
