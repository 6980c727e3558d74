"""Scores through `evaluate`, with modules of our own so that no network is needed."""

import inspect
from typing import Any

import evaluate
from datasets import Features, List, Value
from sacrebleu.metrics import BLEU, CHRF

from hf_semisup.errors import InputError
from hf_semisup.evaluation.scores import References, corpus_score, signatures, tokenizer_for


def _info(description: str) -> evaluate.MetricInfo:
    layouts = [
        Features(predictions=Value("string"), references=one) for one in (List(Value("string")), Value("string"))
    ]
    return evaluate.MetricInfo(description=description, citation="", features=layouts)


def _nested(references: list[Any]) -> References:
    return [[texts] if isinstance(texts, str) else texts for texts in references]


class Sacrebleu(evaluate.Metric):
    """Equal to `evaluate.load("sacrebleu")` in inputs, keys and numbers."""

    def _info(self) -> evaluate.MetricInfo:
        return _info("Corpus BLEU, by sacreBLEU.")

    def _compute(
        self,
        predictions: list[str],
        references: list[Any],
        smooth_method: str = "exp",
        smooth_value: float | None = None,
        force: bool = False,
        lowercase: bool = False,
        tokenize: str | None = None,
        use_effective_order: bool = False,
    ) -> dict[str, Any]:
        """Takes the options of `sacrebleu.corpus_bleu`."""
        bleu = BLEU(lowercase, force, tokenize, smooth_method, smooth_value, effective_order=use_effective_order)
        result = corpus_score(bleu, predictions, _nested(references))
        keys = ("score", "counts", "totals", "precisions", "bp", "sys_len", "ref_len")
        return {key: getattr(result, key) for key in keys}


class Chrf(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return _info("Corpus chrF, by sacreBLEU.")

    def _compute(self, predictions: list[str], references: list[Any], lowercase: bool = False) -> dict[str, Any]:
        """With sacreBLEU's default options."""
        return {"score": corpus_score(CHRF(lowercase=lowercase), predictions, _nested(references)).score}


class Scorer:
    """BLEU and chrF, and one more metric if given. A metric called sacrebleu takes the place of our BLEU."""

    def __init__(self, metric: Any = None, lowercase: bool = False) -> None:
        self._lowercase = lowercase
        # Without `keep_in_memory`, two runs collide on a cache file.
        self._modules: dict[Any, Any] = {"bleu": Sacrebleu(keep_in_memory=True), "chrf": Chrf(keep_in_memory=True)}
        if isinstance(metric, str):
            try:
                metric = evaluate.load(metric, keep_in_memory=True)
            except (OSError, ImportError) as error:
                raise InputError(f"Cannot load the metric {metric!r}: {error}") from error
        if metric is not None:
            self._modules[{"sacrebleu": "bleu", "bleu": "plain_bleu"}.get(metric.name, metric.name)] = metric

    @property
    def names(self) -> list[str]:
        return list(self._modules)

    def __call__(
        self, sources: list[str], hypotheses: list[str], references: References, language: str
    ) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name, module in self._modules.items():
            layouts = module.features if isinstance(module.features, list) else [module.features]
            inputs: dict[str, Any] = {"predictions": hypotheses, "references": references}
            if all(isinstance(layout["references"], Value) for layout in layouts):
                inputs["references"] = [texts[0] for texts in references]
            if "sources" in layouts[0]:
                inputs["sources"] = sources
            offered = {"tokenize": tokenizer_for(language), "force": True, "lowercase": self._lowercase}
            inputs |= {
                key: value for key, value in offered.items() if key in inspect.signature(module._compute).parameters
            }
            result = module.compute(**inputs)
            if main := next((key for key in ("score", module.name) if key in result), None):
                scores[name] = result[main]
            else:
                scores |= {f"{name}_{key}": value for key, value in result.items() if isinstance(value, int | float)}
        return scores | signatures(language, references, self._lowercase)
