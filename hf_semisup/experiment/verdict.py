"""The tables and the report of a comparison, from its finished runs."""

from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

from hf_semisup.corpus.lines import read_lines
from hf_semisup.evaluation.report import Curves, changed_sentences, write_report
from hf_semisup.evaluation.scores import signatures
from hf_semisup.evaluation.significance import standings
from hf_semisup.evaluation.tables import SIGNIFICANCE_NOTE, Table, standings_table
from hf_semisup.experiment.text import RunText
from hf_semisup.files import read_json, write_json
from hf_semisup.methods import BASELINE, RIVAL
from hf_semisup.training.checkpoints import FORMAT_VERSION, HISTORY_NAME, REPORT_NAME, RESULTS_NAME, TRANSLATIONS_NAME

COMPARISON_NAME = "comparison.json"


def _last_bleu(curves: Curves) -> str:
    """Runs that never beat the start all keep the same weights. This tells them apart."""
    last = next(entry for entry in reversed(curves.log) if "eval_bleu" in entry)
    return f"{last['eval_forward_bleu']:.1f}, {last['eval_reverse_bleu']:.1f}"


def _cost_table(results: dict[str, dict[str, Any]], curves: dict[str, Curves], best: str) -> Table:
    rows, notes = [], [SIGNIFICANCE_NOTE]
    for name, result in results.items():
        train = result["train"]
        counts = train["steps"], result["after"]["step"], train["monolingual_sentences"]
        rows.append(
            [name, f"{train['seconds'] / 60:.1f}", *(f"{count:,}" for count in counts), _last_bleu(curves[name])]
        )
        if train["stopped"]:
            notes.append(f"{name} stopped early: {train['stopped']}.")
    notes += [
        "Each run keeps its best weights on the dev set, step 0 being the shared start. That flatters all dev scores.",
        f"Highest mean dev BLEU: {best}.",
    ]
    return Table(
        "Time spent", ["System", "Minutes", "Steps", "Step kept", "Monolingual sentences", "Last dev BLEU"], rows, notes
    )


def write_verdict(folder: Path, runs: dict[str, Path], text: RunText) -> list[Table]:
    results = {name: read_json(run / RESULTS_NAME) for name, run in runs.items()}
    dev = next(iter(text.held_out))
    best = max(runs, key=lambda name: mean(scores["bleu"] for scores in results[name]["after"][dev].values()))
    baselines = [name for name in (BASELINE, RIVAL) if name in runs]
    tables, changes = [], {}
    scores: dict[str, Any] = {}
    for set_name, held_out in text.held_out.items():
        for source, target in (text.languages, text.languages[::-1]):
            direction, references = f"{source}-{target}", held_out.references[target]
            file_name = f"{set_name}.{direction}.txt"
            systems = {name: list(read_lines(run / TRANSLATIONS_NAME / file_name)) for name, run in runs.items()}
            found = standings(systems, baselines, references, target)
            signed = signatures(target, references)
            scores.setdefault(set_name, {})[direction] = signed | {
                "systems": {name: {key: asdict(one) for key, one in row.items()} for name, row in found.items()}
            }
            table = standings_table(f"{set_name}, {direction}", found, baselines)
            tables.append(replace(table, notes=[f"BLEU signature: {signed['bleu_signature']}"]))
            if set_name == dev:
                changes[f"{dev}, {direction}: from {BASELINE} to {best}"] = changed_sentences(
                    held_out.inputs(source), references, systems[BASELINE], systems[best]
                )
    curves = {name: Curves(**read_json(run / HISTORY_NAME)) for name, run in runs.items()}
    tables.append(_cost_table(results, curves, best))
    write_report(folder / REPORT_NAME, f"Comparison: {' and '.join(text.languages)}", tables, curves, changes)
    train = {name: result["train"] for name, result in results.items()}
    write_json(folder / COMPARISON_NAME, {"format_version": FORMAT_VERSION, "best": best, "train": train} | scores)
    return tables
