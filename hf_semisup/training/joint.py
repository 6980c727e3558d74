"""The joint steps' routes, and the Viterbi latents that show how they develop."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.models.pair import TranslationPair
from hf_semisup.search.latents import LatentSource, LiveSearch, TwoPaths
from hf_semisup.search.store import StoredLatents, freeze
from hf_semisup.training.corpora import ROUTES, Corpora, sentence_lengths
from hf_semisup.training.round_trips import Route

_WATCHED_SENTENCES = 4


def routes_for(
    model: TranslationPair, args: SemiSupervisedConfig, corpora: Corpora, snapshots: dict[str, str], k: int
) -> dict[str, Route]:
    """A route for each side that has text. A frozen translator is added to `snapshots`, unless it is there."""
    routes = {}
    for side in corpora.monolingual:
        translator, reconstructor = (model.directions[role] for role in ROUTES[side])
        live = LiveSearch(translator, k, sampled=args.latent_search == "sample")
        source: LatentSource = live
        if args.frozen_translator:
            store = Path(args.latent_store or Path(args.output_dir, "latents"))
            snapshots[side] = snapshots.get(side) or freeze(translator, store)
            source = StoredLatents(store / snapshots[side], live)
        if backoff := corpora.backoffs.get(translator.source_lang):
            source = TwoPaths(source, backoff.unknown_forms, k, args.slice_tokens)
        language = corpora.language_check(translator.target_lang)
        routes[side] = Route(translator, reconstructor, source, k, language, args.copy_guard, args.synthetic_tag)
    return routes


def latents_after(args: SemiSupervisedConfig, step: int, max_steps: int) -> int:
    """How many latents the step after `step` searches."""
    joint_steps = max_steps - (args.supervised_steps or 0)
    return args.k if max_steps - step <= math.ceil(args.top_k_share * joint_steps) else 1


def ramp(args: SemiSupervisedConfig, step: int, max_steps: int) -> float:
    """The share of the monolingual weights that holds in the step after `step`."""
    start = args.supervised_steps or 0
    length = args.ramp_steps if args.ramp_steps >= 1 else args.ramp_steps * (max_steps - start)
    return min((step - start + 1) / length, 1.0) if length else 1.0


def viterbi_latents(routes: dict[str, Route], corpora: Corpora, slice_tokens: int) -> Iterator[dict[str, Any]]:
    """The latent with the highest posterior, for the first few sentences of each side."""
    for side, route in routes.items():
        first = corpora.monolingual[side].first(_WATCHED_SENTENCES)
        lengths = sentence_lengths(route.translator, route.reconstructor, first)
        sentences = [text for text, length in zip(first, lengths, strict=True) if length <= corpora.max_tokens]
        trips, _ = route.round_trips(sentences, route.reconstructor.encode_targets(sentences))
        if trips:
            for trip, best in zip(trips, route.fixed_joint(trips, slice_tokens).argmax(1).tolist(), strict=True):
                yield {"sentence": trip.sentence, "latent": trip.latents[best].text}
