"""What a language code tells us, however it is spelled: `zh`, `zh-CN`, `zh_CN` or `zho_Hans`."""

import re

# Three-letter codes of the languages whose script decides how they are scored or checked.
_TWO_LETTERS = {
    "ara": "ar", "arb": "ar", "ben": "bn", "bul": "bg", "ces": "cs", "chi": "zh", "cmn": "zh", "deu": "de",
    "ell": "el", "eng": "en", "fas": "fa", "fra": "fr", "heb": "he", "hin": "hi", "ita": "it", "jpn": "ja",
    "khm": "km", "kor": "ko", "lao": "lo", "mya": "my", "nld": "nl", "pol": "pl", "por": "pt", "rus": "ru",
    "spa": "es", "tha": "th", "tur": "tr", "ukr": "uk", "vie": "vi", "zho": "zh",
}  # fmt: skip

# What spreadsheets call their columns.
LANGUAGE_NAMES = {
    "arabic": "ar", "bengali": "bn", "bulgarian": "bg", "chinese": "zh", "czech": "cs", "danish": "da", "dutch": "nl",
    "english": "en", "finnish": "fi", "french": "fr", "german": "de", "greek": "el", "hebrew": "he", "hindi": "hi",
    "hungarian": "hu", "italian": "it", "japanese": "ja", "korean": "ko", "mandarin": "zh", "persian": "fa",
    "polish": "pl", "portuguese": "pt", "romanian": "ro", "russian": "ru", "spanish": "es", "swahili": "sw",
    "swedish": "sv", "thai": "th", "turkish": "tr", "ukrainian": "uk", "vietnamese": "vi", "中文": "zh", "英文": "en",
}  # fmt: skip


def base_language(code: str) -> str:
    """The language without its region or script, in two letters where we know them."""
    base = re.split("[-_]", code)[0].lower()
    return _TWO_LETTERS.get(base, base)
