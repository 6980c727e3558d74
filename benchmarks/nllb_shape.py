"""A model with NLLB's shape and random weights, which serves both directions."""

import torch
from transformers import AutoTokenizer, M2M100Config, M2M100ForConditionalGeneration

from hf_semisup.pair import TranslationPair

TOKENIZER = "FacebookAI/xlm-roberta-base"  # it has mBART-50's pieces
_NLLB_TOKENS = 256_206


def prefixes(source_lang: str, target_lang: str) -> tuple[str, str]:
    return f"{target_lang}: ", f"{source_lang}: "


def random_pair(tokenizer_name: str, languages: tuple[str, str], width: int, layers: int) -> TranslationPair:
    """NLLB-600M has width 1,024 and 12 layers in each stack, and NLLB-3.3B twice both."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    shape = {"layers": layers, "attention_heads": 16, "ffn_dim": 4 * width}
    stacks = {f"{stack}_{name}": value for stack in ("encoder", "decoder") for name, value in shape.items()}
    config = M2M100Config(vocab_size=max(_NLLB_TOKENS, len(tokenizer)), d_model=width, **stacks)
    with torch.device("meta"):  # its own initialisation takes minutes
        model = M2M100ForConditionalGeneration(config)
    model.to_empty(device="cpu").tie_weights()
    for stack in (model.get_encoder(), model.get_decoder()):
        positions = stack.embed_positions
        positions.weights = positions.get_embedding(*positions.weights.shape, positions.padding_idx)
    for name, weight in model.named_parameters():
        weight.detach().uniform_(-0.03, 0.03).add_(name.endswith("norm.weight"))
    return TranslationPair.from_models((model, tokenizer), None, *languages, *prefixes(*languages))
