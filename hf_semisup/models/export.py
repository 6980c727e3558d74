"""A direction as a CTranslate2 model."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_semisup.errors import InputError
from hf_semisup.files import require_empty, staged_folder, write_json
from hf_semisup.models.direction import Direction
from hf_semisup.models.tokenizer_files import save_tokenizer

SETTINGS_NAME = "translation_settings.json"

# Whether a family normalises before each layer, and whether it normalises its embeddings.
_NORMALISATION = {"marian": (False, False), "bart": (False, True), "mbart": (True, True), "m2m_100": (True, False)}


def _decoding_settings(direction: Direction) -> dict[str, Any]:
    """The model's generation settings, in the terms of CTranslate2's `translate_batch`."""
    settings, name = direction.model.generation_config, direction.tokenizer.convert_ids_to_tokens
    banned = [[token] for token in settings.suppress_tokens or ()] + list(settings.bad_words_ids or ())
    forced = settings.forced_bos_token_id
    return {
        "input_prefix": direction.prefix,
        "target_prefix": [] if forced is None else [name(forced)],
        "options": {
            "beam_size": settings.num_beams,
            "patience": 1 if settings.early_stopping is True else 3,  # it stops at the first full beam, and we may not
            "length_penalty": 1.0 if settings.length_penalty is None else settings.length_penalty,
            "repetition_penalty": settings.repetition_penalty or 1.0,
            "no_repeat_ngram_size": settings.no_repeat_ngram_size or 0,
            "suppress_sequences": [name(tokens) for tokens in banned],
            "max_decoding_length": direction.length_limit(settings),
            "min_decoding_length": 0,
            "max_input_length": 0,  # or long inputs are cut without a word
        },
    }


def _converter(direction: Direction, folder: str) -> Any:
    try:
        from ctranslate2.converters import TransformersConverter
        from ctranslate2.converters.transformers import BartLoader, M2M100Loader
    except ImportError as error:
        raise InputError("Exporting needs CTranslate2: pip install 'hf_semisup[ctranslate2]'.") from error

    config = direction.model.config
    if config.model_type == "rnnsearch":
        raise InputError("CTranslate2 runs no recurrent models, so RNNsearch cannot be exported.")
    if not getattr(config, "share_encoder_decoder_embeddings", True):
        raise InputError("A Marian model with separate vocabularies cannot be exported.")

    class Loader(M2M100Loader if config.model_type == "m2m_100" else BartLoader):  # type: ignore[misc]
        def get_vocabulary(self, model: Any, tokenizer: Any) -> list[str]:
            names = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
            is_spare = [name in (None, tokenizer.unk_token) for name in names]
            is_spare[tokenizer.unk_token_id] = False
            return [f"<spare {index}>" if is_spare[index] else name for index, name in enumerate(names)]

    class Converter(TransformersConverter):
        def _load(self) -> Any:
            if config.model_type not in _NORMALISATION:
                return super()._load()
            # The Marian loader drops the padding row and starts from zeros, which holds only until a model is
            # trained in transformers. Converted as the BART that it is, the model keeps every weight.
            model = copy.deepcopy(direction.model).requires_grad_(False)
            model.config.normalize_before, model.config.normalize_embedding = _NORMALISATION[config.model_type]
            model.config.decoder_start_token_id = direction.start_token
            spec = Loader()(model, direction.tokenizer)
            spec.config.bos_token = direction.tokenizer.bos_token or direction.tokenizer.eos_token  # or it adds one
            return spec

    return Converter(folder)


def export(direction: Direction, output: Path, quantization: str | None = None) -> None:
    """Write the model, its tokenizer, and the settings that make it decode as we do."""
    require_empty(output)
    with TemporaryDirectory() as plain, staged_folder(output) as staged:
        if direction.model.config.model_type not in _NORMALISATION:  # the stock converter reads a folder
            direction.save(Path(plain))
        try:
            _converter(direction, plain).convert(str(staged), quantization=quantization, force=True)
        except ValueError as error:
            raise InputError(f"CTranslate2 cannot convert this model: {error}") from error
        save_tokenizer(direction.tokenizer, staged / "tokenizer")
        write_json(staged / SETTINGS_NAME, _decoding_settings(direction))
