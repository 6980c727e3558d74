"""The loss of one step, as a series of passes that each fit memory.

    L = NLL_forward + NLL_reverse + target_weight * A(target text) + source_weight * A(source text)

Each term is divided by its observed tokens over the whole optimiser step.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from accelerate import PartialState
from torch import Tensor

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.decoding.scoring import log_probs
from hf_semisup.fast.transfer import upload
from hf_semisup.methods import AUTOENCODER, Method
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.subword_dropout import with_merges_undone
from hf_semisup.models.tokens import Example, token_count
from hf_semisup.objective.batches import Batch
from hf_semisup.objective.corpora import ROUTES, Corpora, examples_of
from hf_semisup.objective.equations import (
    autoencoder_loss,
    effective_sample_size,
    posterior,
    sampled_weights,
    weighted_loss,
)
from hf_semisup.objective.meter import Meter
from hf_semisup.objective.round_trips import REJECTIONS, RoundTrip, Route, as_grid, tagged
from hf_semisup.objective.sentence_weights import SentenceWeights
from hf_semisup.pair import ROLES, TranslationPair

Pass = Callable[[TranslationPair], Tensor]

_SYNTHETIC_LEARNERS = {"source": ["forward"], "target": ["reverse"], "both": ["forward", "reverse"]}


@dataclass(frozen=True, kw_only=True)
class LossSettings(Method):
    """The options that shape a step's loss. `SemiSupervisedConfig` explains them."""

    method: str
    sampled_softmax: int
    latent_search: str
    synthetic_weight: float
    synthetic_side: str
    label_smoothing_factor: float
    word_dropout: float
    subword_dropout: float
    augmented_share: float
    slice_tokens: int
    seed: int

    @property
    def has_approximate_latents(self) -> bool:
        """The paper's method keeps the exact top k."""
        return self.method != AUTOENCODER


def _resegmented(direction: Direction, example: Example, rate: float, seed: str) -> Example:
    source, target = example
    # Seeded by the sentence, so that it is split alike on whichever rank it falls.
    pieces = with_merges_undone(direction.tokenizer, source, rate, f"{seed}/{source}")
    return pieces if len(pieces) <= direction.max_tokens else source, target


@dataclass(frozen=True)
class EncodedBatch:
    """A batch in tokens. Its keys name the terms of the loss, as they are logged."""

    labelled: dict[str, tuple[Direction, list[Example]]]
    monolingual: dict[str, tuple[list[str], list[Tokens]]]

    @classmethod
    def of(
        cls, batch: Batch, corpora: Corpora, settings: LossSettings, step: int, roles: Iterable[str]
    ) -> "EncodedBatch":
        """`roles` are those of the models that learn the pairs."""
        directions, labelled, seed = corpora.model.directions, {}, f"{settings.seed}/{step}"
        for role in roles:
            direction = directions[role]
            backoff = corpora.backoffs.get(direction.source_lang)
            with_backoff: Callable[[str], str] = partial(backoff.for_training, seed=seed) if backoff else str
            share, given = settings.augmented_share, ROLES.index(role)
            variants = corpora.augmentation(batch.pairs, given, share, seed) if share else []
            examples = examples_of(direction, role, batch.pairs + variants, with_backoff)
            if settings.subword_dropout:
                examples = [_resegmented(direction, one, settings.subword_dropout, seed) for one in examples]
            labelled[role] = direction, examples
        for role in _SYNTHETIC_LEARNERS[settings.synthetic_side]:
            examples = examples_of(directions[role], role, batch.synthetic, partial(tagged, settings.synthetic_tag))
            labelled[f"synthetic_{role}"] = directions[role], examples
        monolingual = {
            side: (sentences, directions[ROUTES[side][1]].encode_targets(sentences))
            for side, sentences in batch.monolingual.items()
        }
        return cls(labelled, monolingual)

    def observed_tokens(self) -> Counter[str]:
        counts = {term: sum(len(target) for _, target in examples) for term, (_, examples) in self.labelled.items()}
        return Counter(counts | {side: sum(map(len, targets)) for side, (_, targets) in self.monolingual.items()})


