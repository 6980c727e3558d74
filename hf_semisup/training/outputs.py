"""What a run says when it starts, and what it leaves behind beside its models."""

import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import TrainerState

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.evaluation.coverage import UnseenForms
from hf_semisup.evaluation.report import Curves, changed_sentences, write_report
from hf_semisup.evaluation.tables import Table, score_tables
from hf_semisup.files import staged_folder, write_json, write_lines
from hf_semisup.methods import BASELINE
from hf_semisup.options import SemiSupervisedOptions
from hf_semisup.training import checkpoints
from hf_semisup.training.assessment import Assessment, Assessor
from hf_semisup.training.checkpoints import RunRecord
from hf_semisup.training.corpora import Corpora

if TYPE_CHECKING:
    from hf_semisup.trainer import SemiSupervisedTrainer

_PATH_OPTIONS = {"hub_dir", "latent_store"}  # results are meant to be shared


def announce(corpora: Corpora, args: SemiSupervisedConfig, checkpoint: Path | None) -> None:
    lines = [tally.summary(name) for name, tally in corpora.tallies.items()]
    if args.method != BASELINE and not corpora.has_joint_steps:
        lines.append("There is no monolingual text with a weight above 0, so every step is supervised.")
    length = f"{args.max_steps:,} steps" if args.time_budget is None else f"{args.time_budget:g} minutes"
    precision = "fp16" if args.fp16 else "bf16" if args.bf16 else "fp32"
    lines.append(f"Training for {length} on {args.world_size} x {args.device.type}, in {precision}.")
    if checkpoint:
        lines.append(f"Resuming from {checkpoint}.")
    print("\n".join(lines), file=sys.stderr)


def _coverage(
    corpora: Corpora, assessor: Assessor, after: dict[str, Assessment], languages: tuple[str, str]
) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {name: {} for name in after}
    for side, (source, target) in (("target", languages), ("source", languages[::-1])):
        filtered, direction = corpora.monolingual.get(side), f"{source}-{target}"
        sets = UnseenForms.of_sets(
            assessor.sets, target, corpora.vocabularies[target], filtered.text if filtered else None
        )
        for name, unseen in sets.items():
            found[name][direction] = unseen.coverage(after[name].translations[direction])
    return found


def results_of(
    trainer: "SemiSupervisedTrainer",
    record: RunRecord,
    assessor: Assessor,
    after: dict[str, Assessment],
    stopped: str | None,
) -> dict[str, Any]:
    args, state = trainer.args, trainer.state
    options = {field.name: getattr(args, field.name) for field in fields(SemiSupervisedOptions)} | record.settings
    options["backoff"] = trainer.corpora.backoff_name
    kept_best = args.load_best_model_at_end and state.best_model_checkpoint is not None
    return {
        "format_version": checkpoints.FORMAT_VERSION,
        "method": args.method if trainer.corpora.has_joint_steps else BASELINE,
        "languages": list(trainer.model.languages),
        "note": trainer.note,
        "before": record.before,
        "after": {"step": state.best_global_step if kept_best else state.global_step}
        | {name: found.scores for name, found in after.items()},
        "coverage": _coverage(trainer.corpora, assessor, after, trainer.model.languages),
        "train": {
            "steps": state.global_step,
            "resumed_from_step": trainer.resumed_from_step,
            "supervised_steps": args.supervised_steps if trainer.corpora.has_joint_steps else state.global_step,
            "seconds": record.seconds,
            "monolingual_sentences": record.monolingual_sentences,
            "monolingual_sentences_per_second": record.monolingual_sentences / (record.joint_seconds or 1),
            "skipped_as_too_long": sum(one.too_long for one in trainer.get_train_dataloader().streams.values()),
            "stopped": stopped,
        },
        "data": {
            name: {"kept": tally.kept, "dropped": dict(tally.dropped), "details": tally.details}
            for name, tally in trainer.corpora.tallies.items()
        },
        "options": {name: value for name, value in options.items() if name not in _PATH_OPTIONS},
    }


def write(
    folder: Path,
    results: dict[str, Any],
    record: RunRecord,
    after: dict[str, Assessment],
    assessor: Assessor,
    state: TrainerState,
) -> None:
    """`results.json` comes last, and so marks the run as finished."""
    with staged_folder(folder / checkpoints.TRANSLATIONS_NAME) as staged:
        for name, found in after.items():
            for direction, translations in found.translations.items():
                write_lines(staged / f"{name}.{direction}.txt", translations)
    curves = Curves(state.log_history, record.viterbi)
    write_json(folder / checkpoints.HISTORY_NAME, asdict(curves))
    changes = {}
    for name, before in list(record.before_translations.items())[:1]:
        languages = results["languages"]
        for direction, (source, target) in zip(before, (languages, languages[::-1]), strict=True):
            held_out, now = assessor.sets[name], after[name].translations[direction]
            changes[f"{name}, {direction}"] = changed_sentences(
                held_out.inputs(source), held_out.references[target], before[direction], now
            )
    title = f"{results['method']}: {' and '.join(results['languages'])}"
    tables = [*score_tables(results), Table.of_tallies(results["data"])]
    write_report(folder / checkpoints.REPORT_NAME, title, tables, {results["method"]: curves}, changes)
    write_json(folder / checkpoints.RESULTS_NAME, results)
