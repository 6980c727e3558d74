"""Reranking n-best lists with a target language model, whose weight is chosen on dev."""

from dataclasses import replace

from hf_semisup.decoding.translation import Scored, best_texts
from hf_semisup.evaluation.scores import References, corpus_score, metrics_for
from hf_semisup.models.language_model import LanguageModel

BEAMS = 10
WEIGHTS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)

Lists = list[list[Scored]]


def with_language_model(lists: Lists, model: LanguageModel) -> Lists:
    """The same lists, with log P(text) noted and not yet weighed."""
    found = iter(model.log_probs([one.text for row in lists for one in row]))
    return [[replace(one, language_model_log_prob=next(found)) for one in row] for row in lists]


def reranked(lists: Lists, weight: float) -> Lists:
    """Each score gains `weight` times log P(text) per token of the translation."""

    def weighed(one: Scored) -> Scored:
        return replace(one, score=one.score + weight * (one.language_model_log_prob or 0.0) / max(one.tokens, 1))

    return [sorted(map(weighed, row), key=lambda one: -one.score) for row in lists]


def choose_weight(lists: Lists, references: References, language: str, lowercase: bool = False) -> float:
    """The weight that gives these lists their highest BLEU. Of equals, the smallest."""
    bleu = metrics_for(language, references, lowercase)["bleu"]
    return max(WEIGHTS, key=lambda weight: corpus_score(bleu, best_texts(reranked(lists, weight)), references).score)
