"""Tables of text, which the terminal and the report both show."""

from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from hf_semisup.evaluation.scores import METRIC_NAMES, scored_sets
from hf_semisup.evaluation.significance import RESAMPLES, BootstrapScore

COVERAGE_TITLE = "Word forms that the parallel text lacks"
SIGNIFICANCE_NOTE = (
    f"± is a 95% confidence interval, and p comes from a paired bootstrap of {RESAMPLES:,} resamples. "
    "Both cover the choice of sentences, not the choice of seed."
)


@dataclass(frozen=True)
class Table:
    """Cells of text, with notes below them. One without rows shows only its notes."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_counts(cls, corpora: dict[str, dict[str, Any]]) -> "Table":
        rows = [
            [
                name,
                f"{one['kept']:,}",
                ", ".join(f"{count:,} {reason}" for reason, count in one["dropped"].items()),
                "; ".join(f"{reason}: {some[0]}" for reason, some in one["examples"].items()),
            ]
            for name, one in corpora.items()
        ]
        return cls("Training text", ["Corpus", "Kept", "Dropped", "For example"], rows)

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


def summary(results: dict[str, Any]) -> list[str]:
    """What the run gained. Only starting models are a baseline: a score in the middle of a schedule is none."""
    before, sets = results["before"], scored_sets(results["after"])
    if not sets:
        return ["There was no dev or test set, so the models were not scored."]
    name, lines = "test" if "test" in sets else next(iter(sets)), []
    has_baseline = before.get("step") == 0
    for direction, scores in sets[name].items():
        lines.append(f"{direction}: {scores['bleu']:.1f} BLEU on {name}")
        if has_baseline:
            then = before[name][direction]["bleu"]
            lines[-1] += f", {scores['bleu'] - then:+.1f} over the starting model's {then:.1f}"
        if together := results["round_trip"].get(direction):
            lines[-1] += f"; {together[name]['bleu']:.1f} with round-trip decoding"
    if results["after"]["step"] == 0:
        lines.append("No checkpoint beat the starting models on the dev set, so they were kept.")
    elif results["train"]["used_monolingual_sentences"]:
        lines.append("To measure what the monolingual text added, run hf-semisup compare.")
    return [*lines, *filter(None, [results["note"]])]


def _run_table(results: dict[str, Any]) -> Table:
    """One run's scores before and after."""
    before, after, train = results["before"], results["after"], results["train"]
    moments = [before, after] if scored_sets(before).keys() >= scored_sets(after).keys() and before else [after]
    header = [f"{label}, step {one['step']:,}" for label in METRIC_NAMES.values() for one in moments]
    rows = [
        [name, direction, *(f"{one[name][direction][key]:.1f}" for key in METRIC_NAMES for one in moments)]
        for name, directions in scored_sets(after).items()
        for direction in directions
    ]
    for direction, found in results["round_trip"].items():
        name = next(key for key in found if key != "weights")
        cells = (f"{found[name][key]:.1f}" if one is after else "-" for key in METRIC_NAMES for one in moments)
        rows.append([name, f"{direction}, round trip", *cells])
    notes = [f"{train['steps']:,} steps took {train['seconds'] / 60:.1f} minutes. Step {after['step']:,} was kept."]
    if skipped := train["skipped_as_too_long"]:
        notes.append(f"{skipped:,} times, a monolingual line was skipped for having too many tokens.")
    if train["monolingual_sentences"] and not train["used_monolingual_sentences"]:
        notes.append("No monolingual sentence had a usable latent, so the models learnt nothing from that text.")
    if train["stopped"]:
        notes.append(f"The run stopped early: {train['stopped']}.")
    if rows and before.get("step"):
        notes.append(f"The joint steps began after step {before['step']:,}. That is mid-schedule, and so no baseline.")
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


def significance_table(title: str, found: dict[str, dict[str, BootstrapScore]], baselines: list[str]) -> Table:
    header, rows = ["System"], [[name] for name in found]
    for metric, label in METRIC_NAMES.items():
        header += [label, *(f"against {baseline}" for baseline in baselines)]
        for row, own in zip(rows, (metrics[metric] for metrics in found.values()), strict=True):
            row += [str(own), *(own.against(baseline, found[baseline][metric]) for baseline in baselines)]
    return Table(title, header, rows)
