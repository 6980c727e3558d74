"""What a run leaves beside its models: `results.json`, its translations, its history and its report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import TrainerState

from hf_semisup.callbacks.checkpoints import HISTORY_NAME, REPORT_NAME, RESULTS_NAME, TRANSLATIONS_NAME, RunState
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.decoding.round_trip import ROUND_TRIP_KEY
from hf_semisup.evaluation.coverage import UnseenForms
from hf_semisup.evaluation.evaluator import Evaluation
from hf_semisup.evaluation.report import Curves, example_sentences, write_report
from hf_semisup.evaluation.tables import Table, score_tables, summary
from hf_semisup.files import write_json, write_lines
from hf_semisup.methods import SUPERVISED
from hf_semisup.objective.corpora import Corpora

RESULTS_VERSION = 1


def directions_of(text: TrainingText) -> dict[str, tuple[str, str]]:
    """For each side, the languages of the direction that writes it."""
    return {"target": text.languages, "source": (text.languages[1], text.languages[0])}


def results_of(
    corpora: Corpora,
    run: RunState,
    state: TrainerState,
    after: dict[str, Evaluation],
    round_trip: dict[str, Evaluation],
    kept_step: int,
    **train: Any,
) -> dict[str, Any]:
    text = corpora.text
    coverage: dict[str, dict[str, Any]] = {name: {} for name in after}
    for side, (source, target) in directions_of(text).items():
        sets = UnseenForms.of_sets(text.held_out, target, text.vocabularies[target], corpora.monolingual.get(side))
        for name, unseen in sets.items():
            coverage[name][f"{source}-{target}"] = unseen.coverage(
                text.held_out[name].scored(after[name].translations[f"{source}-{target}"])
            )
    return {
        "format_version": RESULTS_VERSION,
        "method": run.settings["method"] if corpora.has_joint_steps else SUPERVISED,
        "languages": list(text.languages),
        "before": run.before,
        "after": {"step": kept_step} | {name: found.scores for name, found in after.items()},
        "round_trip": {
            one.name: {"weights": chosen} | {name: found.scores[one.name] for name, found in round_trip.items()}
            for one in corpora.model.directions.values()
            if (chosen := one.saved_settings.get(ROUND_TRIP_KEY))
        },
        "coverage": coverage,
        "train": {
            "steps": state.global_step,
            "seconds": run.seconds,
            "monolingual_sentences": run.monolingual_sentences,
            "monolingual_sentences_per_second": run.monolingual_sentences / (run.joint_seconds or 1),
            "used_monolingual_sentences": run.used_sentences,
            "lacks_latents": run.lacks_latents,
            "stopped": run.stopped,
            "calibrations": run.calibrations,
            **train,
        },
        "data": {name: vars(counts) | {"dropped": dict(counts.dropped)} for name, counts in corpora.counts.items()},
        "options": run.settings,
    }


def write_results(
    folder: Path,
    results: dict[str, Any],
    text: TrainingText,
    run: RunState,
    state: TrainerState,
    after: dict[str, Evaluation],
    round_trip: dict[str, Evaluation],
) -> None:
    """`results.json` comes last, and so marks the run as finished."""
    (folder / TRANSLATIONS_NAME).mkdir(exist_ok=True)
    for ending, sets in (("txt", after), ("round-trip.txt", round_trip)):
        for name, found in sets.items():
            for direction, translations in found.translations.items():
                write_lines(folder / TRANSLATIONS_NAME / f"{name}.{direction}.{ending}", translations)
    curves = Curves(state.log_history, run.viterbi, run.phases)
    write_json(folder / HISTORY_NAME, asdict(curves))
    examples = {}
    for name, held_out in list(text.held_out.items())[:1]:
        for source, target in directions_of(text).values():
            direction = f"{source}-{target}"
            before, now = run.before_translations.get(name, {}).get(direction), after[name].translations[direction]
            title = f"{name}, {direction}" + (f": step {run.before['step']:,} and the end" if before else "")
            examples[title] = example_sentences(
                held_out.inputs(source),
                held_out.references[target],
                before and held_out.scored(before),
                held_out.scored(now),
            )
    title, tables = f"{results['method']}: {' and '.join(text.languages)}", score_tables(results)
    tables.append(Table.of_counts(results["data"]))
    write_report(
        folder / REPORT_NAME, title, text.languages, summary(results), examples, tables, {results["method"]: curves}
    )
    write_json(folder / RESULTS_NAME, results)
