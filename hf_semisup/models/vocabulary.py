"""Changing a pretrained vocabulary to fit the user's text: more characters, more subwords, or fewer tokens."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

import regex
from transformers import PreTrainedTokenizerBase

from hf_semisup.models.charsmap import replaced
from hf_semisup.models.direction import Direction
from hf_semisup.models.embeddings import NewTokens, resize_embeddings
from hf_semisup.models.subwords import CutWords, learn_subwords, word_counts
from hf_semisup.models.token_statistics import TokenStatistics
from hf_semisup.models.tokenizer_files import (
    SIDES,
    TokenizerFiles,
    charsmap_of,
    encode,
    segmenter,
    vocabulary,
)

_WORD_START = "▁"
_BYTE_WORD_START = "Ġ"
_MARKUP = regex.compile(r"<.+>|>>.+<<")  # special tokens, bytes, and the languages of MADLAD and OPUS-MT


def missing_characters(tokenizer: PreTrainedTokenizerBase, characters: Iterable[str], side: str) -> list[str]:
    """Those that become the unknown token, as its normaliser would pass them on. `side` is text or text_target."""
    forms = sorted(
        {form for one in characters for form in {one, *unicodedata.normalize("NFKC", one)} if not form.isspace()}
    )
    rows = encode(tokenizer, forms, side)
    return [form for form, row in zip(forms, rows, strict=True) if tokenizer.unk_token_id in row]


def _relatives(character: str, known: Mapping[str, int]) -> list[str]:
    """What it was normalised to, its other case or its base letter. A joiner was a space."""
    usual, base = unicodedata.normalize("NFKC", character), unicodedata.normalize("NFKD", character)[0]
    forms = (
        [_WORD_START] if unicodedata.category(character[0]) == "Cf" else [usual, usual.swapcase(), base, base.lower()]
    )
    return [form for form in forms if form in known][:1]


def _script(character: str) -> str | None:
    """As the character's name begins: LATIN, CYRILLIC, CJK. Signs and digits belong to every script."""
    is_letter = unicodedata.category(character)[0] in "LM"
    return unicodedata.name(character, "").partition(" ")[0] if is_letter else None


