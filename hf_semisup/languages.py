"""What a language code tells us, however it is spelled: `zh`, `zh-CN`, `zh_CN` or `zho_Hans`."""

import re
from functools import cache

from langcodes import Language, LanguageTagError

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
