"""RNNsearch's config. It is imported along with transformers' Auto classes, so it must not import the model."""

from importlib import import_module
from typing import Any

from transformers.configuration_utils import PreTrainedConfig
from transformers.models.auto.configuration_auto import AutoConfig


class RNNSearchConfig(PreTrainedConfig):
    """RNNsearch's sizes and special tokens."""

    model_type = "rnnsearch"

    vocab_size: int = 30_000
    hidden_size: int = 1_000  # of the embeddings, the attention, the decoder and each direction of the encoder
    dropout: float = 0.0
    initializer_range: float = 0.02
    pad_token_id: int | None = None
    eos_token_id: int | None = None
    decoder_start_token_id: int | None = None
    num_hidden_layers: int = 1
    is_encoder_decoder: bool = True
    tie_word_embeddings: bool = True
    use_cache: bool = True

    def __post_init__(self, **settings: Any) -> None:
        super().__post_init__(**settings)
        import_module(
            "hf_semisup.models.new.rnnsearch.modeling"
        )  # the Auto classes look for it once they have a config


AutoConfig.register(RNNSearchConfig.model_type, RNNSearchConfig)
