"""One model with its tokenizer and languages. All that differs between model families lives here."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import regex
import torch
from safetensors import SafetensorError
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_semisup.corpus.lines import tidy
from hf_semisup.corpus.normalising import normalise
from hf_semisup.errors import InputError
from hf_semisup.languages import base_language, language_name
from hf_semisup.models.language_tokens import is_multilingual, language_code, language_codes
from hf_semisup.models.lora import merged
from hf_semisup.models.sharing import link_weights, shared_copy
from hf_semisup.models.tokenizer_files import in_own_class, save_tokenizer

Tokens = list[int]
ModelSource = str | Path | tuple[PreTrainedModel, PreTrainedTokenizerBase]

DEFAULT_BEAMS = 4
SETTINGS_KEY = "hf_semisup"
_OF_THE_WEIGHTS = ("base", "subwords")  # settings that hold for both directions of a model
_USUAL_MAX_TOKENS = 512
_PUBLISHED_MAX_LENGTH = 200  # of NLLB, M2M100 and mBART-50, which have far more positions
_MADLAD_TOKEN = regex.compile(r"<2[a-z]{2,3}(_\w+)?>")


@dataclass(frozen=True)
class _SpecialTokens:
    """The special tokens around a sentence."""

    before: Tokens
    after: Tokens


def settings_in(model: PreTrainedModel) -> dict[str, Any]:
    """What we keep in the model's config."""
    return getattr(model.config, SETTINGS_KEY, {})


@contextmanager
def loading(name: str | Path, kind: str = "a translation model") -> Iterator[None]:
    """Say why a model cannot be loaded."""
    if Path(name, "forward", "config.json").exists():
        raise InputError(f"{name} holds two models. Name one: {Path(name, 'forward')} or {Path(name, 'reverse')}.")
    if not Path(name).is_dir() and (str(name).count("/") > 1 or str(name).startswith((".", "/"))):
        raise InputError(f"Cannot load {kind} from {name}: there is no such folder.")
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load {kind} from {name}: {reason}") from error


def _untangle_embeddings(model: PreTrainedModel) -> None:
    """MADLAD 3B stores only the decoder's embeddings, and transformers 5.17 gives its encoder the output layer."""
    if model.config.model_type == "t5" and model.shared.weight is model.lm_head.weight:
        model.shared.weight = model.encoder.embed_tokens.weight = model.decoder.embed_tokens.weight


def load_model(name: ModelSource, trust_remote_code: bool) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """From a folder, a Hub name or memory, in float32: small updates vanish in narrower weights."""
    if not isinstance(name, str | Path):
        match name:
            case (PreTrainedModel() as model, PreTrainedTokenizerBase() as tokenizer) if (
                model.config.is_encoder_decoder
            ):
                return model.float(), in_own_class(tokenizer)
        raise InputError(f"A {type(name).__name__} was given as a model. Give a name, or (Seq2SeqLM model, tokenizer).")
    with loading(name):
        model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=trust_remote_code)
        _untangle_embeddings(model)
        return model, in_own_class(AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code))


