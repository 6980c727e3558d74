"""Starting embeddings from counts: tokens lie close if they have like neighbours, or translate one another.

Training would take hundreds of steps to find what these counts show in seconds.
"""

from itertools import chain

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.models.direction import Tokens
from hf_semisup.models.tokens import flat_tokens

_CONTEXT_TOKENS = 1_500
_NEIGHBOURS = ((1,), (-1,), (2, -2))  # offsets that are counted together
_ALIGNMENT_CELLS = 10_000_000
_ALIGNMENT_ROUNDS = 5


def _leading_axes(matrix: Tensor, count: int) -> Tensor:
    """Each row in its `count` main directions, or as many as there are, at unit length."""
    left, values, _ = torch.svd_lowrank(matrix, min(count + 16, *matrix.shape))
    return normalize(left[:, :count] * values[:count].sqrt()) * matrix.any(1, keepdim=True)


def context_vectors(rows: list[Tokens], vocabulary: int, width: int) -> Tensor:
    """From the positive pointwise mutual information of each token with the commonest tokens around it."""
    tokens = flat_tokens(rows)
    commonest = np.argsort(-np.bincount(tokens), kind="stable")[:_CONTEXT_TOKENS]
    columns = np.full(vocabulary, len(commonest))  # the other tokens share a last column, which is dropped
    columns[commonest] = np.arange(len(commonest))
    size, tables = len(commonest) + 1, []
    for offsets in _NEIGHBOURS:
        cells = np.concatenate([tokens * size + columns[np.roll(tokens, offset)] for offset in offsets])
        tables.append(torch.from_numpy(np.bincount(cells, minlength=vocabulary * size)).view(-1, size)[:, :-1].float())
    counts = torch.cat(tables, 1)
    usual = normalize(counts.sum(0) ** 0.75, p=1, dim=0)  # flattened, or rare neighbours would dominate
    return _leading_axes(normalize(counts, p=1).div_(usual.clamp(min=1e-12)).clamp_(min=1).log_(), width)


def expected_links(pairs: list[tuple[Tokens, Tokens]], vocabulary: int) -> Tensor:
    """IBM model 1's count of how often each source token gave each target token, as a sparse matrix."""
    sources = np.concatenate([np.tile(source, len(target)) for source, target in pairs])
    choices = [len(source) for source, target in pairs for _ in target]
    targets, place = (
        np.repeat(flat_tokens([target for _, target in pairs]), choices),
        np.repeat(np.arange(len(choices)), choices),
    )
    distinct = pa.array(sources * vocabulary + targets).dictionary_encode()  # by hashing, where `np.unique` sorts
    keys, link = distinct.dictionary.to_numpy(), distinct.indices.to_numpy().astype(np.intp)
    rows, columns = np.divmod(keys, vocabulary)
    chances = np.ones(len(keys))
    for _ in range(_ALIGNMENT_ROUNDS):
        shares = chances[link]
        counts = np.bincount(link, shares / np.bincount(place, shares)[place])
        chances = counts / (np.bincount(rows, counts)[rows] + 1)  # the 1 keeps a rare token from claiming its sentence
    indices, values = torch.from_numpy(np.stack([rows, columns])), torch.from_numpy(counts).float()
    return torch.sparse_coo_tensor(indices, values, (vocabulary, vocabulary), check_invariants=False).coalesce()


def word_vectors(pairs: list[tuple[Tokens, Tokens]], others: list[Tokens], vocabulary: int, width: int) -> Tensor:
    """[vocabulary, width], with rows of unit length. `others` are sentences of either language."""
    own = context_vectors([*chain(*pairs), *others], vocabulary, 2 * width)
    aligned = next(chunks_within(pairs, lambda pair: len(pair[0]) * len(pair[1]), _ALIGNMENT_CELLS))
    forward, reverse = (
        expected_links(some, vocabulary) for some in (aligned, [(second, first) for first, second in aligned])
    )
    agreed = (forward * reverse.T).sqrt()
    links = agreed + agreed.T
    # The constants shrink what rests on a fraction of one link.
    translated = (links @ own) / (links @ torch.ones(vocabulary, 1) + 0.3)
    both = own + translated / (translated.norm(dim=1, keepdim=True) + 0.1)
    found = _leading_axes(both - both.mean(0), width) * both.any(1, keepdim=True)
    rotation = torch.linalg.qr(torch.randn(width, width))[0][: found.shape[1]]  # so that no coordinate stands out
    # The noise tells apart tokens with equal counts, and is all that an unseen token has.
    return normalize(found @ rotation + 0.2 * width**-0.5 * torch.randn(vocabulary, width))
