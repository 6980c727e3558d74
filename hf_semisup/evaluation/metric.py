"""BLEU and chrF, and any `evaluate` metric beside them."""

import inspect
from typing import Any

from hf_semisup.errors import InputError
from hf_semisup.evaluation.scores import METRIC_NAMES, References, score, tokenizer_for


class Scorer:
    """`metric` is an `evaluate` metric or its name. One called sacrebleu takes the place of our BLEU."""

    def __init__(self, metric: Any = None, lowercase: bool = False) -> None:
        if isinstance(metric, str):
            import evaluate  # it takes a second

            try:
                metric = evaluate.load(metric, keep_in_memory=True)  # or two runs collide on a cache file
            except (OSError, ImportError) as error:
                raise InputError(f"Cannot load the metric {metric!r}: {error}") from error
        self._metric, self._lowercase = metric, lowercase
        name = "" if metric is None else metric.name
        self._name: str = {"sacrebleu": "bleu", "bleu": "plain_bleu"}.get(name, name)
        self.names = list(dict.fromkeys(filter(None, [*METRIC_NAMES, self._name])))

    def __call__(
        self, sources: list[str], hypotheses: list[str], references: References, language: str
    ) -> dict[str, Any]:
        scores, metric = score(hypotheses, references, language, self._lowercase), self._metric
        if not self._name:
            return scores
        layouts = metric.features if isinstance(metric.features, list) else [metric.features]
        inputs: dict[str, Any] = {"predictions": hypotheses, "references": references}
        if all(getattr(layout["references"], "dtype", None) == "string" for layout in layouts):
            inputs["references"] = [texts[0] for texts in references]
        if "sources" in layouts[0]:
            inputs["sources"] = sources
        offered = {"tokenize": tokenizer_for(language, references), "force": True, "lowercase": self._lowercase}
        inputs |= {key: value for key, value in offered.items() if key in inspect.signature(metric._compute).parameters}
        result = metric.compute(**inputs)
        if main := next((key for key in ("score", metric.name) if key in result), None):
            return scores | {self._name: result[main]}
        return scores | {
            f"{self._name}_{key}": value for key, value in result.items() if isinstance(value, int | float)
        }
