"""Latents of a frozen translator, kept on disk so that each sentence is translated once."""

import hashlib
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import PartialState
from filelock import FileLock

from hf_semisup.decoding.backends import preserve_random_state
from hf_semisup.decoding.latents import Candidate, LiveSearch
from hf_semisup.errors import InputError
from hf_semisup.files import staged_folder
from hf_semisup.models.direction import Direction, Tokens

_WAIT_SECONDS = 600


def freeze(translator: Direction, store: Path) -> str:
    """Save the translator as it is now. The snapshot is named by its contents, so an equal one is found again."""
    digest = hashlib.sha256(translator.model.generation_config.to_json_string().encode())
    digest.update(json.dumps([translator.prefix, translator.encode_sources(["a"]), len(translator.tokenizer)]).encode())
    for weight in translator.model.state_dict().values():
        digest.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    name = f"{translator.name}-{digest.hexdigest()[:16]}"
    (store / name).mkdir(parents=True, exist_ok=True)
    # On any other rank, transformers would save the folder without its weights. The lock is against other runs.
    with PartialState().main_process_first(), FileLock(store / name / "lock"):
        if not (store / name / "model").exists():
            with staged_folder(store / name / "model") as folder:
                translator.save(folder)
    return name


class StoredLatents:
    """Reads a sentence's latents from the snapshot's table, which is filled as sentences are first met."""

    def __init__(self, snapshot: Path, live: LiveSearch) -> None:
        if not (snapshot / "model").exists():
            raise InputError(
                f"The frozen translator {snapshot} is gone. Point latent_store to the folder that holds it."
            )
        like = live.translator
        # bfloat16, if LoRA stores the live layers so.
        dtype = min((one.dtype for one in like.model.parameters()), key=lambda one: one.itemsize)
        model = type(like.model).from_pretrained(snapshot / "model", dtype=dtype).to(like.model.device)
        self.translator = Direction(model, like.tokenizer)
        self.translator.fast_path = like.fast_path
        self._search = replace(live, translator=self.translator)
        self._path = snapshot / f"{'sample' if live.sampled else 'beam'}-{live.k}.sqlite"
        self.searched = 0

    def candidates(self, sentences: list[str], sources: list[Tokens]) -> list[list[Candidate]]:
        with closing(sqlite3.connect(self._path, timeout=_WAIT_SECONDS)) as table:
            table.execute("CREATE TABLE IF NOT EXISTS latents (sentence TEXT PRIMARY KEY, found TEXT) WITHOUT ROWID")
            query = "SELECT found FROM latents WHERE sentence = ?"
            stored = {text: row[0] for text in sentences if (row := table.execute(query, (text,)).fetchone())}
            missing = {text: source for text, source in zip(sentences, sources, strict=True) if text not in stored}
            if missing:
                # Whether a sentence was stored already must not change the random numbers that training sees.
                with preserve_random_state(self.translator.model.device):
                    found = self._search.candidates(list(missing), list(missing.values()))
                for text, candidates in zip(missing, found, strict=True):
                    stored[text] = json.dumps([[one.text, one.ended] for one in candidates], ensure_ascii=False)
                with table:
                    table.executemany("INSERT OR IGNORE INTO latents VALUES (?, ?)", [(t, stored[t]) for t in missing])
                self.searched += len(missing)
        return [[Candidate(*fields) for fields in json.loads(stored[text])] for text in sentences]
