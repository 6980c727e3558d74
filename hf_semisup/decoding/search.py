"""Top-k search through `model.generate`, in batches of like length."""

import torch
from transformers import GenerationConfig

from hf_semisup.decoding.backends import backend_for, eval_mode, has_approximate_search
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.models.tokens import Hypothesis

# A batch holds at most this many beams, and beams times source tokens.
_CPU_BATCH = (1_024, 16_384)
_ACCELERATOR_BATCH = (16_384, 1 << 20)
_USUAL_BYTES = 1 << 31
_LOGIT_COPIES = 3
_WORTH_APPROXIMATING = 2_048  # beams times source tokens; fewer do not repay the rounding of the weights


def _spare_bytes(device: torch.device) -> int:
    """A quarter to a half of a GPU's free memory: a power of two, so that batches seldom differ from run to run."""
    if device.type != "cuda":
        return _USUAL_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return 1 << max((torch.cuda.mem_get_info(device)[0] + cached).bit_length() - 2, 0)


def _batch_size(direction: Direction, source: Tokens, width: int, spare_bytes: int) -> int:
    """How many such sentences fit, by their beams' logits, keys and values, if outputs are twice as long as inputs."""
    config = direction.model.config
    layers = getattr(config, "decoder_layers", None) or getattr(config, "num_decoder_layers", 1)
    numbers = 2 * layers * getattr(config, "hidden_size", 1_024) * 3 * len(source)
    beam_bytes = 4 * (numbers + _LOGIT_COPIES * len(direction.tokenizer))
    max_beams, max_tokens = _CPU_BATCH if direction.model.device.type == "cpu" else _ACCELERATOR_BATCH
    return max(min(max_beams, max_tokens // len(source), spare_bytes // beam_bytes) // width, 1)


def search(
    direction: Direction,
    sources: list[Tokens],
    limits: list[int],
    settings: GenerationConfig,
    max_sentences: int | None = None,
    *,
    approximate: bool = False,
) -> list[list[Hypothesis]]:
    """Each source's hypotheses, best first, of at most its limit in tokens. No result depends on the other sources.

    `approximate` lets a CPU use int8 products and a shortlist of tokens, if there is enough to search for that to pay.
    Hypotheses and scores then differ a little.
    """
    results: list[list[Hypothesis]] = [[] for _ in sources]
    width = max(settings.num_beams, settings.num_return_sequences or 1)
    is_long = width * sum(map(len, sources)) >= _WORTH_APPROXIMATING
    approximate = approximate and is_long and has_approximate_search(direction)
    waiting = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    most = max_sentences or len(sources)
    with (
        eval_mode(direction.model),
        backend_for(direction, settings) as backend,
        backend.searching(direction, approximate) as run,
    ):
        spare_bytes = _spare_bytes(direction.model.device)
        while waiting:
            batch = waiting[: min(most, _batch_size(direction, sources[waiting[0]], width, spare_bytes))]
            try:
                found = run([sources[index] for index in batch], [limits[index] for index in batch], settings)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                most = len(batch) // 2
                continue
            for index, hypotheses in zip(batch, found, strict=True):
                results[index] = hypotheses
            del waiting[: len(batch)]
    return results
