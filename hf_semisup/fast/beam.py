"""The loop that `model.generate` runs for us. It finds the stock beam search's hypotheses with less work."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import torch
from torch import Tensor
from transformers import (
    GenerationConfig,
    LogitsProcessorList,
    NoBadWordsLogitsProcessor,
    PreTrainedModel,
    SuppressTokensLogitsProcessor,
)

from hf_semisup.fast.beam_cache import BeamDecoder
from hf_semisup.fast.kernels import compiles_shapes, round_up
from hf_semisup.fast.output_layer import OutputLayer

# Settings that need every row to stay in the batch, or another kind of search, and the values that turn them off.
STOCK_ONLY = {
    "constraints": None,
    "do_sample": False,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1.0,
    "max_time": None,
    "num_beam_groups": 1,
    "penalty_alpha": 0.0,
    "repetition_penalty": 1.0,
    "stop_strings": None,
    "watermarking_config": None,
}


def supports_fast_search(settings: GenerationConfig) -> bool:
    return all(getattr(settings, name, None) in (None, off) for name, off in STOCK_ONLY.items())


@dataclass(frozen=True)
class Beams:
    """What the beam loop gives back through `generate`."""

    tokens: Tensor  # [sentences, beams, steps], best first, without the start token; -1 after the end
    log_probs: Tensor | None  # [sentences, beams]; None if the settings changed the model's scores


def best_continuations(log_probs: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` highest of scores[s, b] + log_probs[s, b, v] for each s: their values, b and v.

    Two-stage top-k: the best buckets of the vocabulary by their maxima, which cost far less than a top-k, and then the
    best tokens in them.
    """
    vocabulary = log_probs.shape[2]
    buckets = (isqrt(2 * vocabulary) // 128 + 1) * 128
    depth, rest = divmod(vocabulary, buckets)
    if depth < 4 or count > buckets:
        values, found = (log_probs + scores[..., None]).flatten(1).topk(count)
        return values, found // vocabulary, found % vocabulary
    maxima = log_probs[..., : depth * buckets].unflatten(2, (depth, buckets)).amax(2)
    maxima[..., :rest].clamp_(min=log_probs[..., depth * buckets :])
    chosen = (maxima + scores[..., None]).flatten(1).topk(count, sorted=False).indices
    beams = chosen // buckets
    tokens = (chosen % buckets)[..., None] + torch.arange(depth + 1, device=chosen.device) * buckets
    places = (beams[..., None] * vocabulary + tokens.clamp(max=vocabulary - 1)).flatten(1)
    members = log_probs.flatten(1).gather(1, places).view_as(tokens) + scores.gather(1, beams)[..., None]
    members[..., -1].masked_fill_(tokens[..., -1] >= vocabulary, -torch.inf)
    values, found = members.flatten(1).topk(count)
    found = places.gather(1, found)
    return values, found // vocabulary, found % vocabulary


def _split_bans(
    processors: LogitsProcessorList, settings: GenerationConfig, ends: Tensor
) -> tuple[list[int], list[Any]]:
    """Single banned tokens, which we mask in place, and the processors that must run as they are."""
    banned = list(settings.suppress_tokens or ())
    replaced: tuple[type, ...] = (SuppressTokensLogitsProcessor,)
    if all(len(words) == 1 for words in settings.bad_words_ids or ()):
        banned += {words[0] for words in settings.bad_words_ids or ()} - set(ends.tolist())
        replaced += (NoBadWordsLogitsProcessor,)
    return banned, [processor for processor in processors if not isinstance(processor, replaced)]


class _FinishedHypotheses:
    """Each sentence's best hypotheses so far."""

    def __init__(self, sentences: int, beams: int, steps: int, device: torch.device) -> None:
        self.ranks = torch.full((sentences, beams), -torch.inf, device=device)
        self.log_probs = self.ranks.clone()
        self.tokens = torch.full((sentences, beams, steps), -1, device=device)

    def offer(self, sentences: Tensor, ranks: Tensor, log_probs: Tensor, tokens: Tensor) -> Tensor:
        """Merge in candidates, absent where their rank is -inf. Gives the worst rank that each sentence now holds."""
        steps = tokens.shape[2]
        best, order = torch.cat([self.ranks[sentences], ranks], 1).topk(self.ranks.shape[1])
        self.ranks[sentences] = best
        self.log_probs[sentences] = torch.cat([self.log_probs[sentences], log_probs], 1).gather(1, order)
        merged = torch.cat([self.tokens[sentences, :, :steps], tokens], 1)
        self.tokens[sentences, :, :steps] = merged.gather(1, order[..., None].expand(-1, -1, steps))
        return best[:, -1]


def beam_search(
    model: PreTrainedModel,
    input_ids: Tensor,
    logits_processor: LogitsProcessorList,
    stopping_criteria: Any,
    generation_config: GenerationConfig,
    limits: Tensor,
    output_layer: OutputLayer,
    **model_kwargs: Any,
) -> Beams:
    """Search as if each sentence were alone, with `limits` [sentences] as its `max_new_tokens`."""
    settings, device = generation_config, input_ids.device
    width, ends = settings.num_beams, settings._eos_token_tensor
    candidates, max_steps = (1 + len(ends)) * width, settings.max_length - 1
    stops_early = settings.early_stopping is True or width == 1
    banned_list, processors = _split_bans(logits_processor, settings, ends)
    banned = torch.tensor(banned_list, dtype=torch.long, device=device)

    # `generate` has repeated everything for each beam. One copy will do, and one beam for the first step.
    decoder = BeamDecoder(
        model.get_decoder(), model_kwargs["encoder_outputs"][0][::width], model_kwargs["attention_mask"][::width]
    )
    first_width = 1 if len(output_layer.weight) >= candidates else width
    prefixes = input_ids[::width, None].expand(-1, first_width, -1)
    scores = torch.full(prefixes.shape[:2], -torch.inf, device=device)
    scores[:, 0] = 0
    sentences = torch.arange(len(limits), device=device)
    is_open = torch.ones_like(sentences, dtype=torch.bool)
    ended = _FinishedHypotheses(len(limits), width, max_steps, device)
    buffer = output_layer.buffer(len(input_ids))

    for step in range(1, max_steps + 1):
        hidden = decoder.step(prefixes[..., -1].flatten())
        log_probs = output_layer.log_softmax(hidden, buffer[: len(hidden)])
        log_probs.index_fill_(1, banned, -torch.inf)
        for processor in processors:
            log_probs = processor(prefixes.flatten(0, 1), log_probs)
        values, parents, tokens = best_continuations(log_probs.unflatten(0, scores.shape), scores, candidates)
        grown = torch.cat([prefixes.gather(1, parents[..., None].expand(-1, -1, step)), tokens[..., None]], 2)
        parents += torch.arange(len(parents), device=device)[:, None] * scores.shape[1]

        stops = (tokens[..., None] == ends).any(2) | (limits <= step)[:, None]
        ranks = (values / step**settings.length_penalty).where(stops & is_open[:, None], -torch.inf)
        worst = ended.offer(sentences, ranks[:, :width], values[:, :width], grown[:, :width, 1:])
        scores, running = values.masked_fill(stops, -torch.inf).topk(width)
        prefixes, parents = grown.gather(1, running[..., None].expand(-1, -1, step + 1)), parents.gather(1, running)

        may_grow = settings.early_stopping == "never" and settings.length_penalty > 0
        is_open &= scores[:, 0] / (limits if may_grow else step) ** settings.length_penalty > worst
        if stops_early:
            is_open &= worst == -torch.inf
        open_count = int(is_open.sum())  # the step's one wait for the device
        if not open_count:
            break
        kept_count = round_up(open_count) if compiles_shapes(output_layer.weight) else open_count
        if kept_count < len(sentences):
            kept = is_open.to(torch.uint8).argsort(descending=True, stable=True)[:kept_count]
            sentences, is_open, limits = sentences[kept], is_open[kept], limits[kept]
            scores, prefixes, parents = scores[kept], prefixes[kept], parents[kept]
            decoder.keep(kept)
        decoder.follow(parents.flatten())

    found = ended.tokens[..., :step].masked_fill((ended.ranks == -torch.inf)[..., None], -1)
    returned = settings.num_return_sequences
    return Beams(found[:, :returned], None if processors else ended.log_probs[:, :returned])
