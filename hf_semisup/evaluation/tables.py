"""Tables of text, which the terminal and the report both show."""

from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from hf_semisup.evaluation.scores import METRIC_NAMES, scored_sets
from hf_semisup.evaluation.significance import RESAMPLES, Standing

COVERAGE_TITLE = "Word forms that the parallel text lacks"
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


def _run_table(results: dict[str, Any]) -> Table:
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


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def coverage_table(title: str, label: str, found: dict[str, dict[str, Any]]) -> Table:
    header = [label, "Unseen in the references", "In the monolingual text", "Produced", "Right", "Precision", "Recall"]
    rows = [
        [
            *(name, f"{one['unseen']:,}", percent(one["in_monolingual"]), f"{one['produced']:,}", f"{one['right']:,}"),
            *(percent(one["precision"]), percent(one["recall"])),
        ]
        for name, one in found.items()
    ]
    return Table(title, header, rows)


def score_tables(results: dict[str, Any]) -> list[Table]:
    """One run's scores, and its coverage if the references have any form that the parallel text lacks."""
    found = {
        f"{name}, {direction}": one
        for name, directions in results["coverage"].items()
        for direction, one in directions.items()
        if one["unseen"]
    }
    return [_run_table(results), *([coverage_table(COVERAGE_TITLE, "Set", found)] if found else [])]


def standings_table(title: str, found: dict[str, dict[str, Standing]], baselines: list[str]) -> Table:
    header, rows = ["System"], [[name] for name in found]
    for metric, label in METRIC_NAMES.items():
        header += [label, *(f"against {baseline}" for baseline in baselines)]
        for row, own in zip(rows, (metrics[metric] for metrics in found.values()), strict=True):
            row += [str(own), *(own.against(baseline, found[baseline][metric]) for baseline in baselines)]
    return Table(title, header, rows)
