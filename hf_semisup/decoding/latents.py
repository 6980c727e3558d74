"""The latents of monolingual sentences: the top k translations of each, as text."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from hf_semisup.decoding.scoring import completed_log_probs
from hf_semisup.decoding.search import search
from hf_semisup.models.direction import Direction, Tokens

_SAMPLED_FROM_TOP = 10


@dataclass(frozen=True)
class Candidate:
    """What a search proposes, before the guards have seen it."""

    text: str
    ended: bool
    # What the live search found, which saves scoring it again if its text gives the same tokens.
    tokens: Tokens | None = None
    log_prob: float | None = None
    source: Tokens | None = None  # the input that proposed it, if that was not the sentence itself


class LatentSource(Protocol):
    """A live translator, a frozen one, or either with back-off."""

    @property
    def translator(self) -> Direction:
        """The model that searches."""

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        """Up to k for each sentence, best first. `sources` are the sentences in the translator's tokens."""


@dataclass(frozen=True)
class LiveSearch:
    """Asks the translator as it is now."""

    translator: Direction
    k: int
    sampled: bool = False
    approximate: bool = field(default=False, kw_only=True)  # see `search`

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        translator = self.translator
        kind: dict[str, Any] = {"num_beams": self.k, "do_sample": False, "early_stopping": True, "length_penalty": 1.0}
        if self.sampled:
            kind = {"num_beams": 1, "do_sample": True, "top_k": _SAMPLED_FROM_TOP}
        settings = translator.generation_settings(num_return_sequences=self.k, forced_eos_token_id=None, **kind)
        limits = [min(2 * len(source) + 6, translator.max_tokens) for source in sources]
        found = search(translator, sources, limits, settings, approximate=self.approximate)
        texts = iter(translator.decode([hypothesis.tokens for hypotheses in found for hypothesis in hypotheses]))
        return [
            [Candidate(next(texts), one.tokens[-1] in translator.end_tokens, one.tokens, one.log_prob) for one in row]
            for row in found
        ]


@dataclass(frozen=True)
class BackoffSearch:
    """A sentence and its backed-off form both propose latents. The k with the best score per token are kept."""

    inner: LatentSource
    backed_off: Callable[[str], str]
    k: int
    slice_tokens: int

    @property
    def translator(self) -> Direction:
        return self.inner.translator

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        translator = self.translator
        texts = list(map(self.backed_off, sentences))
        others = {
            index: tokens
            for index, tokens in enumerate(translator.encode_sources(texts))
            if tokens != sources[index] and len(tokens) <= translator.max_tokens
        }
        found = self.inner.candidates(sentences + [texts[index] for index in others], [*sources, *others.values()])
        proposals = [
            (index, replace(candidate, source=source))
            for (index, tokens), second in zip(others.items(), found[len(sentences) :], strict=True)
            for source, candidates in ((sources[index], found[index]), (tokens, second))
            for candidate in candidates
        ]
        written = [
            row[: translator.max_tokens] for row in translator.encode_targets([one.text for _, one in proposals])
        ]
        scores = [one.log_prob if one.tokens == row else None for (_, one), row in zip(proposals, written, strict=True)]
        examples = [(one.source or [], target) for (_, one), target in zip(proposals, written, strict=True)]
        scored = completed_log_probs(translator, examples, scores, self.slice_tokens).tolist()
        ranks = [(one.ended, score / len(row)) for (_, one), score, row in zip(proposals, scored, written, strict=True)]
        best: dict[int, dict[str, Candidate]] = {index: {} for index in others}
        for place in sorted(range(len(proposals)), key=ranks.__getitem__, reverse=True):
            index, candidate = proposals[place]
            best[index].setdefault(candidate.text, candidate)
        return [list(best[n].values())[: self.k] if n in best else found[n] for n in range(len(sentences))]
