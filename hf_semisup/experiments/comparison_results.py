"""The tables and the report of a comparison, from its finished runs."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Any

from hf_semisup.callbacks.checkpoints import HISTORY_NAME, REPORT_NAME, RESULTS_NAME, TRANSLATIONS_NAME
from hf_semisup.corpus.lines import read_lines
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.errors import InputError
from hf_semisup.evaluation.coverage import UnseenForms
from hf_semisup.evaluation.report import Curves, example_sentences, write_report
from hf_semisup.evaluation.scores import References, signatures
from hf_semisup.evaluation.significance import BootstrapScore, bootstrap_scores
from hf_semisup.evaluation.tables import COVERAGE_TITLE, SIGNIFICANCE_NOTE, Table, coverage_table, significance_table
from hf_semisup.experiments.blind_sheet import write_sheet
from hf_semisup.experiments.reranked import NEW, WITH_LM, add_reranked_systems, new_language_model
from hf_semisup.files import read_json, write_json
from hf_semisup.methods import BACK_TRANSLATION, SUPERVISED
from hf_semisup.models.language_model import LanguageModel
from hf_semisup.results import RESULTS_VERSION, directions_of

COMPARISON_NAME = "comparison.json"


@dataclass(frozen=True)
class Extras:
    """What a comparison can add. None of it changes the runs, so it can be asked for afterwards."""

    language_model: str | None = None
    blind_sheet: list[str] | None = None  # two systems, or none for the baseline and the best other run
    summary: Callable[[dict[str, Any]], Table] | None = None  # from the contents of comparison.json

    def check(self, runs: list[str], text: TrainingText) -> None:
        """Fail now, and not when training is over."""
        systems = runs + [name + WITH_LM for name in runs if self.language_model]
        if self.blind_sheet and (len(self.blind_sheet) != 2 or len({*self.blind_sheet} & {*systems}) != 2):
            raise InputError(f"--blind_sheet takes no name, or two of: {', '.join(map(repr, systems))}.")
        if self.language_model == NEW and "target" not in text.monolingual:
            raise InputError("A new language model needs target-language text. Give --target_monolingual.")


def _last_bleu(curves: Curves) -> str:
    """Runs that never beat the start all keep the same weights. This tells them apart."""
    last = next((entry for entry in reversed(curves.log) if "eval_bleu" in entry), None)
    return f"{last['eval_forward_bleu']:.1f}, {last['eval_reverse_bleu']:.1f}" if last else "-"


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


def _blind_sheet(folder: Path, text: TrainingText, outputs: dict[str, dict[str, list[str]]], names: list[str]) -> Table:
    """`outputs` are the forward translations, by set and system."""
    set_name = "test" if "test" in outputs else next(iter(outputs))
    sources, references = map(text.held_out[set_name].inputs, text.languages)
    if outputs[set_name][names[0]] == outputs[set_name][names[1]]:
        return Table("Blind sheet", [], [], [f"There is no blind sheet: {' and '.join(names)} translate alike."])
    path = write_sheet(folder, sources, references, {name: outputs[set_name][name] for name in names})
    note = (
        f"{path.name} has {set_name} sentences from {' and '.join(names)}, in random order. Have a person write "
        "A, B or tie in its last column, then count them with --tally."
    )
    return Table("Blind sheet", [], [], [note])


def _translations(runs: dict[str, Path], text: TrainingText, direction: str) -> dict[str, dict[str, list[str]]]:
    """Those that are scored, by set and system."""

    def read(run: Path, name: str) -> list[str]:
        return text.held_out[name].scored(list(read_lines(run / TRANSLATIONS_NAME / f"{name}.{direction}.txt")))

    return {name: {system: read(run, name) for system, run in runs.items()} for name in text.held_out}


def _compared(
    title: str,
    systems: dict[str, list[str]],
    references: References,
    language: str,
    lowercase: bool,
    unseen: UnseenForms,
) -> tuple[dict[str, Any], list[Table]]:
    """One set and direction, for `comparison.json` and as tables."""
    baselines = [name for name in (SUPERVISED, BACK_TRANSLATION, SUPERVISED + WITH_LM) if name in systems]
    scores = bootstrap_scores(systems, baselines, references, language, lowercase)
    signed = signatures(language, references, lowercase)
    coverage = {name: unseen.coverage(translations) for name, translations in systems.items()}
    tables = [
        replace(significance_table(title, scores, baselines), notes=[f"BLEU signature: {signed['bleu_signature']}"])
    ]
    if coverage[SUPERVISED]["unseen"]:
        tables.append(coverage_table(f"{title}: {COVERAGE_TITLE.lower()}", "System", coverage))
    rows = {name: {key: asdict(one) for key, one in row.items()} for name, row in scores.items()}
    return signed | {"systems": rows, "coverage": coverage}, tables


def _summary(comparison: dict[str, Any], set_name: str) -> list[str]:
    lines = [f"Highest mean dev BLEU: {(name := comparison['best'])}."]
    for direction, found in comparison[set_name].items() if name != SUPERVISED else ():
        best, baseline = (BootstrapScore(**found["systems"][one]["bleu"]) for one in (name, SUPERVISED))
        lines.append(
            f"{direction}: {best.score:.1f} BLEU on {set_name}, {best.against(SUPERVISED, baseline)} over {SUPERVISED}"
        )
    return lines


def write_comparison(
    folder: Path,
    runs: dict[str, Path],
    text: TrainingText,
    extras: Extras,
    language_model: LanguageModel | None,
    trust_remote_code: bool,
) -> list[Table]:
    results = {name: read_json(run / RESULTS_NAME) for name, run in runs.items()}
    dev, lowercase = next(iter(text.held_out)), results[SUPERVISED]["options"].get("lowercase", False)
    ranked = sorted(runs, key=lambda name: -mean(scores["bleu"] for scores in results[name]["after"][dev].values()))
    comparison: dict[str, Any] = {"format_version": RESULTS_VERSION, "best": ranked[0]}
    comparison["train"] = {name: result["train"] for name, result in results.items()}
    outputs = {side: _translations(runs, text, "-".join(languages)) for side, languages in directions_of(text).items()}
    added, examples = [], {}
    if extras.language_model:
        model = language_model or new_language_model(folder / "language-model", text)
        weights = add_reranked_systems(runs, outputs["target"], model, text, lowercase, trust_remote_code)
        comparison["language_model_weights"] = weights
        chosen = "; ".join(f"{name}: {weight:g}" for name, weight in weights.items())
        added.append(Table("Language model", [], [], [f"The language model's weights, chosen on {dev}: {chosen}."]))
    if extras.blind_sheet is not None:
        usual = [SUPERVISED, next(name for name in ranked if name != SUPERVISED)]
        added.append(_blind_sheet(folder, text, outputs["target"], extras.blind_sheet or usual))

    tables: dict[str, list[Table]] = {name: [] for name in text.held_out}
    for side, (source, target) in directions_of(text).items():
        direction, on_dev = f"{source}-{target}", outputs[side][dev]
        unseen = UnseenForms.of_sets(text.held_out, target, text.vocabularies[target], text.monolingual.get(side))
        for name, held_out in text.held_out.items():
            found, own = _compared(
                f"{name}, {direction}",
                outputs[side][name],
                held_out.references[target],
                target,
                lowercase,
                unseen[name],
            )
            comparison.setdefault(name, {})[direction] = found
            tables[name] += own
        examples[f"{dev}, {direction}: from {SUPERVISED} to {ranked[0]}"] = example_sentences(
            text.held_out[dev].inputs(source),
            text.held_out[dev].references[target],
            on_dev[SUPERVISED],
            on_dev[ranked[0]],
        )
    curves = {name: Curves(**read_json(run / HISTORY_NAME)) for name, run in runs.items()}
    shown = [*chain(*tables.values()), _cost_table(results, curves, ranked[0])]
    shown += [*([extras.summary(comparison)] if extras.summary else []), *added]
    title, summary = (
        f"Comparison: {' and '.join(text.languages)}",
        _summary(comparison, "test" if "test" in tables else dev),
    )
    write_report(folder / REPORT_NAME, title, text.languages, summary, examples, shown, curves)
    write_json(folder / COMPARISON_NAME, comparison)
    return shown
