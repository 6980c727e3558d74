"""One form for text that reads the same, and what counts as its words."""

import html
import re
import unicodedata

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.VERSION1)
LETTER = regex.compile(r"\p{L}")
ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}|#\d{1,7}|#x[0-9a-fA-F]{1,6});")

_ASCII_WORD = re.compile("[a-z0-9]+")
_ADDRESS = re.compile(r"(?:[a-z]{3,5}://|www\.)[!-~]+|(?<![\w.+-])[a-zA-Z0-9.+_-]{1,64}@[a-zA-Z0-9-]+\.[a-zA-Z0-9.-]+")
# Direction marks, soft hyphens and byte order marks. Joiners and the zero-width space are text in many scripts.
_FORMATTING = re.compile("[\u00ad\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_VISIBLE = regex.compile(r"[^\s\p{Cf}\p{Cc}]")
_IGNORED_IN_MATCHES = regex.compile(r"[\p{P}\s\p{Cf}]+")
_IGNORED_ASCII = bytes(code for code in range(128) if _IGNORED_IN_MATCHES.match(chr(code)))


def normalise(text: str) -> str:
    """Composed, without formatting marks, and blank if nothing in it is visible."""
    if not text.isprintable():
        text = _FORMATTING.sub("", text).strip() if _VISIBLE.search(text) else ""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def unescape(text: str) -> str:
    """Only whole entities: `html.unescape` alone would change `a&copy=1`."""
    return ENTITY.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text


def words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case. In scripts written without spaces, each character is a word."""
    return _ASCII_WORD.findall(text.lower()) if text.isascii() else WORD.findall(text.casefold())


def has_words(text: str) -> bool:
    """Whether there is anything to translate: a letter outside web and mail addresses."""
    if "://" in text or "@" in text or "www." in text:
        text = _ADDRESS.sub("", text)
    return bool(LETTER.search(text))


def match_key(text: str) -> str:
    """What is left of a sentence without its case, spacing and punctuation."""
    if text.isascii():
        return text.encode().lower().translate(None, _IGNORED_ASCII).decode() or text
    return _IGNORED_IN_MATCHES.sub("", text.casefold()) or text
