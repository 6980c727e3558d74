"""A whole run, from files to published models. `hf-semisup train`, `compare` and the recipes share its parts."""

import shlex
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from hf_semisup.callbacks.checkpoints import find_checkpoint
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.errors import InputError, TrainingError
from hf_semisup.hub import local
from hf_semisup.models.lora import fingerprint
from hf_semisup.options import RunOptions
from hf_semisup.pair import TranslationPair
from hf_semisup.trainer import SemiSupervisedTrainer


def _named_pair(
    options: RunOptions, args: SemiSupervisedConfig, text: Callable[[], TrainingText]
) -> TranslationPair | None:
    names = options.forward_model, options.reverse_model
    if not any(names):
        for name in ("forward_prefix", "reverse_prefix", "related_source_lang", "related_target_lang"):
            if getattr(options, name):
                raise InputError(f"--{name} is for pretrained models. Give --forward_model or --reverse_model.")
        return None
    forward, reverse = (local.find(args.hub_dir, name) if name else None for name in names)
    pair = TranslationPair.from_models(
        forward,
        reverse,
        *options.languages,
        options.forward_prefix,
        options.reverse_prefix,
        options.trust_remote_code,
        related_source_lang=options.related_source_lang,
        related_target_lang=options.related_target_lang,
        text=None if all(names) else text(),
        seed=args.seed,
        **options.new_model_options,
    )
    for direction in pair.directions.values():
        if not direction.is_new:
            direction.saved_settings["start"] = fingerprint(direction.model)
    return pair


def existing_pair(
    options: RunOptions, args: SemiSupervisedConfig, text: Callable[[], TrainingText] | None = None
) -> TranslationPair | None:
    """The models of the checkpoint that is resumed, or those that the options name. None asks for new ones.

    `text` gives the options' text, which is needed if they name one model only.
    """
    checkpoint = find_checkpoint(Path(args.output_dir), args.resume_from_checkpoint)
    pair = _named_pair(options, args, text or partial(TrainingText.from_options, options, args.output_dir))
    if not (checkpoint and (checkpoint / "forward").exists()):  # with LoRA it holds only the adapters
        return pair
    resumed = TranslationPair.from_pretrained(checkpoint, options.trust_remote_code)
    for role, direction in resumed.directions.items():
        saved = direction.saved_settings
        given = pair.directions[role].saved_settings if pair else options.new_model_options
        if pair and fingerprint(direction.model) == given.get("start"):  # the checkpoint's own models were named
            continue
        for name in (
            name for name in (*options.new_model_options, "start", "prefix") if name in given and name in saved
        ):
            if saved[name] != given[name]:
                option = {"start": f"{role}_model", "prefix": f"{role}_prefix"}.get(name, name)
                raise InputError(
                    f"{checkpoint} was made with another --{option}. Resume with the same, or leave it out."
                )
    return resumed


def trainer_for(
    options: RunOptions, args: SemiSupervisedConfig, text: TrainingText | None = None
) -> SemiSupervisedTrainer:
    read = cache(lambda: text or TrainingText.from_options(options, args.output_dir))
    pair = existing_pair(options, args, read)  # first, so that a used folder or a wrong name is refused at once
    text = read()
    pair = pair or TranslationPair.from_scratch(text, *text.languages, seed=args.seed, **options.new_model_options)
    return SemiSupervisedTrainer(model=pair, args=args, train_dataset=text)


def publish_and_report(trainer: SemiSupervisedTrainer) -> None:
    """After training: publish to the local hub if there is one, and say where the models are."""
    args = trainer.args
    if args.dry_run:
        return
    if (run := trainer.results["train"])["lacks_latents"]:
        raise TrainingError(f"The run stopped early: {run['stopped']}. Its models and report are in {args.output_dir}.")
    published = (trainer.published or trainer.push_to_hub()) if args.hub_dir else {}
    lines = [f"\nThe models, results.json and report.html are in {args.output_dir}."]
    lines += [f"Published {name} to {args.hub_dir}, at revision {commit[:12]}." for name, commit in published.items()]
    lines.append(f"\nTranslate:  hf-semisup translate {shlex.quote(args.output_dir)} < input.txt")
    if published:
        lines.append(f"In Python:  HF_HUB_CACHE={shlex.quote(str(args.hub_dir))} HF_HUB_OFFLINE=1 python")
        lines.append(f"            >>> AutoModelForSeq2SeqLM.from_pretrained({next(iter(published))!r})")
    trainer.accelerator.print(*lines, sep="\n", file=sys.stderr)
