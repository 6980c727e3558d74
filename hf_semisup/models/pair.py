"""The forward and the reverse model as one module."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from hf_semisup.corpus.parallel import Row, pairs_of
from hf_semisup.errors import InputError
from hf_semisup.files import staged_folder
from hf_semisup.models.direction import Direction
from hf_semisup.models.new import MAX_POSITIONS, ModelSize, new_marian
from hf_semisup.models.tokenizer import train_tokenizer

ROLES = ("forward", "reverse")
_MAX_TOKENIZER_PAIRS = 500_000


class TranslationPairConfig(PreTrainedConfig):
    # It holds no sub-configs: sharing the live ones would reset the models' attention implementation.
    model_type = "translation_pair"


class TranslationPair(PreTrainedModel):
    """A source-to-target model and a target-to-source model, whose vocabularies and architectures may differ."""

    config_class = TranslationPairConfig
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True

    def __init__(self, forward: Direction, reverse: Direction, is_new: bool = False) -> None:
        super().__init__(TranslationPairConfig())
        if (forward.source_lang, forward.target_lang) != (reverse.target_lang, reverse.source_lang):
            raise InputError(f"The reverse of {forward.name} is not {reverse.name}.")
        if forward.source_lang == forward.target_lang:
            raise InputError(f"The source and target language are both {forward.source_lang!r}. Give two codes.")
        if forward.model is reverse.model:
            raise InputError("The two directions need a model each. Load the checkpoint twice.")
        self.directions = {"forward": forward, "reverse": reverse}
        self.forward_model, self.reverse_model = forward.model, reverse.model
        self.languages = (forward.source_lang, forward.target_lang)
        self.is_new = is_new

    @classmethod
    def from_models(
        cls,
        forward: str | Path,
        reverse: str | Path,
        source_lang: str,
        target_lang: str,
        forward_prefix: str | None = None,
        reverse_prefix: str | None = None,
        trust_remote_code: bool = False,
    ) -> "TranslationPair":
        """From two folders or Hub names. A prefix is put before every input, as T5 needs."""
        return cls(
            Direction.load(forward, source_lang, target_lang, forward_prefix, trust_remote_code),
            Direction.load(reverse, target_lang, source_lang, reverse_prefix, trust_remote_code),
        )

    @classmethod
    def from_scratch(
        cls,
        parallel: Iterable[Row],
        source_lang: str,
        target_lang: str,
        extra_text: Iterable[str] = (),
        seed: int = 42,
        **size: Any,
    ) -> "TranslationPair":
        """Train a tokenizer on the pairs and `extra_text`, and build two Marian models around it.

        `size` overrides fields of the `ModelSize` chosen for this data and hardware.
        """
        pairs = pairs_of(parallel, (source_lang, target_lang), "the parallel text")
        if not pairs:
            raise InputError("The parallel text is empty.")
        chosen = replace(ModelSize.for_data(len(pairs), torch.cuda.is_available()), **size)
        sample = pairs[:: len(pairs) // _MAX_TOKENIZER_PAIRS + 1]
        tokenizer = train_tokenizer(chain(*sample, extra_text), chosen.vocabulary_size, MAX_POSITIONS)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            reverse, forward = (
                new_marian(tokenizer, chosen, list(chain(*tokenizer(list(side), verbose=False)["input_ids"])))
                for side in zip(*sample, strict=True)
            )
        return cls(
            Direction(forward, tokenizer, source_lang, target_lang),
            Direction(reverse, tokenizer, target_lang, source_lang),
            is_new=True,
        )

    @classmethod
    def from_pretrained(cls, folder: str | Path, trust_remote_code: bool = False) -> "TranslationPair":
        """From a run's output folder or one of its checkpoints."""
        return cls(*(Direction.load(Path(folder, role), trust_remote_code=trust_remote_code) for role in ROLES))

    def save_pretrained(self, folder: str | Path, **_: Any) -> None:
        """Two plain model folders, `forward` and `reverse`."""
        for role, direction in self.directions.items():
            with staged_folder(Path(folder, role)) as staged:
                direction.save(staged)

    def load_weights(self, folder: str | Path) -> None:
        """Take the weights that `save_pretrained` wrote, in place, so that optimisers and wrappers keep hold."""
        for role, direction in self.directions.items():
            saved = type(direction.model).from_pretrained(Path(folder, role), dtype=direction.model.dtype)
            direction.model.load_state_dict(saved.state_dict())

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        for direction in self.directions.values():
            direction.model.activation_checkpointing_enable(**settings)

    def forward(self, loss: Callable[["TranslationPair"], torch.Tensor]) -> torch.Tensor:
        """Evaluate a loss of both models. DDP and autocast wrap this call, so every gradient must start inside it."""
        return loss(self)
