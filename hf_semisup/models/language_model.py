"""A causal language model that scores whole sentences."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hf_semisup.corpus.batching import chunks_within
from hf_semisup.errors import InputError
from hf_semisup.hardware import best_device
from hf_semisup.models.direction import Tokens, loading

_LOGITS_AT_ONCE = 1 << 23
_USUAL_MAX_TOKENS = 1_024


@dataclass(frozen=True)
class LanguageModel:
    """Any causal model with its tokenizer."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    @classmethod
    def load(cls, name: str | Path, trust_remote_code: bool = False) -> "LanguageModel":
        with loading(name, "a language model"):
            config = AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
            # Either would load with no more than a warning, and give scores that mean nothing.
            if config.is_encoder_decoder or any(one.endswith("MaskedLM") for one in config.architectures or ()):
                raise InputError(f"it is a {config.model_type} model, and not a causal one such as GPT-2.")
            model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=trust_remote_code)
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
            if tokenizer.eos_token_id is None:
                raise InputError("its tokenizer has no token for the end of a text.")
        return cls(model.to(best_device()), tokenizer)

    def encode(self, texts: list[str]) -> list[Tokens]:
        """Each between a start and an end token, and cut to the model's positions."""
        end = self.tokenizer.eos_token_id
        start = end if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
        most = getattr(self.model.config, "max_position_embeddings", None) or _USUAL_MAX_TOKENS
        rows = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        return [[start, *row, end][:most] for row in rows]

    def token_log_probs(self, rows: list[Tokens]) -> Tensor:
        """[rows, longest - 1], with 0 after a row's end. Padding comes last, where causal attention cannot see it."""
        padded = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-100)
        padded = padded.to(self.model.device)
        inputs = padded[:, :-1].clamp(min=0)
        logits = self.model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False).logits
        losses = nn.functional.cross_entropy(logits.flatten(0, 1).float(), padded[:, 1:].flatten(), reduction="none")
        return -losses.view_as(inputs)

    @torch.no_grad()
    def log_probs(self, texts: list[str]) -> list[float]:
        """log P(text), summed over its tokens and its end."""
        if not texts:
            return []
        rows = dict(zip(texts, self.encode(texts), strict=True))
        ordered = sorted(rows, key=lambda text: len(rows[text]))
        found: dict[str, float] = {}
        for part in chunks_within(ordered, lambda text: len(rows[text]), _LOGITS_AT_ONCE // len(self.tokenizer)):
            found.update(zip(part, self.token_log_probs([rows[text] for text in part]).sum(1).tolist(), strict=True))
        return [found[text] for text in texts]
