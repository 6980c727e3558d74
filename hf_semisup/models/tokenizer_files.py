"""Editing a pretrained tokenizer through its files, so that stock code loads the result."""

import atexit
import base64
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from transformers import MBart50Tokenizer, PreTrainedTokenizerBase

from hf_semisup.errors import InputError
from hf_semisup.files import read_json, write_json
from hf_semisup.models.charsmap import without_rules

Merge = tuple[str, str]

SIDES = ("text", "text_target")  # as a tokenizer's call names what is read and what is written
_SETTINGS_NAME = "tokenizer_config.json"
_RAREST = -20.0  # the score of a new character, so that no old word is cut differently
_MERGE_BONUS = 0.1


def vocabulary(tokenizer: Any, side: str = "text") -> dict[str, int]:
    if side == "text_target" and getattr(tokenizer, "separate_vocabs", False):
        return tokenizer.target_encoder
    return tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})


def encode(tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str) -> list[list[int]]:
    return tokenizer(**{side: texts}, add_special_tokens=False, verbose=False)["input_ids"] if texts else []


def segmenter(tokenizer: Any, side: str) -> Any:
    """The SentencePiece processor of a Marian or M2M100 tokenizer, and None for the rest."""
    name = "spm_source" if side == "text" else "spm_target"
    return getattr(tokenizer, name, None) or getattr(tokenizer, "sp_model", None)


def sentencepiece_model(serialised: bytes) -> Any:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    return ModelProto.FromString(serialised)


def _precompiled(normalizer: dict[str, Any] | None) -> dict[str, Any]:
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    return next((step for step in steps if step.get("precompiled_charsmap")), {})


def charsmap_of(tokenizer: PreTrainedTokenizerBase, side: str) -> bytes:
    """Its normalisation rules, or nothing if they are not SentencePiece's."""
    if tokenizer.is_fast:
        normalizer = tokenizer.backend_tokenizer.normalizer
        step = _precompiled(normalizer and json.loads(normalizer.__getstate__()))
        return base64.b64decode(step.get("precompiled_charsmap", ""))
    own = segmenter(tokenizer, side)
    return sentencepiece_model(own.serialized_model_proto()).normalizer_spec.precompiled_charsmap if own else b""


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    tokenizer.save_pretrained(folder)
    if isinstance(tokenizer, MBart50Tokenizer) and tokenizer.src_lang not in tokenizer.lang_code_to_id:
        # That class cannot be loaded with a new source language. The general one takes its token from tokenizer.json.
        general = {"tokenizer_class": "TokenizersBackend", "saved_from": MBart50Tokenizer.__name__}
        write_json(folder / _SETTINGS_NAME, read_json(folder / _SETTINGS_NAME) | general)


