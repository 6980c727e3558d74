"""All the training text of a run: checked, cleaned and measured before the first step."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.backoff import Backoff, Simplifier, simplifiers
from hf_semisup.corpus.batching import within_budget
from hf_semisup.corpus.cleaning import (
    CleanPairs,
    Rules,
    Sieve,
    Tally,
    clean_pairs,
    held_out_wordings,
    sentence_rules,
    vocabulary_of,
)
from hf_semisup.corpus.monolingual import STREAM_SAMPLE, MonolingualInput, MonolingualText
from hf_semisup.corpus.pair_store import PairStore
from hf_semisup.corpus.parallel import HeldOutSet, Pair, Row, pairs_of
from hf_semisup.corpus.scripts import LanguageCheck, refuse_other_language, refuse_swapped
from hf_semisup.corpus.survey import sampled_sides, survey, word_lengths
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction
from hf_semisup.models.pair import TranslationPair
from hf_semisup.models.tokenizer import TokenSurvey

# For each side's text: the role of the model that translates it, and of the model that rebuilds it.
ROUTES = {"target": ("reverse", "forward"), "source": ("forward", "reverse")}

_SAMPLE = 500
_MEASURED_AT_ONCE = 10_000
_MAX_UNKNOWN_SHARE = 0.1


def sentence_lengths(reader: Direction, writer: Direction, sentences: list[str]) -> list[int]:
    """Tokens in each sentence, as one model's input or the other's output, whichever is more."""
    encoded = zip(reader.encode_sources(sentences), writer.encode_targets(sentences), strict=True)
    return [max(len(read), len(written)) for read, written in encoded]


def pair_lengths(model: TranslationPair, pairs: list[Pair]) -> list[int]:
    forward, reverse = model.directions.values()
    sources, targets = map(list, zip(*pairs, strict=True))
    return list(map(max, sentence_lengths(forward, reverse, sources), sentence_lengths(reverse, forward, targets)))


def _target_tokens(direction: Direction, targets: list[str]) -> str:
    found = TokenSurvey.of(direction.tokenizer, targets, "text_target")
    if found.unknown_share > _MAX_UNKNOWN_SHARE:
        raise InputError(
            f"The {direction.name} model cannot write this {direction.target_lang} text: {found.unknown_share:.0%} of "
            f"its tokens are unknown, and characters such as {found.lost} are lost. Use a model made for the language."
        )
    return f"{direction.target_lang} {found}"


@dataclass(frozen=True)
class FilteredText:
    text: MonolingualText
    rules: Rules[str]

    def first(self, count: int) -> list[str]:
        return list(islice(filter(Sieve(self.rules).keeps, islice(self.text.in_order(), STREAM_SAMPLE)), count))


class Corpora:
    def __init__(
        self,
        model: TranslationPair,
        args: SemiSupervisedConfig,
        parallel: Iterable[Row] | PairStore | CleanPairs | None,
        monolingual: "dict[str, MonolingualInput | None]",
        synthetic: Iterable[Row] | PairStore | None,
        held_out: Iterable[HeldOutSet],
        backoff: Simplifier | None,
    ) -> None:
        self._model = model
        self._held_out = held_out_wordings(held_out)
        self.max_tokens = min(args.max_sentence_tokens, *(one.max_tokens for one in model.directions.values()))
        self.tallies: dict[str, Tally] = {}
        self.pairs, self.lengths, self.synthetic = PairStore(), np.zeros(0, np.int16), PairStore()
        self.monolingual: dict[str, FilteredText] = {}
        self.backoffs: dict[str, Backoff] = {}  # by language
        self.backoff_name = getattr(backoff, "__qualname__", "a function") if backoff else args.backoff
        if parallel is None:  # a trainer that only evaluates
            return

        self.pairs, self.lengths = self._clean_pairs(parallel, "parallel")
        self.vocabularies = {
            language: vocabulary_of(pair[index] for pair in self.pairs)
            for index, language in enumerate(model.languages)
        }
        if synthetic is not None and args.synthetic_weight:
            self.synthetic, _ = self._clean_pairs(synthetic, "synthetic")
        for side, index in (("target", 1), ("source", 0)):
            if (given := monolingual[side]) is not None and getattr(args, f"{side}_weight"):
                vocabulary = self.vocabularies[model.languages[index]]
                text = MonolingualText(given, f"{side}_monolingual", model.languages[index])
                refuse_other_language(text.in_order(), model.languages[index], model.languages[1 - index], text.name)
                rules = sentence_rules(self._held_out, vocabulary, args.max_oov_ratio)
                self.tallies[text.name] = survey(text, rules, vocabulary)
                self.tallies[text.name].require_some(text.name)
                self.monolingual[side] = FilteredText(text, rules)
        # A supervised run may prepare the reverse model for reverse self-training.
        languages = [model.languages[side == "target"] for side in self.monolingual or ["target"]]
        for language, simplifier in simplifiers(backoff or args.backoff, languages).items():
            self.backoffs[language] = Backoff.of(simplifier, language, self.vocabularies[language])

    def language_check(self, language: str) -> LanguageCheck:
        index = self._model.languages.index(language)
        sample, other = [pair[index] for pair in self.pairs.sample(_SAMPLE)], self._model.languages[1 - index]
        return LanguageCheck.of(language, sample, self.vocabularies[language], self.vocabularies[other])

    @property
    def has_joint_steps(self) -> bool:
        return bool(self.monolingual or self.synthetic)

    def _clean_pairs(self, rows: Iterable[Row] | PairStore | CleanPairs, name: str) -> tuple[PairStore, np.ndarray]:
        model = self._model
        if not isinstance(rows, CleanPairs):
            rows = clean_pairs(pairs_of(rows, model.languages, f"the {name} text"), self._held_out)
        pairs, tally = rows
        tally.require_some(f"the {name} text")
        refuse_swapped(pairs.sample(_SAMPLE), model.languages, f"the {name} text")
        sides = sampled_sides(pairs)
        writers = model.directions["reverse"], model.directions["forward"]
        details = word_lengths(sides, model.languages) + list(map(_target_tokens, writers, sides))
        parts = within_budget(pairs, lambda _: 1, _MEASURED_AT_ONCE)
        lengths = np.concatenate([np.array(pair_lengths(model, part), np.int16) for part in parts])
        fits = lengths <= self.max_tokens
        dropped = tally.dropped + Counter({"too long": int((~fits).sum())})
        self.tallies[name] = Tally(int(fits.sum()), dropped, details)
        self.tallies[name].require_some(f"the {name} text")
        return pairs.select(fits), lengths[fits]
