"""Bojar and Tamchyna's experiment: what a language model, synthetic pairs, their weight and back-off each add."""

from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_semisup.corpus.cleaning import sentence_rules
from hf_semisup.corpus.survey import survey
from hf_semisup.errors import InputError
from hf_semisup.evaluation.significance import Standing
from hf_semisup.evaluation.tables import SIGNIFICANCE_NOTE, Table, percent
from hf_semisup.experiment.compare import Arm, compare
from hf_semisup.experiment.reranked import NEW, WITH_LM
from hf_semisup.experiment.text import RunText
from hf_semisup.experiment.verdict import Extras
from hf_semisup.hardware import usable_cores
from hf_semisup.methods import BASELINE, DEFAULT_METHOD, WEIGHED_ON_DEV
from hf_semisup.options import LENGTH_OPTIONS, RunOptions

_MINUTES = 3.0
_WARM_STEPS_PER_ROOT = 12  # of the number of pairs
_WEIGHTS_APART = (0.5, 1.0)
_BACKOFFS = {"none": "no back-off", "lemma": "back-off to lemmas"}


def _synthetic(backoff: str, weight: float) -> Arm:
    return Arm(WEIGHED_ON_DEV, {"backoff": backoff, "target_weight": weight})


def _summary(text: RunText, concatenated: float, note: str | None, verdict: dict[str, Any]) -> Table:
    dev, direction = next(iter(text.held_out)), "-".join(text.languages)
    reported = "test" if "test" in text.held_out else dev
    on_dev, found = verdict[dev][direction]["systems"], verdict[reported][direction]
    systems = {"Baseline": BASELINE, "Baseline + LM": BASELINE + WITH_LM}
    for backoff, label in _BACKOFFS.items():
        names = {weight: _synthetic(backoff, weight).name + WITH_LM for weight in (*_WEIGHTS_APART, concatenated)}
        best = max(names, key=lambda weight: on_dev[names[weight]]["bleu"]["score"])
        systems[f"+ synthetic pairs concatenated, {label}"] = names[concatenated]
        systems[f"+ synthetic pairs weighted apart ({best:g}), {label}"] = names[best]
    systems |= {DEFAULT_METHOD: DEFAULT_METHOD, DEFAULT_METHOD + WITH_LM: DEFAULT_METHOD + WITH_LM}
    rows, standings = [], {name: Standing(**row["bleu"]) for name, row in found["systems"].items()}
    for label, name in systems.items():
        bleu, coverage = standings[name], found["coverage"][name]
        gains = (bleu.against(one, standings[one]) for one in (BASELINE, BASELINE + WITH_LM))
        rows.append([label, str(bleu), *gains, percent(coverage["precision"]), percent(coverage["recall"])])
    header = ["System", "BLEU", "against the baseline", "against baseline + LM", "Unseen forms: precision", "recall"]
    notes = [f"The synthetic pairs' rows have the language model too. Weights were chosen on {dev}.", SIGNIFICANCE_NOTE]
    return Table(f"The study: {reported}, {direction}", header, rows, [*notes, *filter(None, [note])])


def study(options: RunOptions, settings: dict[str, Any], folder: Path, note: str | None = None) -> None:
    """A comparison of eight runs, each with and without a language model. It is resumed by repeating it."""
    text = RunText(options)
    if "target" not in text.monolingual:
        raise InputError("The study needs target-language text. Give --target_monolingual.")
    # In one concatenated corpus, the synthetic pairs would weigh as many times the real ones as they outnumber them.
    lines = survey(text.monolingual_text("target"), sentence_rules(text.leaks)).kept
    concatenated = float(f"{lines / len(text.parallel):.2g}")
    weights = dict.fromkeys((concatenated, *_WEIGHTS_APART))
    arms = [Arm(BASELINE, {}), Arm(DEFAULT_METHOD, {})]
    arms += [_synthetic(backoff, weight) for backoff in _BACKOFFS for weight in weights]
    if not settings.keys() & LENGTH_OPTIONS:
        settings = settings | {"time_budget": _MINUTES}
    extras = Extras(NEW, [], partial(_summary, text, concatenated, note))
    state = PartialState()
    jobs = min(usable_cores(), len(arms)) if state.num_processes == 1 and state.device.type == "cpu" else 1
    shared = {name: value for name, value in settings.items() if name != "supervised_steps"}
    warm_steps = None if options.forward_model else round(_WARM_STEPS_PER_ROOT * len(text.parallel) ** 0.5)
    compare(options, {"eval_steps": 0.5} | shared, folder, arms, None, warm_steps, jobs, extras)
