"""Lines in, lines out. Every translation that a user sees or that is scored comes from `translation_lists`."""

import copy
import heapq
import logging
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from transformers import GenerationConfig

from hf_semisup.corpus.repetition import is_loop, without_loops
from hf_semisup.corpus.segmenting import join_sentences
from hf_semisup.decoding.pieces import Piece, pieces_of
from hf_semisup.decoding.round_trip import ROUND_TRIP_KEY, RoundTripWeights
from hf_semisup.decoding.scoring import completed_log_probs, eval_log_probs
from hf_semisup.decoding.search import search
from hf_semisup.models.direction import Direction
from hf_semisup.models.tokens import Hypothesis

_LINES_NAMED = 10
_RUNAWAY_RATIO = 8  # no language takes so many times the tokens of another
_SPARE_TOKENS = 12

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    """A translation. Log-probabilities and tokens are summed over a line's sentences, and the score is their mean."""

    text: str
    score: float = 0.0  # what a list is sorted by
    log_prob: float = 0.0  # log P(text | input)
    tokens: int = 0
    reverse_log_prob: float | None = None  # log P(input | text)
    language_model_log_prob: float | None = None  # log P(text)


@dataclass(frozen=True)
class Reranker:
    """The opposite direction, and the weight of its score per token, or those that dev chose for whole scores."""

    reverse: Direction
    weight: float | RoundTripWeights

    def rescored(self, one: Scored, reverse_log_prob: float, input_tokens: int) -> Scored:
        if isinstance(self.weight, RoundTripWeights):
            score = self.weight.score(one.log_prob, reverse_log_prob, one.tokens)
        else:
            score = one.score + self.weight * reverse_log_prob / input_tokens
        return replace(one, score=score, reverse_log_prob=reverse_log_prob)


def round_trip_decoding(direction: Direction, reverse: Direction) -> tuple[Reranker | None, dict[str, int]]:
    """The reranker and the settings of `generate` that the direction's run chose, if it chose any."""
    if not (chosen := dict(direction.saved_settings.get(ROUND_TRIP_KEY) or {})):
        return None, {}
    beams = chosen.pop("num_beams")
    return Reranker(reverse, RoundTripWeights(**chosen)), {"num_beams": beams}


def _search(
    direction: Direction, pieces: list[Piece], limits: list[int], settings: GenerationConfig, batch_size: int | None
) -> list[dict[str, Hypothesis]]:
    """Each piece's distinct hypotheses by their text, best first."""
    found = search(direction, [piece.tokens for piece in pieces], limits, settings, batch_size)
    texts = iter(direction.decode([one.tokens for row in found for one in row]))
    distinct: list[dict[str, Hypothesis]] = [{} for _ in found]
    for own, row in zip(distinct, found, strict=True):
        for hypothesis in row:
            own.setdefault(next(texts), hypothesis)
    return distinct


def _search_without_loops(
    direction: Direction, pieces: list[Piece], settings: GenerationConfig, batch_size: int | None
) -> list[dict[str, Hypothesis]]:
    """A piece whose every hypothesis loops is searched again, with repeats forbidden and a tighter limit."""
    limit = direction.length_limit(settings)

    def limit_of(piece: Piece) -> int:
        return min(
            _RUNAWAY_RATIO * len(piece.tokens) + _SPARE_TOKENS + (settings.min_new_tokens or settings.min_length or 0),
            limit,
        )

    def runs_on(piece: Piece, text: str, hypothesis: Hypothesis) -> bool:
        return is_loop(text, piece.text) or limit > len(hypothesis.tokens) >= limit_of(piece)

    rows = zip(pieces, _search(direction, pieces, list(map(limit_of, pieces)), settings, batch_size), strict=True)
    found = [{text: one for text, one in row.items() if not runs_on(piece, text, one)} for piece, row in rows]
    if again := {index: piece for index, piece in enumerate(pieces) if not found[index]}:
        strict = copy.copy(settings)
        strict.no_repeat_ngram_size = 2
        limits = [min(2 * len(piece.tokens) + _SPARE_TOKENS, limit) for piece in again.values()]
        for index, row in zip(again, _search(direction, list(again.values()), limits, strict, batch_size), strict=True):
            found[index] = {without_loops(text, again[index].text): one for text, one in row.items()}
    return found


