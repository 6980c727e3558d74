"""How well a tokenizer fits some text."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from transformers import PreTrainedTokenizerBase

from hf_semisup.corpus.statistics import spread


@dataclass(frozen=True)
class TokenStatistics:
    """The tokens in each of some texts, and the share of their characters that become unknown."""

    lengths: list[int]
    unknown_share: float
    lost: str  # the commonest characters that become unknown tokens

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str) -> "TokenStatistics":
        """`side` is text or text_target."""

        def encode(some: list[str]) -> list[list[int]]:
            return tokenizer(**{side: some}, add_special_tokens=False, verbose=False)["input_ids"]

        unknown, rows, counts = tokenizer.unk_token_id, encode(texts), Counter(chain(*texts))
        characters = [character for character, _ in counts.most_common()]
        lost = [character for character, own in zip(characters, encode(characters), strict=True) if unknown in own]
        # By characters, since one unknown token may stand for a whole sentence.
        share = sum(map(counts.__getitem__, lost)) / max(counts.total(), 1)
        return cls(list(map(len, rows)), share, " ".join(lost[:10]))

    def __str__(self) -> str:
        return f"tokens: {spread(self.lengths)}; {self.unknown_share:.2%} unknown" + (
            self.lost and f", such as {self.lost}"
        )
