"""Which column, key or TMX language holds each side of a pair."""

import re
from collections.abc import Sequence
from functools import lru_cache

from hf_semisup.corpus.pair_store import Pair
from hf_semisup.errors import InputError
from hf_semisup.languages import LANGUAGE_NAMES, base_language, language_name, macrolanguage, script_of

_ROLE_NAMES = ({"source", "src", "original", "input"}, {"target", "tgt", "trg", "translation", "translated", "output"})
_CODE = re.compile(r"[a-z]{2,3}(-([a-z]{2}|[a-z]{4}|\d{3}))*")
_FILLER = re.compile(r"^(text|sentence|segment)s?-|-(text|sentence|segment)s?$")


def _plain(name: str) -> str:
    """`Chinese (Simplified)`, `text_zh` and `ZH` all become codes."""
    name = _FILLER.sub("", re.sub(r"[\s_-]+", "-", name.strip().strip('"#:* ').casefold()))
    return LANGUAGE_NAMES.get(name.partition("-(")[0], name)


def language_places(names: Sequence[str], language: str) -> list[int]:
    """The names that are this very code, or else another spelling of it, or else its macrolanguage or a member."""
    wanted, codes = _plain(language), [_plain(name) for name in names]
    base = base_language(wanted)
    agreeing = {
        index: base_language(code)
        for index, code in enumerate(codes)
        if _CODE.fullmatch(code) and _may_agree(code, wanted)
    }
    return (
        [index for index, code in enumerate(codes) if code == wanted]
        or [index for index, own in agreeing.items() if own == base]
        or [index for index, code in enumerate(codes) if code.partition("-(")[0] == _plain(language_name(base))]
        or [
            index
            for index, own in agreeing.items()
            if (macrolanguage(own) == base or own == macrolanguage(base)) and codes[index] != "id"  # seldom Indonesian
        ]
    )


def _may_agree(code: str, wanted: str) -> bool:
    """Not if they name different regions, or imply different scripts as zh-TW and zho_Hans do."""
    parts = [one.split("-")[1:] for one in (code, wanted)]
    if all(parts) and script_of(code) != script_of(wanted):
        return False
    return not any(len(first) == len(second) and first != second for first in parts[0] for second in parts[1])


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], languages: Pair) -> tuple[int | None, int | None]:
    """The places of the source and the target among `names`, by language or else by role."""
    found = [language_places(names, language) for language in languages]
    if not all(found):
        by_role = [[index for index, name in enumerate(names) if _plain(name) in role] for role in _ROLE_NAMES]
        if all(by_role):
            found = by_role
    if not all(found):
        return next(iter(found[0]), None), next(iter(found[1]), None)
    for places, language in zip(found, languages, strict=True):
        if len(places) > 1 or found[0] == found[1]:
            rivals = " and ".join(names[place] for place in places)
            raise InputError(f"{rivals} could each be {language}. Give the full language code, or rename the rest.")
    return found[0][0], found[1][0]


def text_column(names: Sequence[str], language: str | None) -> int | None:
    """The place of monolingual text."""
    found = language_places(names, language) if language else []
    found += [index for index, name in enumerate(names) if _plain(name) in ("text", "sentence")]
    found.sort(key=lambda index: _plain(names[index]) in ("id", "no"))  # beside other text, these number the rows
    return found[0] if found else None


def names_a_language(name: str) -> bool:
    return base_language(_plain(name)) in LANGUAGE_NAMES.values() and bool(_CODE.fullmatch(_plain(name)))
