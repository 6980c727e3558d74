"""Choosing on dev how each direction decodes with the help of the other."""

from dataclasses import asdict
from typing import Any

from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.decoding.round_trip import RoundTripWeights
from hf_semisup.decoding.translation import Reranker, Scored, best_texts, translate, translation_lists
from hf_semisup.evaluation.calibration import FEWEST_SENTENCES, MOST_SENTENCES, fit_weights
from hf_semisup.evaluation.scores import corpus_score, metrics_for
from hf_semisup.models.direction import Direction
from hf_semisup.ranks import on_all_ranks


def choose_round_trip(
    direction: Direction, reverse: Direction, dev: HeldOutSet, most_beams: int, lowercase: bool
) -> dict[str, Any] | None:
    """The beams and weights with the highest BLEU. None if plain search is no worse, or dev is too small to tell."""
    lines, language = dev.inputs(direction.source_lang)[:MOST_SENTENCES], direction.target_lang
    references = dev.references[language][:MOST_SENTENCES]
    if len(lines) < FEWEST_SENTENCES or most_beams < 2:
        return None
    metric = metrics_for(language, references, lowercase)["bleu"]
    own_beams = direction.model.generation_config.num_beams

    def searched(beams: int) -> list[list[Scored]]:
        reranker = Reranker(reverse, 0.0)
        return on_all_ranks(
            lambda own: translation_lists(direction, own, reranker, first_line=None, num_beams=beams), lines
        )

    def best_under(weights: RoundTripWeights, row: list[Scored]) -> list[Scored]:
        return sorted(row, key=lambda one: -weights.score(one.log_prob, one.reverse_log_prob or 0.0, one.tokens))

    lists = {beams: searched(beams) for beams in sorted({min(own_beams, most_beams), most_beams} - {1})}
    plain = (
        best_texts(lists[own_beams])
        if own_beams in lists
        else on_all_ranks(lambda own: translate(direction, own, first_line=None), lines)
    )
    choices: list[tuple[dict[str, Any] | None, list[str]]] = [(None, plain)]
    for beams, found in lists.items():
        weights = fit_weights(found, references, language, lowercase)
        choices.append(
            ({"num_beams": beams, **asdict(weights)}, best_texts([best_under(weights, row) for row in found]))
        )
    return max(choices, key=lambda choice: corpus_score(metric, choice[1], references).score)[0]
