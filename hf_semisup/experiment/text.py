"""The text that a run's options name, read and checked. `inspect` reads it the same way."""

import re
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_semisup.corpus.cleaning import Sieve, clean_file_pairs, held_out_wordings, sentence_rules
from hf_semisup.corpus.locating import RECORDS, SPREADSHEETS, with_ending
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.corpus.pair_store import PairStore
from hf_semisup.corpus.parallel import HeldOutSet, Row, read_pairs, read_reference_rows
from hf_semisup.corpus.scripts import refuse_swapped
from hf_semisup.corpus.sentences import TextFiles
from hf_semisup.errors import InputError
from hf_semisup.options import RunOptions

_MAX_TOKENIZER_LINES = 500_000


class RunText:
    def __init__(self, options: RunOptions) -> None:
        if not (options.source_lang and options.target_lang):
            raise InputError("Give the two languages, as in --source_lang zh --target_lang en.")
        self.languages = languages = (options.source_lang, options.target_lang)
        options = _with_data_folder(options, languages)
        if not options.train:
            raise InputError("Give the parallel text, as --train DIR/train or --data DIR.")

        # Several dev sets are told apart by their file names.
        dev = {re.sub(r"[^\w-]", "_", Path(name).name.partition(".")[0]): name for name in options.dev or ()}
        if len(dev) < len(options.dev or ()):
            dev = {f"{number}": name for number, name in enumerate(options.dev or (), 1)}
        self.dev_sets = {key: read_reference_rows(name, languages, options.encoding) for key, name in dev.items()}
        self.test = read_reference_rows(options.test, languages, options.encoding, "test") if options.test else None
        names = [f"dev_{key}" for key in dev] if len(dev) > 1 else ["dev"] * len(dev)
        named: dict[str, list[Row]] = dict(zip(names, self.dev_sets.values(), strict=True))
        named |= {} if self.test is None else {"test": self.test}
        self.held_out = {name: HeldOutSet.from_rows(rows, languages, f"the {name} set") for name, rows in named.items()}
        self.leaks = held_out_wordings(self.held_out.values())

        self.clean = clean_file_pairs(read_pairs(options.train, languages, options.encoding), self.leaks)
        self.parallel, self.tally = self.clean
        self.tally.require_some(options.train)
        refuse_swapped(self.parallel.sample(500), languages, options.train)
        self.synthetic = None
        if options.synthetic:
            self.synthetic = PairStore(read_pairs(options.synthetic, languages, options.encoding))
        paths = {"target": options.target_monolingual, "source": options.source_monolingual}
        self.monolingual = {side: TextFiles(path, options.encoding) for side, path in paths.items() if path}

    @property
    def dev(self) -> Any:
        """As the trainer takes it: nothing, one set, or a dict of several."""
        return self.dev_sets if len(self.dev_sets) > 1 else next(iter(self.dev_sets.values()), None)

    def monolingual_text(self, side: str) -> MonolingualText:
        return MonolingualText(self.monolingual[side], f"{side}_monolingual", self.languages[side == "target"])

    def tokenizer_text(self) -> list[str]:
        """As many monolingual lines on each side as there are pairs. Every method gets the same tokenizer."""
        keeps, count = (
            Sieve(sentence_rules(self.leaks)).keeps,
            min(len(self.parallel), _MAX_TOKENIZER_LINES),
        )
        texts = (self.monolingual_text(side).in_order() for side in self.monolingual)
        return list(chain.from_iterable(islice(filter(keeps, lines), count) for lines in texts))


def _with_data_folder(options: RunOptions, languages: tuple[str, str]) -> RunOptions:
    if not options.data:
        return options
    folder = Path(options.data)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --data names one with train.*, dev.*, test.* and mono.* in it.")
    found: dict[str, Any] = {"train": str(folder / "train")}
    for name in ("train", "dev", "test"):
        tables = (with_ending(folder / name, suffix[1:]) for suffix in (*SPREADSHEETS, *RECORDS))
        is_aligned = any(with_ending(folder / name, code) for code in languages)
        if path := folder / name if is_aligned else next(filter(None, tables), None):
            found[name] = [str(path)] if name == "dev" else str(path)
    for side, code in zip(("source", "target"), languages, strict=True):
        if path := with_ending(folder / "mono", code):
            found[f"{side}_monolingual"] = str(path)
    return replace(options, **{name: path for name, path in found.items() if not getattr(options, name)})
