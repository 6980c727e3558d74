"""Several runs from one shared checkpoint, each with the same budget."""

import multiprocessing
import os
import re
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from hf_semisup.callbacks.checkpoints import RESULTS_NAME
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import simplifiers
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.errors import InputError
from hf_semisup.experiments.comparison_results import COMPARISON_NAME, Extras, write_comparison
from hf_semisup.experiments.reranked import NEW
from hf_semisup.experiments.run import trainer_for
from hf_semisup.files import LOCK_NAME, make_folder, owning, read_json, write_json
from hf_semisup.hardware import usable_cores
from hf_semisup.methods import BACK_TRANSLATION, METHODS, SUPERVISED, Method
from hf_semisup.models.language_model import LanguageModel
from hf_semisup.options import LENGTH_OPTIONS, NEW_MODEL_OPTIONS, RunOptions
from hf_semisup.results import RESULTS_VERSION

DEFAULT_MINUTES = 10.0

_SETTINGS_NAME = "settings.json"
_METHOD_VALUES = ({one.name for one in fields(Method)} - {"sampled_softmax"}) | {"backoff"}
_INHERITED = (
    "optim",
    "per_device_train_batch_size",
    "weight_decay",
    "label_smoothing_factor",
    "sampled_softmax",
    "word_dropout",
    "subword_dropout",
    "augmented_share",
    "train_sampling_strategy",
)
_RESTART_RATE_SHARE = 0.4
_NO_EXTRAS = Extras()


@dataclass(frozen=True)
class Variant:
    """One run of a comparison: a method, and perhaps a value for one option."""

    method: str
    varied: dict[str, Any]

    @property
    def name(self) -> str:
        return " ".join([self.method, *self._values])

    @property
    def _values(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.varied.items()]

    @property
    def folder_name(self) -> str:
        return re.sub(r"[^\w.=-]", lambda found: f"%{ord(found[0]):02X}", "_".join([self.method, *self._values]))

    def settings(self, shared: dict[str, Any], inherited: dict[str, Any] | None = None) -> dict[str, Any]:
        """`inherited` are the warm start's values, which yield to the method's own."""
        method = asdict(METHODS[self.method])
        inherited = {name: value for name, value in (inherited or {}).items() if method.get(name) is None}
        if self.method in (SUPERVISED, BACK_TRANSLATION) and not self.varied:  # the baselines stay what their names say
            shared = {name: value for name, value in shared.items() if name not in _METHOD_VALUES}
        return inherited | shared | self.varied | {"method": self.method}


