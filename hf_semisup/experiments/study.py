"""Bojar and Tamchyna's experiment: what a language model, synthetic pairs, their weight and back-off each add."""

from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.errors import InputError
from hf_semisup.evaluation.significance import BootstrapScore
from hf_semisup.evaluation.tables import SIGNIFICANCE_NOTE, Table, percent
from hf_semisup.experiments.compare import Variant, compare
from hf_semisup.experiments.comparison_results import Extras
from hf_semisup.experiments.reranked import NEW, WITH_LM
from hf_semisup.hardware import usable_cores
from hf_semisup.methods import REVERSE_SELF_TRAINING, ROUND_TRIP, SUPERVISED
from hf_semisup.options import LENGTH_OPTIONS, RunOptions

_MINUTES = 3.0
_WARM_STEPS_PER_ROOT = 12  # of the number of pairs
_WEIGHTS_APART = (0.5, 1.0)
_BACKOFFS = {"none": "no back-off", "lemma": "back-off to lemmas"}


def _synthetic(backoff: str, weight: float) -> Variant:
    return Variant(REVERSE_SELF_TRAINING, {"backoff": backoff, "target_weight": weight})


def _summary(text: TrainingText, concatenated: float, note: str | None, comparison: dict[str, Any]) -> Table:
    dev, direction = next(iter(text.held_out)), "-".join(text.languages)
    reported = "test" if "test" in text.held_out else dev
    on_dev, found = comparison[dev][direction]["systems"], comparison[reported][direction]
    systems = {"Baseline": SUPERVISED, "Baseline + LM": SUPERVISED + WITH_LM}
    for backoff, label in _BACKOFFS.items():
        names = {weight: _synthetic(backoff, weight).name + WITH_LM for weight in (*_WEIGHTS_APART, concatenated)}
        best = max(names, key=lambda weight: on_dev[names[weight]]["bleu"]["score"])
        systems[f"+ synthetic pairs concatenated, {label}"] = names[concatenated]
        systems[f"+ synthetic pairs weighted apart ({best:g}), {label}"] = names[best]
    systems |= {ROUND_TRIP: ROUND_TRIP, ROUND_TRIP + WITH_LM: ROUND_TRIP + WITH_LM}
    rows, scores = [], {name: BootstrapScore(**row["bleu"]) for name, row in found["systems"].items()}
    for label, name in systems.items():
        bleu, coverage = scores[name], found["coverage"][name]
        gains = (bleu.against(one, scores[one]) for one in (SUPERVISED, SUPERVISED + WITH_LM))
        rows.append([label, str(bleu), *gains, percent(coverage["precision"]), percent(coverage["recall"])])
    header = ["System", "BLEU", "against the baseline", "against baseline + LM", "Unseen forms: precision", "recall"]
    notes = [f"The synthetic pairs' rows have the language model too. Weights were chosen on {dev}.", SIGNIFICANCE_NOTE]
    return Table(f"The study: {reported}, {direction}", header, rows, [*notes, *filter(None, [note])])


def study(options: RunOptions, settings: dict[str, Any], note: str | None = None) -> None:
    """A comparison of eight runs, each with and without a language model. It is resumed by repeating it."""
    text = TrainingText.from_options(options)
    if "target" not in text.monolingual:
        raise InputError("The study needs target-language text. Give --target_monolingual.")
    # In one concatenated corpus, the synthetic pairs would weigh as many times the real ones as they outnumber them.
    lines = text.monolingual["target"].count().kept
    concatenated = float(f"{lines / len(text.pairs):.2g}")
    weights = dict.fromkeys((concatenated, *_WEIGHTS_APART))
    variants = [Variant(SUPERVISED, {}), Variant(ROUND_TRIP, {})]
    variants += [_synthetic(backoff, weight) for backoff in _BACKOFFS for weight in weights]
    if not settings.keys() & LENGTH_OPTIONS:
        settings = settings | {"time_budget": _MINUTES}
    extras = Extras(NEW, [], partial(_summary, text, concatenated, note))
    state = PartialState()
    jobs = min(usable_cores(), len(variants)) if state.num_processes == 1 and state.device.type == "cpu" else 1
    own = ("supervised_steps", "output_dir", "resume_from_checkpoint")
    folder, shared = Path(settings["output_dir"]), {name: value for name, value in settings.items() if name not in own}
    warm_steps = None if options.forward_model else round(_WARM_STEPS_PER_ROOT * len(text.pairs) ** 0.5)
    compare(options, {"eval_steps": 0.5} | shared, folder, variants, None, warm_steps, jobs, extras, text)
