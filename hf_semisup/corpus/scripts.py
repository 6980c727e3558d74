"""Catch text that is not in the language that it should be in."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import islice

import regex

from hf_semisup.errors import InputError
from hf_semisup.languages import base_language

_LANGUAGES_BY_SCRIPT = {
    r"\p{Latin}": "cs da de en es fi fr hu id it nl no pl pt ro sk sv tr vi",
    r"\p{Han}": "zh yue",
    r"\p{Han}\p{Hiragana}\p{Katakana}": "ja",
    r"\p{Hangul}": "ko",
    r"\p{Cyrillic}": "be bg mk ru uk",
    r"\p{Arabic}": "ar fa ur",
    r"\p{Hebrew}": "he",
    r"\p{Greek}": "el",
    r"\p{Devanagari}": "hi mr ne",
    r"\p{Thai}": "th",
}
_SCRIPTS = {code: script for script, codes in _LANGUAGES_BY_SCRIPT.items() for code in codes.split()}
LETTER = regex.compile(r"\p{L}")


@cache
def _script(language: str) -> regex.Pattern | None:
    if regex.search("[-_][A-Za-z]{4}$", language) and base_language(language) != "zh":
        return None  # as in hin_Latn, the code names a script, which need not be the usual one
    script = _SCRIPTS.get(base_language(language))
    return regex.compile(f"[{script}]") if script else None


def _share_in_script(sample: list[str], language: str) -> float | None:
    script = _script(language)
    return sum(bool(script.search(text)) for text in sample) / len(sample) if script and sample else None


def _looks_like(texts: Iterable[str], claimed: str, other: str) -> bool:
    sample = list(islice(filter(None, texts), 500))
    own, foreign = _share_in_script(sample, claimed), _share_in_script(sample, other)
    return own is not None and foreign is not None and own <= foreign - 0.5


def refuse_swapped(pairs: list[tuple[str, str]], languages: tuple[str, str], name: str) -> None:
    """Refuse two sides of which each is written in the script of the other's language."""
    first, second = languages
    if _looks_like((one for one, _ in pairs), first, second) and _looks_like((one for _, one in pairs), second, first):
        raise InputError(f"In {name}, the {first} text looks like {second} and the {second} like {first}. Swap them.")


def refuse_other_language(texts: Iterable[str], claimed: str, other: str, name: str) -> None:
    if _looks_like(texts, claimed, other):
        raise InputError(f"{name} should be {claimed}, but looks like {other}. Swap the source and target text.")


@dataclass(frozen=True)
class LanguageCheck:
    """Tells one language of a pair from others, by its script and by the words that only one side of the corpus has."""

    script: regex.Pattern | None
    own_words: set[str]
    other_words: set[str]

    @classmethod
    def of(cls, language: str, sample: list[str], own: Iterable[str], other: Iterable[str]) -> "LanguageCheck":
        is_in_usual_script = (_share_in_script(sample, language) or 0) > 0.8  # the corpus may be transliterated
        return cls(_script(language) if is_in_usual_script else None, {*own} - {*other}, {*other} - {*own})

    def is_foreign(self, text: str, text_words: set[str]) -> bool:
        if self.script and not self.script.search(text) and LETTER.search(text):
            return True
        return len(text_words & self.other_words) > max(len(text_words & self.own_words), 1)