def _train_variant(
    options: RunOptions, settings: dict[str, Any], folder: Path, text: TrainingText | None, threads: int | None = None
) -> None:
    """Run, resume or skip one run. With `threads` it is one of several at once, and prints to a file."""
    if (folder / RESULTS_NAME).exists():
        return
    make_folder(folder, "output_dir")
    if threads:
        torch.set_num_threads(threads)
    with (
        (folder / "log.txt").open("a", buffering=1, encoding="utf-8") if threads else nullcontext(sys.stderr) as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        args = SemiSupervisedConfig(output_dir=str(folder), resume_from_checkpoint="true", **settings)
        trainer_for(options, args, text).train()


def _record_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Runs in one folder can be compared only if they shared their text, start and budget."""
    has_settings = (folder / _SETTINGS_NAME).exists()
    if not has_settings and any(path.name != LOCK_NAME for path in folder.iterdir()):
        raise InputError(f"{folder} holds other files than a comparison's. Choose another output_dir.")
    stored = asdict(RunOptions()) | read_json(folder / _SETTINGS_NAME)["settings"] if has_settings else settings
    for name in sorted({*stored, *settings}):
        if stored.get(name) != settings.get(name) and any(folder.glob("*/*")):
            raise InputError(
                f"The comparison in {folder} has {name}={stored.get(name)}, not {settings.get(name)}. "
                "Repeat its options to resume it, or choose another output_dir."
            )
    write_json(folder / _SETTINGS_NAME, {"format_version": RESULTS_VERSION, "settings": settings})


def _continuing(start: Path, baseline: Path, has_token_batches: bool) -> dict[str, Any]:
    """Settings for going on as the warm start was trained."""
    if not (start / RESULTS_NAME).exists():
        raise InputError(f"{start} has no {RESULTS_NAME}. --warm_start names the output folder of a finished run.")
    earlier = read_json(start / RESULTS_NAME)["options"]
    settings = {name: earlier[name] for name in _INHERITED if name in earlier}
    if has_token_batches:
        settings.pop("train_sampling_strategy", None)
    rate = earlier["learning_rate"] * _RESTART_RATE_SHARE
    if (baseline / RESULTS_NAME).exists():  # a run that is added later gets the rate of the others
        rate = read_json(baseline / RESULTS_NAME)["options"]["learning_rate"]
    return settings | {"learning_rate": rate, "warmup_steps": 0.05, "supervised_steps": 0}


def compare(
    options: RunOptions,
    settings: dict[str, Any],
    folder: Path,
    variants: list[Variant],
    warm_start: Path | None = None,
    warm_steps: int | None = None,
    jobs: int = 1,
    extras: Extras = _NO_EXTRAS,
    text: TrainingText | None = None,
) -> None:
    """Train the warm start unless it or two models are given, then each variant, then compare them.

    `settings` are arguments of `SemiSupervisedConfig` for every variant. Finished runs are kept.
    """
    if not any(name in settings for name in LENGTH_OPTIONS):
        settings = settings | {"time_budget": DEFAULT_MINUTES}
    settings = {"save_total_limit": 2} | settings
    checked = []
    for variant in variants:
        if variant.varied.keys() & {*LENGTH_OPTIONS, "lowercase"}:
            raise InputError(f"{variant.name} would have another budget or metric than the other runs.")
        args = SemiSupervisedConfig(output_dir=str(folder), **variant.settings(settings))
        checked.append(args)
    if args.dry_run:
        raise InputError(
            "compare has no dry run: each of its runs takes --time_budget. Use it with `hf-semisup train`."
        )
    if args.push_to_hub or args.hub_dir:
        raise InputError("compare publishes nothing. Run `hf-semisup train` with the method that wins.")
    if jobs < 1 or (jobs > 1 and args.world_size > 1):
        raise InputError("--jobs must be at least 1, and exactly 1 under a launcher with several processes.")
    if sum(map(bool, (warm_start, warm_steps, options.forward_model or options.reverse_model))) > 1:
        raise InputError("Give one start only: --warm_start, --warm_steps, or --forward_model and --reverse_model.")
    text = text or TrainingText.from_options(options)
    if not text.dev_sets or not (text.monolingual or text.synthetic):
        raise InputError("A comparison needs a dev set and monolingual text. Give --dev and --target_monolingual.")
    extras.check([variant.name for variant in variants], text)
    language_model = None
    if extras.language_model not in (None, NEW):
        language_model = LanguageModel.load(str(extras.language_model), options.trust_remote_code)
    for one in checked:  # refuses a back-off that cannot work, before any run
        simplifiers(one.backoff, [text.language_of[side] for side in text.monolingual if side in one.weighted_terms])

    state = PartialState()
    make_folder(folder, "output_dir")
    with owning(folder) if state.is_main_process else nullcontext():
        inherited = {}
        with state.main_process_first():
            start = {"warm_start": warm_start and str(warm_start), "warm_steps": warm_steps}
            _record_settings(
                folder,
                asdict(options) | {name: value for name, value in settings.items() if name != "hub_token"} | start,
            )
        if not (options.forward_model or options.reverse_model):
            if warm_start is None:
                warm_start = folder / "warm-start"
                first = {
                    name: value
                    for name, value in Variant(SUPERVISED, {}).settings(settings).items()
                    if name not in LENGTH_OPTIONS
                }
                if len(backoffs := {one.backoff for one in checked} - {"none"}) == 1:
                    first["backoff"] = backoffs.pop()  # so that runs with and without it freeze the same translator
                _train_variant(options, first | {"max_steps": warm_steps or -1}, warm_start, text)
            inherited = _continuing(warm_start, folder / SUPERVISED, any(one.batch_tokens for one in checked))
            no_size = dict.fromkeys(NEW_MODEL_OPTIONS)
            models = {f"{role}_model": str(warm_start / role) for role in ("forward", "reverse")}
            options = replace(options, **no_size, **models)  # type: ignore[arg-type]

        runs = [(options, variant.settings(settings, inherited), folder / variant.folder_name) for variant in variants]
        if jobs == 1:
            for variant, run in zip(variants, runs, strict=True):
                state.print(f"\n{variant.name}", file=sys.stderr)
                _train_variant(*run, text)
        else:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each job keeps to its own cores
            with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                running: set[Future[None]] = set()
                for variant, run in zip(variants, runs, strict=True):
                    print(f"{variant.name}: see {folder / variant.folder_name / 'log.txt'}", file=sys.stderr)
                    running.add(pool.submit(_train_variant, *run, None, max(usable_cores() // jobs, 1)))
                    # Handed out one at a time, or the pool would start the next run after an error or Ctrl-C.
                    while len(running) >= (1 if variant is variants[-1] else jobs):
                        done, running = wait(running, return_when=FIRST_COMPLETED)
                        for future in done:
                            future.result()
        if state.is_main_process:
            folders = {variant.name: folder / variant.folder_name for variant in variants}
            for table in write_comparison(folder, folders, text, extras, language_model, options.trust_remote_code):
                table.print()
            print(f"\n{COMPARISON_NAME} and report.html are in {folder}.", file=sys.stderr)
