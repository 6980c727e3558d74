"""The forward and the reverse model as one module."""

import copy
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from hf_semisup.corpus.parallel import Rows
from hf_semisup.corpus.training_text import TrainingText, require_languages
from hf_semisup.decoding.translation import translate
from hf_semisup.errors import InputError
from hf_semisup.files import staged_folder
from hf_semisup.models.base_card import base_metadata
from hf_semisup.models.direction import Direction, ModelSource, load_model, settings_in
from hf_semisup.models.language_tokens import is_multilingual, with_languages
from hf_semisup.models.lora import ADAPTERS_NAME, has_adapters, load_adapters, save_adapters
from hf_semisup.models.new.spec import ModelSpec
from hf_semisup.models.sharing import has_same_files, restore_sharing, sharing_of
from hf_semisup.versions import enable_checkpointing

ROLES = ("forward", "reverse")
# Any other file in a model's folder is the user's.
_MODEL_FILE = re.compile(
    r"(pytorch_)?model.*\.(safetensors|bin).*|.*(token|vocab|config).*\.json|.*\.(spm|model)|merges\.txt"
)


def _pretrained(
    name: ModelSource,
    languages: tuple[str, ...],
    prefix: str | None,
    related: dict[str, str | None],
    trust_remote_code: bool,
) -> Direction:
    """A direction to train, which has a token for each language and knows where it came from."""
    model, tokenizer = load_model(name, trust_remote_code)
    extended = with_languages(model, tokenizer, related)
    direction = Direction(model, extended, languages[0], languages[1], prefix)
    direction.has_new_language = extended is not tokenizer
    if base := base_metadata(model.name_or_path, direction.saved_settings.get("base", {})):
        direction.saved_settings["base"] = base
    return direction


class TranslationPairConfig(PreTrainedConfig):
    """The pair's own config, which the Trainer expects."""

    # It holds no sub-configs: sharing the live ones would reset the models' attention implementation.
    model_type = "translation_pair"


