"""Adding the characters that a pretrained tokenizer lacks, so that none of the user's text is lost."""

import atexit
import shutil
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_semisup.errors import InputError
from hf_semisup.files import read_json, write_json

_RAREST = -20.0  # the score of a new piece, so that no old word is cut differently
_NOISE = 0.3  # in standard deviations; it tells the new tokens apart


def missing_characters(tokenizer: PreTrainedTokenizerBase, characters: Iterable[str], side: str) -> list[str]:
    """Those that become the unknown token, as its normaliser would pass them on. `side` is text or text_target."""
    forms = sorted(
        {form for one in characters for form in {one, *unicodedata.normalize("NFKC", one)} if not form.isspace()}
    )
    rows = tokenizer(**{side: forms}, add_special_tokens=False, verbose=False)["input_ids"] if forms else []
    return [form for form, row in zip(forms, rows, strict=True) if tokenizer.unk_token_id in row]


def _extend_json(path: Path, characters: list[str]) -> None:
    """In the model itself: an added token would break the spacing around it."""
    saved = read_json(path)
    model, specials = saved["model"], {token["id"]: token["content"] for token in saved["added_tokens"]}
    known = {piece for piece, _ in model["vocab"]} if model["type"] == "Unigram" else set(model["vocab"])
    # Special tokens that follow the model's own keep their ids.
    last = max(specials, default=0)
    new = [specials.get(index, f"<unused {index}>") for index in range(len(model["vocab"]), last + 1)]
    new += [character for character in characters if character not in known]
    if model["type"] == "Unigram":
        model["vocab"] += [[piece, _RAREST] for piece in new]
    else:
        model["vocab"] |= {piece: index for index, piece in enumerate(new, len(model["vocab"]))}
    write_json(path, saved)


def _extend_sentencepiece(folder: Path, characters: list[str]) -> None:
    """Marian and M2M100 keep their segmenters and their ids apart."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    for path in (*folder.glob("*.spm"), *folder.glob("*.model")):
        model = ModelProto.FromString(path.read_bytes())
        known, score = {one.piece for one in model.pieces}, min(one.score for one in model.pieces)
        for character in (one for one in characters if one not in known):
            model.pieces.add(piece=character, score=score)
        path.write_bytes(model.SerializeToString())
    settings = read_json(folder / "tokenizer_config.json")
    for path in folder.glob("*vocab.json"):
        ids = read_json(path)
        size, new = max(ids.values()) + 1, [character for character in characters if character not in ids]
        write_json(path, ids | {character: index for index, character in enumerate(new, size)})
    added = settings.get("added_tokens_decoder", {})  # M2M100's languages always follow its vocabulary
    settings["added_tokens_decoder"] = {
        int(index) + len(new) * (int(index) >= size): token for index, token in added.items()
    }
    (folder / "added_tokens.json").unlink(missing_ok=True)
    write_json(folder / "tokenizer_config.json", settings)


def extended_tokenizer(tokenizer: PreTrainedTokenizerBase, characters: list[str]) -> PreTrainedTokenizerBase:
    folder = Path(mkdtemp())
    atexit.register(
        shutil.rmtree, folder, ignore_errors=True
    )  # a SentencePiece tokenizer reads its files again when copied
    tokenizer.save_pretrained(folder)
    if tokenizer.is_fast and read_json(folder / "tokenizer.json")["model"]["type"] in ("Unigram", "BPE"):
        _extend_json(folder / "tokenizer.json", characters)
    elif not tokenizer.is_fast and any(folder.glob("*vocab.json")):
        _extend_sentencepiece(folder, characters)
    else:
        raise InputError(f"The tokenizer lacks {' '.join(characters[:10])}, and is of a kind that cannot be extended.")
    return type(tokenizer).from_pretrained(folder)


def _old_rows(old: dict[str, int], new: dict[str, int]) -> Tensor:
    """For each new id, the old one, or -1."""
    rows = torch.full((max(new.values()) + 1,), -1)
    rows[list(new.values())] = torch.tensor([old.get(token, -1) for token in new])
    return rows


def grow_embeddings(models: list[PreTrainedModel], old: Any, new: Any) -> None:
    """Fit models to the `new` tokenizer, keeping tied and shared weights so.

    A new token starts near the mean of the others, so it is hardly written before it has been learnt.
    """
    sources = _old_rows(*(one.get_vocab() | getattr(one, "lang_token_to_id", {}) for one in (old, new)))
    targets = _old_rows(old.target_encoder, new.target_encoder) if getattr(new, "separate_vocabs", False) else sources
    generator, grown = torch.Generator().manual_seed(0), dict[Tensor, torch.nn.Parameter]()
    for model in models:
        tables = [(model.get_encoder().get_input_embeddings(), sources), (model.get_input_embeddings(), sources)]
        tables += [(model.get_decoder().get_input_embeddings(), targets), (model.get_output_embeddings(), targets)]
        tables += [(module, sources) for name, module in model.named_modules() if name.endswith("shared")]
        for layer, rows in tables:
            if (weight := layer.weight) not in grown:
                table, is_new = weight.data[rows.clamp(min=0)], rows < 0
                noise = torch.randn((int(is_new.sum()), table.shape[1]), generator=generator).to(table)
                table[is_new] = weight.data.mean(0) + _NOISE * weight.data.std(0) * noise
                larger = torch.nn.Parameter(table, weight.requires_grad)
                grown[weight] = grown[larger] = larger
            layer.weight = grown[weight]
            setattr(layer, "out_features" if isinstance(layer, torch.nn.Linear) else "num_embeddings", len(rows))
        if (bias := getattr(model, "final_logits_bias", None)) is not None:
            model.final_logits_bias = bias[:, targets.clamp(min=0)].masked_fill(
                (targets < 0).to(bias.device), bias.median()
            )
        for config in (model.config, model.get_encoder().config, model.get_decoder().config):
            config.vocab_size = len(sources)
        if hasattr(model.config, "decoder_vocab_size"):
            model.config.decoder_vocab_size = len(targets)
