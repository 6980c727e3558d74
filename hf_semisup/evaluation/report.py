"""One self-contained HTML page about a run or a comparison."""

import base64
import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment
from sacrebleu.metrics import CHRF

from hf_semisup.evaluation.scores import References
from hf_semisup.evaluation.tables import Table
from hf_semisup.files import write_text

_CHANGES_EACH_WAY = 5
_LEARNING = ("eval_forward_bleu", "eval_reverse_bleu", "eval_forward_chrf", "eval_reverse_chrf", "eval_loss")
_LOSSES = ("forward", "reverse", "target", "source", "synthetic_forward", "synthetic_reverse")
_DIAGNOSTICS = (
    "effective_latents",
    "length_ratio",
    "copy_rate",
    "wrong_language_rate",
    "empty_rate",
    "cut_off_rate",
    "no_latent_rate",
)
_CHARTS = {
    "Dev scores": _LEARNING,
    "Losses, per token": tuple(f"{term}_loss" for term in _LOSSES),
    "Diagnostics": tuple(f"{side}_{name}" for side in ("target", "source") for name in _DIAGNOSTICS),
}


@dataclass(frozen=True)
class Curves:
    """What one run logged as it went."""

    log: list[dict[str, Any]]
    viterbi: list[dict[str, Any]]


@dataclass(frozen=True)
class Change:
    source: str
    reference: str
    before: str
    after: str
    gain: float  # in the sentence's chrF


def changed_sentences(sources: list[str], references: References, before: list[str], after: list[str]) -> list[Change]:
    """Those that gained most, then those that lost most."""
    score = CHRF().sentence_score
    changes = [
        Change(source, texts[0], then, now, score(now, texts).score - score(then, texts).score)
        for source, texts, then, now in zip(sources, references, before, after, strict=True)
        if then != now
    ]
    changes.sort(key=lambda change: -change.gain)
    gained, lost = [one for one in changes if one.gain > 0], [one for one in changes if one.gain < 0]
    return gained[:_CHANGES_EACH_WAY] + lost[-_CHANGES_EACH_WAY:]


def _chart(metrics: tuple[str, ...], runs: dict[str, Curves]) -> str | None:
    """A panel for each metric that some run logged, as a data URL."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure

    metrics = tuple(name for name in metrics if any(name in entry for run in runs.values() for entry in run.log))
    if not metrics:
        return None
    rows = -(-len(metrics) // 3)
    top = 0.35 + (0.25 * -(-len(runs) // 3) + 0.1 if len(runs) > 1 else 0)  # inches, with room for the legend
    height = 2.7 * rows + top - 0.3
    figure = Figure(figsize=(11, height))
    # Set by hand: an automatic layout takes longer than all the rest of the report.
    figure.subplots_adjust(0.06, 0.5 / height, 0.99, 1 - top / height, wspace=0.22, hspace=0.45)
    colours = colormaps["tab10" if len(runs) <= 10 else "tab20"]
    lines = {}
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, 3, place, xlabel="minutes of training")
        axes.set_title(metric, y=1)
        axes.locator_params(nbins=4)
        axes.grid(alpha=0.3)
        for number, (name, run) in enumerate(runs.items()):
            if points := [(entry["step_seconds"] / 60, entry[metric]) for entry in run.log if metric in entry]:
                [lines[name]] = axes.plot(*zip(*points, strict=True), ".-", color=colours(number), linewidth=1.2)
    image = io.BytesIO()
    # Left as text, names are drawn with the browser's fonts, which have Chinese.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        if len(runs) > 1:
            figure.legend(list(lines.values()), list(lines), loc="upper center", ncols=3, frameon=False)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _latent_histories(viterbi: list[dict[str, Any]]) -> dict[str, list[tuple[int, str]]]:
    """For each sentence, the steps at which its Viterbi latent changed."""
    histories: dict[str, list[tuple[int, str]]] = {}
    for entry in viterbi:
        history = histories.setdefault(entry["sentence"], [])
        if not history or history[-1][1] != entry["latent"]:
            history.append((entry["step"], entry["latent"]))
    return histories


def write_report(
    path: Path, title: str, tables: list[Table], runs: dict[str, Curves], changes: dict[str, list[Change]]
) -> None:
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    page = template.render(
        title=title,
        tables=tables,
        charts={heading: chart for heading, metrics in _CHARTS.items() if (chart := _chart(metrics, runs))},
        changes={name: found for name, found in changes.items() if found},
        latents={name: _latent_histories(run.viterbi) for name, run in runs.items() if run.viterbi},
    )
    write_text(path, page)