class TranslationPair(PreTrainedModel):
    """A source-to-target model and a target-to-source model, whose vocabularies and architectures may differ.

    Make one with `from_models`, `from_scratch` or `from_pretrained`.

    Args:
        forward, reverse: Each model with its tokenizer and languages.
        is_new: Whether their weights are still those that `from_scratch` gave them.

    Example:
        >>> pair = TranslationPair.from_pretrained("trained")
        >>> pair.languages
        ('zh', 'en')
    """

    config_class = TranslationPairConfig
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    main_input_name = "attention_mask"  # what the Trainer counts input tokens from
    _supports_sdpa = True

    def __init__(self, forward: Direction, reverse: Direction, is_new: bool = False) -> None:
        super().__init__(TranslationPairConfig())
        self.replace_directions(forward, reverse)
        self.is_new = is_new

    def replace_directions(self, forward: Direction, reverse: Direction) -> None:
        """Hold other models from now on. An optimiser that exists already keeps the old ones.

        Args:
            forward, reverse: Each model with its tokenizer and languages.

        Example:
            >>> pair.replace_directions(*TranslationPair.from_pretrained("trained").directions.values())
        """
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

    @classmethod
    def from_models(
        cls,
        forward: ModelSource | None,
        reverse: ModelSource | None,
        source_lang: str,
        target_lang: str,
        forward_prefix: str | None = None,
        reverse_prefix: str | None = None,
        trust_remote_code: bool = False,
        *,
        related_source_lang: str | None = None,
        related_target_lang: str | None = None,
        text: Rows | TrainingText | None = None,
        seed: int = 42,
        **new_model: Any,
    ) -> "TranslationPair":
        """Pair two models that you have, or one. A multilingual one serves both directions.

        Args:
            forward, reverse: A folder, a Hub name, or `(model, tokenizer)`. Training changes such a model in place.
                One may be None. The other then serves both ways if a language token or prefix tells them apart.
            source_lang, target_lang: The codes of the forward model's input and output. A multilingual model gains a
                token for one that it lacks.
            forward_prefix, reverse_prefix: Text before every input, as T5 needs. Default: the checkpoint's own.
            trust_remote_code: Whether to run code that comes with the models.
            related_source_lang, related_target_lang: A language of the model, from which such a new token starts.
            text, seed, **new_model: As `from_scratch` takes them, to build a direction that the one model cannot serve.

        Example:
            >>> from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
            >>> loaded = [one.from_pretrained("trained/forward") for one in (AutoModelForSeq2SeqLM, AutoTokenizer)]
            >>> pair = TranslationPair.from_models(tuple(loaded), "trained/reverse", "zh", "en")
            >>> mixed = TranslationPair.from_models("trained/forward", None, "zh", "en", text="data/train", width=8)
        """
        related = {source_lang: related_source_lang, target_lang: related_target_lang}
        order = 1 if forward is not None else -1  # the first is one that was given
        (given, other), languages = (forward, reverse)[::order], (source_lang, target_lang)[::order]
        prefixes = (forward_prefix, reverse_prefix)[::order]
        if given is None:
            raise InputError("Give a forward or a reverse model. TranslationPair.from_scratch builds both.")
        first = _pretrained(given, languages, prefixes[0], related, trust_remote_code)
        is_same = isinstance(other, tuple) and other[0] is first.model
        is_same_name = isinstance(other, str | Path) and isinstance(given, str | Path) and Path(given) == Path(other)
        second = first.mirrored(prefixes[1]) if is_same or is_same_name else None
        if is_same and not second:  # nothing tells the directions apart, so each needs weights of its own
            other = copy.deepcopy(first.model), first.tokenizer
            settings_in(other[0]).clear()
        if other is not None:
            second = second or _pretrained(other, languages[::-1], prefixes[1], related, trust_remote_code)
        else:
            with suppress(InputError):  # an OPUS-MT model with several targets may lack this one
                second = first.mirrored(prefixes[1])
        if new_model and (second or "sharing" in new_model):
            name = "sharing" if not second else next(iter(new_model))
            raise InputError(f"--{name} shapes new models, and cannot change those that you gave.")
        if not second:
            if text is None:
                raise InputError(f"The {first.name} model cannot translate back. Give a second model, or text=.")
            new = cls.from_scratch(text, source_lang, target_lang, seed=seed, sharing="none", **new_model)
            second = new.directions[ROLES[::order][1]]
            second.is_new = True
        if any(related.values()) and not any(is_multilingual(one.tokenizer) for one in (first, second)):
            raise InputError("A related language is for models with language tokens: NLLB, M2M100 and mBART-50.")
        return cls._with_sharing_restored(*(first, second)[::order])

    @classmethod
    def _with_sharing_restored(cls, forward: Direction, reverse: Direction) -> "TranslationPair":
        reverse.model = restore_sharing(forward.model, reverse.model, reverse.saved_settings.get("sharing", "none"))
        return cls(forward, reverse)

    @classmethod
    def from_scratch(
        cls,
        parallel: Rows | TrainingText,
        source_lang: str,
        target_lang: str,
        extra_text: Iterable[str] = (),
        seed: int = 42,
        sharing: str = "all",
        architecture: str = "marian",
        **size: Any,
    ) -> "TranslationPair":
        """Build new models, with a tokenizer and starting embeddings learnt from the text.

        Args:
            parallel: Rows, a corpus's name, or a `TrainingText`, whose monolingual text is then used too.
            source_lang, target_lang: The languages' codes.
            extra_text: More sentences of either language.
            seed: Of the starting weights.
            sharing: What the two directions have in common: `none`, their `embeddings`, or `all` their weights.
            architecture: `marian` or `rnnsearch`.
            **size: `width`, `encoder_layers`, `decoder_layers`, `vocabulary_size` or `dropout`. Default: by the data.

        Example:
            >>> pair = TranslationPair.from_scratch("data/train", "zh", "en", width=64)
        """
        text = parallel if isinstance(parallel, TrainingText) else TrainingText(source_lang, target_lang, parallel)
        require_languages(text, (source_lang, target_lang))
        spec = ModelSpec.of(len(text.pairs), architecture, sharing, size)
        tokenizer, forward, reverse = spec.build(text, extra_text, seed)
        for model in (forward, reverse):  # so that a resumed run can tell what it was given
            model.config.hf_semisup = asdict(spec.size) | {"architecture": architecture}
        return cls(
            Direction(forward, tokenizer, source_lang, target_lang),
            Direction(reverse, tokenizer, target_lang, source_lang),
            is_new=True,
        )

    @classmethod
    def from_pretrained(cls, folder: str | Path, trust_remote_code: bool = False) -> "TranslationPair":
        """Load a pair that was saved here.

        Args:
            folder: A run's output folder, or one of its checkpoints.
            trust_remote_code: Whether to run code that comes with the models.

        Example:
            >>> pair = TranslationPair.from_pretrained("trained")
        """
        return cls._with_sharing_restored(
            *(Direction.load(Path(folder, role), trust_remote_code=trust_remote_code) for role in ROLES)
        )

    def translate(
        self,
        texts: Iterable[str],
        reverse: bool = False,
        fast_path: bool = True,
        round_trip: bool = True,
        **generation: Any,
    ) -> list[str]:
        """Give one translation for each text, on the device that the pair is on.

        Args:
            texts: A list of strings, each of any number of sentences. A blank one stays blank.
            reverse: Whether to translate from the target language.
            fast_path: False searches with stock transformers code.
            round_trip: False uses one model alone, though the run chose round-trip decoding on dev. That is quicker.
            **generation: Settings of `generate`, such as `num_beams`. Default: the model's own.

        Example:
            >>> [english] = pair.translate(["你好。"])
            >>> [chinese] = pair.translate([english], reverse=True, num_beams=1)
        """
        lines: list[Any] = [None] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in lines):
            raise InputError("translate takes a list of strings, as in pair.translate([text]).")
        direction, other = (copy.copy(self.directions[role]) for role in ROLES[:: -1 if reverse else 1])
        direction.fast_path &= fast_path
        other.fast_path &= fast_path
        return translate(direction, lines, reverse=other if round_trip else None, **generation)

    def save_pretrained(self, save_directory: str | Path, **_: Any) -> None:
        """Write two plain model folders, `forward` and `reverse`.

        Args:
            save_directory: The folder that is to hold them.

        Example:
            >>> pair.save_pretrained("saved")
        """
        is_alike = has_same_files(self.forward_model, self.reverse_model)
        for role, direction in self.directions.items():
            with staged_folder(Path(save_directory, role), lambda old: not _MODEL_FILE.fullmatch(old.name)) as staged:
                direction.save(staged, Path(save_directory, "forward") if is_alike and role == "reverse" else None)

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


def save_weights(pair: TranslationPair, folder: str | Path) -> None:
    """What training changes: the LoRA adapters if there are any, or else both models."""
    if has_adapters(pair):
        save_adapters(pair, Path(folder))
    else:
        pair.save_pretrained(folder)


def load_weights(pair: TranslationPair, folder: str | Path) -> None:
    """Take what `save_weights` wrote, in place, so that optimisers and wrappers keep hold."""
    if has_adapters(pair) != Path(folder, ADAPTERS_NAME).exists():
        raise InputError(f"{folder} was made with another lora_rank. Resume with the same options.")
    if has_adapters(pair):
        load_adapters(pair, Path(folder))
        return
    for role, direction in pair.directions.items():
        saved = type(direction.model).from_pretrained(Path(folder, role), dtype=direction.model.dtype)
        shapes = [{name: one.shape for name, one in model.state_dict().items()} for model in (saved, direction.model)]
        if shapes[0] != shapes[1] or settings_in(saved).get("sharing") != pair.sharing:
            raise InputError(
                f"{folder} holds models of another shape or sharing. Resume with the same ones, which "
                "TranslationPair.from_pretrained loads from it."
            )
        direction.model.load_state_dict(saved.state_dict())
