"""The joint steps' routes, and the Viterbi latents that show how they develop."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hf_semisup.decoding.latents import BackoffSearch, LatentSource, LiveSearch
from hf_semisup.decoding.store import StoredLatents, freeze
from hf_semisup.objective.corpora import Corpora
from hf_semisup.objective.round_trips import Route
from hf_semisup.objective.step_loss import LossSettings

_WATCHED_SENTENCES = 4


def routes_for(
    corpora: Corpora, settings: LossSettings, k: int, store: Path, snapshots: dict[str, str]
) -> dict[str, Route]:
    """A route for each side that has text. A frozen translator is added to `snapshots`, unless it is there."""
    routes = {}
    for side in corpora.monolingual:
        translator, reconstructor = corpora.directions_of(side)
        live = LiveSearch(
            translator, k, settings.latent_search == "sample", approximate=settings.has_approximate_latents
        )
        source: LatentSource = live
        if settings.frozen_translator:
            snapshots[side] = snapshots.get(side) or freeze(translator, store)
            source = StoredLatents(store / snapshots[side], live)
        if backoff := corpora.backoffs.get(translator.source_lang):
            source = BackoffSearch(source, backoff.unknown_forms, k, settings.slice_tokens)
        guard = corpora.latent_guard(translator.target_lang)
        routes[side] = Route(
            translator,
            reconstructor,
            source,
            k,
            guard,
            settings.copy_guard,
            settings.synthetic_tag,
            keeps_searched_tokens=settings.has_approximate_latents and not settings.translator_weight,
        )
    return routes


def viterbi_latents(routes: dict[str, Route], corpora: Corpora, slice_tokens: int) -> Iterator[dict[str, str]]:
    """The latent with the highest posterior, for the first few sentences of each side."""
    for side, route in routes.items():
        first = list(islice(corpora.monolingual[side].in_order(), _WATCHED_SENTENCES))
        if trips := route.fitting_round_trips(first, corpora.max_tokens):
            scores = route.posterior_scores(trips, *route.eval_log_probs(trips, slice_tokens))
            for trip, best in zip(trips, scores.argmax(1).tolist(), strict=True):
                yield {"sentence": trip.sentence, "latent": trip.latents[best].text}
