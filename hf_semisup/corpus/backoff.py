"""Simpler stand-ins for the word forms that the parallel text lacks (Bojar and Tamchyna 2011)."""

import logging
import pkgutil
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import regex

from hf_semisup.corpus.normalising import WORD
from hf_semisup.errors import InputError
from hf_semisup.languages import base_language

Simplifier = Callable[[str, str], str]  # from a word and its language's code to the word's stand-in

STEM_LETTERS = 5
_REMEMBERED_WORDS = 1 << 16

logger = logging.getLogger(__name__)


def stem(word: str, language: str) -> str:
    return regex.match(rf"\X{{0,{STEM_LETTERS}}}", word)[0]


def _lemma(languages: list[str]) -> dict[str, Simplifier]:
    try:
        from simplemma import lemmatize
        from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES
    except ImportError as error:
        raise InputError("backoff=lemma needs simplemma: pip install 'hf_semisup[simplemma]'.") from error
    known = [language for language in languages if base_language(language) in SUPPORTED_LANGUAGES]
    if lacking := " or ".join(language for language in languages if language not in known):
        if not known:
            raise InputError(f"simplemma has no lemmas for {lacking}. Set backoff to stem, none or your own function.")
        logger.warning("simplemma has no lemmas for %s, so that text is not backed off.", lacking)
    return dict.fromkeys(known, lambda word, language: lemmatize(word, base_language(language)))


def simplifiers(choice: str | Simplifier, languages: list[str]) -> dict[str, Simplifier]:
    """For each of the languages that is to be backed off. `choice` is a value of the option `backoff`."""
    if choice == "none" or not languages:
        return {}
    if choice == "lemma":
        return _lemma(languages)
    function: Any = stem if choice == "stem" else choice
    if isinstance(function, str):
        advice = "Choose none, lemma, stem, or a function that Python can import, as module:name."
        try:
            function = pkgutil.resolve_name(function) if ":" in function else None
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"backoff is {choice!r}: {error}. {advice}") from error
        if not callable(function):
            raise InputError(f"backoff is {choice!r}. {advice}")
    return dict.fromkeys(languages, function)


def _stand_in(simplifier: Simplifier, language: str, word: str) -> str:
    if not regex.fullmatch(r"[\p{L}\p{M}]+", word):  # a number cut short is another number
        return word
    found = simplifier(word, language)
    if not isinstance(found, str):
        raise InputError(f"The backoff function gave {found!r} for {word!r}. It must give a string.")
    found = found or word
    return found[0].upper() + found[1:] if word[0].isupper() else found


@dataclass(frozen=True)
class Backoff:
    """Rewrites the translator's input in one language."""

    stand_in: Callable[[str], str]
    counts: Counter[str]  # of the words in the parallel text

    @classmethod
    def of(cls, simplifier: Simplifier, language: str, counts: Counter[str]) -> "Backoff":
        backoff = cls(lru_cache(_REMEMBERED_WORDS)(partial(_stand_in, simplifier, language)), counts)
        for word, _ in counts.most_common(10):  # a faulty function fails now, and not in the middle of training
            backoff.stand_in(word)
        return backoff

    def _rewritten(self, text: str, is_replaced: Callable[[int], bool]) -> str:
        return WORD.sub(
            lambda one: self.stand_in(one[0]) if is_replaced(self.counts[one[0].casefold()]) else one[0], text
        )

    def unknown_forms(self, text: str) -> str:
        return self._rewritten(text, lambda count: count == 0)

    def for_training(self, text: str, seed: str) -> str:
        """Parallel text that teaches the translator to read stand-ins. The rarer a form, the likelier it is to go."""
        generator = random.Random(f"{seed}/{text}")
        return self._rewritten(text, lambda count: generator.random() < 1 / (1 + count))
