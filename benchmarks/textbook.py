"""The round-trip objective written the obvious way, on stock transformers and nothing of ours.

It is the baseline of the benchmarks, and the tests' second opinion on the gradient.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Plain:
    """A model, its tokenizer, and the text that goes before every input."""

    model: Any
    tokenizer: Any
    prefix: str = ""

    def encoded(self, inputs: list[str]) -> Any:
        texts = [self.prefix + text for text in inputs]
        return self.tokenizer(texts, padding=True, return_tensors="pt").to(self.model.device)

    def score(self, inputs: list[str], outputs: list[str]) -> tuple[Tensor, Tensor]:
        """Each row's log P(output | input), and its number of output tokens."""
        given = self.encoded(inputs)
        wanted = self.tokenizer(text_target=outputs, padding=True, return_tensors="pt").to(self.model.device)
        shifted = wanted.input_ids.roll(1, 1)
        shifted[:, 0] = self.model.config.decoder_start_token_id
        logits = self.model(given.input_ids, given.attention_mask, decoder_input_ids=shifted, use_cache=False).logits
        each = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), wanted.input_ids.flatten(), reduction="none"
        )
        return -(each.view_as(shifted) * wanted.attention_mask).sum(1), wanted.attention_mask.sum(1)

    def nll(self, inputs: list[str], outputs: list[str]) -> Tensor:
        scores, tokens = self.score(inputs, outputs)
        return -scores.sum() / tokens.sum()

    def beams(self, sentences: list[str], k: int) -> tuple[Tensor, list[int]]:
        """[sentences, k, tokens], each from its start token, and each sentence's limit."""
        given = self.encoded(sentences)
        limits = (2 * given.attention_mask.sum(1) + 6).tolist()
        settings = {
            "num_beams": k,
            "num_return_sequences": k,
            "forced_eos_token_id": None,
            "max_length": max(limits) + 1,
        }
        was_training = self.model.training
        beams = self.model.eval().generate(**given, **settings, **({"early_stopping": True} if k > 1 else {}))
        self.model.train(was_training)
        torch.clear_autocast_cache()
        return beams.view(len(sentences), k, -1), limits

    def latents(self, sentences: list[str], k: int) -> list[list[str | None]]:
        """The k beams of each sentence as text, with None for one that is cut off, empty or repeated."""
        found: list[list[str | None]] = []
        for own, limit in zip(*self.beams(sentences, k), strict=True):
            found.append([])
            for beam, text in zip(own, self.tokenizer.batch_decode(own, skip_special_tokens=True), strict=True):
                counts = self.tokenizer.eos_token_id in beam[1 : limit + 1] and text.strip() not in ("", *found[-1])
                found[-1].append(text.strip() if counts else None)
        return found


def round_trip_scores(translator: Plain, reconstructor: Plain, sentences: list[str], k: int) -> tuple[Tensor, ...]:
    """log P(latent | sentence), log P(sentence | latent) and which latents count, as [sentences, k]; and the tokens."""
    latents = [text for own in translator.latents(sentences, k) for text in own]
    texts, repeated = [text or "" for text in latents], [sentence for sentence in sentences for _ in range(k)]
    there, _ = translator.score(repeated, texts)
    back, tokens = reconstructor.score(texts, repeated)
    counts = torch.tensor([text is not None for text in latents], device=there.device)
    return there.view(-1, k), back.view(-1, k), counts.view(-1, k), tokens.sum() / k


def autoencoder(translator: Plain, reconstructor: Plain, sentences: list[str], k: int) -> Tensor:
    there, back, counts, tokens = round_trip_scores(translator, reconstructor, sentences, k)
    return -(there + back).where(counts, -torch.inf)[counts.any(1)].logsumexp(1).sum() / tokens


def step_loss(
    forward: Plain, reverse: Plain, sources: list[str], targets: list[str], monolingual: list[str], k: int
) -> Tensor:
    supervised = forward.nll(sources, targets) + reverse.nll(targets, sources)
    return supervised + 0.1 * autoencoder(reverse, forward, monolingual, k)
