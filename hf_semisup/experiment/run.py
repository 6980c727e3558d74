"""A whole run, from files to published models. The recipes and `hf-semisup train` both call it."""

import shlex
import sys
from functools import partial
from pathlib import Path

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.errors import InputError
from hf_semisup.experiment.text import RunText
from hf_semisup.experiment.weighting import with_best_weight
from hf_semisup.files import make_folder
from hf_semisup.methods import WEIGHED_ON_DEV
from hf_semisup.models.pair import TranslationPair
from hf_semisup.options import NEW_MODEL_OPTIONS, RunOptions
from hf_semisup.trainer import SemiSupervisedTrainer
from hf_semisup.training.checkpoints import find_checkpoint, is_resuming
from hf_semisup.training.publishing import check_destination


def _pair(options: RunOptions, args: SemiSupervisedConfig, text: RunText, checkpoint: Path | None) -> TranslationPair:
    size = {name: value for name in NEW_MODEL_OPTIONS if (value := getattr(options, name)) is not None}
    if bool(options.forward_model) != bool(options.reverse_model):
        raise InputError("Give both --forward_model and --reverse_model, or neither to train new ones.")
    if options.forward_model and size:
        raise InputError(f"--{next(iter(size))} shapes new models, and cannot change those that you gave.")
    if not options.forward_model and (options.forward_prefix or options.reverse_prefix):
        raise InputError("A prefix is for models that were trained with one. Give --forward_model and --reverse_model.")
    if checkpoint and (checkpoint / "forward").exists():  # with LoRA it holds only the adapters
        pair = TranslationPair.from_pretrained(checkpoint, options.trust_remote_code)
        if pair.languages != text.languages:
            raise InputError(f"{checkpoint} translates {' to '.join(pair.languages)}. Give those languages.")
        return pair
    if options.forward_model and options.reverse_model:
        prefixes = options.forward_prefix, options.reverse_prefix
        return TranslationPair.from_models(
            options.forward_model, options.reverse_model, *text.languages, *prefixes, options.trust_remote_code
        )
    return TranslationPair.from_scratch(text.parallel, *text.languages, text.tokenizer_text(), args.seed, **size)


def trainer_for(options: RunOptions, text: RunText, args: SemiSupervisedConfig) -> SemiSupervisedTrainer:
    checkpoint = find_checkpoint(Path(args.output_dir), args.resume_from_checkpoint)
    make_folder(Path(args.output_dir), "output_dir")
    return SemiSupervisedTrainer(
        model=_pair(options, args, text, checkpoint),
        args=args,
        train_dataset=text.clean,
        eval_dataset=text.dev,
        test_dataset=text.test,
        synthetic_dataset=text.synthetic,
        target_monolingual=text.monolingual.get("target"),
        source_monolingual=text.monolingual.get("source"),
    )


def run(options: RunOptions, args: SemiSupervisedConfig, note: str | None = None) -> SemiSupervisedTrainer:
    """Train, and publish if the arguments name a local hub or ask for a push. `note` goes wherever scores do."""
    if not is_resuming(args.resume_from_checkpoint):
        find_checkpoint(Path(args.output_dir), None)  # refuses a used folder before the text is read
    text, choice = RunText(options), None
    if (
        args.method == WEIGHED_ON_DEV
        and "target_weight" in args.from_method
        and text.dev
        and "target" in text.monolingual
    ):
        if args.push_to_hub or args.hub_dir:
            check_destination(text.languages, args)
        args, choice = with_best_weight(args, partial(trainer_for, options, text))
    trainer = trainer_for(options, text, args)
    trainer.note = " ".join(filter(None, [note, choice])) or None
    trainer.train()
    published = (trainer.published or trainer.push_to_hub()) if args.hub_dir else {}
    if trainer.is_world_process_zero():
        print(f"\nThe models, results.json and report.html are in {args.output_dir}.", file=sys.stderr)
        for name, commit in published.items():
            print(f"Published {name} to {args.hub_dir}, at revision {commit[:12]}.", file=sys.stderr)
        if published:
            hub, name = shlex.quote(str(args.hub_dir)), next(iter(published))
            print(
                f"\nTranslate:  hf-semisup translate {name} --hub_dir {hub} < input.txt\n"
                f"In Python:  HF_HUB_CACHE={hub} HF_HUB_OFFLINE=1 python\n"
                f"            >>> AutoModelForSeq2SeqLM.from_pretrained({name!r})",
                file=sys.stderr,
            )
    return trainer
