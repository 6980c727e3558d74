"""BLEU and chrF, as sacreBLEU computes them."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from hf_semisup.errors import InputError
from hf_semisup.languages import base_language

References = Sequence[Sequence[str]]  # for each sentence, its references

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF"}

# sacreBLEU's default tokenizer splits on spaces, which these languages do not put between words.
_TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "char", "th": "char", "lo": "char", "km": "char", "my": "char"}


def tokenizer_for(language: str) -> str:
    return _TOKENIZERS.get(base_language(language), "13a")


def reference_sets(hypotheses: Sequence[str], references: References) -> list[list[str]]:
    """sacreBLEU's layout, one list for each reference file. It would score a misaligned one without complaint."""
    if len(hypotheses) != len(references):
        raise InputError(f"There are {len(hypotheses):,} translations but {len(references):,} references.")
    if len({len(texts) for texts in references}) != 1:
        raise InputError("Every sentence needs the same number of references.")
    return [list(texts) for texts in zip(*references, strict=True)]


def metrics_for(language: str, lowercase: bool = False) -> dict[str, Any]:
    # `force` only silences a warning about hypotheses that look tokenised.
    bleu = BLEU(tokenize=tokenizer_for(language), lowercase=lowercase, force=True)
    return {"bleu": bleu, "chrf": CHRF(lowercase=lowercase)}


def corpus_score(metric: Any, hypotheses: Sequence[str], references: References) -> Any:
    return metric.corpus_score(list(hypotheses), reference_sets(hypotheses, references))


def signatures(language: str, references: References, lowercase: bool = False) -> dict[str, str]:
    metrics = metrics_for(language, lowercase)
    for metric in metrics.values():
        corpus_score(metric, [""], references[:1])  # a metric learns the number of references by scoring
    return {f"{name}_signature": str(metric.get_signature()) for name, metric in metrics.items()}


def score(hypotheses: Sequence[str], references: References, language: str, lowercase: bool = False) -> dict[str, Any]:
    metrics = metrics_for(language, lowercase)
    scores = {name: corpus_score(metric, hypotheses, references).score for name, metric in metrics.items()}
    return scores | signatures(language, references, lowercase)


def scored_sets(scores: dict[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """The dev and test sets in the `before` or `after` part of a run's results."""
    return {name: directions for name, directions in scores.items() if isinstance(directions, dict)}