def in_own_class(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """Undo what `save_tokenizer` did to the class."""
    if tokenizer.init_kwargs.get("saved_from") != MBart50Tokenizer.__name__:
        return tokenizer
    return TokenizerFiles.of(tokenizer).load(MBart50Tokenizer)


def _merged_scores(scores: dict[str, float], merges: list[Merge]) -> dict[str, float]:
    """Unigram scores just above those of each piece's parts, so that it takes their place and no other."""
    scores = dict(scores)
    for rank, (left, right) in enumerate(merges):
        scores.setdefault(left + right, scores[left] + scores[right] + _MERGE_BONUS * (1 - rank / len(merges) / 2))
    return scores


class TokenizerFiles(ABC):
    """A copy of a tokenizer's files. Edit it, and `load` the result."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.folder, self._class = Path(mkdtemp()), type(tokenizer)
        # A SentencePiece tokenizer reads its files again when it is copied.
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        tokenizer.save_pretrained(self.folder)
        (self.folder / "added_tokens.json").unlink(missing_ok=True)
        self.settings: dict[str, Any] = read_json(self.folder / _SETTINGS_NAME)
        self.settings.pop("saved_from", None)
        self.added = {int(index): token for index, token in self.settings.pop("added_tokens_decoder", {}).items()}

    @staticmethod
    def of(tokenizer: PreTrainedTokenizerBase) -> "TokenizerFiles":
        if tokenizer.is_fast and type(tokenizer.backend_tokenizer.model).__name__ in ("Unigram", "BPE"):
            return _JsonFiles(tokenizer)
        if not tokenizer.is_fast and segmenter(tokenizer, "text") and hasattr(tokenizer, "encoder"):
            return _SentencePieceFiles(tokenizer)
        raise InputError(
            f"The vocabulary of a {type(tokenizer).__name__} cannot be changed. "
            "Give --extend_vocabulary none, and no --trim_vocabulary."
        )

    def load(self, kind: type[PreTrainedTokenizerBase] | None = None) -> PreTrainedTokenizerBase:
        kind = kind or self._class
        self._write()
        if kind is MBart50Tokenizer:  # it refuses a new one here, and each direction sets its own
            self.settings.pop("src_lang", None)
        added = {"added_tokens_decoder": self.added} if self.added else {}
        write_json(self.folder / _SETTINGS_NAME, self.settings | added | {"tokenizer_class": kind.__name__})
        return kind.from_pretrained(self.folder)

    def forget_added(self, tokens: Collection[str]) -> None:
        """Stop matching these before the text is cut."""
        self.added = {index: token for index, token in self.added.items() if token["content"] not in tokens}

    def _renumber_added(self, ids: dict[int, int]) -> None:
        self.added = {ids[index]: token for index, token in self.added.items()}

    @abstractmethod
    def _write(self) -> None: ...

    @abstractmethod
    def is_bpe(self, side: str) -> bool: ...

    @abstractmethod
    def add_characters(self, characters: list[str]) -> None:
        """To the model itself: an added token would break the spacing around it."""

    @abstractmethod
    def add_subwords(self, pieces: list[str], merges: list[Merge], side: str) -> None:
        """`merges` build the pieces from old ones. BPE needs a piece for every merge."""

    @abstractmethod
    def stop_normalising(self, characters: Iterable[str], side: str) -> None: ...

    @abstractmethod
    def keep_only(self, tokens: Collection[str]) -> None:
        """They must include the special ones."""


class _JsonFiles(TokenizerFiles):
    """A Unigram or BPE model in tokenizer.json, which serves both sides."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer)
        self._saved = read_json(self.folder / "tokenizer.json")
        self._model = self._saved["model"]

    def _write(self) -> None:
        (self.folder / "tokenizer.json").write_text(json.dumps(self._saved), encoding="utf-8")

    def is_bpe(self, side: str = "text") -> bool:
        return self._model["type"] == "BPE"

    def _append(self, scores: dict[str, float]) -> None:
        known, size = dict(self._model["vocab"]), len(self._model["vocab"])
        # Special tokens that follow the model's own keep their ids.
        specials = {token["id"]: token["content"] for token in self._saved["added_tokens"]}
        between = (specials.get(index, f"<unused {index}>") for index in range(size, max(specials, default=0) + 1))
        new = dict.fromkeys(between, _RAREST) | {piece: score for piece, score in scores.items() if piece not in known}
        if self.is_bpe():
            self._model["vocab"] |= {piece: index for index, piece in enumerate(new, size)}
        else:
            self._model["vocab"] += new.items()

    def forget_added(self, tokens: Collection[str]) -> None:
        super().forget_added(tokens)
        self._append({})
        self._saved["added_tokens"] = [one for one in self._saved["added_tokens"] if one["content"] not in tokens]

    def add_characters(self, characters: list[str]) -> None:
        self._append(dict.fromkeys(characters, _RAREST))

    def add_subwords(self, pieces: list[str], merges: list[Merge], side: str) -> None:
        scores = _merged_scores(dict(self._model["vocab"]), merges)
        self._append({piece: scores[piece] for piece in pieces})
        if self.is_bpe():
            self._model["merges"] += merges

    def stop_normalising(self, characters: Iterable[str], side: str) -> None:
        if step := _precompiled(self._saved["normalizer"]):
            charsmap = without_rules(base64.b64decode(step["precompiled_charsmap"]), characters)
            step["precompiled_charsmap"] = base64.b64encode(charsmap).decode()

    def keep_only(self, tokens: Collection[str]) -> None:
        self._append({})
        model = self._model
        names = sorted(model["vocab"], key=model["vocab"].get) if self.is_bpe() else [one for one, _ in model["vocab"]]
        ids = {old: new for new, old in enumerate(index for index, name in enumerate(names) if name in tokens)}
        if self.is_bpe():
            model["vocab"] = {names[old]: new for old, new in ids.items()}
            model["merges"] = [one for one in model["merges"] if all(part in tokens for part in (*one, "".join(one)))]
        else:
            model["vocab"], model["unk_id"] = [model["vocab"][old] for old in ids], ids.get(model["unk_id"])
        for token in self._saved["added_tokens"]:
            token["id"] = ids[token["id"]]
        for token in (self._saved["post_processor"] or {}).get("special_tokens", {}).values():
            token["ids"] = [ids[old] for old in token["ids"]]
        self._saved["padding"] = None
        self._renumber_added(ids)


class _SentencePieceFiles(TokenizerFiles):
    """Marian and M2M100 keep their segmenters and their ids apart, and Marian may have two of each."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer)
        paths = sorted((*self.folder.glob("*.spm"), *self.folder.glob("*.model")))  # the source's comes first
        self._models = {path: sentencepiece_model(path.read_bytes()) for path in paths}
        paths = sorted(self.folder.glob("*vocab.json"), reverse=True)  # likewise
        self._ids: dict[Path, dict[str, int]] = {path: read_json(path) for path in paths}
        self._size = max(self._ids[paths[0]].values()) + 1

    @staticmethod
    def _for(side: str, by_path: dict[Path, Any]) -> Any:
        return list(by_path.values())[-SIDES.index(side)]

    def _write(self) -> None:
        for path, model in self._models.items():
            path.write_bytes(model.SerializeToString())
        for path, ids in self._ids.items():
            write_json(path, ids)
        ids = self._for("text", self._ids)
        shift = max(ids.values()) + 1 - self._size  # M2M100's languages always follow its vocabulary
        self._renumber_added({old: ids.get(token["content"], old + shift) for old, token in self.added.items()})

    def is_bpe(self, side: str) -> bool:
        spec = self._for(side, self._models).trainer_spec
        return spec.model_type == spec.BPE

    @staticmethod
    def _append(ids: dict[str, int], pieces: list[str]) -> None:
        new = [piece for piece in pieces if piece not in ids]
        ids |= {piece: index for index, piece in enumerate(new, max(ids.values()) + 1)}

    def add_characters(self, characters: list[str]) -> None:
        for model in self._models.values():
            known, score = {one.piece for one in model.pieces}, min(one.score for one in model.pieces)
            for character in (one for one in characters if one not in known):
                model.pieces.add(piece=character, score=score)
        for ids in self._ids.values():
            self._append(ids, characters)

    def add_subwords(self, pieces: list[str], merges: list[Merge], side: str) -> None:
        model = self._for(side, self._models)
        known = {one.piece: one.score for one in model.pieces}
        scores, lowest = _merged_scores(known, merges), min(known.values())
        for rank, piece in enumerate((one for one in pieces if one not in known), 1):
            model.pieces.add(piece=piece, score=lowest - rank if self.is_bpe(side) else scores[piece])
        self._append(self._for(side, self._ids), pieces)

    def stop_normalising(self, characters: Iterable[str], side: str) -> None:
        spec = self._for(side, self._models).normalizer_spec
        spec.precompiled_charsmap = without_rules(spec.precompiled_charsmap, characters)

    def keep_only(self, tokens: Collection[str]) -> None:
        for model in self._models.values():
            kept = [one for one in model.pieces if one.piece in tokens or one.type != one.NORMAL]
            del model.pieces[:]
            model.pieces.extend(kept)
        for path, ids in self._ids.items():
            names = [name for name in sorted(ids, key=ids.__getitem__) if name in tokens]
            self._ids[path] = {name: index for index, name in enumerate(names)}
