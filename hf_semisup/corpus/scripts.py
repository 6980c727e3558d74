"""Catch text that was given under the wrong language, as far as its script shows."""

from collections.abc import Iterable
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


def _share_in_script(sample: list[str], language: str) -> float | None:
    script = _SCRIPTS.get(base_language(language))
    if script is None or not sample:
        return None
    return sum(bool(regex.search(f"[{script}]", text)) for text in sample) / len(sample)


def refuse_swapped(sides: dict[str, Iterable[str]], name: str) -> None:
    """Refuse two sides of which each is written in the script of the other's language."""
    (first, first_sample), (second, second_sample) = ((code, list(islice(side, 500))) for code, side in sides.items())
    for sample, claimed, other in ((first_sample, first, second), (second_sample, second, first)):
        own, foreign = _share_in_script(sample, claimed), _share_in_script(sample, other)
        if own is None or foreign is None or own > foreign - 0.3:
            return
    raise InputError(f"In {name}, the {first} text looks like {second} and the {second} text like {first}. Swap them.")
