"""Top-k search through `model.generate`, with our loop where it applies and the stock one elsewhere."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.search.attention import our_attention
from hf_semisup.search.beam import beam_search, honours
from hf_semisup.search.head import Head
from hf_semisup.search.kernels import fixed_linears
from hf_semisup.search.packing import PackedLayout, Packing, padded, run_packed
from hf_semisup.search.scoring import has_fast_path, without_dropout

# A batch holds at most this many beams, beams times source tokens, and beams times vocabulary.
_CPU_BATCH = (1_024, 16_384, 1 << 26)
_GPU_BATCH = (8_192, 131_072, 1 << 28)


@dataclass(frozen=True)
class Hypothesis:
    tokens: Tokens  # without the start token; with EOS unless it was cut off
    log_prob: float | None  # the model's own, where the search knows it


Search = Callable[[list[Tokens], list[int], GenerationConfig], list[list[Hypothesis]]]


def settings_of(direction: Direction, **overrides: Any) -> GenerationConfig:
    """The model's generation settings, with overrides."""
    settings = copy.deepcopy(direction.model.generation_config)
    for name, value in overrides.items():
        setattr(settings, name, value)
    if settings.num_beams == 1:
        settings.early_stopping = settings.length_penalty = None  # transformers warns of them without beams
    return settings


@contextmanager
def _only(direction: Direction, settings: GenerationConfig, limits: list[int]) -> Iterator[None]:
    """Lend the model these settings. Passed as an argument, every None in them would be filled in from its own."""
    own = direction.model.generation_config
    lent = direction.model.generation_config = copy.copy(settings)
    lent.max_length, lent.max_new_tokens, lent.return_dict_in_generate = max(limits) + 1, None, False
    try:
        yield
    finally:
        direction.model.generation_config = own


class _LimitPerSentence(StoppingCriteria):
    def __init__(self, limits: Tensor) -> None:
        self.limits = limits

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        return (self.limits < input_ids.shape[1]).repeat_interleave(len(input_ids) // len(self.limits))


def stock_search(
    direction: Direction, sources: list[Tokens], limits: list[int], settings: GenerationConfig
) -> list[list[Hypothesis]]:
    device = direction.model.device
    tokens, real = (torch.from_numpy(array).to(device) for array in padded(sources, direction.pad_token))
    stop = StoppingCriteriaList([_LimitPerSentence(torch.tensor(limits, device=device))])
    with _only(direction, settings, limits):
        found = direction.model.generate(input_ids=tokens, attention_mask=real.long(), stopping_criteria=stop)

    def until_end(row: Tokens) -> Tokens:
        return row[: next((place for place, token in enumerate(row, 1) if token in direction.end_tokens), None)]

    rows = found[:, 1:].unflatten(0, (len(sources), -1)).tolist()
    return [
        [Hypothesis(until_end(row[:limit]), None) for row in beams] for beams, limit in zip(rows, limits, strict=True)
    ]


def _fast_search(
    direction: Direction, head: Head, sources: list[Tokens], limits: list[int], settings: GenerationConfig
) -> list[list[Hypothesis]]:
    model = direction.model
    device = model.device
    tokens, real = padded(sources, direction.pad_token)
    packing = Packing.of_sources(real, head.weight)
    with our_attention(model), _only(direction, settings, limits):
        packed = run_packed(model.get_encoder(), tokens, PackedLayout(packing))[:, 0]
        encoded = packed[torch.from_numpy(real.cumsum().reshape(real.shape) - 1).to(device)]
        beams = model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            attention_mask=torch.from_numpy(real).to(device),
            custom_generate=beam_search,
            limits=torch.tensor(limits, device=device),
            head=head,
        )
    lengths = (beams.tokens >= 0).sum(2).tolist()
    log_probs = [[None] * len(row) for row in lengths] if beams.log_probs is None else beams.log_probs.tolist()
    return [
        [Hypothesis(row[:length], log_prob) for row, length, log_prob in zip(*sentence, strict=True) if length]
        for sentence in zip(beams.tokens.tolist(), lengths, log_probs, strict=True)
    ]


def _batches(direction: Direction, sources: list[Tokens], width: int, max_sentences: int | None) -> Iterator[list[int]]:
    """Indices of sentences of similar length, longest first, in batches that fit memory."""
    max_rows, max_tokens, max_logits = _CPU_BATCH if direction.model.device.type == "cpu" else _GPU_BATCH
    max_rows = min(max_rows, max_logits // len(direction.tokenizer))
    order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    start = 0
    while start < len(order):
        size = max(min(max_rows, max_tokens // len(sources[order[start]])) // width, 1)
        size = min(size, max_sentences or size)
        yield order[start : start + size]
        start += size


def search(
    direction: Direction,
    sources: list[Tokens],
    limits: list[int],
    settings: GenerationConfig,
    max_sentences: int | None = None,
) -> list[list[Hypothesis]]:
    """Each source's hypotheses, best first, of at most its limit in tokens. No result depends on the other sources."""
    model = direction.model
    results: list[list[Hypothesis]] = [[] for _ in sources]
    with ExitStack() as stack:
        stack.enter_context(without_dropout(model))
        run: Search = partial(stock_search, direction)
        if honours(settings) and has_fast_path(direction):
            stack.enter_context(fixed_linears(model.get_encoder(), model.get_decoder()))
            run = partial(_fast_search, direction, Head.of(model))
        for batch in _batches(
            direction, sources, max(settings.num_beams, settings.num_return_sequences or 1), max_sentences
        ):
            found = run([sources[index] for index in batch], [limits[index] for index in batch], settings)
            for index, hypotheses in zip(batch, found, strict=True):
                results[index] = hypotheses
    return results
