"""A whole run, from files to published models. The recipes and `hf-semisup train` both call it."""

import shlex
import sys
from collections import Counter
from dataclasses import fields, replace
from itertools import chain, islice
from pathlib import Path

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.cleaning import Sieve, clean_file_pairs, held_out_wordings, sentence_rules
from hf_semisup.corpus.monolingual import MonolingualText, TextFile
from hf_semisup.corpus.parallel import HeldOutSet, Row, read_pairs, read_reference_rows, rows_of
from hf_semisup.errors import InputError
from hf_semisup.files import make_folder
from hf_semisup.models.new import ModelSize
from hf_semisup.models.pair import TranslationPair
from hf_semisup.options import RunOptions
from hf_semisup.trainer import SemiSupervisedTrainer
from hf_semisup.training.checkpoints import find_checkpoint


class RunText:
    """The text that a run's options name, read and checked."""

    def __init__(self, options: RunOptions) -> None:
        if not (options.source_lang and options.target_lang):
            raise InputError("Give the two languages, as in --source_lang zh --target_lang en.")
        self.languages = languages = (options.source_lang, options.target_lang)
        options = _with_data_folder(options)
        if not options.train:
            raise InputError("Give the parallel text, as --train DIR/train or --data DIR.")

        def held_out_rows(prefix: str | None) -> list[Row] | None:
            return read_reference_rows(prefix, languages, options.encoding) if prefix else None

        self.dev, self.test = held_out_rows(options.dev), held_out_rows(options.test)
        named = {str(options.dev): self.dev, str(options.test): self.test}
        self.held_out = held_out_wordings(HeldOutSet.from_rows(rows, languages, n) for n, rows in named.items() if rows)
        pairs, self.tally = clean_file_pairs(read_pairs(options.train, languages, options.encoding), self.held_out)
        self.tally.require_some(options.train)
        self.parallel = rows_of(pairs, languages)
        self.synthetic = None
        if options.synthetic:
            self.synthetic = rows_of(read_pairs(options.synthetic, languages, options.encoding), languages)
        paths = {"target_monolingual": options.target_monolingual, "source_monolingual": options.source_monolingual}
        self.monolingual = {name: TextFile(path, options.encoding) for name, path in paths.items() if path}

    def tokenizer_text(self) -> list[str]:
        """As many monolingual lines on each side as there are pairs. Every method gets the same tokenizer."""
        keeps = Sieve(sentence_rules(self.held_out, set(), None)).keeps
        texts = (MonolingualText(file, name).in_order() for name, file in self.monolingual.items())
        return list(chain.from_iterable(islice(filter(keeps, lines), len(self.parallel)) for lines in texts))


def _with_data_folder(options: RunOptions) -> RunOptions:
    if not options.data:
        return options
    folder = Path(options.data)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --data names one with train.*, dev.*, test.* and mono.* in it.")
    found = {"train": folder / "train"}
    for name in ("dev", "test"):
        if any((folder / f"{name}.{code}").exists() for code in (options.source_lang, options.target_lang)):
            found[name] = folder / name
    for side in ("source", "target"):
        if (path := folder / f"mono.{getattr(options, f'{side}_lang')}").exists():
            found[f"{side}_monolingual"] = path
    return replace(options, **{name: str(path) for name, path in found.items() if not getattr(options, name)})  # type: ignore[arg-type]


def _pair(options: RunOptions, args: SemiSupervisedConfig, text: RunText, checkpoint: Path | None) -> TranslationPair:
    size = {one.name: value for one in fields(ModelSize) if (value := getattr(options, one.name)) is not None}
    if bool(options.forward_model) != bool(options.reverse_model):
        raise InputError("Give both --forward_model and --reverse_model, or neither to train new ones.")
    if options.forward_model and size:
        raise InputError(f"--{next(iter(size))} shapes new models, and cannot change those that you gave.")
    if not options.forward_model and (options.forward_prefix or options.reverse_prefix):
        raise InputError("A prefix is for models that were trained with one. Give --forward_model and --reverse_model.")
    if checkpoint:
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


def trainer_for(options: RunOptions, args: SemiSupervisedConfig) -> SemiSupervisedTrainer:
    checkpoint = find_checkpoint(Path(args.output_dir), args.resume_from_checkpoint)
    text = RunText(options)
    make_folder(Path(args.output_dir), "output_dir")
    trainer = SemiSupervisedTrainer(
        model=_pair(options, args, text, checkpoint),
        args=args,
        train_dataset=text.parallel,
        eval_dataset=text.dev,
        test_dataset=text.test,
        synthetic_dataset=text.synthetic,
        target_monolingual=text.monolingual.get("target_monolingual"),
        source_monolingual=text.monolingual.get("source_monolingual"),
    )
    trainer.corpora.tallies["parallel"].dropped += Counter(text.tally.dropped)
    return trainer


def run(options: RunOptions, args: SemiSupervisedConfig, note: str | None = None) -> SemiSupervisedTrainer:
    """Train, and publish if the arguments name a local hub or ask for a push. `note` goes wherever scores do."""
    trainer = trainer_for(options, args)
    trainer.note = note
    trainer.train()
    published = trainer.push_to_hub() if args.hub_dir else {}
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