class Vocabulary:
    """The vocabulary of one direction, or of two that share it. Each change gives the tokens that it added."""

    def __init__(self, directions: list[Direction]) -> None:
        self.directions = directions
        self._uses = [use for one in directions for use in zip(SIDES, (one.source_lang, one.target_lang), strict=True)]

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.directions[0].tokenizer

    def _replace(self, files: TokenizerFiles, start: NewTokens) -> None:
        tokenizer = files.load()
        resize_embeddings([one.model for one in self.directions], self.tokenizer, tokenizer, start)
        for direction in self.directions:
            direction.replace_tokenizer(tokenizer)

    def _missing(self, characters: Mapping[str, Iterable[str]]) -> list[str]:
        return sorted(
            {*chain(*(missing_characters(self.tokenizer, characters[code], side) for side, code in self._uses))}
        )

    def add_missing_characters(self, characters: Mapping[str, Iterable[str]]) -> list[str]:
        """Those of each language that would be unknown, and nothing else."""
        if missing := self._missing(characters):
            files = TokenizerFiles.of(self.tokenizer)
            files.add_characters(missing)
            self._replace(files, NewTokens())
        return missing

    def number_pieces(self, samples: Mapping[str, list[str]]) -> list[str]:
        """Give ids to the pieces that a Marian or M2M100 segmenter makes of the text, and that its vocabulary lacks."""
        new = {side: set[str]() for side in SIDES}
        for side, code in self._uses:
            if own := segmenter(self.tokenizer, side):
                made = {*chain(*own.encode([*samples[code], *set().union(*samples[code])]))} - {own.unk_id()}
                new[side] |= {*map(own.id_to_piece, made)} - vocabulary(self.tokenizer, side).keys()
        if pieces := sorted({*chain(*new.values())}):
            files = TokenizerFiles.of(self.tokenizer)
            for side in SIDES:
                files.add_subwords(sorted(new[side]), [], side)
            self._replace(files, NewTokens({piece: list(piece) for piece in pieces}))
        return pieces

    def make_lossless(self, characters: Mapping[str, Iterable[str]]) -> list[str]:
        """Let each language's characters, in both cases, come back as they were written and with the same spaces."""
        tokenizer, alphabets = self.tokenizer, {code: set(own) for code, own in characters.items()}
        normalised = {side: set[str]() for side in SIDES}
        for side, code in self._uses:
            text = (one for one in alphabets[code] if unicodedata.category(one) != "Cc" and not one.isspace())
            normalised[side] |= replaced(charsmap_of(tokenizer, side), text) - {_WORD_START}
        # Tokens from `add_tokens` gain a space after them.
        added = [one.content for one in tokenizer.added_tokens_decoder.values() if not one.special]
        spaced = [
            token
            for token in added
            if token.isalpha() and TokenStatistics.of(tokenizer, [f"{token}{token} {token}"], "text").damaged_share
        ]
        cased = {code: own | {*"".join(own).swapcase()} for code, own in alphabets.items()}
        new = sorted({*self._missing(cased), *chain(*normalised.values(), *spaced), *spaced})
        if new:
            files, known = TokenizerFiles.of(tokenizer), vocabulary(tokenizer) | vocabulary(tokenizer, "text_target")
            files.forget_added(spaced)
            files.add_characters(new)
            for side, own in normalised.items():
                files.stop_normalising(own, side)
            self._replace(files, NewTokens({one: _relatives(one, known) for one in new}))
        return new

    def keep_spaces(self, samples: Mapping[str, list[str]]) -> bool:
        """Turn off a clean-up that would take spaces out of the text, such as the French one before a question mark."""
        written = (line for one in self.directions for line in samples[one.target_lang])
        clean = self.tokenizer.clean_up_tokenization
        is_harmful = bool(self.tokenizer.clean_up_tokenization_spaces) and any(clean(one) != one for one in written)
        for direction in self.directions if is_harmful else ():
            direction.tokenizer.clean_up_tokenization_spaces = False
            direction.tokenizer.init_kwargs["clean_up_tokenization_spaces"] = False
        return is_harmful

    def add_subwords(self, samples: Mapping[str, list[str]]) -> list[str]:
        """For each language that is cut too finely, once. The words of the other keep their tokens."""
        learnt = {code for one in self.directions for code in one.saved_settings.get("subwords", ())}
        if not {_WORD_START, _BYTE_WORD_START} & {*"".join(self.tokenizer.tokenize(" a"))}:
            return []  # it spells in bytes alone, or marks words otherwise
        is_split = segmenter(self.tokenizer, "text") is not segmenter(self.tokenizer, "text_target")
        uses = dict.fromkeys((side if is_split else "text", code) for side, code in self._uses if code not in learnt)
        words = {code: word_counts(lines) for code, lines in samples.items()}
        fine = [(side, code) for side, code in uses if CutWords.of(self.tokenizer, words[code], side).is_too_fine]
        kept = word_counts(one.prefix for one in self.directions)
        kept += sum((own for code, own in words.items() if code not in {code for _, code in fine}), Counter[str]())
        new = [piece for side, code in fine for piece in self._learn(words[code], kept, side)]
        if new:
            self._settle()
        return new

    def _settle(self) -> None:
        """Note in the models that these languages are to gain no more subwords, so that a resumed run has the same."""
        for direction in self.directions:
            settled = {*direction.saved_settings.get("subwords", ()), direction.source_lang, direction.target_lang}
            direction.saved_settings["subwords"] = sorted(settled)

    def _learn(self, words: Counter[str], kept: Counter[str], side: str) -> list[str]:
        files = TokenizerFiles.of(self.tokenizer)
        familiar = [*vocabulary(self.tokenizer, side), *map("".join, CutWords.of(self.tokenizer, kept, side).tokens)]
        pieces, merges = learn_subwords(CutWords.of(self.tokenizer, words, side), familiar, files.is_bpe(side))
        if pieces:
            files.add_subwords(list(pieces), merges, side)
            self._replace(files, NewTokens(pieces, output_share=1.0, centred=True, noise=0.1))
        return list(pieces)

    def trim(self, text: Iterable[tuple[str, list[str]]]) -> int:
        """Keep what `text`, in batches of one language, needs. Gives the number of tokens that were dropped."""
        used, characters = {side: set[int]() for side in SIDES}, set("a")  # names and addresses are often Latin
        for code, lines in text:
            characters.update(*lines)
            for direction in self.directions:
                if code == direction.source_lang:
                    used["text"].update(*direction.encode_sources(lines))
                else:
                    used["text_target"].update(*direction.encode_targets(lines))
        ids = {side: vocabulary(self.tokenizer, side) for side in SIDES}
        tokens, scripts = set(chain(*ids.values())), {None, "COMBINING", *map(_script, characters)}
        whole = {token for side in SIDES for token, index in ids[side].items() if index in used[side]}
        # BPE builds a token from its parts, and they spell the words that the text lacks.
        needed = {one[start:end] for one in whole for end in range(len(one) + 1) for start in range(end)}
        needed.update(self.tokenizer.get_added_vocab(), self.tokenizer.all_special_tokens)
        needed.update(filter(_MARKUP.fullmatch, tokens), getattr(self.tokenizer, "lang_token_to_id", ()))
        needed.update(one for one in tokens if len(one.removeprefix(_WORD_START)) <= 1 and _script(one[-1]) in scripts)
        if dropped := tokens - needed:
            files = TokenizerFiles.of(self.tokenizer)
            files.keep_only(tokens & needed)
            self._replace(files, NewTokens())
            self._settle()
        return len(dropped)
