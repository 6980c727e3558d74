"""Text in, text out, with the model's own generation settings."""

import logging
from itertools import islice
from typing import Any

import regex

from hf_semisup.decoding.search import search
from hf_semisup.models.direction import Direction, Tokens

_BOUNDARIES = (regex.compile(r"[.!?]\s+|[。！？]"), regex.compile(r"[,;:]\s+|[，；、]"), regex.compile(r"\s+"))

logger = logging.getLogger(__name__)


def _pieces(direction: Direction, text: str, tokens: Tokens, limit: int) -> list[Tokens]:
    """The text cut at its best boundaries into pieces that the model can take."""
    if len(tokens) <= limit or len(text) < 2:
        return [tokens[: direction.max_tokens]]
    middle = len(text) // 2
    for boundary in _BOUNDARIES:
        if cuts := [
            found.end() for found in boundary.finditer(text) if len(text) // 10 < found.end() < len(text) * 0.9
        ]:
            middle = min(cuts, key=lambda cut: abs(cut - len(text) // 2))
            break
    halves = [half for half in (text[:middle].strip(), text[middle:].strip()) if half]
    encoded = zip(halves, direction.encode_sources(halves), strict=True)
    return [piece for half, half_tokens in encoded for piece in _pieces(direction, half, half_tokens, limit)]


def translate(direction: Direction, texts: list[str], batch_size: int | None = None, **generation: Any) -> list[str]:
    """One translation for each text. A blank text stays blank, and one too long for the model is done in pieces."""
    settings = direction.generation_settings(**generation, num_return_sequences=1)
    limit = direction.length_limit(settings)
    # An input longer than the model's own output limit would lose its end.
    longest = max(direction.length_limit(direction.model.generation_config), limit, direction.max_tokens // 2)
    pieces = [
        _pieces(direction, text, tokens, longest) if text else []
        for text, tokens in zip(texts, direction.encode_sources(texts), strict=True)
    ]
    sources = [piece for text_pieces in pieces for piece in text_pieces]
    found = search(direction, sources, [limit] * len(sources), settings, batch_size)
    best = [hypotheses[0].tokens if hypotheses else [] for hypotheses in found]
    if split := sum(len(text_pieces) > 1 for text_pieces in pieces):
        logger.warning("%d lines had over %d tokens, and were translated in pieces.", split, longest)
    if cut_off := sum(len(tokens) >= limit for tokens in best):
        logger.warning("%d %s translations reached the limit of %d tokens.", cut_off, direction.name, limit)
    outputs = iter(direction.decode(best))
    return [" ".join(islice(outputs, len(text_pieces))) for text_pieces in pieces]
