"""The latents of monolingual sentences: the top k translations of each, as text."""

from dataclasses import dataclass
from typing import Any, Protocol

from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.search.generation import search, settings_of

_SAMPLED_FROM_TOP = 10


@dataclass(frozen=True)
class Candidate:
    text: str
    ended: bool
    # What the live search found, which saves scoring it again if its text gives the same tokens.
    tokens: Tokens | None = None
    log_prob: float | None = None


class LatentSource(Protocol):
    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        """Up to k for each sentence, best first. `sources` are the sentences in the translator's tokens."""


@dataclass(frozen=True)
class LiveSearch:
    """Asks the translator as it is now."""

    translator: Direction
    k: int
    sampled: bool = False

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        translator = self.translator
        kind: dict[str, Any] = {"num_beams": self.k, "do_sample": False, "early_stopping": True, "length_penalty": 1.0}
        if self.sampled:
            kind = {"num_beams": 1, "do_sample": True, "top_k": _SAMPLED_FROM_TOP}
        settings = settings_of(translator, num_return_sequences=self.k, forced_eos_token_id=None, **kind)
        limits = [min(2 * len(source) + 6, translator.max_tokens) for source in sources]
        found = search(translator, sources, limits, settings)
        texts = iter(translator.decode([hypothesis.tokens for hypotheses in found for hypothesis in hypotheses]))
        return [
            [Candidate(next(texts), one.tokens[-1] in translator.end_tokens, one.tokens, one.log_prob) for one in row]
            for row in found
        ]
