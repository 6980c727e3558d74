"""What a language code tells us, however it is spelled: `zh`, `zh-CN`, `zh_CN` or `zho_Hans`."""

import re
from functools import cache

from langcodes import Language, LanguageTagError
from langcodes.data_dicts import MACROLANGUAGES
from langcodes.registry_parser import parse_registry

# What spreadsheets call their columns.
LANGUAGE_NAMES = {
    "arabic": "ar", "bengali": "bn", "bulgarian": "bg", "chinese": "zh", "czech": "cs", "danish": "da", "dutch": "nl",
    "english": "en", "finnish": "fi", "french": "fr", "german": "de", "greek": "el", "hebrew": "he", "hindi": "hi",
    "hungarian": "hu", "italian": "it", "japanese": "ja", "korean": "ko", "mandarin": "zh", "persian": "fa",
    "polish": "pl", "portuguese": "pt", "romanian": "ro", "russian": "ru", "spanish": "es", "swahili": "sw",
    "swedish": "sv", "thai": "th", "turkish": "tr", "ukrainian": "uk", "vietnamese": "vi", "中文": "zh", "英文": "en",
}  # fmt: skip


@cache
def base_language(code: str) -> str:
    """The language without its region or script, in two letters where it has them. An unknown code stays as it is."""
    base = re.split("[-_]", code)[0].lower()
    try:
        found = Language.get(base).prefer_macrolanguage().language or base
    except LanguageTagError:
        return base
    return "tl" if found == "fil" else found  # as models and identifiers name it


def macrolanguage(code: str) -> str:
    """The group that a language is counted in, as ps for Southern Pashto. One in no group stands for itself."""
    return base_language(MACROLANGUAGES.get(base_language(code), code))


@cache
def _registered_names() -> dict[str, str]:
    entries = (entry for entry in parse_registry() if entry.get("Type") == "language")
    return {entry["Subtag"]: entry["Description"][0].partition(" (")[0] for entry in entries}


def language_name(code: str) -> str:
    """In English. A code with no name stays as it is."""
    usual = (name.title() for name, own in LANGUAGE_NAMES.items() if own == base_language(code))
    return next(usual, None) or _registered_names().get(base_language(code), code)


def script_of(code: str) -> str | None:
    """The script that a code names or implies, as Hant for zh-TW. None if it is no valid code."""
    try:
        script = Language.get(code).maximize().script
        return "Hang" if script == "Kore" else script
    except LanguageTagError:
        return None


def _territory(code: str) -> str | None:
    return Language.get(code).territory if script_of(code) else None


def matching_codes(codes: list[str], language: str) -> list[str]:
    """Those of a model's codes that stand for the language. One that names another script does not."""
    if language in codes:
        return [language]
    bases = {base_language(language), *(("no", "nb") if base_language(language) in ("no", "nb") else ())}
    related = [code for code in codes if base_language(code) in bases]
    related = related or [code for code in codes if macrolanguage(code) in bases]  # NLLB has fuv_Latn for ff
    same_script = [code for code in related if script_of(code) == script_of(language)]
    bare = [code for code in related if code.isalpha()]
    fitting = same_script or bare
    # Of fr and fr_CA, a plain fr means the first, and fa means Persian before Dari.
    return (
        [code for code in fitting if _territory(code) == _territory(language)]
        or [code for code in fitting if not _territory(code)]
        or fitting
    )
