"""From a line to the pieces that a model can translate: sentences that fit it, in the letter case that it knows."""

from dataclasses import dataclass
from itertools import islice

import regex

from hf_semisup.corpus.lines import tidy
from hf_semisup.corpus.normalising import has_words, normalise
from hf_semisup.corpus.segmenting import split_sentences
from hf_semisup.models.direction import Direction, Tokens

_BOUNDARIES = (regex.compile(r"[,;:]\s+|[，；、،؛፣፤]"), regex.compile(r"[\s\u200b་]+"))
_CASED_WORD = regex.compile(r"\p{Lu}[\p{Lu}\p{M}'’]*")
_OUTPUT_RATIO = 1.5  # a translation may need so many times the tokens of its source
_FEWEST_CAPITALS = 6


@dataclass(frozen=True)
class Piece:
    """What the model translates at once: a sentence, or part of a long one."""

    text: str
    tokens: Tokens  # none if there is nothing to translate, and the text is copied
    was_capitals: bool = False


def _is_in_capitals(text: str) -> bool:
    """Abbreviations do not count, also where they are a Chinese sentence's only letters with a case."""
    return text.isupper() and sum(map(str.isupper, text)) >= max(_FEWEST_CAPITALS, sum(map(str.isalpha, text)))


def _in_usual_case(direction: Direction, text: str) -> str:
    """Each word as the tokenizer knows it best, which keeps the capitals of names."""

    def usual(word: regex.Match) -> str:
        forms = [word[0].lower(), word[0].capitalize(), word[0]]
        encoded = direction.encode_sources([f"a {form}" for form in forms])
        # Every single letter is one token, so there the lower id, which is the commoner one, decides.
        costs = [(len(tokens), sum(tokens) * (len(word[0]) == 1)) for tokens in encoded]
        return forms[costs.index(min(costs))]

    return regex.sub(r"\p{L}", lambda first: first[0].upper(), _CASED_WORD.sub(usual, text), count=1)


def _fitting(direction: Direction, text: str, tokens: Tokens, limit: int) -> list[Piece]:
    """A sentence that is too long is halved at its best boundary."""
    if not has_words(text):
        return [Piece(text, [])] if text else []
    if _is_in_capitals(text) and not (usual := _in_usual_case(direction, text)).isupper():
        [usual_tokens] = direction.encode_sources([usual])
        if len(tokens) > len(usual_tokens):
            return [Piece(one.text, one.tokens, True) for one in _fitting(direction, usual, usual_tokens, limit)]
    if len(tokens) <= limit or len(text) < 2:
        return [Piece(text, tokens[: direction.max_tokens])]
    middle = len(text) // 2
    for boundary in _BOUNDARIES:
        if cuts := [
            found.end() for found in boundary.finditer(text) if len(text) // 10 < found.end() < len(text) * 0.9
        ]:
            middle = min(cuts, key=lambda cut: abs(cut - len(text) // 2))
            break
    halves = [text[:middle].strip(), text[middle:].strip()]
    encoded = zip(halves, direction.encode_sources(halves), strict=True)
    return [piece for half, half_tokens in encoded for piece in _fitting(direction, half, half_tokens, limit)]


def pieces_of(direction: Direction, lines: list[str], max_new_tokens: int) -> list[list[Piece]]:
    # A low limit that the user asked for cuts translations short, and does not cut sentences up.
    limit = min(max(int(max_new_tokens / _OUTPUT_RATIO), 64), direction.max_tokens)
    sentences = [split_sentences(normalise(tidy(line)), direction.source_lang) for line in lines]
    encoded = iter(direction.encode_sources([sentence for row in sentences for sentence in row]))
    return [
        [
            piece
            for one in zip(row, islice(encoded, len(row)), strict=True)
            for piece in _fitting(direction, *one, limit)
        ]
        for row in sentences
    ]