@dataclass
class StepLoss:
    """Turns a batch into passes. The passes' gradients add up to this batch's part of the gradient of L."""

    settings: LossSettings
    routes: dict[str, Route]
    sentence_weights: SentenceWeights
    meter: Meter
    observed_tokens: Counter[str]
    step: int
    value: Tensor  # this batch's part of L, without label smoothing; complete once every pass has run
    used_sentences: int = 0  # monolingual ones that had a usable latent

    def passes(self, batch: EncodedBatch) -> list[Pass]:
        """Does the search. Call it in the precision of training."""
        passes: list[Pass] = []
        for term, (direction, examples) in batch.labelled.items():
            if examples:
                self.meter.add(f"{term}_loss", 0, sum(len(target) for _, target in examples))
                noise = self.settings.word_dropout if term in ROLES else 0.0
                passes += self._weighted_passes(term, direction, [(one, 1.0) for one in examples], 1.0, True, noise)
        for side, (sentences, targets) in batch.monolingual.items():
            if sentences:
                passes += self._monolingual_passes(side, sentences, targets)
        return passes

    def _scale(self, term: str) -> float:
        weight = 1.0 if term in ROLES else getattr(self.settings, f"{term.partition('_')[0]}_weight")
        # DDP takes the mean over ranks of what should be summed.
        return weight * PartialState().num_processes / self.observed_tokens[term]

    def _count(self, term: str, loss: Tensor) -> None:
        self.meter.add(f"{term}_loss", loss.detach(), 0)
        self.value += loss.detach() * self._scale(term)

    def _count_posterior(
        self, side: str, trips: list[RoundTrip], translation: Tensor, reconstruction: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The posterior, and the round trips' log-probabilities."""
        weights = posterior(self.routes[side].posterior_scores(trips, translation, reconstruction))
        joint = as_grid(trips, translation + reconstruction)
        self._count(side, autoencoder_loss(joint).sum())
        self.meter.add(f"{side}_effective_latents", effective_sample_size(weights).sum(), len(weights))
        return weights, joint

    def _with_sentence_weights(
        self, side: str, trips: list[RoundTrip], shares: Tensor, weights: Tensor, joint: Tensor
    ) -> Tensor:
        """`shares` times each sentence's weight. `weights` is the posterior, and all three are [sentences, k]."""
        if not self.settings.sentence_weighting:
            return shares
        tokens = [len(one.translation[1]) + len(one.reconstruction[1]) for trip in trips for one in trip.latents]
        per_token = joint / as_grid(trips, upload(torch.tensor(tokens, dtype=joint.dtype), joint.device))
        return shares * self.sentence_weights(side, (weights * per_token.where(weights > 0, 0)).sum(1))[:, None]

    def _monolingual_passes(self, side: str, sentences: list[str], targets: list[Tokens]) -> Iterator[Pass]:
        settings, route = self.settings, self.routes[side]
        trips, counts = route.round_trips(sentences, targets)
        self.meter.add(f"{side}_loss", 0, sum(map(len, targets)))
        self.meter.add(f"{side}_no_latent_rate", len(sentences) - len(trips), len(sentences))
        self.meter.add(f"{side}_length_ratio", counts["latent_tokens"], counts["sentence_tokens"])
        for kind in REJECTIONS:
            self.meter.add(f"{side}_{kind}_rate", counts[kind], counts["found"])
        self.used_sentences += len(trips)
        if not trips:
            return
        trips.sort(key=lambda trip: trip.tokens // len(trip.latents))
        if route.k == 1:
            weights = [[1.0]] * len(trips)
        elif settings.posterior_samples:
            weights = self._drawn_weights(side, trips)
        else:
            for part in chunks_within(trips, lambda trip: trip.tokens, settings.slice_tokens):
                yield partial(self._exact_loss, side, part)
            return
        drawn = [
            (latent, weight)
            for trip, row in zip(trips, weights, strict=True)
            for latent, weight in zip(trip.latents, row, strict=False)
            if weight
        ]
        translations = [(one.translation, weight) for one, weight in drawn]
        reconstructions = [(one.reconstruction, weight) for one, weight in drawn]
        yield from self._weighted_passes(
            side, route.translator, translations, settings.translator_weight, route.k == 1, settings.student_noise
        )
        yield from self._weighted_passes(
            side, route.reconstructor, reconstructions, settings.reconstructor_weight, route.k == 1
        )

    def _drawn_weights(self, side: str, trips: list[RoundTrip]) -> list[list[float]]:
        settings = self.settings
        scores = self.routes[side].eval_log_probs(trips, settings.slice_tokens, settings.sampled_softmax)
        weights, joint = torch.stack(self._count_posterior(side, trips, *scores)).cpu()
        # Seeded by the sentence, so that the draw is the same on whichever rank the sentence falls.
        generators = (random.Random(f"{settings.seed}/{self.step}/{trip.sentence}") for trip in trips)
        uniforms = [[generator.random() for _ in range(settings.posterior_samples)] for generator in generators]
        drawn = sampled_weights(weights, torch.tensor(uniforms, dtype=torch.float64))
        return self._with_sentence_weights(side, trips, drawn, weights, joint).tolist()

    def _weighted_passes(
        self,
        term: str,
        direction: Direction,
        examples: list[tuple[Example, float]],
        factor: float,
        counted: bool,
        word_dropout: float = 0.0,
    ) -> Iterator[Pass]:
        """Passes for examples whose weights are known beforehand."""

        def loss(part: list[Example], weights: Tensor, _: TranslationPair) -> Tensor:
            scores = log_probs(
                direction,
                part,
                smoothing=self.settings.label_smoothing_factor,
                sampled=self.settings.sampled_softmax,
                word_dropout=word_dropout,
            )
            total = weighted_loss(weights, scores)
            if counted:
                self._count(term, total)
            return total * (factor * self._scale(term))

        if factor and examples:
            ordered, given = zip(*sorted(examples, key=lambda one: token_count(one[0])), strict=True)
            parts, weights = list(chunks_within(ordered, token_count, self.settings.slice_tokens)), torch.tensor(given)
            if weights.eq(1).all():
                yield from (partial(loss, part, weights[0]) for part in parts)
            else:
                own = upload(weights, direction.model.device).split(list(map(len, parts)))
                yield from (partial(loss, *one) for one in zip(parts, own, strict=True))

    def _exact_loss(self, side: str, trips: list[RoundTrip], _: TranslationPair) -> Tensor:
        """A pass over all the latents of some sentences, whose scores give both the posterior and the gradient."""
        settings, route = self.settings, self.routes[side]
        latents = [latent for trip in trips for latent in trip.latents]
        score = partial(log_probs, smoothing=settings.label_smoothing_factor)
        with torch.set_grad_enabled(bool(settings.translator_weight)):
            translation = score(
                route.translator, [latent.translation for latent in latents], word_dropout=settings.student_noise
            )
        with torch.set_grad_enabled(bool(settings.reconstructor_weight)):
            reconstruction = score(route.reconstructor, [latent.reconstruction for latent in latents])
        weights, joint = self._count_posterior(side, trips, translation.detach(), reconstruction.detach())
        weights = self._with_sentence_weights(side, trips, weights, weights, joint)
        learning = as_grid(
            trips, settings.translator_weight * translation + settings.reconstructor_weight * reconstruction
        )
        return weighted_loss(weights, learning.masked_fill(learning.isneginf(), 0)) * self._scale(side)


def no_loss(model: TranslationPair) -> Tensor:
    """A pass for a rank that has no text in this step, but must still take part in DDP's sum."""
    return next(parameter for parameter in model.parameters() if parameter.requires_grad).sum() * 0
