"""Learning subwords for a language that a pretrained tokenizer cuts too finely."""

import heapq
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import regex
from transformers import PreTrainedTokenizerBase

from hf_semisup.models.tokenizer_files import Merge, encode, vocabulary

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\u200c\u200d]*")
# T5 has 3.2 letters to a token in German and 1.3 in Czech. mBART-50 has 3.0 in Czech.
_FEWEST_LETTERS_PER_TOKEN = 2.2
_SMALL_VOCABULARY = 16_000  # below it, every language is cut more finely
_FEWEST_OCCURRENCES = 10  # an embedding cannot be learnt from fewer
_PIECES_PER_ROOT = 2.5  # of the number of tokens


def word_counts(sentences: Iterable[str]) -> Counter[str]:
    return Counter(word for sentence in sentences for word in _WORD.findall(sentence))


def _letters(word: str) -> int:
    """A Chinese, Japanese or Korean character says as much as two."""
    return len(word) + (0 if word.isascii() else sum(unicodedata.east_asian_width(one) == "W" for one in word))


@dataclass(frozen=True)
class CutWords:
    """A language's words as a tokenizer cuts them."""

    tokens: list[list[str]]
    counts: list[int]
    letters: int
    vocabulary_size: int

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, words: Counter[str], side: str) -> "CutWords":
        names = {index: token for token, index in vocabulary(tokenizer, side).items()}
        rows, unknown = encode(tokenizer, [f" {word}" for word in words], side), tokenizer.unk_token_id
        known = {word: row for word, row in zip(words, rows, strict=True) if unknown not in row}
        tokens = [[names[index] for index in row] for row in known.values()]
        letters = sum(_letters(word) * words[word] for word in known)
        return cls(tokens, [words[word] for word in known], letters, len(names))

    @property
    def total(self) -> int:
        return sum(len(word) * count for word, count in zip(self.tokens, self.counts, strict=True))

    @property
    def is_too_fine(self) -> bool:
        allowance = min(math.log(self.vocabulary_size, _SMALL_VOCABULARY), 1)
        return self.letters < _FEWEST_LETTERS_PER_TOKEN * allowance * self.total


def _joined(word: list[str], merge: Merge) -> list[str]:
    result: list[str] = []
    for token in word:
        if result and (result[-1], token) == merge:
            result[-1] += token
        else:
            result.append(token)
    return result


def _commonest_merges(cut: CutWords, is_allowed: Callable[[str], bool]) -> Iterator[Merge]:
    """Byte-pair encoding that starts from the old tokens. Ties go by spelling, so every process learns the same."""
    words, counts, places = list(cut.tokens), Counter[Merge](), defaultdict[Merge, set[int]](set)

    def count(index: int, sign: int) -> None:
        for pair in pairwise(words[index]):
            counts[pair] += sign * cut.counts[index]
            places[pair].add(index)

    for index in range(len(words)):
        count(index, 1)
    queue = sorted((-number, pair) for pair, number in counts.items())
    while queue and -queue[0][0] >= _FEWEST_OCCURRENCES:
        queued, merge = heapq.heappop(queue)
        if counts[merge] != -queued:
            heapq.heappush(queue, (-counts[merge], merge))
        elif is_allowed(piece := "".join(merge)):
            yield merge
            new = set[Merge]()
            for index in places.pop(merge):
                count(index, -1)
                words[index] = _joined(words[index], merge)
                count(index, 1)
                new.update(pair for pair in pairwise(words[index]) if piece in pair)
            for pair in new:
                heapq.heappush(queue, (-counts[pair], pair))


def learn_subwords(cut: CutWords, familiar: Iterable[str], is_bpe: bool) -> tuple[dict[str, list[str]], list[Merge]]:
    """New pieces, each with the old tokens that it replaces, and the merges that build them.

    No piece occurs within any `familiar` word or token, so text made of those keeps its tokens. A Unigram model can
    hold a piece without its halves, so its merges may pass through familiar ones.
    """
    text, most = "\n".join(familiar), _PIECES_PER_ROOT * cut.total**0.5
    parts, pieces, merges = dict[str, list[str]](), dict[str, list[str]](), list[Merge]()
    for left, right in _commonest_merges(cut, lambda piece: not (is_bpe and piece in text)):
        merges.append((left, right))
        parts[piece := left + right] = parts.get(left, [left]) + parts.get(right, [right])
        if is_bpe or piece not in text:
            pieces[piece] = parts[piece]
        if len(pieces) >= most:
            break
    return pieces, merges
