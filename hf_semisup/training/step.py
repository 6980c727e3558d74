"""The loss of one step, as a series of passes that each fit memory.

    L = NLL_forward + NLL_reverse + target_weight * A(target text) + source_weight * A(source text)

Each term is divided by its observed tokens over the whole optimiser step.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Backoff
from hf_semisup.corpus.batching import within_budget
from hf_semisup.corpus.parallel import Pair
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.pair import ROLES, TranslationPair
from hf_semisup.models.subword_dropout import with_merges_undone
from hf_semisup.objective.round_trip import (
    autoencoder_loss,
    effective_sample_size,
    posterior,
    sampled_weights,
    weighted_loss,
)
from hf_semisup.search.scoring import Example, log_probs, token_count
from hf_semisup.training.corpora import ROUTES
from hf_semisup.training.loader import Batch
from hf_semisup.training.meter import Meter
from hf_semisup.training.round_trips import RoundTrip, Route, as_grid, tagged

Pass = Callable[[TranslationPair], Tensor]

_SYNTHETIC_LEARNERS = {"source": ["forward"], "target": ["reverse"], "both": ["forward", "reverse"]}


def examples_of(
    direction: Direction, role: str, pairs: list[Pair], rewritten: Callable[[str], str] = str
) -> list[Example]:
    given, wanted = (0, 1) if role == "forward" else (1, 0)
    sources = direction.encode_sources([rewritten(pair[given]) for pair in pairs])
    encoded = zip(sources, direction.encode_targets([pair[wanted] for pair in pairs]), strict=True)
    return [example for example in encoded if max(map(len, example)) <= direction.max_tokens]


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
        cls, batch: Batch, model: TranslationPair, args: SemiSupervisedConfig, backoffs: dict[str, Backoff], step: int
    ) -> "EncodedBatch":
        directions, labelled = model.directions, {}
        for role, direction in directions.items():
            backoff = backoffs.get(direction.source_lang)
            practised: Callable[[str], str] = (
                partial(backoff.for_practice, seed=f"{args.seed}/{step}") if backoff else str
            )
            examples = examples_of(direction, role, batch.pairs, practised)
            if args.subword_dropout:
                examples = [
                    _resegmented(direction, one, args.subword_dropout, f"{args.seed}/{step}") for one in examples
                ]
            labelled[role] = direction, examples
        for role in _SYNTHETIC_LEARNERS[args.synthetic_side]:
            examples = examples_of(directions[role], role, batch.synthetic, partial(tagged, args.synthetic_tag))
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

    args: SemiSupervisedConfig
    routes: dict[str, Route]
    meter: Meter
    observed_tokens: Counter[str]
    ramp: float
    step: int
    value: Tensor  # this batch's part of L, without label smoothing; complete once every pass has run

    def passes(self, batch: EncodedBatch) -> list[Pass]:
        """Does the search. Call it in the precision of training."""
        passes: list[Pass] = []
        for term, (direction, examples) in batch.labelled.items():
            if examples:
                self.meter.add(f"{term}_loss", 0, sum(len(target) for _, target in examples))
                passes += self._weighted_passes(term, direction, [(one, 1.0) for one in examples], 1.0, counted=True)
        for side, (sentences, targets) in batch.monolingual.items():
            if sentences:
                passes += self._monolingual_passes(side, sentences, targets)
        return passes

    def _scale(self, term: str) -> float:
        weight = 1.0
        if term not in ROLES:
            weight = self.ramp * getattr(self.args, f"{term.partition('_')[0]}_weight")
        # DDP takes the mean over ranks of what should be summed.
        return weight * self.args.world_size / self.observed_tokens[term]

    def _count(self, term: str, loss: Tensor) -> None:
        self.meter.add(f"{term}_loss", loss.detach(), 0)
        self.value += loss.detach() * self._scale(term)

    def _count_posterior(self, side: str, joint: Tensor) -> Tensor:
        weights = posterior(joint)
        self._count(side, autoencoder_loss(joint.detach()).sum())
        self.meter.add(f"{side}_effective_latents", effective_sample_size(weights).sum(), len(weights))
        return weights

    def _monolingual_passes(self, side: str, sentences: list[str], targets: list[Tokens]) -> Iterator[Pass]:
        args, route = self.args, self.routes[side]
        trips, counts = route.round_trips(sentences, targets)
        self.meter.add(f"{side}_loss", 0, sum(map(len, targets)))
        self.meter.add(f"{side}_no_latent_rate", len(sentences) - len(trips), len(sentences))
        self.meter.add(f"{side}_length_ratio", counts["latent_tokens"], counts["sentence_tokens"])
        for kind in ("copy", "wrong_language", "empty", "cut_off"):
            self.meter.add(f"{side}_{kind}_rate", counts[kind], counts["found"])
        if not trips:
            return
        trips.sort(key=lambda trip: trip.tokens // len(trip.latents))
        if route.k == 1:
            weights = [[1.0]] * len(trips)
        elif args.posterior_samples:
            weights = self._drawn_weights(side, trips)
        else:
            for part in within_budget(trips, lambda trip: trip.tokens, args.slice_tokens):
                yield partial(self._exact_loss, side, part)
            return
        drawn = [
            (latent, weight)
            for trip, row in zip(trips, weights, strict=True)
            for latent, weight in zip(trip.latents, row, strict=False)
            if weight
        ]
        there, back = [(one.there, weight) for one, weight in drawn], [(one.back, weight) for one, weight in drawn]
        yield from self._weighted_passes(side, route.translator, there, args.translator_weight, counted=route.k == 1)
        yield from self._weighted_passes(
            side, route.reconstructor, back, args.reconstructor_weight, counted=route.k == 1
        )

    def _drawn_weights(self, side: str, trips: list[RoundTrip]) -> list[list[float]]:
        args = self.args
        weights = self._count_posterior(side, self.routes[side].fixed_joint(trips, args.slice_tokens))
        # Seeded by the sentence, so that the draw is the same on whichever rank the sentence falls.
        generators = (random.Random(f"{args.seed}/{self.step}/{trip.sentence}") for trip in trips)
        uniforms = [[generator.random() for _ in range(args.posterior_samples)] for generator in generators]
        return sampled_weights(weights.cpu(), torch.tensor(uniforms, dtype=torch.float64)).tolist()

    def _weighted_passes(
        self, term: str, direction: Direction, examples: list[tuple[Example, float]], factor: float, counted: bool
    ) -> Iterator[Pass]:
        """Passes for examples whose weights are known beforehand."""

        def loss(part: list[tuple[Example, float]], _: TranslationPair) -> Tensor:
            estimate = self.args.label_smoothing_factor, self.args.sampled_softmax
            word_dropout = self.args.word_dropout if term in ROLES else 0.0
            scores = log_probs(direction, [example for example, _ in part], *estimate, word_dropout)
            total = weighted_loss(scores.new_tensor([weight for _, weight in part]), scores)
            if counted:
                self._count(term, total)
            return total * (factor * self._scale(term))

        if factor:
            examples = sorted(examples, key=lambda one: token_count(one[0]))
            for part in within_budget(examples, lambda one: token_count(one[0]), self.args.slice_tokens):
                yield partial(loss, part)

    def _exact_loss(self, side: str, trips: list[RoundTrip], _: TranslationPair) -> Tensor:
        """A pass over all the latents of some sentences, whose scores give both the posterior and the gradient."""
        args, route = self.args, self.routes[side]
        latents = [latent for trip in trips for latent in trip.latents]
        with torch.set_grad_enabled(bool(args.translator_weight)):
            there = log_probs(route.translator, [latent.there for latent in latents], args.label_smoothing_factor)
        with torch.set_grad_enabled(bool(args.reconstructor_weight)):
            back = log_probs(route.reconstructor, [latent.back for latent in latents], args.label_smoothing_factor)
        weights = self._count_posterior(side, as_grid(trips, (there + back).detach()))
        learning = as_grid(trips, args.translator_weight * there + args.reconstructor_weight * back)
        return weighted_loss(weights, learning.masked_fill(learning.isneginf(), 0)) * self._scale(side)


def no_loss(model: TranslationPair) -> Tensor:
    """A pass for a rank that has no text in this step, but must still take part in DDP's sum."""
    return next(parameter for parameter in model.parameters() if parameter.requires_grad).sum() * 0
