"""Top-k search through `model.generate`, in batches of like length."""

from collections.abc import Iterator

from transformers import GenerationConfig

from hf_semisup.decoding.backends import backend_for, eval_mode
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Hypothesis

# A batch holds at most this many beams, beams times source tokens, and beams times vocabulary.
_CPU_BATCH = (1_024, 16_384, 1 << 26)
_GPU_BATCH = (8_192, 131_072, 1 << 28)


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
    results: list[list[Hypothesis]] = [[] for _ in sources]
    width = max(settings.num_beams, settings.num_return_sequences or 1)
    with eval_mode(direction.model), backend_for(direction, settings).searching(direction) as run:
        for batch in _batches(direction, sources, width, max_sentences):
            found = run([sources[index] for index in batch], [limits[index] for index in batch], settings)
            for index, hypotheses in zip(batch, found, strict=True):
                results[index] = hypotheses
    return results
