"""New Marian models, sized for the data and the hardware."""

from dataclasses import dataclass

import torch
from transformers import GenerationConfig, MarianConfig, MarianMTModel, PreTrainedTokenizerBase

from hf_semisup.errors import InputError
from hf_semisup.models.sharing import share_embeddings, twin
from hf_semisup.models.tokenizer import RESERVED_TOKENS
from hf_semisup.options import SHARING

MAX_POSITIONS = 512
_MAX_OUTPUT_TOKENS = 256
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class ModelSize:
    width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary_size: int
    dropout: float

    def __post_init__(self) -> None:
        if self.width < 2 or (self.width > _HEAD_WIDTH and self.width % _HEAD_WIDTH):
            raise InputError(f"width is {self.width}. Use a multiple of {_HEAD_WIDTH}, or a number from 2 below that.")
        if min(self.encoder_layers, self.decoder_layers) < 1:
            raise InputError("A model needs at least one encoder layer and one decoder layer.")
        if self.vocabulary_size < RESERVED_TOKENS + 16:
            raise InputError(f"vocabulary_size must be at least {RESERVED_TOKENS + 16}: every byte needs a token.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}. It must be at least 0 and below 1.")

    @classmethod
    def for_data(cls, pairs: int, has_gpu: bool) -> "ModelSize":
        if pairs < 3_000:
            return cls(128, 2, 2, 2_000, 0.2)
        if pairs < 100_000:
            return cls(256, 4, 3, 6_000, 0.2) if has_gpu else cls(192, 3, 2, 6_000, 0.15)
        if not has_gpu:
            return cls(256, 4, 2, 8_000, 0.1)
        return cls(512, 6, 3, 16_000, 0.2) if pairs < 1_000_000 else cls(512, 6, 6, 32_000, 0.1)


def _new_marian(tokenizer: PreTrainedTokenizerBase, size: ModelSize, target_tokens: list[int]) -> MarianMTModel:
    heads = max(size.width // _HEAD_WIDTH, 1)
    feed_forward = size.width * 4 if size.width > 192 else -(-size.width * 8 // 3 // 32) * 32
    tokens = {
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "decoder_start_token_id": tokenizer.eos_token_id,
        "forced_eos_token_id": None,
    }
    config = MarianConfig(
        vocab_size=len(tokenizer),
        d_model=size.width,
        encoder_layers=size.encoder_layers,
        decoder_layers=size.decoder_layers,
        encoder_attention_heads=heads,
        decoder_attention_heads=heads,
        encoder_ffn_dim=feed_forward,
        decoder_ffn_dim=feed_forward,
        max_position_embeddings=MAX_POSITIONS,
        dropout=size.dropout,
        activation_function="relu",
        scale_embedding=True,  # or the positions drown the tokens
        **tokens,
    )
    model = MarianMTModel(config)
    # Small embeddings, or the tied output layer starts by predicting its own input.
    model.get_input_embeddings().weight.data.normal_(std=0.35 * size.width**-0.5)
    for name, module in model.named_modules():
        if name.endswith(("q_proj", "k_proj", "v_proj", "fc1")):
            module.weight.data.normal_(std=0.7 * size.width**-0.5)
    # The output bias is fixed at the tokens' frequencies, which the first steps would otherwise spend time on.
    counts = torch.bincount(torch.tensor(target_tokens), minlength=len(tokenizer)).add(1).log()
    model.final_logits_bias[0] = counts - counts.mean()
    model.generation_config = GenerationConfig(
        max_length=_MAX_OUTPUT_TOKENS, suppress_tokens=[tokenizer.unk_token_id, tokenizer.pad_token_id], **tokens
    )
    return model


def new_marians(
    tokenizer: PreTrainedTokenizerBase,
    size: ModelSize,
    source_tokens: list[int],
    target_tokens: list[int],
    sharing: str,
) -> tuple[MarianMTModel, MarianMTModel]:
    """A forward and a reverse model. The token lists are samples of each language's text."""
    if sharing not in SHARING:
        raise InputError(f"sharing is {sharing!r}. Choose from {', '.join(SHARING)}.")
    if sharing == "all":
        forward = _new_marian(tokenizer, size, source_tokens + target_tokens)
        reverse = twin(forward)
        # The start token tells the directions apart, so users need no prefix. No text has <unk>, so it is free.
        for settings in (reverse.config, reverse.generation_config):
            settings.decoder_start_token_id = tokenizer.unk_token_id
        return forward, reverse
    reverse, forward = (_new_marian(tokenizer, size, tokens) for tokens in (source_tokens, target_tokens))
    if sharing == "embeddings":
        share_embeddings(forward, reverse)
    return forward, reverse
