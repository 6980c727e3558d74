"""From lines to sentences in any script, and back."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import regex
from sentencex import segment

from hf_semisup.corpus.normalising import LETTER, has_words
from hf_semisup.languages import base_language

_MAY_END = regex.compile(r"[\p{Sentence_Terminal};།༎។៕]")
_QUOTED = regex.compile(r'"([^"]+)"|“([^“”]+)”|„([^„“”]+)[“”]|«([^«»]+)»|「([^「」]+)」')
_OTHER_END = regex.compile(r"[།༎]\s+(?=\p{L})|[។៕]\s*(?=\p{L})")  # Tibetan and Khmer, which sentencex leaves whole
_INITIAL = regex.compile(r"\P{L}*\p{Lu}\.")
_ENDS_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}。！？，；：、」』）]\p{P}*$")


def _starts(text: str, language: str) -> Iterator[int]:
    """Where each sentence begins."""
    place = 0
    for sentence in map(str.strip, segment(language, text)):
        if (found := text.find(sentence, place)) >= 0:
            yield found
            place = found + len(sentence)


def split_sentences(text: str, language: str) -> list[str]:
    """The sentences of a tidy line. Together they hold all of it but the space between them."""
    if not ((first_end := _MAY_END.search(text)) and LETTER.search(text, first_end.end())):
        return [text]
    language = base_language(language)
    starts = {*_starts(text, language), *(found.end() for found in _OTHER_END.finditer(text))}
    for quote in _QUOTED.finditer(text):  # sentencex keeps a quotation whole, however many sentences it has
        starts.update(quote.start() + 1 + start for start in _starts(quote[0][1:-1], language) if start > 1)
    sentences, begin = [], 0
    for _, end in pairwise(sorted({0, *starts, len(text)})):
        # A list's number or an initial belongs to what follows.
        piece = text[begin:end].strip()
        if end == len(text) or len(piece) > 8 or (has_words(piece) and not _INITIAL.fullmatch(piece)):
            sentences.append(piece)
            begin = end
    return sentences


def join_sentences(sentences: Iterable[str]) -> str:
    """With spaces, except after Chinese and Japanese."""
    parts: list[str] = []
    for sentence in filter(None, sentences):
        parts += [" ", sentence] if parts and not _ENDS_UNSPACED.search(parts[-1][-8:]) else [sentence]
    return "".join(parts)
