"""The language tokens of NLLB, M2M100 and mBART-50: finding a language's own, or adding one."""

import copy
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import regex
from langcodes import Language, closest_supported_match, tag_is_valid
from transformers import M2M100Tokenizer, NllbTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hf_semisup.errors import InputError
from hf_semisup.languages import base_language, macrolanguage, matching_codes, script_of
from hf_semisup.models.embeddings import NewTokens, resize_embeddings
from hf_semisup.models.tokenizer_files import charsmap_of, vocabulary

_LANGUAGE_TOKEN = regex.compile(r"(?P<code>[a-z]{2,3}_[A-Z][A-Za-z]{1,3})|__(?P<code>[a-z]{2,3}(_[A-Z][a-z]{3})?)__")
_NEAR = 30  # CLDR's distance, within which the readers of one language can read the other


def is_multilingual(tokenizer: PreTrainedTokenizerBase) -> bool:
    return hasattr(tokenizer, "set_tgt_lang_special_tokens")


def language_codes(tokenizer: PreTrainedTokenizerBase) -> dict[str, str]:
    """Each language's code, with what `src_lang` and `tgt_lang` take for it."""
    built_in = {code: code for code in getattr(tokenizer, "lang_code_to_id", ())}
    added = filter(None, map(_LANGUAGE_TOKEN.fullmatch, tokenizer.get_added_vocab()))
    return {found["code"]: found[0] for found in added} | built_in


def _refusal(codes: list[str], language: str, nearest: list[str]) -> str:
    related = [code for code in codes if base_language(code) == base_language(language)]
    nearest = nearest or related or get_close_matches(language, codes, n=5, cutoff=0.3)
    return f"The tokenizer has no language {language!r}. Its nearest codes are: {', '.join(nearest)}."


def language_code(codes: list[str], language: str) -> str:
    """A multilingual model's own name for a language."""
    if len(found := matching_codes(codes, language)) != 1:
        raise InputError(_refusal(codes, language, found))
    return found[0]


def _new_code(language: str) -> str:
    """In the form of NLLB's, such as tyv_Cyrl."""
    base = regex.split("[-_]", language)[0].lower()
    with suppress(LookupError, ValueError):
        base = Language.get(base).to_alpha3()
    return f"{base}_{script_of(language)}"


def _refuse_typo(codes: list[str], language: str, option: str) -> None:
    """One that is no code, names another script of a known language, or has a known code's letters out of order."""
    like = [
        code
        for code in codes
        if base_language(code) == base_language(language)
        or (len(language) > 2 and sorted(_new_code(code)) == sorted(_new_code(language)))
    ]
    if like or not tag_is_valid(language):
        raise InputError(f"{_refusal(codes, language, like)} If it is a new one, name one of them as --{option}.")


def _nearest_codes(codes: list[str], language: str) -> list[str]:
    """Those of its macrolanguage, or one that its readers know, or those in its script, or all."""
    same_script = [code for code in codes if script_of(code) == script_of(language)]
    group = [code for code in same_script if macrolanguage(code) == macrolanguage(language)]
    known = closest_supported_match(language, same_script, _NEAR)
    # CLDR also counts on English wherever it is taught, which says nothing of the language.
    return group or ([known] if known and base_language(known) != "en" else same_script) or codes


def _as_nllb(tokenizer: Any) -> PreTrainedTokenizerBase:
    """M2M100's class has a fixed list of languages. NLLB's frames a sentence alike, and takes any token."""
    ids, segmenter = vocabulary(tokenizer), tokenizer.sp_model
    pieces = sorted(range(len(segmenter)), key=lambda index: -segmenter.get_score(index))
    halves = (
        (piece[:cut], piece[cut:]) for piece in map(segmenter.id_to_piece, pieces) for cut in range(1, len(piece))
    )
    return NllbTokenizer(
        vocab=ids | {"<mask>": len(ids)},
        merges=[merge for merge in halves if all(part in ids for part in (*merge, "".join(merge)))],
        _spm_precompiled_charsmap=charsmap_of(tokenizer, "text") or None,
        extra_special_tokens=list(tokenizer.lang_token_to_id),
        src_lang=tokenizer.get_lang_token(tokenizer.src_lang),
        model_max_length=tokenizer.model_max_length,
    )


def with_languages(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, related: dict[str, str | None]
) -> PreTrainedTokenizerBase:
    """The tokenizer or, if it lacks the source or the target language, a copy with it. The model grows to match.

    `related` holds the two languages, each with the one from which its token is to start.
    """
    if not is_multilingual(tokenizer):
        return tokenizer
    tokens = language_codes(tokenizer) | getattr(tokenizer, "lang_code_to_token", {})
    codes, relatives = list(tokens), dict[str, list[str]]()
    for side, (language, named) in zip(("source", "target"), related.items(), strict=False):
        if matching_codes(codes, language):
            continue
        if not named:
            _refuse_typo(codes, language, f"related_{side}_lang")
        code = _new_code(language)
        if not (_LANGUAGE_TOKEN.fullmatch(code) and matching_codes([code], language)):
            raise InputError(f"{language!r} is no language code. Give one like tyv_Cyrl, or qaa_Latn if it has none.")
        starts = [language_code(codes, named)] if named else _nearest_codes(codes, language)
        relatives[f"__{code}__" if tokens[codes[0]].startswith("__") else code] = [tokens[one] for one in starts]
    if not relatives:
        return tokenizer
    extended = _as_nllb(tokenizer) if isinstance(tokenizer, M2M100Tokenizer) else copy.deepcopy(tokenizer)
    extended.add_special_tokens({"extra_special_tokens": list(relatives)}, replace_extra_special_tokens=False)
    # The token is forced and never chosen, so it can be an exact copy.
    resize_embeddings([model], tokenizer, extended, NewTokens(relatives, output_share=1.0, noise=0.0))
    return extended
