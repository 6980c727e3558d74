"""From monolingual sentences to their usable latents, in both models' tokens, and to the posterior."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from hf_semisup.decoding.latents import LatentSource
from hf_semisup.decoding.round_trip import SHARPNESS, RoundTripWeights
from hf_semisup.decoding.scoring import completed_log_probs, eval_log_probs
from hf_semisup.fast.transfer import upload
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Example, token_count
from hf_semisup.objective.corpora import sentence_lengths
from hf_semisup.objective.latent_guard import FAULTS, LatentGuard

REJECTIONS = (*FAULTS, "empty", "cut_off")


@dataclass(frozen=True)
class Latent:
    """One translation of a monolingual sentence, as an example for each model."""

    text: str
    translation: Example  # sentence to latent, for the translator
    reconstruction: Example  # latent to sentence, for the reconstructor
    searched_log_prob: float | None  # log P(latent | sentence), if the search has it for these very tokens


@dataclass(frozen=True)
class RoundTrip:
    """A monolingual sentence with its usable latents."""

    sentence: str
    latents: list[Latent]

    @property
    def tokens(self) -> int:
        return sum(token_count(latent.translation) + token_count(latent.reconstruction) for latent in self.latents) // 2


def tagged(tag: str, text: str) -> str:
    return f"{tag} {text}" if tag else text


def as_grid(trips: list[RoundTrip], values: Tensor) -> Tensor:
    """A value for each latent to [sentences, most latents], with -inf where a sentence has fewer."""
    counts = torch.tensor([len(trip.latents) for trip in trips])
    real = torch.arange(int(counts.max())) < counts[:, None]
    places = upload(real.flatten().nonzero()[:, 0], values.device)  # a mask's backward pass would wait for the device
    return values.new_full((real.numel(),), -torch.inf).index_copy(0, places, values).view(real.shape)


@dataclass(frozen=True)
class Route:
    """The round trip of one language's sentences: who translates them, how, and who reconstructs them."""

    translator: Direction
    reconstructor: Direction
    source: LatentSource
    k: int
    guard: LatentGuard
    copy_guard: bool
    tag: str
    weights: RoundTripWeights | None = None  # None gives the paper's posterior
    keeps_searched_tokens: bool = False  # a translator that learns its latents needs them as its tokenizer splits them

    def fitting_round_trips(self, sentences: list[str], max_tokens: int) -> list[RoundTrip]:
        """For sentences that come from no batch, and so may be too long."""
        most = min(max_tokens, self.translator.max_tokens, self.reconstructor.max_tokens)
        lengths = sentence_lengths(self.translator, self.reconstructor, sentences)
        fitting = [text for text, length in zip(sentences, lengths, strict=True) if length <= most]
        return self.round_trips(fitting, self.reconstructor.encode_targets(fitting))[0]

    def round_trips(self, sentences: list[str], targets: list[Tokens]) -> tuple[list[RoundTrip], Counter[str]]:
        """The sentences that have a usable latent, and counts of what was found. `targets` are their tokens."""
        sources = self.translator.encode_sources(sentences)
        found = self.source.candidates(sentences, sources)
        flat = [candidate for candidates in found for candidate in candidates]
        if self.keeps_searched_tokens and all(one.tokens for one in flat):  # stored latents have none
            outputs = [one.tokens or [] for one in flat]
        else:
            outputs = self.translator.encode_targets([one.text for one in flat])
        inputs = self.reconstructor.encode_sources([tagged(self.tag, one.text) for one in flat])
        encoded, counts = zip(outputs, inputs, strict=True), Counter(found=len(flat))
        trips = []
        for sentence, source, target, candidates in zip(sentences, sources, targets, found, strict=True):
            latents: dict[str, Latent] = {}
            for candidate, (written, read) in zip(candidates, islice(encoded, len(candidates)), strict=True):
                if (
                    not candidate.ended
                    or len(written) > self.translator.max_tokens
                    or len(read) > self.reconstructor.max_tokens
                ):
                    counts["cut_off"] += 1
                elif not candidate.text:
                    counts["empty"] += 1
                elif candidate.text not in latents:
                    counts.update(faults := self.guard.faults(candidate.text, sentence))
                    if not (faults and self.copy_guard):
                        log_prob = candidate.log_prob if candidate.tokens == written else None
                        translation = candidate.source or source, written
                        latents[candidate.text] = Latent(candidate.text, translation, (read, target), log_prob)
                        counts["latent_tokens"] += len(written)
                        counts["sentence_tokens"] += len(source)
            if latents:
                trips.append(RoundTrip(sentence, list(latents.values())))
        return trips, counts

    def eval_log_probs(self, trips: list[RoundTrip], slice_tokens: int, sampled: int = 0) -> tuple[Tensor, Tensor]:
        """log P(latent | sentence) and log P(sentence | latent) for each latent, without dropout or gradients.

        With `sampled` the second is an estimate, whose error a sentence's latents mostly share. See `log_probs`.
        """
        latents = [latent for trip in trips for latent in trip.latents]
        known = [latent.searched_log_prob for latent in latents]
        return (
            completed_log_probs(self.translator, [latent.translation for latent in latents], known, slice_tokens),
            eval_log_probs(self.reconstructor, [latent.reconstruction for latent in latents], slice_tokens, sampled),
        )

    def posterior_scores(self, trips: list[RoundTrip], translation: Tensor, reconstruction: Tensor) -> Tensor:
        """The grid whose softmax is the posterior."""
        if self.weights is None:
            return as_grid(trips, translation + reconstruction)
        lengths = torch.tensor([len(latent.translation[1]) for trip in trips for latent in trip.latents])
        tokens = upload(lengths.to(translation.dtype), translation.device)
        return as_grid(trips, SHARPNESS * self.weights.score(translation, reconstruction, tokens))
