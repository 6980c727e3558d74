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

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import simplifiers
from hf_semisup.errors import InputError
from hf_semisup.experiment.run import trainer_for
from hf_semisup.experiment.text import RunText
from hf_semisup.experiment.verdict import COMPARISON_NAME, Extras, write_verdict
from hf_semisup.files import make_folder, read_json, write_json
from hf_semisup.hardware import usable_cores
from hf_semisup.methods import BASELINE, EXACT, RIVAL, Method
from hf_semisup.options import LENGTH_OPTIONS, NEW_MODEL_OPTIONS, RunOptions
from hf_semisup.training.checkpoints import FORMAT_VERSION, RESULTS_NAME

DEFAULT_MINUTES = 10.0

_SETTINGS_NAME = "settings.json"
_METHOD_VALUES = {one.name for one in fields(Method)} | {"top_k_share", "backoff"}
_INHERITED = (
    "optim",
    "per_device_train_batch_size",
    "weight_decay",
    "label_smoothing_factor",
    "sampled_softmax",
    "word_dropout",
    "subword_dropout",
    "train_sampling_strategy",
)
_RESTART_RATE_SHARE = 0.4
_NO_EXTRAS = Extras()


@dataclass(frozen=True)
class Arm:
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

    def settings(self, shared: dict[str, Any]) -> dict[str, Any]:
        if self.method == EXACT:
            shared = shared | {"sampled_softmax": 0}
        if self.method in (BASELINE, RIVAL) and not self.varied:  # the yardsticks stay what their names say
            shared = {name: value for name, value in shared.items() if name not in _METHOD_VALUES}
        return shared | self.varied | {"method": self.method}


def _finish(options: RunOptions, settings: dict[str, Any], folder: Path, threads: int | None = None) -> None:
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
        trainer_for(options, RunText(options), args).train()


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Runs in one folder can be compared only if they shared their text, start and budget."""
    make_folder(folder, "output_dir")
    is_claimed = (folder / _SETTINGS_NAME).exists()
    if not is_claimed and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files than a comparison's. Choose another output_dir.")
    stored = read_json(folder / _SETTINGS_NAME)["settings"] if is_claimed else settings
    for name in sorted({*stored, *settings}):
        if stored.get(name) != settings.get(name) and any(folder.glob("*/*")):
            raise InputError(
                f"The comparison in {folder} has {name}={stored.get(name)}, not {settings.get(name)}. "
                "Repeat its options to resume it, or choose another output_dir."
            )
    write_json(folder / _SETTINGS_NAME, {"format_version": FORMAT_VERSION, "settings": settings})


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
    return settings | {"learning_rate": rate, "warmup_steps": 0.05}


def compare(
    options: RunOptions,
    settings: dict[str, Any],
    folder: Path,
    arms: list[Arm],
    warm_start: Path | None = None,
    warm_steps: int | None = None,
    jobs: int = 1,
    extras: Extras = _NO_EXTRAS,
) -> None:
    """Train the warm start unless it or two models are given, then each arm, then write the verdict.

    `settings` are arguments of `SemiSupervisedConfig` for every arm. Finished runs are kept, so a call can be repeated.
    """
    if not any(name in settings for name in LENGTH_OPTIONS):
        settings = settings | {"time_budget": DEFAULT_MINUTES}
    settings = {"save_total_limit": 2} | settings
    checked = []
    for arm in arms:
        if arm.varied.keys() & {*LENGTH_OPTIONS, "lowercase"}:
            raise InputError(f"{arm.name} would have another budget or metric than the other runs.")
        args = SemiSupervisedConfig(output_dir=str(folder), **arm.settings(settings))
        checked.append(args)
    if args.push_to_hub or args.hub_dir:
        raise InputError("compare publishes nothing. Run `hf-semisup train` with the method that wins.")
    if jobs < 1 or (jobs > 1 and args.world_size > 1):
        raise InputError("--jobs must be at least 1, and exactly 1 under a launcher with several processes.")
    if sum(map(bool, (warm_start, warm_steps, options.forward_model or options.reverse_model))) > 1:
        raise InputError("Give one start only: --warm_start, --warm_steps, or --forward_model and --reverse_model.")
    text = RunText(options)
    if text.dev is None or not (text.monolingual or text.synthetic):
        raise InputError("A comparison needs a dev set and monolingual text. Give --dev and --target_monolingual.")
    extras.check([arm.name for arm in arms], text, options.trust_remote_code)
    for arm_args in checked:
        sides = [side for side in text.monolingual if getattr(arm_args, f"{side}_weight")]
        simplifiers(arm_args.backoff, [text.languages[side == "target"] for side in sides])

    state = PartialState()
    with state.main_process_first():
        start = {"warm_start": warm_start and str(warm_start), "warm_steps": warm_steps}
        _claim(
            folder, asdict(options) | {name: value for name, value in settings.items() if name != "hub_token"} | start
        )
    if not (options.forward_model or options.reverse_model):
        if warm_start is None:
            warm_start = folder / "warm-start"
            first = {
                name: value
                for name, value in Arm(BASELINE, {}).settings(settings).items()
                if name not in LENGTH_OPTIONS
            }
            if len(backoffs := {one.backoff for one in checked} - {"none"}) == 1:
                first["backoff"] = backoffs.pop()  # so that runs with and without it freeze the same translator
            _finish(options, first | {"max_steps": warm_steps or -1}, warm_start)
        settings = _continuing(warm_start, folder / BASELINE, any(one.batch_tokens for one in checked)) | settings
        no_size = dict.fromkeys(NEW_MODEL_OPTIONS)
        models = {f"{role}_model": str(warm_start / role) for role in ("forward", "reverse")}
        options = replace(options, **no_size, **models)  # type: ignore[arg-type]

    runs = [(options, arm.settings(settings), folder / arm.folder_name) for arm in arms]
    if jobs == 1:
        for arm, run in zip(arms, runs, strict=True):
            state.print(f"\n{arm.name}", file=sys.stderr)
            _finish(*run)
    else:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each job keeps to its own cores
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            running: set[Future[None]] = set()
            for arm, run in zip(arms, runs, strict=True):
                print(f"{arm.name}: see {folder / arm.folder_name / 'log.txt'}", file=sys.stderr)
                running.add(pool.submit(_finish, *run, max(usable_cores() // jobs, 1)))
                # Handed out one at a time, or the pool would start the next run after an error or Ctrl-C.
                while len(running) >= (1 if arm is arms[-1] else jobs):
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
    if state.is_main_process:
        folders = {arm.name: folder / arm.folder_name for arm in arms}
        for table in write_verdict(folder, folders, text, extras, options.trust_remote_code):
            table.print()
        print(f"\n{COMPARISON_NAME} and report.html are in {folder}.", file=sys.stderr)
