"""Tables of text, which the terminal and the report both show."""

from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from hf_semisup.evaluation.significance import RESAMPLES, Standing

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF"}
SIGNIFICANCE_NOTE = (
    f"± is a 95% confidence interval, and p comes from a paired bootstrap of {RESAMPLES:,} resamples. "
    "Both cover the choice of sentences, not the choice of seed."
)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_tallies(cls, tallies: dict[str, dict[str, Any]]) -> "Table":
        rows = [
            [name, f"{one['kept']:,}", ", ".join(f"{count:,} {reason}" for reason, count in one["dropped"].items())]
            for name, one in tallies.items()
        ]
        return cls("Training text", ["Corpus", "Kept", "Dropped"], rows)

    def print(self) -> None:
        # `Text` keeps brackets in a name from being read as markup.
        console = Console(highlight=False)
        if not console.is_terminal:
            console.width = 1_000  # a log file has no edge to wrap at
        table = RichTable(box=box.MARKDOWN)
        for title in self.header:
            table.add_column(Text(title), overflow="fold")
        for row in self.rows:
            table.add_row(*map(Text, row))
        if self.rows:
            console.print(Text(self.title, style="bold"), table, sep="")
        for note in self.notes:
            console.print(Text(note))


def scored_sets(scores: dict[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """The dev and test sets in the `before` or `after` part of a run's results."""
    return {name: directions for name, directions in scores.items() if isinstance(directions, dict)}


def run_table(results: dict[str, Any]) -> Table:
    """One run's scores before and after."""
    before, after, train = results["before"], results["after"], results["train"]
    rows = []
    for name, directions in scored_sets(after).items():
        for direction, scores in directions.items():
            rows.append([name, direction])
            for metric in METRIC_NAMES:
                if name in before:
                    then = before[name][direction][metric]
                    rows[-1] += [f"{then:.1f}", f"{scores[metric]:.1f} ({scores[metric] - then:+.1f})"]
                else:
                    rows[-1] += ["-", f"{scores[metric]:.1f}"]
    notes = [f"Steps: {train['steps']:,}, in {train['seconds'] / 60:.1f} minutes."]
    if results["note"]:
        notes.append(results["note"])
    if skipped := train["skipped_as_too_long"]:
        notes.append(f"{skipped:,} times, a monolingual line was skipped for having too many tokens.")
    if train["stopped"]:
        notes.append(f"The run stopped early: {train['stopped']}.")
    if after["step"] == 0:
        notes.append("No checkpoint beat the starting models on the dev set, so they were kept.")
    elif rows:
        notes.append(f"After: the weights of step {after['step']:,}, which were kept.")
    if rows and before.get("step"):
        notes.append(
            f"Before: step {before['step']:,}, where the joint steps began. Further supervised steps would have gained "
            "too; `hf-semisup compare` measures what the monolingual text adds."
        )
    header = [f"{metric} {moment}" for metric in METRIC_NAMES.values() for moment in ("before", "after")]
    return Table(f"Scores of {results['method']}", ["Set", "Direction", *header], rows, notes)


def standings_table(title: str, found: dict[str, dict[str, Standing]], baselines: list[str]) -> Table:
    header, rows = ["System"], [[name] for name in found]
    for metric, label in METRIC_NAMES.items():
        header += [label, *(f"against {baseline}" for baseline in baselines)]
        for row, own in zip(rows, (metrics[metric] for metrics in found.values()), strict=True):
            row.append(f"{own.score:.1f} ± {own.interval:.1f}")
            for baseline in baselines:
                gain = own.score - found[baseline][metric].score
                row.append(f"{gain:+.1f} (p = {own.p_values[baseline]:.3f})" if baseline in own.p_values else "")
    return Table(title, header, rows)
