"""All the text of a run. The library, the commands and `inspect` read it here, by the same rules."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_semisup.corpus.cleaning import LineCounts, Rules, clean_pairs, oov_ratio, vocabulary_of
from hf_semisup.corpus.held_out import HeldOutSet, held_out_keys
from hf_semisup.corpus.identification import refuse_other_languages
from hf_semisup.corpus.locating import RECORDS, SPREADSHEETS, with_ending
from hf_semisup.corpus.monolingual import Cleaning, MonolingualInput, MonolingualText
from hf_semisup.corpus.pair_store import Pair, PairStore
from hf_semisup.corpus.parallel import Rows, read_pairs
from hf_semisup.corpus.sentences import TextFiles
from hf_semisup.corpus.statistics import SAMPLE, sampled_sides, word_lengths
from hf_semisup.errors import InputError
from hf_semisup.options import RunOptions

CLEAN_TEXT_NAME = "clean-text"
DevSets = Rows | Mapping[str, Rows]


def read_dev_sets(
    dev: DevSets, languages: Pair, encoding: str = "utf-8", filters: bool = True
) -> dict[str, HeldOutSet]:
    """One set is named dev, and each of several dev_NAME."""
    for name in dev if isinstance(dev, Mapping) else ():
        if not re.fullmatch(r"[\w.-]+", name):
            raise InputError(f"A dev set is named {name!r}. Use letters, digits, dots, hyphens and underscores.")
    named = {f"dev_{name}": rows for name, rows in dev.items()} if isinstance(dev, Mapping) else {"dev": dev}
    return {name: _read_held_out(rows, languages, name, encoding, filters) for name, rows in named.items()}


def _read_held_out(rows: Rows, languages: Pair, name: str, encoding: str, filters: bool) -> HeldOutSet:
    held_out = HeldOutSet.read(
        rows, languages, f"the {name} set", encoding, "test" if name == "test" else "validation", filters
    )
    if not held_out.pairs():
        raise InputError(f"The {name} set holds no sentence pair.")
    return held_out


class TrainingText:
    """Text that is read and cleaned once, for both `TranslationPair.from_scratch` and the trainer.

    Args:
        source_lang, target_lang: The languages' codes.
        train, synthetic, test: Rows like `{"zh": ..., "en": ...}`, perhaps under `translation`, or a corpus's name.
        dev: The same, or a dict of named sets, of which the first chooses the best weights.
        target_monolingual, source_monolingual: A path, a glob, a list of sentences, or a dataset with a `text` column.
        encoding: Of all the text files.
        filter_text: False takes the text as it is: nothing is split, refused for its language or dropped as noise.
        output_dir: That of a run which is resumed, whose cleaned text is then reused.

    Example:
        >>> text = TrainingText("zh", "en", "data/train", dev="data/dev", target_monolingual="data/mono.en")
        >>> trainer = SemiSupervisedTrainer(TranslationPair.from_scratch(text, "zh", "en"), train_dataset=text)
    """

    def __init__(
        self,
        source_lang: str,
        target_lang: str,
        train: Rows | None = None,
        dev: DevSets | None = None,
        test: Rows | None = None,
        target_monolingual: "MonolingualInput | None" = None,
        source_monolingual: "MonolingualInput | None" = None,
        synthetic: Rows | None = None,
        encoding: str = "utf-8",
        filter_text: bool = True,
        output_dir: str | Path | None = None,
    ) -> None:
        self.languages = languages = source_lang, target_lang
        self.language_of = {"target": target_lang, "source": source_lang}
        self._encoding, self._filters = encoding, filter_text
        self._cache = Path(output_dir, CLEAN_TEXT_NAME) if output_dir else None
        self.dev_sets = {} if dev is None else read_dev_sets(dev, languages, encoding, filter_text)
        tests = {} if test is None else {"test": _read_held_out(test, languages, "test", encoding, filter_text)}
        self.held_out = self.dev_sets | tests
        self._held_out_keys = held_out_keys(self.held_out.values())
        self.counts: dict[str, LineCounts] = {}
        self.pairs, self.synthetic = self._read_pairs(train, "parallel"), self._read_pairs(synthetic, "synthetic")
        given = {"target": target_monolingual, "source": source_monolingual}
        self.monolingual = {side: self._read_sentences(one, side) for side, one in given.items() if one is not None}

    @classmethod
    def from_options(
        cls, options: RunOptions, output_dir: str | Path | None = None, needs_pairs: bool = True
    ) -> "TrainingText":
        """The text that a command's options name.

        Args:
            options: The languages, and the files or the `data` folder that holds them.
            output_dir: As for the constructor.
            needs_pairs: Whether to refuse options that leave nothing to train on.

        Example:
            >>> from hf_semisup.options import RunOptions
            >>> text = TrainingText.from_options(RunOptions("zh", "en", data="data"))
        """
        languages = options.languages
        files = _with_data_folder(options, languages)
        paths = files.dev or []
        can_adapt = (files.forward_model or files.reverse_model) and (
            files.target_monolingual or files.source_monolingual
        )
        if needs_pairs and not (files.train or can_adapt):
            raise InputError(
                "Give the parallel text, as --train DIR/train or --data DIR. "
                "Only trained models can learn from monolingual text alone."
            )
        named = {re.sub(r"[^\w-]", "_", Path(path).name.partition(".")[0]): path for path in paths}
        named = named if len(named) == len(paths) else {f"{number}": path for number, path in enumerate(paths, 1)}
        dev = named if len(paths) > 1 else next(iter(paths), None)
        others = files.test, files.target_monolingual, files.source_monolingual, files.synthetic
        return cls(*languages, files.train, dev, *others, files.encoding, files.filter_text, output_dir)

    @cached_property
    def vocabularies(self) -> dict[str, Counter[str]]:
        """For each language, how often the parallel text has each word."""
        return {code: vocabulary_of(pair[n] for pair in self.pairs) for n, code in enumerate(self.languages)}

    def _read_pairs(self, rows: Rows | None, name: str) -> PairStore:
        if rows is None:
            return PairStore()
        label = str(rows) if isinstance(rows, str | Path) else f"the {name} text"
        read = read_pairs(rows, self.languages, self._encoding, label, self._filters)
        pairs, self.counts[name] = clean_pairs(read, self._held_out_keys, self._filters, label)
        self.counts[name].require_kept(label)
        if self._filters:
            refuse_other_languages(pairs.sample(SAMPLE), self.languages, label)
        self.counts[name].details += word_lengths(sampled_sides(pairs), self.languages)
        return pairs

    def _read_sentences(self, given: MonolingualInput, side: str) -> MonolingualText:
        language, source = (
            self.language_of[side],
            TextFiles(str(given), self._encoding) if isinstance(given, str | Path) else given,
        )
        known = [pair[side == "target"] for pair in self.pairs.sample(SAMPLE)]
        cleaning = Cleaning(self._held_out_keys, known, self.vocabularies[language], self._filters)
        return MonolingualText(source, f"{side}_monolingual", language, cleaning, self._cache)


def require_languages(text: TrainingText, languages: Pair) -> None:
    if languages != text.languages:
        raise InputError(f"The text is {' to '.join(text.languages)}, but the models are {' to '.join(languages)}.")


def kept_sentences(
    text: TrainingText, side: str, max_oov_ratio: float | None, rules: Rules[str] | None = None
) -> tuple[MonolingualText, LineCounts]:
    """One side's monolingual text after the paper's filter and any further `rules`, and its counts."""
    known, rules = text.vocabularies[text.language_of[side]], dict(rules or {})
    if max_oov_ratio is not None:
        rules["over the OOV ratio"] = lambda line: oov_ratio(line, known) > max_oov_ratio
    sentences = text.monolingual[side].filtered(rules)
    return sentences, sentences.count(known)


def _with_data_folder(options: RunOptions, languages: tuple[str, str]) -> RunOptions:
    if not options.data:
        return options
    folder = Path(options.data)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --data names one with train.*, dev.*, test.* and mono.* in it.")
    # Trained models can do without pairs, but a file that looks like them is never passed over.
    has_pairs = any(path.name.lower().startswith("train") for path in folder.iterdir())
    is_wanted = has_pairs or not (options.forward_model or options.reverse_model)
    found: dict[str, Any] = {"train": str(folder / "train")} if is_wanted else {}
    for name in ("train", "dev", "test"):
        tables = (with_ending(folder / name, suffix[1:]) for suffix in (*SPREADSHEETS, *RECORDS))
        is_aligned = any(with_ending(folder / name, code) for code in languages)
        if path := folder / name if is_aligned else next(filter(None, tables), None):
            found[name] = [str(path)] if name == "dev" else str(path)
    for side, code in zip(("source", "target"), languages, strict=True):
        if path := with_ending(folder / "mono", code):
            found[f"{side}_monolingual"] = str(path)
    return replace(options, **{name: path for name, path in found.items() if not getattr(options, name)})
