"""The forward and the reverse model as one module."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from hf_semisup.corpus.pair_store import PairStore
from hf_semisup.corpus.parallel import Row, pairs_of
from hf_semisup.errors import InputError
from hf_semisup.files import staged_folder
from hf_semisup.models.direction import Direction, Tokens, settings_in
from hf_semisup.models.lora import ADAPTERS_NAME, has_adapters, load_adapters, save_adapters
from hf_semisup.models.new import MAX_POSITIONS, Blueprint
from hf_semisup.models.sharing import has_same_files, rejoined, sharing_of
from hf_semisup.models.tokenizer import train_tokenizer
from hf_semisup.versions import enable_checkpointing

ROLES = ("forward", "reverse")
_MAX_TOKENIZER_PAIRS = 500_000
_MAX_COUNTED_LINES = 100_000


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
            raise InputError("Each direction needs its own settings. Make the second with `forward.mirrored(prefix)`.")
        self.sharing = sharing_of(forward.model, reverse.model)
        forward.saved_settings["sharing"] = reverse.saved_settings["sharing"] = self.sharing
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
        """From two folders or Hub names. A prefix is put before every input, as T5 needs.

        A multilingual checkpoint that is named twice is loaded once, and serves both directions.
        """
        first = Direction.load(forward, source_lang, target_lang, forward_prefix, trust_remote_code)
        second = first.mirrored(reverse_prefix) if str(forward) == str(reverse) else None
        second = second or Direction.load(reverse, target_lang, source_lang, reverse_prefix, trust_remote_code)
        return cls._rejoined(first, second)

    @classmethod
    def _rejoined(cls, forward: Direction, reverse: Direction) -> "TranslationPair":
        reverse.model = rejoined(forward.model, reverse.model, reverse.saved_settings.get("sharing", "none"))
        return cls(forward, reverse)

    @classmethod
    def from_scratch(
        cls,
        parallel: Iterable[Row] | PairStore,
        source_lang: str,
        target_lang: str,
        extra_text: Iterable[str] = (),
        seed: int = 42,
        sharing: str = "all",
        architecture: str = "marian",
        **size: Any,
    ) -> "TranslationPair":
        """Build two models, with a tokenizer and starting embeddings learnt from the pairs and `extra_text`.

        They share `none` of their weights, their `embeddings`, or `all`.
        `size` overrides fields of the `ModelSize` chosen for this data and hardware.
        """
        languages = source_lang, target_lang
        if not isinstance(parallel, PairStore):
            parallel = PairStore(pairs_of(parallel, languages, "the parallel text"))
        if not parallel:
            raise InputError("The parallel text is empty.")
        blueprint = Blueprint.of(len(parallel), architecture, sharing, size)
        sample, others = parallel.sample(_MAX_TOKENIZER_PAIRS), list(extra_text)
        tokenizer = train_tokenizer(chain(*sample, others), blueprint.size.vocabulary_size, MAX_POSITIONS)

        def encoded(texts: Iterable[str]) -> list[Tokens]:
            return [one.ids[:MAX_POSITIONS] for one in tokenizer.backend_tokenizer.encode_batch_fast(list(texts))]

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            sources, targets = map(encoded, zip(*parallel.sample(_MAX_COUNTED_LINES), strict=True))
            counted = encoded(others[:: len(others) // _MAX_COUNTED_LINES + 1])
            forward, reverse = blueprint.build(tokenizer, list(zip(sources, targets, strict=True)), counted)
        return cls(
            Direction(forward, tokenizer, source_lang, target_lang),
            Direction(reverse, tokenizer, target_lang, source_lang),
            is_new=True,
        )

    @classmethod
    def from_pretrained(cls, folder: str | Path, trust_remote_code: bool = False) -> "TranslationPair":
        """From a run's output folder or one of its checkpoints."""
        return cls._rejoined(
            *(Direction.load(Path(folder, role), trust_remote_code=trust_remote_code) for role in ROLES)
        )

    def save_pretrained(self, folder: str | Path, **_: Any) -> None:
        """Two plain model folders, `forward` and `reverse`."""
        is_alike = has_same_files(self.forward_model, self.reverse_model)
        for role, direction in self.directions.items():
            with staged_folder(Path(folder, role)) as staged:
                direction.save(staged, Path(folder, "forward") if is_alike and role == "reverse" else None)

    def save_weights(self, folder: str | Path) -> None:
        """What training changes: the LoRA adapters if there are any, or else both models."""
        if has_adapters(self):
            save_adapters(self, Path(folder))
        else:
            self.save_pretrained(folder)

    def load_weights(self, folder: str | Path) -> None:
        """Take what `save_weights` wrote, in place, so that optimisers and wrappers keep hold."""
        if has_adapters(self) != Path(folder, ADAPTERS_NAME).exists():
            raise InputError(f"{folder} was made with another lora_rank. Resume with the same options.")
        if has_adapters(self):
            load_adapters(self, Path(folder))
            return
        for role, direction in self.directions.items():
            saved = type(direction.model).from_pretrained(Path(folder, role), dtype=direction.model.dtype)
            shapes = [
                {name: one.shape for name, one in model.state_dict().items()} for model in (saved, direction.model)
            ]
            if shapes[0] != shapes[1] or settings_in(saved).get("sharing") != self.sharing:
                raise InputError(
                    f"{folder} holds models of another shape or sharing. Resume with the same ones, which "
                    "TranslationPair.from_pretrained loads from it."
                )
            direction.model.load_state_dict(saved.state_dict())

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        for direction in self.directions.values():
            try:
                enable_checkpointing(direction.model, **settings)
            except ValueError as error:
                raise InputError(f"{error} Use slice_tokens to save memory.") from error

    gradient_checkpointing_enable = activation_checkpointing_enable

    def forward(self, loss: Callable[["TranslationPair"], torch.Tensor]) -> torch.Tensor:
        """Evaluate a loss of both models. DDP and autocast wrap this call, so every gradient must start inside it."""
        return loss(self)
