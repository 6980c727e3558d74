"""Loops and changed numbers: what a translation should not have unless its source does."""

import re
import unicodedata

import regex

from hf_semisup.corpus.normalising import match_key

# Four times in a row, or three if it is longer than a word.
_REPEATED_WORD = re.compile(r"(.{1,7}?)\1{3,}")
_REPEATED = re.compile(_REPEATED_WORD.pattern + r"|(.{8,80}?)\2{2,}")
_REPEATED_AS_WRITTEN = re.compile(r"(.{1,120}?)\1{2,}")
_LONG_RUN = re.compile(r"(.{1,3}?)\1{11,}")
_NUMBER = regex.compile(r"\d+(?:[,.' \u00a0\u202f]\d{3}(?!\d))*")


def _repeats(text: str) -> int:
    """The most times in a row that anything is said, or 0. Digits and punctuation may repeat more than words."""
    key = match_key(text)
    # The search for longer runs is slow. Any eight characters that come three times include one of these blocks.
    may_be_long = any(key.count(key[start : start + 4]) > 2 for start in range(0, len(key) - 3, 4))
    found = (_REPEATED if may_be_long else _REPEATED_WORD).finditer(key)
    runs = [run for run in found if not run[0].isdigit()] + [*_LONG_RUN.finditer(text)]
    return max((len(run[0]) // len(run[run.lastindex or 0]) for run in runs), default=0)


def is_loop(translation: str, source: str) -> bool:
    return (found := _repeats(translation)) > 0 and found > _repeats(source)


def without_loops(translation: str, source: str) -> str:
    """The last resort: each run is said once, and if that is not enough, the text ends where it first loops."""
    if is_loop(translation, source):
        translation = _REPEATED_AS_WRITTEN.sub(
            lambda run: run[0] if run[0].isdigit() and len(run[0]) < 12 else run[1], translation
        )
    while is_loop(translation, source):
        translation = translation[: len(translation) * 3 // 4]
    return translation.strip()


def _numbers(text: str) -> set[str]:
    """Without separators or leading zeros, in any script's digits."""
    found = (
        "".join(str(unicodedata.digit(one)) for one in number if one.isdigit()) for number in _NUMBER.findall(text)
    )
    return {number.lstrip("0") or "0" for number in found}


def changes_numbers(translation: str, source: str) -> bool:
    """Whether a number became another, or is gone though it is too long to be spelt out. A month may gain one."""
    if not (given := _numbers(source)):
        return False
    written = _numbers(translation)
    lost = given - written
    return bool(lost and written - given) or any(len(number) > 2 and len(number.rstrip("0")) > 1 for number in lost)
