"""A model card from a run's results."""

import re
from dataclasses import fields
from typing import Any

from huggingface_hub import ModelCardData

from hf_semisup.evaluation.scores import METRIC_NAMES, scored_sets
from hf_semisup.languages import base_language
from hf_semisup.methods import Method

_METHOD_OPTIONS = [one.name for one in fields(Method) if one.type in (int, float)]
_METADATA_KEYS = {"finetuned_from": "base_model", "dataset_tags": "datasets"}


def _plain(text: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(str(text).split()))


def _table(header: list[str], rows: list[list[object]]) -> str:
    lines: list[list[Any]] = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_plain, line))} |" for line in lines)


def model_card(
    source_lang: str,
    target_lang: str,
    prefix: str,
    model_type: str,
    results: dict[str, Any],
    base: dict[str, Any] | None = None,
    **given: Any,
) -> str:
    """`results` is what `results.json` holds, or empty for models that have not been trained here.

    `base` is the base model's name and licence. `given` are arguments of `Trainer.create_model_card`, and come first.
    """
    direction = f"{source_lang}-{target_lang}"
    given = {_METADATA_KEYS.get(name, name): value for name, value in given.items() if value is not None}
    tags = given.pop("tags", [])
    usual: dict[str, Any] = {
        "language": [base_language(source_lang), base_language(target_lang)],
        "pipeline_tag": "translation",
    }
    usual["tags"] = ["hf_semisup", *([tags] if isinstance(tags, str) else tags)]
    metadata = ModelCardData(library_name="transformers", **usual | (base or {}) | given)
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
            parts.append(_table(_METHOD_OPTIONS, [[results["options"][name] for name in _METHOD_OPTIONS]]))
        kept = [[name, f"{counts['kept']:,}"] for name, counts in results["data"].items()]
        parts += ["## Data", _table(["Corpus", "Lines"], kept)]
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