def _scored(
    direction: Direction, pieces: list[Piece], found: list[dict[str, Hypothesis]], reranker: Reranker | None
) -> list[list[Scored]]:
    flat = [(piece, text, one) for piece, row in zip(pieces, found, strict=True) for text, one in row.items()]
    examples, known = [(piece.tokens, one.tokens) for piece, _, one in flat], [one.log_prob for *_, one in flat]
    log_probs = zip(flat, completed_log_probs(direction, examples, known).tolist(), strict=True)
    scored = [Scored(text, value / len(one.tokens), value, len(one.tokens)) for (_, text, one), value in log_probs]
    if reranker:
        reverse, most = reranker.reverse, reranker.reverse.max_tokens
        read, wanted = (
            reverse.encode_sources([one.text for one in scored]),
            reverse.encode_targets([piece.text for piece, *_ in flat]),
        )
        examples = [(source[:most], target[:most]) for source, target in zip(read, wanted, strict=True)]
        scored = [
            reranker.rescored(one, value, len(target))
            for one, value, (_, target) in zip(
                scored, eval_log_probs(reverse, examples).tolist(), examples, strict=True
            )
        ]
    remaining = iter(scored)
    return [sorted(islice(remaining, len(row)), key=lambda one: -one.score) for row in found]


def _joined(lists: list[list[Scored]], most: int) -> list[Scored]:
    """A line's best combinations of its pieces' translations."""
    if len(lists) < 2:
        return lists[0] if lists else []
    best: list[tuple[float, tuple[Scored, ...]]] = [(0.0, ())]
    for choices in lists:
        grown = ((total + one.score, parts, one) for (total, parts), one in product(best, choices))
        best = [(total, (*parts, one)) for total, parts, one in heapq.nlargest(most, grown, key=lambda one: one[0])]
    joined: dict[str, Scored] = {}
    for total, parts in best:
        text, searched = join_sentences(one.text for one in parts), sum(one.tokens > 0 for one in parts)
        reverse = [one.reverse_log_prob for one in parts if one.reverse_log_prob is not None]
        sums = sum(one.log_prob for one in parts), sum(one.tokens for one in parts), sum(reverse) if reverse else None
        joined.setdefault(text, Scored(text, total / max(searched, 1), *sums))
    return list(joined.values())


def _warn(direction: Direction, lines: list[int], what: str) -> None:
    if lines := sorted(set(lines)):
        more = f" and {len(lines) - _LINES_NAMED:,} more" if len(lines) > _LINES_NAMED else ""
        logger.warning(
            "The %s model %s in line %s%s.", direction.name, what, ", ".join(map(str, lines[:_LINES_NAMED])), more
        )


def translation_lists(
    direction: Direction,
    lines: list[str],
    reranker: Reranker | None = None,
    batch_size: int | None = None,
    *,
    is_scored: bool = True,
    first_line: int | None = 1,
    **generation: Any,
) -> list[list[Scored]]:
    """Each line's distinct translations, best first, and none for a blank line. A line is translated by the sentence.

    The score is log P(translation | input) per token of the translation, plus the reranker's weight times
    log P(input | translation) per token of the input. Without `is_scored`, there is only the search's best, unscored.
    Warnings count lines from `first_line`, and there are none if it is None.
    """
    settings = direction.generation_settings(**generation)
    settings.num_return_sequences = most = settings.num_beams if is_scored else 1
    by_line = pieces_of(direction, lines, direction.length_limit(settings))
    numbered = [(number, piece) for number, row in enumerate(by_line, first_line or 0) for piece in row if piece.tokens]
    pieces = [piece for _, piece in numbered]
    found = _search_without_loops(direction, pieces, settings, batch_size)
    if first_line is not None:
        unknown = direction.tokenizer.unk_token_id
        best = [
            (number, piece, one.tokens)
            for (number, piece), row in zip(numbered, found, strict=True)
            for one in islice(row.values(), 1)
        ]
        _warn(direction, [number for number, piece, _ in best if unknown in piece.tokens], "could not read a character")
        _warn(direction, [number for number, _, tokens in best if unknown in tokens], "could not write a character")
        _warn(
            direction,
            [number for number, _, tokens in best if tokens[-1] not in direction.end_tokens],
            "reached its length limit",
        )
    lists = iter(
        _scored(direction, pieces, found, reranker) if is_scored else [list(map(Scored, row)) for row in found]
    )

    def choices(piece: Piece) -> list[Scored]:
        own = (next(lists) or [Scored("")]) if piece.tokens else [Scored(piece.text)]
        return [replace(one, text=one.text.upper()) for one in own] if piece.was_capitals else own

    return [_joined(list(map(choices, row)), most) for row in by_line]


def best_texts(lists: list[list[Scored]]) -> list[str]:
    return [row[0].text if row else "" for row in lists]


def translate(
    direction: Direction,
    lines: list[str],
    batch_size: int | None = None,
    reverse: Direction | None = None,
    **generation: Any,
) -> list[str]:
    """One translation for each line. With `reverse`, by round-trip decoding if the direction's run chose that."""
    reranker, chosen = round_trip_decoding(direction, reverse) if reverse else (None, {})
    is_scored = bool(reranker) and generation.get("num_beams") != 1
    return best_texts(
        translation_lists(direction, lines, reranker, batch_size, is_scored=is_scored, **chosen | generation)
    )
