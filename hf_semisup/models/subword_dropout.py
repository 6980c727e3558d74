"""Inputs in smaller pieces than the tokenizer would choose, so that a model learns the parts of words too."""

import json
import random
from collections.abc import Iterator
from functools import lru_cache

from transformers import PreTrainedTokenizerBase

from hf_semisup.errors import InputError
from hf_semisup.models.direction import Tokens


@lru_cache(maxsize=2)
def merged_from(tokenizer: PreTrainedTokenizerBase) -> dict[int, tuple[int, int]]:
    """The two tokens that each longer one was made of."""
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"] if tokenizer.is_fast else {}
    if model.get("type") != "BPE" or model["continuing_subword_prefix"]:
        raise InputError("subword_dropout needs a byte-pair tokenizer, such as that of new models. Leave it out.")
    ids = model["vocab"]
    return {ids[left + right]: (ids[left], ids[right]) for left, right in model["merges"]}


def with_merges_undone(tokenizer: PreTrainedTokenizerBase, tokens: Tokens, rate: float, seed: str) -> Tokens:
    """Each token, and then each of its halves, is split with the chance `rate`. The tokenizer's own has no seed."""
    halves, generator = merged_from(tokenizer), random.Random(seed)

    def pieces(whole: Tokens | tuple[int, int]) -> Iterator[int]:
        for token in whole:
            yield from pieces(halves[token]) if token in halves and generator.random() < rate else (token,)

    return list(pieces(tokens))