class Direction:
    """Translates `source_lang` to `target_lang`. Languages and prefix default to those saved with the model."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> None:
        saved = settings_in(model)
        self.model = model
        self.tokenizer = tokenizer
        self.fast_path = True
        self.is_new = False  # whether it was built just now, to pair with a pretrained model
        self.has_new_language = False  # whether a language token was added just now
        self.source_lang: str = source_lang or saved.get("source_lang", "")
        self.target_lang: str = target_lang or saved.get("target_lang", "")
        trained_for, wanted = (saved.get("source_lang"), saved.get("target_lang")), (self.source_lang, self.target_lang)
        if trained_for == wanted[::-1] != ("", "") and not is_multilingual(tokenizer) and prefix is None:
            raise InputError(
                f"{model.name_or_path} translates {self.target_lang} to {self.source_lang}, not the other way. "
                "Swap the forward and reverse models."
            )
        self.prefix: str = (
            prefix if prefix is not None else saved["prefix"] if trained_for == wanted else self._usual_prefix()
        )
        self.max_tokens: int = getattr(model.config, "max_position_embeddings", None) or _USUAL_MAX_TOKENS
        if not saved and model.generation_config.max_length == _PUBLISHED_MAX_LENGTH:
            model.generation_config.max_length = None
        self.replace_tokenizer(self.tokenizer)
        for module in model.modules():
            # Loading makes these trainable, but saving drops them: the reloaded model would differ.
            if "SinusoidalPositionalEmbedding" in type(module).__name__:
                module.requires_grad_(False)
        settings = {"source_lang": self.source_lang, "target_lang": self.target_lang, "prefix": self.prefix}
        setattr(model.config, SETTINGS_KEY, saved | settings)

    @classmethod
    def load(
        cls,
        name: ModelSource,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
        trust_remote_code: bool = False,
    ) -> "Direction":
        return cls(*load_model(name, trust_remote_code), source_lang, target_lang, prefix)

    def replace_tokenizer(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Take a tokenizer that the model's embeddings fit, and work out the special tokens from it."""
        self.tokenizer = tokenizer
        if is_multilingual(tokenizer):
            self._set_tokenizer_languages()
        self._source_specials, self._target_specials = self._special_tokens("text"), self._special_tokens("text_target")
        # The first mBART starts its output with the language.
        if is_multilingual(tokenizer) and not self._target_specials.before:
            self.model.generation_config.decoder_start_token_id = self._target_specials.after.pop()
        self._complete_generation_config()
        if not self.end_tokens.intersection(self._target_specials.after):
            self._target_specials.after.append(min(self.end_tokens))

    def save(self, folder: Path, weights_from: Path | None = None) -> None:
        """A plain folder for `AutoModelForSeq2SeqLM` and `AutoTokenizer`. `weights_from` already has these weights."""
        if weights_from:
            link_weights(weights_from, folder)
            self.model.config.architectures = [type(self.model).__name__]
            self.model.config.save_pretrained(folder)
            self.model.generation_config.save_pretrained(folder)
        else:
            merged(self.model).save_pretrained(folder)
        save_tokenizer(self.tokenizer, folder)

    @property
    def saved_settings(self) -> dict[str, Any]:
        return settings_in(self.model)

    def mirrored(self, prefix: str | None) -> "Direction | None":
        """The opposite direction on the same weights, if a language token or prefix can tell the two apart."""
        model = shared_copy(self.model)
        delattr(model.config, SETTINGS_KEY)
        other = Direction(model, self.tokenizer, self.target_lang, self.source_lang, prefix)
        other.saved_settings.update({name: one for name, one in self.saved_settings.items() if name in _OF_THE_WEIGHTS})
        return other if other.encode_sources(["a"]) != self.encode_sources(["a"]) else None

    def update_generation_config(self, settings: GenerationConfig) -> None:
        """Decode with the values that `settings` sets, and keep the model's own for the rest."""
        chosen = {name: value for name, value in settings.to_diff_dict().items() if not name.startswith("_")}
        self.model.generation_config.update(**chosen)

    def generation_settings(self, **overrides: Any) -> GenerationConfig:
        """The model's generation settings, with overrides."""
        settings = copy.deepcopy(self.model.generation_config)
        for name, value in overrides.items():
            if not hasattr(settings, name):
                raise InputError(
                    f"{name} is not a setting of generate. Those are such as num_beams and max_new_tokens."
                )
            setattr(settings, name, value)
        if settings.num_beams == 1:
            settings.early_stopping = settings.length_penalty = None  # or transformers refuses to save the model
        return settings

    @contextmanager
    def override_generation_config(self, settings: GenerationConfig, max_new_tokens: int) -> Iterator[None]:
        """Passed to `generate` as an argument, every None in the settings would be filled in from the model's own."""
        own = self.model.generation_config
        used = self.model.generation_config = copy.copy(settings)
        used.max_length, used.max_new_tokens, used.return_dict_in_generate = max_new_tokens + 1, None, False
        try:
            yield
        finally:
            self.model.generation_config = own

    @property
    def name(self) -> str:
        return f"{self.source_lang}-{self.target_lang}"

    def length_limit(self, settings: GenerationConfig) -> int:
        """The most new tokens that these settings and the model's positions allow."""
        return min(settings.max_new_tokens or settings.max_length - 1, self.max_tokens)

    def encode_sources(self, texts: list[str]) -> list[Tokens]:
        return self._encode([self.prefix + text for text in texts], "text", self._source_specials)

    def encode_targets(self, texts: list[str]) -> list[Tokens]:
        return self._encode(texts, "text_target", self._target_specials)

    def decode(self, outputs: list[Tokens]) -> list[str]:
        if not outputs:
            return []
        if self.tokenizer.is_fast and not self.tokenizer.clean_up_tokenization_spaces:
            texts = self.tokenizer.backend_tokenizer.decode_batch(outputs, skip_special_tokens=True)
        else:
            texts = self.tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return [normalise(tidy(text)) for text in texts]

    def _encode(self, texts: list[str], side: str, specials: _SpecialTokens) -> list[Tokens]:
        if not texts:
            return []
        if self.tokenizer.is_fast:
            # The wrapper spends longer on each sentence than the tokenizer itself.
            backend = self.tokenizer.backend_tokenizer
            backend.no_padding()
            backend.no_truncation()
            rows = [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
        else:
            rows = self.tokenizer(**{side: texts}, add_special_tokens=False, verbose=False)["input_ids"]
        return [specials.before + row + specials.after for row in rows]

    def _special_tokens(self, side: str) -> _SpecialTokens:
        bare = self.tokenizer(**{side: "a"}, add_special_tokens=False)["input_ids"]
        framed = self.tokenizer(**{side: "a"})["input_ids"]
        start = next(index for index in range(len(framed) + 1) if framed[index : index + len(bare)] == bare)
        return _SpecialTokens(framed[:start], framed[start + len(bare) :])

    def _usual_prefix(self) -> str:
        """T5's task prefix, or the token that tells MADLAD or a multilingual OPUS-MT model what to write."""
        source, target = base_language(self.source_lang), base_language(self.target_lang)
        if codes := [token[2:-2] for token in getattr(self.tokenizer, "supported_language_codes", ())]:
            return f">>{language_code(codes, self.target_lang)}<< " if target else ""
        if target and "t5" in self.model.config.model_type and "<2en>" in (vocabulary := self.tokenizer.get_vocab()):
            codes = [token[2:-1] for token in vocabulary if _MADLAD_TOKEN.fullmatch(token)]
            return f"<2{language_code(codes, self.target_lang)}> "
        tasks = getattr(self.model.config, "task_specific_params", None) or {}
        if prefix := tasks.get(f"translation_{source}_to_{target}", {}).get("prefix"):
            return prefix
        if any(task.startswith("translation_") for task in tasks) and source and target:
            return f"translate {language_name(source)} to {language_name(target)}: "
        return ""

    def _set_tokenizer_languages(self) -> None:
        if not (self.source_lang and self.target_lang):
            raise InputError(f"{self.model.name_or_path} is multilingual. Give source_lang and target_lang.")
        self.tokenizer = copy.deepcopy(self.tokenizer)  # the other direction may hold the same one
        codes = language_codes(self.tokenizer)
        self.tokenizer.src_lang = codes[language_code(list(codes), self.source_lang)]
        self.tokenizer.tgt_lang = codes[language_code(list(codes), self.target_lang)]
        self.tokenizer.init_kwargs.update(src_lang=self.tokenizer.src_lang, tgt_lang=self.tokenizer.tgt_lang)

    def _complete_generation_config(self) -> None:
        """Whatever we decode with is saved with the model, so that stock `generate` gives the same translations."""
        settings = self.model.generation_config
        if self._target_specials.before:  # a language token, or BART's <s>
            settings.forced_bos_token_id = self._target_specials.before[0]
        if settings.max_new_tokens is None and settings.max_length in (None, 20):  # 20 was once written by default
            settings.max_length = min(self.max_tokens, _USUAL_MAX_TOKENS)
        if settings.num_beams is None:
            settings.num_beams = DEFAULT_BEAMS
        settings._from_model_config = False
        ends = settings.eos_token_id if settings.eos_token_id is not None else self.tokenizer.eos_token_id
        start = settings.decoder_start_token_id
        if start is None:
            start = getattr(self.model.config, "decoder_start_token_id", None)
        if ends is None or start is None:
            raise InputError(f"{self.model.name_or_path} needs an eos_token_id and a decoder_start_token_id.")
        settings.eos_token_id, settings.decoder_start_token_id = ends, start
        self.end_tokens: frozenset[int] = frozenset(ends if isinstance(ends, list) else [ends])
        self.start_token: int = start
        self.pad_token: int = self.tokenizer.pad_token_id or 0
