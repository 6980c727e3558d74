"""How well a tokenizer fits some text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from hf_semisup.corpus.normalising import normalise
from hf_semisup.corpus.statistics import spread
from hf_semisup.models.tokenizer_files import SIDES, encode, segmenter, vocabulary


def _plain(text: str) -> str:
    """The kind and number of spaces in a gap do not count."""
    return " ".join(normalise(text).split())


def decoded(tokenizer: PreTrainedTokenizerBase, rows: list[list[int]], side: str) -> list[str]:
    if side == "text" and getattr(tokenizer, "separate_vocabs", False):  # its own decoding knows only the target's ids
        names = {index: token for token, index in vocabulary(tokenizer).items() if token != tokenizer.unk_token}
        return [segmenter(tokenizer, side).decode_pieces([names.get(index, "") for index in row]) for row in rows]
    return tokenizer.batch_decode(rows, skip_special_tokens=True)


@dataclass(frozen=True)
class TokenStatistics:
    """The tokens in each of some texts, and the share of the texts that encoding and decoding change."""

    lengths: list[int]
    damaged_share: float
    lost: list[str]  # the commonest characters that do not come back

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str) -> "TokenStatistics":
        """`side` is text or text_target."""
        rows = encode(tokenizer, texts, side)
        both = zip(map(_plain, texts), map(_plain, decoded(tokenizer, rows, side)), strict=True)
        damaged = [(text, back) for text, back in both if text != back]
        lost = Counter(one for text, back in damaged for one in Counter(text) - Counter(back) if one != " ")
        return cls(list(map(len, rows)), len(damaged) / len(texts), [one for one, _ in lost.most_common(10)])

    def __str__(self) -> str:
        cause = f"losing {shown(self.lost)}" if self.lost else "in their spacing"
        damage = f"{self.damaged_share:.2%} of sentences damaged, {cause}"
        return f"tokens: {spread(self.lengths)}; {damage if self.damaged_share else '0.00% unknown, none damaged'}"


def token_details(
    tokenizer: PreTrainedTokenizerBase, languages: Sequence[str], samples: Mapping[str, list[str]]
) -> list[str]:
    """A line on what one model reads, and one on what it writes, if that language has a sample."""
    return [
        f"{language} {use} {TokenStatistics.of(tokenizer, samples[language], side)}"
        for language, use, side in zip(languages, ("input", "output"), SIDES, strict=True)
        if language in samples
    ]


def shown(tokens: list[str]) -> str:
    """The first few, with invisible characters by their number."""
    return " ".join(
        "".join(one if one.isprintable() else f"U+{ord(one):04X}" for one in token) for token in tokens[:10]
    )
