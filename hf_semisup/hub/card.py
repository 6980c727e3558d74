"""A model card from a run's results."""

import re
from typing import Any

from huggingface_hub import ModelCardData

from hf_semisup.evaluation.scores import METRIC_NAMES, scored_sets
from hf_semisup.languages import base_language

_METHOD_OPTIONS = (
    "k",
    "posterior_samples",
    "target_weight",
    "source_weight",
    "reconstructor_weight",
    "translator_weight",
)


def _plain(text: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(str(text).split()))


def _table(header: list[str], rows: list[list[object]]) -> str:
    lines: list[list[Any]] = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_plain, line))} |" for line in lines)


def model_card(source_lang: str, target_lang: str, prefix: str, model_type: str, results: dict[str, Any]) -> str:
    """`results` is what `results.json` holds, or empty for models that have not been trained here."""
    direction = f"{source_lang}-{target_lang}"
    metadata = ModelCardData(
        language=[base_language(source_lang), base_language(target_lang)],
        library_name="transformers",
        pipeline_tag="translation",
        tags=["hf_semisup"],
    )
    parts = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {_plain(direction)}",
        f"Translates {_plain(source_lang)} to {_plain(target_lang)}. It loads with `AutoModelForSeq2SeqLM` and "
        "`AutoTokenizer`, and holds its own generation settings.",
    ]
    if model_type == "rnnsearch":
        parts.append("It is an RNNsearch model, which those classes know once you `import hf_semisup`.")
    if prefix:
        parts.append(f'Put "{_plain(prefix)} " before every input.')
    if results:
        method = f"{results['method']}, for {results['train']['steps']:,} steps, together with its reverse model"
        parts += ["## Method", f"Trained by hf\\_semisup with the method {_plain(method)}."]
        if results["train"]["monolingual_sentences"]:
            parts.append(_table(list(_METHOD_OPTIONS), [[results["options"][name] for name in _METHOD_OPTIONS]]))
        counts = [[name, f"{tally['kept']:,}"] for name, tally in results["data"].items()]
        parts += ["## Data", _table(["Corpus", "Lines"], counts)]
        scores: list[list[object]] = [
            [name, moment, label, f"{found[direction][metric]:.1f}", found[direction][f"{metric}_signature"]]
            for moment in ("before", "after")
            for name, found in scored_sets(results[moment]).items()
            for metric, label in METRIC_NAMES.items()
        ]
        parts += ["## Scores", _table(["Set", "When", "Metric", "Score", "Signature"], scores) if scores else "None."]
        if note := results["note"]:
            parts.append(_plain(note))
    return "\n\n".join(parts) + "\n"
