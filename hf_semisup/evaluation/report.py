"""One self-contained HTML page about a run or a comparison."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment
from sacrebleu.metrics import CHRF

from hf_semisup.evaluation.scores import METRIC_NAMES, References
from hf_semisup.evaluation.tables import Table
from hf_semisup.files import write_text
from hf_semisup.objective.round_trips import REJECTIONS

_CHANGES_EACH_WAY = 3
_DIAGNOSTICS = ("effective_latents", "length_ratio", *(f"{kind}_rate" for kind in (*REJECTIONS, "no_latent")))


def _panels(languages: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each chart, its metrics and their titles."""
    roles = {"forward": "-".join(languages), "reverse": "-".join(languages[::-1])}
    sides = {"target": f"{languages[1]} text", "source": f"{languages[0]} text"}
    terms = {role: f"{name} pairs" for role, name in roles.items()} | sides
    terms |= {f"synthetic_{role}": f"{name} synthetic pairs" for role, name in roles.items()}
    scores = METRIC_NAMES | {"loss": "loss"}
    return {
        "Dev scores": {f"eval_{role}_{key}": f"{name} {scores[key]}" for role, name in roles.items() for key in scores},
        "Losses, per token": {f"{term}_loss": name for term, name in terms.items()},
        "Diagnostics": {
            f"{side}_{key}": f"{sides[side]}: {key.replace('_', ' ')}" for side in sides for key in _DIAGNOSTICS
        },
    }


@dataclass(frozen=True)
class Curves:
    """What one run logged as it went."""

    log: list[dict[str, Any]]
    viterbi: list[dict[str, Any]]
    phases: list[dict[str, Any]] = field(default_factory=list)  # the name, step and seconds at the start of each


@dataclass(frozen=True)
class Change:
    """One sentence's translation at two moments."""

    source: str
    reference: str
    before: str
    after: str
    gain: float  # in the sentence's chrF


def example_sentences(
    sources: list[str], references: References, before: list[str] | None, after: list[str]
) -> list[Change]:
    """Those that gained most, then those that lost most. If none changed, the first few."""
    score = CHRF().sentence_score
    changes = [
        Change(source, texts[0], then, now, score(now, texts).score - score(then, texts).score)
        for source, texts, then, now in zip(sources, references, before or after, after, strict=True)
        if then != now
    ]
    changes.sort(key=lambda change: -change.gain)
    gained, lost = [one for one in changes if one.gain > 0], [one for one in changes if one.gain < 0]
    first = zip(sources[:_CHANGES_EACH_WAY], references, after, strict=False)
    changed = gained[:_CHANGES_EACH_WAY] + lost[-_CHANGES_EACH_WAY:]
    return changed or [Change(source, texts[0], now, now, 0) for source, texts, now in first]


def _chart(metrics: dict[str, str], runs: dict[str, Curves]) -> str:
    """A panel for each metric, as a data URL."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure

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
        axes.set_title(metrics[metric], y=1, parse_math=False)
        axes.locator_params(nbins=4)
        axes.grid(alpha=0.3)
        for number, (name, run) in enumerate(runs.items()):
            if points := [(entry["step_seconds"] / 60, entry[metric]) for entry in run.log if metric in entry]:
                [lines[name]] = axes.plot(*zip(*points, strict=True), ".-", color=colours(number), linewidth=1.2)
            for phase in run.phases[1:]:
                start = phase["seconds"] / 60
                axes.axvline(start, color=colours(number), linestyle=":")
                axes.text(start, 0.5, f" {phase['name']}", color="gray", size=8, transform=axes.get_xaxis_transform())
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
    path: Path,
    title: str,
    languages: Sequence[str],
    summary: list[str],
    examples: dict[str, list[Change]],
    tables: list[Table],
    runs: dict[str, Curves],
) -> None:
    charts, always_zero = {}, []
    for heading, titles in _panels(languages).items():
        values = {key: [entry[key] for run in runs.values() for entry in run.log if key in entry] for key in titles}
        zeros = [key for key, logged in values.items() if logged and not any(logged) and heading == "Diagnostics"]
        always_zero += [titles[key] for key in zeros]
        if drawn := {key: titles[key] for key, logged in values.items() if logged and key not in zeros}:
            charts[heading] = _chart(drawn, runs)
    latents = {name: _latent_histories(run.viterbi) for name, run in runs.items() if run.viterbi}
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    parts = {"summary": summary, "examples": examples, "tables": tables, "charts": charts, "latents": latents}
    write_text(path, template.render(parts, title=title, always_zero=always_zero))
